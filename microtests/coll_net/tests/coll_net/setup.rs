//! Sessions, listeners, the connect job, and the order in which all is released.
#![allow(clippy::undocumented_unsafe_blocks, reason = "these calls touch no buffer")]

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_coll_net::seam::{
    CollComm, CollNet, Connect, ListenComm, ListenHandle, Properties, Provider, Reduction, Region, Registrar, Request,
    Window,
};
use ringlab_coll_net::{PendingGroup, Session};
use ringlab_fake_coll_net::FakeCollNet;
use ringlab_reduce::{DataType, ReduceOp};

use crate::world::{SUM, World, capabilities, cause, never_spawns};

const ALL_PAIRS: u64 = (1 << 48) - 1;

#[test]
fn an_offer_has_the_device_of_the_gpu_and_an_answer_for_every_type_and_reduction() {
    let world = World::new(&[0, 0], |_| ());
    assert_eq!(world.open(1).unwrap().capabilities().unwrap(), capabilities(1, ALL_PAIRS, true, 1 << 29));
    assert_eq!(world.count(1, "coll_net.reduceSupport"), 48);
    let without_gpu = Session::open(&world.os[1].context(), &FakeCollNet::new(world.process(1)), 0, None);
    assert_eq!(without_gpu.unwrap().capabilities().unwrap(), capabilities(0, ALL_PAIRS, true, 1 << 29));
    world.lab.assert_clean();
}

