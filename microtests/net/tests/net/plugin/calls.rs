//! What each version's slots are passed, and what is made of their answers.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the stub never touches the buffers that these calls name")]

use std::num::NonZeroUsize;

use ringlab_base::ErrorKind;
use ringlab_net::plugin::abi::{self, Profiler, Slot};
use ringlab_net::plugin::raw::{Failure, logger};
use ringlab_net::seam::{
    self, Attributes, Buffer, Completion, DeviceHandle, DmaBuf, InitConfig, Load, MemoryKind, Mr, Net, Offload, Part,
    Provider, RecvComm, Request, SendComm,
};
use rustix::process::{Resource, Rlimit, setrlimit};

use super::stub::{
    CONTEXT, cause, count, get, gives, is_alone, last, last_whole, load, log, on, process, put, start, start_in, watch,
};
use crate::support::assert_write_errors_are_passed_on;

const LISTENER: u32 = 0x11;
const SENDER: u32 = 0x22;
const RECEIVER: u32 = 0x33;
const REQUEST: Request = Request(NonZeroUsize::new(0x44).unwrap());
const GIB: usize = 1 << 30;

fn part(address: usize, bytes: usize) -> Part {
    Part { buffer: Buffer { address, bytes }, tag: address as i32 + 1, mr: Mr(address + 2) }
}

/// Where `connect` has its comm.
fn comm_position(version: u32) -> usize {
    if version >= 10 { 3 } else { 2 }
}

fn ends(net: &dyn Net, version: u32) -> (Box<dyn SendComm>, Box<dyn RecvComm>) {
    gives("listen", if version >= 11 { 3 } else { 2 }, LISTENER as usize);
    gives("connect", comm_position(version), SENDER as usize);
    gives("accept", 1, RECEIVER as usize);
    let mut listener = net.listen(0, &mut [0; 128]).unwrap();
    let receiver = listener.accept(None).unwrap().unwrap();
    listener.close().unwrap();
    (net.connect(0, &mut [0; 128], None).unwrap().unwrap(), receiver)
}

#[test]
fn init_gets_the_logger_then_a_profiler_then_the_communicator() {
    let profile = |address| unsafe {
        std::mem::transmute::<usize, Profiler>(address)(
            std::ptr::null_mut(),
            0,
            std::ptr::null_mut(),
            0,
            std::ptr::null_mut(),
        )
    };
    for version in 6..=12 {
        let os = process();
        let seen = watch("init", move |[a, b, c, d, e, ..]| match version {
            11.. => (d, profile(e), b, get::<i32>(c)),
            _ => (a, if version == 10 { profile(b) } else { 0 }, 77, -1),
        });
        let mut config = InitConfig::default();
        config.comm_id = 77;
        load(&os, version, &[]).init(&os.context(), &config).unwrap();
        assert_eq!(seen.take(), (logger() as usize, 0, 77, -1));
    }
}

#[test]
fn from_v11_each_init_has_one_finalize_which_waits_for_the_last_comm() {
    let (os, config) = (process(), InitConfig::default());
    let plugin = load(&os, 11, &[]);
    let nets = [1usize, 2].map(|context| (gives("init", 0, context), plugin.init(&os.context(), &config).unwrap()).1);
    let [first, second] = nets;
    let ends = ends(&*second, 11);
    on("finalize", |_| 3);
    assert_eq!((first.finalize().unwrap_err().kind(), last("finalize")), (ErrorKind::Internal, [1]));
    second.finalize().unwrap();
    assert_eq!((count("finalize"), log(&os).len()), (1, 0));
    drop(ends);
    assert_eq!((count("finalize"), last("finalize")), (2, [2]));
    assert_eq!(log(&os), ["WARN the plugin's finalize returned ncclInternalError"]);
}

