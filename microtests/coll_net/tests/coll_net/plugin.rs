//! The CollNet side of a plugin: what each version's slots are passed, and what is made of their answers.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the stub never touches the buffers that these calls name")]

use std::num::NonZeroUsize;

use ringlab_coll_net::Session;
use ringlab_coll_net::plugin::{CollNetPlugin, CollNetPlugins};
use ringlab_coll_net::seam::{
    Buffer, CollComm, CollNet, DmaBuf, MemoryKind, Mr, Provider, Reduction, Region, Request, Window,
};
use ringlab_fake_base::FakeOs;
use ringlab_net::plugin::Plugin;
use ringlab_net::plugin::raw::logger;
use ringlab_reduce::{DataType, ReduceOp};

#[allow(dead_code, reason = "the net loader's tests use the rest")]
#[path = "../../../net/tests/net/plugin/stub.rs"]
mod stub;

use stub::{CONTEXT, cause, count, get, gives, last, last_whole, load, on, process, put, table, table_of, watch};

/// `ncclCollNet_v12_t` after its name.
const SLOTS: &str = "init devices getProperties listen connect reduceSupport regMr regMrDmaBuf deregMr iallreduce \
    iallgather ireducescatter iflush test closeColl closeListen makeVDevice finalize";
const LISTENER: u32 = 0x11;
const COMM: u32 = 0x22;
const REQUEST: Request = Request(NonZeroUsize::new(0x44).unwrap());
const MAX_OF_FLOATS: Reduction = Reduction { datatype: DataType::F32, op: ReduceOp::Max };
const WINDOW: Window = Window { bytes_per_rank: 50, offset: 60, bytes: 70 };
const GIB: usize = 1 << 30;

fn region(address: usize, bytes: usize) -> Region {
    Region { buffer: Buffer { address, bytes }, mr: Mr(address + 1) }
}

/// A library with a v6 net table, and a CollNet table of this version.
fn library(os: &FakeOs, version: u32, missing: &str) -> Plugin {
    let slots = SLOTS.split(' ').filter(|slot| version >= 8 || !["iallgather", "ireducescatter"].contains(slot));
    let coll_net = table_of(Some(c"switch"), slots.map(|slot| if slot == missing { "null" } else { slot }));
    let symbol = format!("ncclCollNetPlugin_v{version}");
    os.add_library("liba.so", [("ncclNetPlugin_v6", table(None, &[])), (&symbol, coll_net)]);
    Plugin::load(&os.os(), "liba.so").unwrap()
}

fn plugin(os: &FakeOs, version: u32, missing: &str) -> CollNetPlugin {
    CollNetPlugins::default().beside(&library(os, version, missing)).unwrap()
}

fn start(version: u32, missing: &str) -> Box<dyn CollNet> {
    let os = process();
    if version >= 11 {
        gives("init", 0, CONTEXT as usize);
    }
    gives("listen", if version >= 11 { 3 } else { 2 }, LISTENER as usize);
    plugin(&os, version, missing).init(&os.context(), 77).unwrap()
}

fn comm(version: u32) -> Box<dyn CollComm> {
    let mut job = start(version, "").listen(0, &mut [0; 128]).unwrap().connect(&[[0; 128]], 0);
    gives("connect", 4, COMM as usize);
    job.advance().unwrap().unwrap()
}

#[test]
fn the_table_has_a_version_and_a_name_of_its_own_or_is_absent() {
    let os = process();
    let found = plugin(&os, 9, "");
    assert_eq!((found.version(), found.name()), (9, "switch"));
    assert!(CollNetPlugins::default().beside(&load(&os, 9, &[])).is_none());
}

#[test]
fn init_is_shared_before_v11_and_has_a_context_from_then_on() {
    for version in [10, 11] {
        let (os, plugins) = (process(), CollNetPlugins::default());
        let net = library(&os, version, "");
        let nets = [(); 2].map(|()| plugins.beside(&net).unwrap().init(&os.context(), 77).unwrap());
        let ([first, id, third], given) = (last("init"), logger() as usize as u32);
        assert!(if version == 11 { (id, third) == (77, given) } else { first == given });
        nets.into_iter().for_each(|net| net.finalize().unwrap());
        assert_eq!([count("init"), count("finalize")], if version == 11 { [2, 2] } else { [1, 0] });
    }
}

#[test]
fn finalize_may_be_null_but_its_failure_counts() {
    start(12, "finalize").finalize().unwrap();
    let net = start(12, "");
    on("finalize", |_| 2);
    assert_eq!(
        (cause(net.finalize()), last("finalize")),
        ("the plugin's finalize returned ncclSystemError".into(), [CONTEXT])
    );
}