#[test]
fn the_topology_file_decides_about_the_devices() {
    let world = World::new(&[0], |_| ());
    let nic = r#"<pci busid="0010:00:00.0"><nic><net name="mlx5_0" speed="1"/></nic></pci>"#;
    let file = format!(r#"<system version="1"><cpu numaid="0">{nic}</cpu></system>"#);
    world.os[0].set_variable("NCCL_TOPO_FILE", "/topo.xml").set_file("/topo.xml", file);
    assert_eq!(world.open(0).unwrap().capabilities().unwrap(), capabilities(1, ALL_PAIRS, true, 1 << 29));
}

#[test]
fn an_offer_leaves_out_what_the_provider_lacks() {
    let world = World::new(&[0], |machine| {
        let traits = &mut machine.network.coll_net;
        (traits.sum_only, traits.element_bytes_min, traits.windows) = (true, 8, false);
    });
    let sums = [DataType::I64, DataType::U64, DataType::F64].map(|datatype| 1 << (4 * datatype.code()));
    assert_eq!(world.open(0).unwrap().capabilities().unwrap(), capabilities(0, sums.iter().sum(), false, 1 << 29));
}

#[test]
fn a_provider_with_no_device_is_only_finalised() {
    let world = World::new(&[0], |machine| machine.network.coll_net.present = false);
    let calls = world.calls_during(|| assert_eq!(cause(world.open(0)), "Fake has no CollNet device"));
    assert_eq!(calls, ["init", "devices", "finalize"]);
}

#[test]
fn the_largest_operation_must_be_from_a_byte_to_a_tebibyte() {
    for (bytes, is_valid) in [(0, false), (1, true), (1 << 40, true), ((1 << 40) + 1, false)] {
        let world = World::new(&[0], |machine| machine.network.coll_net.operation_bytes_max = bytes);
        let expected = format!("Fake gives maxCollBytes as {bytes}, which is not 1 byte to 1 TiB");
        let error = world.open(0).err().map(|error| (error.kind(), error.cause().to_owned()));
        assert_eq!(error, (!is_valid).then_some((ErrorKind::Internal, expected)));
        world.lab.assert_clean();
    }
}

#[test]
fn any_call_of_the_setup_may_fail_and_leaks_nothing() {
    for call in ["init", "devices", "getProperties", "reduceSupport", "listen", "connect", "closeListen", "regMr"] {
        for rank in 0..2 {
            let world = World::pair();
            let outcome = world.fault(&format!("coll_net.{call}@{rank}#1=error")).connect(1);
            assert_eq!(cause(outcome), format!("coll_net.{call} failed with an injected fault"));
            world.lab.assert_clean();
        }
    }
    let world = World::pair();
    assert!(cause(world.fault("mmap@0=error").connect(1)).starts_with("allocating 256 bytes"));
    world.lab.assert_clean();
}

#[test]
fn the_listener_is_closed_after_connect_and_the_pool_is_one_registration() {
    let world = World::pair();
    let calls = world.calls_during(|| drop(world.connect(1).unwrap()));
    let tail = ["listen", "connect", "closeListen", "regMr", "deregMr", "closeColl", "finalize"];
    assert_eq!(calls[calls.len() - tail.len()..], tail);
    assert!(world.logged(1, "COLLNET/Fake/") && world.logged(1, ": joined its group as member 1"));
}

#[test]
fn a_null_handle_is_deregistered_like_any_other() {
    let world = World::new(&[0, 1], |machine| machine.network.net.null_handles = Some(true));
    drop(world.connect(1).unwrap());
    assert_eq!(world.count(0, "coll_net.deregMr"), 1);
    world.lab.assert_clean();
}

#[test]
fn closing_releases_everything_and_gives_the_first_failure() {
    for faults in [&["deregMr"][..], &["closeColl"], &["deregMr", "closeColl"]] {
        let world = World::pair();
        faults.iter().for_each(|call| _ = world.fault(&format!("coll_net.{call}@0=error")));
        let proxy = world.connect(1).unwrap().swap_remove(0).1.unwrap();
        assert_eq!(cause(proxy.close()), format!("coll_net.{} failed with an injected fault", faults[0]));
        world.lab.assert_clean();
    }
}

#[test]
fn a_release_that_fails_with_nobody_to_tell_is_a_warning() {
    for call in ["deregMr", "closeColl", "finalize"] {
        let world = World::pair();
        drop(world.fault(&format!("coll_net.{call}@0=error")).connect(1).unwrap());
        assert!(world.logged(0, &format!("COLLNET/Fake: coll_net.{call} failed")) && !world.logged(1, "WARN"));
    }
    for has_job in [false, true] {
        let world = World::pair();
        let (listening, handle) = world.fault("coll_net.closeListen=error").open(0).unwrap().listen().unwrap();
        drop(has_job.then(move || listening.connect(&[handle], 0, &never_spawns)));
        assert!(world.logged(0, "COLLNET/Fake: coll_net.closeListen failed"));
        world.lab.assert_clean();
    }
}

/// A provider whose `connect` blocks, and that has none of the optional slots. It notes what is released.
#[derive(Clone, Default)]
struct MinimalProvider(Arc<Mutex<Vec<&'static str>>>);

impl MinimalProvider {
    fn note(&self, call: &'static str) -> Result<()> {
        self.0.lock().unwrap().push(call);
        Ok(())
    }

    fn notes(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }

    /// Starts to connect, and gives the job that a driver would run.
    fn join(&self) -> (PendingGroup, Box<dyn FnOnce() + Send>) {
        let session = Session::open(&World::pair().os[0].context(), self, 0, None).unwrap();
        let spawned = RefCell::new(None);
        let joining = session.listen().unwrap().0.connect(&[], 0, &|job| {
            spawned.replace(Some(job));
            Ok(())
        });
        (joining.unwrap(), spawned.take().unwrap())
    }
}

macro_rules! implement {
    ($($trait:ident { $($items:item)* })*) => { $(impl $trait for MinimalProvider { $($items)* })* };
}

implement! {
    Provider {
        fn name(&self) -> &str { "Plain" }
        fn init(&self, _: &Context, _: u64) -> Result<Box<dyn CollNet>> { Ok(Box::new(self.clone())) }
    }
    CollNet {
        fn devices(&self) -> Result<usize> { Ok(1) }
        fn properties(&self, _: usize) -> Result<Properties> { Ok(Properties::default()) }
        fn listen(&self, _: usize, _: &mut ListenHandle) -> Result<Box<dyn ListenComm>> { Ok(Box::new(self.clone())) }
        fn supports(&self, _: DataType, _: ReduceOp) -> Result<bool> { Ok(true) }
        fn has_windows(&self) -> bool { false }
        fn finalize(self: Box<Self>) -> Result<()> { self.note("finalize") }
    }
    ListenComm {
        fn connect(self: Box<Self>, _: &[ListenHandle], _: usize) -> Box<dyn Connect> { self }
        fn close(self: Box<Self>) -> Result<()> { self.note("closeListen") }
    }
    Connect {
        fn blocks(&self) -> bool { true }
        fn advance(&mut self) -> Result<Option<Box<dyn CollComm>>> {
            self.note("connect").map(|()| Some(Box::new(self.clone()) as _))
        }
        fn close(self: Box<Self>) -> Result<()> { self.note("closeListen") }
    }
    Registrar {}
    CollComm {
        unsafe fn iallreduce(&mut self, _: Region, _: Region, _: Reduction) -> Result<Option<Request>> { Ok(None) }
        unsafe fn iflush(&mut self, _: Region) -> Result<Option<Request>> { Ok(None) }
        unsafe fn test(&mut self, _: Request) -> Result<bool> { Ok(true) }
        fn close(self: Box<Self>) -> Result<()> { self.note("closeColl") }
    }
}

#[test]
fn a_connect_that_blocks_is_left_to_the_driver() {
    let plain = MinimalProvider::default();
    let (mut joining, job) = plain.join();
    assert!(joining.poll().unwrap().is_none() && plain.notes().is_empty());
    job();
    let group = joining.poll().unwrap();
    assert!(group.is_some() && plain.notes() == ["connect", "closeListen"]);
}

#[test]
fn a_connect_that_was_abandoned_releases_all_when_it_returns() {
    let plain = MinimalProvider::default();
    let (joining, job) = plain.join();
    drop(joining);
    assert!(plain.notes().is_empty());
    job();
    assert_eq!(plain.notes(), ["connect", "closeListen", "closeColl", "finalize"]);
}

#[test]
fn a_job_that_is_lost_or_cannot_be_started_is_an_error_and_closes_its_listener() {
    let plain = MinimalProvider::default();
    let (mut joining, job) = plain.join();
    drop(job);
    assert_eq!(cause(joining.poll()), "connect ended with no result");
    let (listening, _) = Session::open(&World::pair().os[0].context(), &plain, 0, None).unwrap().listen().unwrap();
    assert_eq!(cause(listening.connect(&[], 0, &|_| Err(Error::new(ErrorKind::System, "no thread")))), "no thread");
    assert_eq!(plain.notes(), ["closeListen", "finalize", "closeListen", "finalize"]);
}

#[test]
fn a_slot_that_a_provider_lacks_is_an_error_that_names_it() {
    let (mut plain, region, window) = (MinimalProvider::default(), Region::default(), Window::default());
    let causes = unsafe {
        [cause(plain.iallgather(region, &[], window)), cause(plain.ireducescatter(&[], region, window, SUM))]
    };
    let slots = ["iallgather", "ireducescatter"];
    assert_eq!(causes, slots.map(|slot| format!("the CollNet provider has no {slot}")));
}