#[test]
fn a_status_keeps_its_kind_and_name() {
    let net = start(12);
    let names = "ncclUnhandledCudaError ncclSystemError ncclInternalError ncclInvalidArgument ncclInvalidUsage ncclRemoteError ncclTimeout";
    for (kind, name) in ErrorKind::ALL.into_iter().zip(names.split(' ')) {
        on("devices", move |_| kind.code());
        let error = net.devices().unwrap_err();
        assert_eq!((error.kind(), error.cause()), (kind, &*format!("the plugin's devices returned {name}")));
    }
    on("devices", |_| 42);
    assert_eq!(cause(net.devices()), "the plugin's devices returned the unknown status 42");
    on("devices", |_| 7);
    assert_eq!(net.devices().unwrap(), 0);
}

#[test]
fn listen_and_connect_get_the_callers_own_handle_and_null_means_again() {
    for version in 6..=12 {
        let (net, handle) = (start(version), &mut [0; 128]);
        let address = handle.as_ptr().addr() as u32;
        assert_eq!(cause(net.listen(2, handle)), "the plugin's listen gave a null comm");
        assert!(net.connect(2, handle, None).unwrap().is_none());
        match version {
            11.. => assert_eq!([last("listen"), last("connect")], [[CONTEXT, 2, address]; 2]),
            10 => assert_eq!((last("listen"), last::<3>("connect")[2]), ([2, address], address)),
            _ => assert_eq!([last("listen"), last("connect")], [[2, address]; 2]),
        }
    }
    let net = start(10);
    let seen = watch("connect", |[device, config, _, _, offload, ..]| {
        (device as i32, get::<i32>(config), get::<usize>(offload))
    });
    net.connect(2, &mut [0; 128], None).unwrap();
    assert_eq!(seen.take(), (2, 5, 0));
}

#[test]
fn each_comm_is_closed_by_its_own_slot() {
    for version in 6..=12 {
        let (sender, receiver) = ends(&*start(version), version);
        sender.close().and(receiver.close()).unwrap();
        let firsts = ["accept", "closeListen", "closeSend", "closeRecv"].map(last);
        assert_eq!(firsts, [[LISTENER], [LISTENER], [SENDER], [RECEIVER]]);
    }
}

#[test]
fn a_comm_that_a_failing_connect_has_set_is_closed() {
    for comm in [0, SENDER as usize] {
        let net = start(8);
        on("connect", move |arguments| put(arguments[2], comm) + 6);
        on("closeSend", |_| 2);
        assert_eq!(cause(net.connect(0, &mut [0; 128], None)), "the plugin's connect returned ncclRemoteError");
        assert_eq!(count("closeSend"), usize::from(comm != 0));
    }
}

#[test]
fn a_device_handle_is_lent_and_read_back_from_v7() {
    let lent =
        DeviceHandle { offload: Offload::UNPACK, record: Buffer { address: 3, bytes: 4 }, needs_proxy_progress: true };
    let given = DeviceHandle {
        offload: Offload { kind: 2, version: 9 },
        record: Buffer { address: 5, bytes: 6 },
        ..Default::default()
    };
    for version in 7..=12 {
        let (net, mut handle) = (start(version), lent);
        ends(&*net, version);
        let seen = watch("connect", move |arguments| {
            let record = get(arguments[comm_position(version) + 1]);
            let words = (get::<[usize; 3]>(record), get::<i32>(record + 24));
            put(record, [9usize << 32 | 2, 5, 6, 0]);
            words
        });
        net.connect(0, &mut [0; 128], Some(&mut handle)).unwrap();
        assert_eq!((seen.take(), handle), (([7 << 32 | 1, 3, 4], 1), given));
        gives("accept", 2, ringlab_testkit::keep(Box::new([7usize << 32 | 1, 3, 4, 1])).as_ptr());
        assert!(net.listen(0, &mut [0; 128]).unwrap().accept(Some(&mut handle)).unwrap().is_none());
        assert_eq!(handle, lent);
    }
}