#[test]
fn devices_and_support_are_asked_of_the_plugin() {
    for version in 6..=12 {
        let net = start(version, "");
        gives("devices", 0, 2);
        on("getProperties", |[_, at, ..]| put(at + 16, 9u64));
        assert_eq!((net.devices().unwrap(), net.properties(1).unwrap().guid), (2, 9));
        assert_eq!(net.has_windows(), version >= 8);
        for answer in [0, 1] {
            gives("reduceSupport", 2, answer);
            assert_eq!(
                (net.supports(DataType::F32, ReduceOp::Max).unwrap(), last("reduceSupport")),
                (answer == 1, [7, 2])
            );
        }
    }
    assert_eq!(["iallgather", "ireducescatter"].map(|missing| start(12, missing).has_windows()), [false; 2]);
}

#[test]
fn connect_is_a_blocking_job_that_holds_the_handles_the_listener_and_the_context() {
    let net = start(11, "");
    net.listen(3, &mut [0; 128]).unwrap().close().unwrap();
    assert_eq!((last("listen"), last("closeListen")), ([CONTEXT, 3], [LISTENER]));
    let mut job = net.listen(0, &mut [0; 128]).unwrap().connect(&[[5; 128], [6; 128]], 1);
    net.finalize().unwrap();
    let seen = watch("connect", |[handles, ..]| get::<[usize; 2]>(handles).map(|handle| get::<u8>(handle + 127)));
    assert_eq!((job.blocks(), cause(job.advance())), (true, "the plugin's connect gave a null comm".into()));
    assert_eq!((seen.take(), &last::<4>("connect")[1..], count("finalize")), ([5, 6], &[2, 1, LISTENER][..], 0));
    job.close().unwrap();
    assert_eq!((count("closeListen"), count("finalize")), (2, 1));
}

#[test]
fn iallreduce_counts_elements_in_32_bits_before_v9() {
    for version in 6..=12 {
        let mut comm = comm(version);
        gives("iallreduce", 8, REQUEST);
        let mut reduce =
            |count: usize| unsafe { comm.iallreduce(region(100, 4 * count), region(200, 4 * count), MAX_OF_FLOATS) };
        assert_eq!(
            (reduce(GIB).unwrap(), last("iallreduce")),
            (Some(REQUEST), [COMM, 100, 200, GIB as u32, 7, 2, 101, 201])
        );
        assert_eq!(reduce(GIB + 1).is_ok(), version >= 9);
    }
}

#[test]
fn windows_pass_their_parts_which_hold_512_mib_in_v8() {
    for version in 8..=12 {
        let (mut comm, parts) = (comm(version), [region(200, 30), region(300, GIB / 2)]);
        let read = |at| get::<[[usize; 3]; 2]>(at).map(|[mr, address, size]| [mr, address, size as u32 as usize]);
        let gathered = watch("iallgather", move |arguments| read(arguments[3]));
        let scattered = watch("ireducescatter", move |arguments| (read(arguments[2]), put(arguments[10], REQUEST)).0);
        assert_eq!(unsafe { comm.iallgather(region(100, 0), &parts, WINDOW) }.unwrap(), None);
        assert_eq!(
            unsafe { comm.ireducescatter(&parts, region(100, 0), WINDOW, MAX_OF_FLOATS) }.unwrap(),
            Some(REQUEST)
        );
        assert_eq!([gathered.take(), scattered.take()], [[[201, 200, 30], [301, 300, GIB / 2]]; 2]);
        assert!(matches!(last("iallgather"), [COMM, 100, 2, _, 50, 60, 70, 101]));
        assert!(matches!(last("ireducescatter"), [COMM, 2, _, 100, 50, 60, 70, 7, 2, 101]));
        let large = [region(200, GIB / 2 + 1), region(300, 0)];
        assert_eq!(unsafe { comm.iallgather(region(100, 0), &large, WINDOW) }.is_ok(), version >= 9);
    }
    assert_eq!(cause(unsafe { comm(7).iallgather(region(1, 1), &[], WINDOW) }), "the plugin's iallgather is missing");
}