#[test]
fn registration_passes_its_arguments_and_needs_v8_for_2_gib() {
    for version in 6..=12 {
        let (mut sender, _) = ends(&*start(version), version);
        gives("regMr", 4, 9usize);
        gives("regMrDmaBuf", 6, 8usize);
        let buffer = |bytes| Buffer { address: 100, bytes };
        assert_eq!(unsafe { sender.register(buffer(2 * GIB - 1), MemoryKind::Device) }.unwrap(), Mr(9));
        assert_eq!(last("regMr"), [SENDER, 100, i32::MAX as u32, 2]);
        let refusal =
            unsafe { sender.register(buffer(2 * GIB), MemoryKind::Host) }.err().map(|error| error.to_string());
        assert_eq!(
            refusal.as_deref(),
            (version < 8).then_some("the plugin's regMr takes at most 2147483647, not 2147483648")
        );
        let place = DmaBuf { descriptor: 7, offset: 64 };
        assert_eq!(unsafe { sender.register_dma_buf(buffer(50), MemoryKind::Device, place) }.unwrap(), Mr(8));
        unsafe { sender.deregister(Mr(8)) }.unwrap();
        assert_eq!((last("regMrDmaBuf"), last("deregMr")), ([SENDER, 100, 50, 2, 64, 7], [SENDER, 8]));
    }
}

#[test]
fn isend_has_each_versions_size_profiler_handle_and_marker() {
    for version in 6..=12 {
        let (mut sender, _) = ends(&*start(version), version);
        let at = if version >= 10 { 6 } else { 5 };
        for (completion, preset) in [(Completion::Required, 0), (Completion::Optional, usize::from(version >= 9))] {
            let seen = watch("isend", move |arguments| (get::<usize>(arguments[at]), put(arguments[at], REQUEST)).0);
            assert_eq!(unsafe { sender.isend(part(100, GIB), completion) }.unwrap(), Some(REQUEST));
            assert_eq!((seen.take(), last("isend")), (preset, [SENDER, 100, GIB as u32, 101, 102]));
        }
        assert_eq!(last::<6>("isend")[5] == 0, version >= 10);
        gives("isend", at, 0usize);
        let outcome = unsafe { sender.isend(part(100, GIB + 1), Completion::Optional) }.map_err(|error| error.kind());
        assert_eq!(outcome, if version >= 9 { Ok(None) } else { Err(ErrorKind::Internal) });
    }
}

#[test]
fn irecv_has_each_versions_arrays_and_marker() {
    for version in 6..=12 {
        let (_, mut receiver) = ends(&*start(version), version);
        let seen = watch("irecv", move |[_, _, data, sizes, tags, mrs, g, h, ..]| {
            let sizes = if version >= 9 { get(sizes) } else { get::<[u32; 2]>(sizes).map(|size| size as usize) };
            let (profilers, request) = if version >= 10 { (get(g), h) } else { ([0usize; 2], g) };
            let preset = get::<usize>(request);
            put(request, REQUEST);
            ([get(data), sizes, get(mrs), profilers], get::<[i32; 2]>(tags), preset)
        });
        unsafe { receiver.irecv(&[part(1, 1), part(1, 1), part(1, 1)], Completion::Required) }.unwrap();
        let request = unsafe { receiver.irecv(&[part(100, 7), part(200, GIB)], Completion::Optional) }.unwrap();
        assert_eq!((request, last("irecv")), (Some(REQUEST), [RECEIVER, 2]));
        assert_eq!(seen.take(), ([[100, 200], [7, GIB], [102, 202], [0, 0]], [101, 201], usize::from(version >= 9)));
        assert_eq!(
            unsafe { receiver.irecv(&[part(1, 1), part(1, GIB + 1)], Completion::Required) }.is_ok(),
            version >= 9
        );
    }
}

#[test]
fn iflush_has_32_bit_sizes_in_every_version() {
    let (_, mut receiver) = ends(&*start(12), 12);
    let seen = watch("iflush", |[_, _, data, sizes, mrs, ..]| {
        (get::<[usize; 2]>(data), get::<[i32; 2]>(sizes), get::<[usize; 2]>(mrs))
    });
    assert_eq!(unsafe { receiver.iflush(&[part(100, 0), part(200, 2 * GIB - 1)]) }.unwrap(), None);
    assert_eq!((seen.take(), last("iflush")), (([100, 200], [0, i32::MAX], [102, 202]), [RECEIVER, 2]));
    assert!(unsafe { receiver.iflush(&[part(1, 2 * GIB)]) }.is_err());
    gives("iflush", 5, REQUEST);
    assert_eq!(unsafe { receiver.iflush(&[part(1, 1)]) }.unwrap(), Some(REQUEST));
}

#[test]
fn test_gives_sizes_only_when_done_and_never_passes_null() {
    let (_, mut receiver) = ends(&*start(12), 12);
    unsafe { receiver.irecv(&[part(1, 9), part(2, 9)], Completion::Required) }.unwrap();
    let mut test = |done: i32, given: [i32; 2], sizes: Option<&mut [usize]>| {
        on("test", move |[_, flag, sizes, ..]| put(flag, done) + put(sizes, given));
        unsafe { receiver.test(REQUEST, sizes) }
    };
    let mut sizes = [99; 2];
    assert_eq!((test(0, [1, 2], Some(&mut sizes)).unwrap(), sizes, last("test")), (false, [99, 99], [0x44]));
    assert_eq!((test(1, [0, 2], Some(&mut sizes)).unwrap(), sizes), (true, [0, 2]));
    assert!(test(2, [-1, 0], None).unwrap());
    assert_eq!(cause(test(1, [1, -5], Some(&mut sizes))), "the plugin's test gave the size -5");
}

#[test]
fn optional_slots_are_called_only_where_the_version_has_them_and_they_are_set() {
    let optional = ["getDeviceMr", "irecvConsumed", "setNetAttr"];
    for (version, missing) in (6..=12).map(|version| (version, &[][..])).chain([(12, &optional[..])]) {
        let net = start_in(&process(), version, missing);
        let (has, (_, mut receiver)) = (|since| version >= since && missing.is_empty(), ends(&*net, version));
        gives("getDeviceMr", 2, 6usize);
        assert_eq!(unsafe { receiver.device_mr(Mr(5)) }.unwrap(), has(7).then_some(Mr(6)));
        unsafe { receiver.irecv_consumed(2, REQUEST) }.unwrap();
        net.set_attributes(&Attributes::UNKNOWN).unwrap();
        assert_eq!((optional.map(count), net.takes_attributes()), ([7, 7, 11].map(has).map(usize::from), has(11)));
        if has(7) {
            assert_eq!((last("getDeviceMr"), last("irecvConsumed")), ([RECEIVER, 5], [RECEIVER, 2, 0x44]));
        }
    }
}

#[test]
fn attributes_are_passed_in_order() {
    let net = start(11);
    let seen = watch("setNetAttr", |[_, attributes, ..]| get::<[i32; 11]>(attributes));
    let load = |n| Load {
        max_concurrent_peers: n,
        min_concurrent_peers: n + 1,
        max_flows_per_peer: n + 2,
        min_flows_per_peer: n + 3,
    };
    net.set_attributes(&Attributes { send: load(1), recv: load(5), op: 9, algo: 10, proto: 11 }).unwrap();
    assert_eq!((seen.take(), last("setNetAttr")), ([1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11], [CONTEXT]));
}

#[test]
fn a_slot_that_fails_is_an_error_that_names_it() {
    for version in [7, 12] {
        let (net, buffer) = (start(version), part(100, 4).buffer);
        let (sender, mut receiver) = ends(&*net, version);
        let mut listener = net.listen(0, &mut [0; 128]).unwrap();
        let slots = "getProperties listen accept regMr regMrDmaBuf deregMr getDeviceMr test irecvConsumed closeSend";
        slots.split(' ').for_each(|slot| on(slot, |_| 2));
        let causes = unsafe {
            [
                cause(net.properties(0)),
                cause(net.listen(0, &mut [0; 128])),
                cause(listener.accept(Some(&mut DeviceHandle::default()))),
                cause(receiver.register(buffer, MemoryKind::Host)),
                cause(receiver.register_dma_buf(buffer, MemoryKind::Device, DmaBuf { descriptor: 7, offset: 0 })),
                cause(receiver.deregister(Mr(1))),
                cause(receiver.device_mr(Mr(1))),
                cause(receiver.test(REQUEST, None)),
                cause(receiver.irecv_consumed(1, REQUEST)),
                cause(sender.close()),
            ]
        };
        let expected = slots.split(' ').map(|slot| format!("the plugin's {slot} returned ncclSystemError"));
        assert_eq!(causes[..], expected.collect::<Vec<_>>());
    }
    let net = start(11);
    on("setNetAttr", |_| 2);
    assert_eq!(cause(net.set_attributes(&Attributes::UNKNOWN)), "the plugin's setNetAttr returned ncclSystemError");
    assert_write_errors_are_passed_on(&Failure::gave(Slot::Test, "nonsense"));
}