#[test]
fn the_other_calls_reach_their_slots_in_every_version() {
    for version in 6..=12 {
        let (mut comm, buffer) = (comm(version), region(100, 50).buffer);
        gives("regMr", 4, 9usize);
        gives("regMrDmaBuf", 6, 8usize);
        gives("iflush", 4, REQUEST);
        unsafe {
            assert_eq!(comm.register(buffer, MemoryKind::Host).unwrap(), Mr(9));
            assert_eq!(
                comm.register_dma_buf(buffer, MemoryKind::Device, DmaBuf { descriptor: 7, offset: 0 }).unwrap(),
                Mr(8)
            );
            assert_eq!((comm.iflush(region(100, 50)).unwrap(), last("iflush")), (Some(REQUEST), [COMM, 100, 50, 101]));
            assert!(comm.iflush(region(100, 2 * GIB)).is_err());
            for done in [0, 1] {
                on("test", move |[_, flag, size, ..]| put(flag, done) + put(size, 4));
                assert_eq!((comm.test(REQUEST).unwrap(), last("test")), (done == 1, [0x44]));
            }
            comm.deregister(Mr(9)).unwrap();
        }
        comm.close().unwrap();
        assert_eq!((last("deregMr"), last("closeColl")), ([COMM, 9], [COMM]));
    }
}

#[test]
fn a_slot_that_fails_is_an_error_that_names_it() {
    let (net, mut comm, part) = (start(8, ""), comm(8), region(100, 4));
    let mut job = net.listen(0, &mut [0; 128]).unwrap().connect(&[[0; 128]], 0);
    let slots = ["devices", "getProperties", "reduceSupport", "connect", "ireducescatter", "test"];
    slots.into_iter().for_each(|slot| on(slot, |_| 2));
    let causes = [
        cause(net.devices()),
        cause(net.properties(0)),
        cause(net.supports(DataType::F32, ReduceOp::Max)),
        cause(job.advance()),
        cause(unsafe { comm.ireducescatter(&[part], part, WINDOW, MAX_OF_FLOATS) }),
        cause(unsafe { comm.test(REQUEST) }),
    ];
    assert_eq!(causes, slots.map(|slot| format!("the plugin's {slot} returned ncclSystemError")));
    let os = process();
    on("init", |_| 2);
    assert_eq!(cause(plugin(&os, 8, "").init(&os.context(), 0)), "the plugin's init returned ncclSystemError");
}

#[test]
fn a_rank_or_a_part_that_does_not_fit_its_argument_is_refused() {
    let mut job = start(8, "").listen(0, &mut [0; 128]).unwrap().connect(&[[0; 128]], 2 * GIB);
    assert_eq!(cause(job.advance()), "the plugin's connect takes at most 2147483647, not 2147483648");
    let scattered = unsafe { comm(8).ireducescatter(&[region(200, GIB)], region(100, 0), WINDOW, MAX_OF_FLOATS) };
    assert_eq!(cause(scattered), "the plugin's ireducescatter takes at most 536870912, not 1073741824");
}

#[test]
fn no_value_of_64_bits_is_cut() {
    const WIDE: usize = 5 << 32 | 8;
    let window = Window { bytes_per_rank: WIDE + 10, offset: WIDE + 11, bytes: WIDE + 12 };
    let (mut comm, part) = (comm(9), region(WIDE, 4 * WIDE));
    let gathered = watch("iallgather", |arguments| get::<[usize; 3]>(arguments[3]));
    unsafe {
        comm.iallreduce(part, part, MAX_OF_FLOATS).and(comm.iallgather(part, &[part], window)).unwrap();
        comm.ireducescatter(&[part], part, window, MAX_OF_FLOATS).unwrap();
    }
    assert_eq!((&last_whole("iallreduce")[1..4], gathered.take()), (&[WIDE; 3][..], [WIDE + 1, WIDE, 4 * WIDE]));
    for slot in ["iallgather", "ireducescatter"] {
        assert_eq!(last_whole(slot)[4..7], [WIDE + 10, WIDE + 11, WIDE + 12], "{slot}");
    }
}

#[test]
fn a_session_gives_the_plugin_its_whole_id_and_is_the_last_to_hold_the_library() {
    let (os, plugins) = (process(), CollNetPlugins::default());
    gives("devices", 0, 1);
    on("getProperties", |[_, at, ..]| put(at + 96, 64_usize));
    let session =
        Session::open(&os.context(), &plugins.beside(&library(&os, 11, "")).unwrap(), u64::MAX - 1, None).unwrap();
    let closed = || os.process().lab().calls(0).contains_key("dlclose");
    assert_eq!((last_whole("init")[1], closed()), (usize::MAX - 1, false));
    drop(session);
    assert_eq!((count("finalize"), closed()), (1, true));
}