#[test]
fn a_device_or_a_count_that_does_not_fit_an_int_is_refused() {
    let net = start(12);
    let (_, mut receiver) = ends(&*net, 12);
    let causes = [
        cause(net.properties(2 * GIB)),
        cause(net.listen(2 * GIB, &mut [0; 128])),
        cause(net.connect(2 * GIB, &mut [0; 128], None)),
        cause(unsafe { receiver.irecv_consumed(2 * GIB, REQUEST) }),
    ];
    let slots = ["getProperties", "listen", "connect", "irecvConsumed"];
    assert_eq!(causes, slots.map(|slot| format!("the plugin's {slot} takes at most 2147483647, not 2147483648")));
}

#[test]
fn test_has_a_cleared_size_for_each_part_of_the_largest_request() {
    let (mut sender, mut receiver) = ends(&*start(12), 12);
    let mut sizes = [99; 12];
    on("test", |[_, done, sizes, ..]| put(done, 1) + put(sizes, 7));
    assert!(unsafe { sender.test(REQUEST, Some(&mut sizes[..1])) }.unwrap() && sizes[0] == 7);
    unsafe { receiver.iflush(&[part(1, 1); 12]).and(receiver.irecv(&[part(1, 1)], Completion::Required)) }.unwrap();
    for (written, expected) in [(Some([5; 12]), [5; 12]), (None, [0; 12])] {
        on("test", move |[_, done, sizes, ..]| put(done, 1) + written.map_or(0, |all: [i32; 12]| put(sizes, all)));
        assert_eq!((unsafe { receiver.test(REQUEST, Some(&mut sizes)) }.unwrap(), sizes), (true, expected));
    }
}

#[test]
fn more_parts_than_an_int_can_count_are_refused_before_any_is_copied() {
    const COUNT: usize = 1 << 31;
    if !is_alone() {
        return;
    }
    // A copy would take 16 GiB, which this process cannot have.
    for (resource, limit) in [(Resource::Data, GIB as u64), (Resource::Core, 0)] {
        setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).unwrap();
    }
    // Zeros are a part, and pages that nobody touches cost nothing.
    let file = std::fs::File::open("/dev/zero").unwrap();
    let zeros =
        unsafe { memmap2::MmapOptions::new().len(COUNT * size_of::<Part>()).map_copy_read_only(&file) }.unwrap();
    let parts = unsafe { std::slice::from_raw_parts(zeros.as_ptr().cast::<Part>(), COUNT) };
    let (_, mut receiver) = ends(&*start(12), 12);
    for cause in
        [cause(unsafe { receiver.iflush(parts) }), cause(unsafe { receiver.irecv(parts, Completion::Required) })]
    {
        assert!(cause.ends_with("takes at most 2147483647, not 2147483648"), "{cause}");
    }
    assert_eq!((count("iflush"), count("irecv")), (0, 0));
}

#[test]
fn no_value_of_64_bits_is_cut() {
    const WIDE: usize = 5 << 32 | 7;
    let wide = Part { buffer: Buffer { address: WIDE + 1, bytes: WIDE + 2 }, tag: 0, mr: Mr(WIDE + 3) };
    for version in 9..=12 {
        let (mut sender, mut receiver) = ends(&*start(version), version);
        gives("regMr", 4, WIDE);
        gives("regMrDmaBuf", 6, WIDE);
        let sizes = watch("irecv", |[_, _, data, sizes, _, mrs, ..]| [data, sizes, mrs].map(get::<usize>));
        let place = DmaBuf { descriptor: 7, offset: WIDE as u64 };
        unsafe {
            assert_eq!(sender.register(wide.buffer, MemoryKind::Device).unwrap(), Mr(WIDE));
            assert_eq!(sender.register_dma_buf(wide.buffer, MemoryKind::Device, place).unwrap(), Mr(WIDE));
            sender.isend(wide, Completion::Required).and(receiver.irecv(&[wide], Completion::Required)).unwrap();
            sender.deregister(wide.mr).unwrap();
        }
        for slot in ["regMr", "regMrDmaBuf", "isend"] {
            assert_eq!(last_whole(slot)[1..3], [WIDE + 1, WIDE + 2], "{slot}");
        }
        assert_eq!(
            [last_whole("regMrDmaBuf")[4], last_whole("isend")[4], last_whole("deregMr")[1]],
            [WIDE, WIDE + 3, WIDE + 3]
        );
        assert_eq!(sizes.take(), [WIDE + 1, WIDE + 2, WIDE + 3]);
    }
}

#[test]
fn from_v11_init_gets_the_whole_id_and_the_traffic_class() {
    let (os, mut config) = (process(), InitConfig::default());
    (config.comm_id, config.traffic_class) = (u64::MAX - 1, Some(106));
    let seen = watch("init", |[_, id, config, ..]| (id as u64, get::<i32>(config)));
    load(&os, 11, &[]).init(&os.context(), &config).unwrap();
    assert_eq!(seen.take(), (u64::MAX - 1, 106));
}

#[test]
fn an_init_that_failed_is_not_finalised_and_is_tried_again() {
    for version in [10, 11] {
        let os = process();
        let plugin = load(&os, version, &[]);
        on("init", |_| if count("init") == 1 { 2 } else { 0 });
        let started = [(); 2].map(|()| plugin.init(&os.context(), &InitConfig::default()));
        assert_eq!((started.each_ref().map(Result::is_ok), count("init"), count("finalize")), ([false, true], 2, 0));
    }
}

/// NCCL's handle lasts as long as its connection, so a plugin may keep the address.
#[test]
fn a_device_handle_stays_in_place_from_the_first_accept_until_its_comm_is_closed() {
    let (net, mut handle) = (start(12), DeviceHandle { offload: Offload::UNPACK, ..DeviceHandle::default() });
    ends(&*net, 12);
    let mut listener = net.listen(0, &mut [0; 128]).unwrap();
    let first = watch("accept", |[_, _, lent, ..]| get::<usize>(lent));
    assert!(listener.accept(Some(&mut handle)).unwrap().is_none());
    let (address, _in_its_place) = (first.take(), [(); 8].map(|()| Box::new([0_usize; 4])));
    let second = watch("accept", |[_, comm, lent, ..]| (put(comm, RECEIVER as usize), get::<usize>(lent)).1);
    let receiver = listener.accept(Some(&mut handle)).unwrap().unwrap();
    listener.close().unwrap();
    let _in_its_place = [(); 8].map(|()| Box::new([0_usize; 4]));
    let at_close = watch("closeRecv", move |_| get::<[i32; 2]>(address));
    receiver.close().unwrap();
    assert_eq!((second.take(), at_close.take()), (address, [1, 7]));
}

#[test]
fn the_constants_are_nccls() {
    assert_eq!([abi::PTR_HOST, abi::PTR_CUDA, abi::PTR_DMABUF], [1, 2, 4]);
    assert_eq!([MemoryKind::Host, MemoryKind::Device].map(|kind| kind as i32), [1, 2]);
    assert_eq!((seam::HANDLE_BYTES, seam::REQUESTS_MAX, abi::OPTIONAL_COMPLETION.addr()), (128, 32, 1));
}
