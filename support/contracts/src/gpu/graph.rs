//! Stream capture and graphs.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use ringlab_gpu::host_node::HostNode;
use ringlab_gpu::{DeviceAddress, Gpu, Placement};

use super::{Fixture, Ran, need_words};

/// Counts its replays, and holds them until it is opened.
struct Counter {
    word: DeviceAddress,
    begun: AtomicUsize,
    is_open: AtomicBool,
}

impl Counter {
    fn word(&self) -> &AtomicU64 {
        unsafe { AtomicU64::from_ptr(self.word.as_ptr()) }
    }
}

impl HostNode for Counter {
    fn begin(&self) {
        self.word().store(0, SeqCst);
        self.begun.fetch_add(1, SeqCst);
        self.word().fetch_or(self.is_open.load(SeqCst).into(), SeqCst);
    }

    fn is_done(&self) -> bool {
        self.word().load(SeqCst) == 1
    }
}

pub(super) fn captured_work_runs_at_each_launch_and_not_before(gpu: &Gpu) -> Ran {
    let (fixture, other) = (Fixture::new(gpu), gpu.create_stream().unwrap());
    let (runtime, [fork, join]) = (fixture.runtime, [(); 2].map(|()| gpu.create_event().unwrap()));
    fixture.upload(fixture.at(0), &[1, 2, 3]);
    let mut ids = Vec::new();
    // The graph moves each byte one place up, with its first copy on a branch.
    let shift = fixture.owned.capture(|| unsafe {
        runtime.record(fixture.stream, fork.handle()).unwrap();
        assert!(runtime.is_capturing(fixture.stream).unwrap() && !runtime.is_capturing(other.stream()).unwrap());
        runtime.wait_event(other.stream(), fork.handle()).unwrap();
        ids.extend([fixture.stream, other.stream()].map(|stream| runtime.capture_id(stream).unwrap()));
        runtime.copy(other.stream(), fixture.at(2), fixture.at(1), 1).unwrap();
        runtime.record(other.stream(), join.handle()).unwrap();
        runtime.wait_event(fixture.stream, join.handle()).unwrap();
        runtime.copy(fixture.stream, fixture.at(1), fixture.at(0), 1).unwrap();
        runtime.fill(fixture.stream, fixture.at(0), 9, 1).unwrap();
    });
    let shift = shift.unwrap();
    assert_eq!(fixture.download(fixture.at(0), 3), [1, 2, 3]);
    unsafe { shift.launch(&fixture.owned) }.unwrap();
    assert_eq!(fixture.download(fixture.at(0), 3), [9, 1, 2]);
    unsafe { shift.launch(&fixture.owned) }.unwrap();
    drop(shift);
    assert_eq!(fixture.download(fixture.at(0), 3), [9, 9, 1]);

    fixture.owned.capture(|| ids.push(unsafe { runtime.capture_id(fixture.stream) }.unwrap())).unwrap();
    assert!(ids[0] == ids[1] && ids[0] != ids[2], "{ids:?}");
    assert!(unsafe { !runtime.is_capturing(other.stream()).unwrap() && runtime.capture_id(fixture.stream).is_err() });
    Ok(())
}

pub(super) fn a_capture_forbids_allocating_unless_the_thread_is_relaxed(gpu: &Gpu) -> Ran {
    let (stream, mut kept) = (gpu.create_stream().unwrap(), None);
    let allocate = || gpu.allocate(8, Placement::Ordinary);
    assert!(stream.capture(|| kept = Some(gpu.relaxed(allocate).unwrap())).is_ok());
    assert!(stream.capture(|| assert!(allocate().is_err())).is_err());
    assert!(allocate().is_ok() && stream.is_idle().unwrap());
    Ok(())
}

pub(super) fn a_capture_with_a_loose_branch_makes_no_graph(gpu: &Gpu) -> Ran {
    let (fixture, other, fork) = (Fixture::new(gpu), gpu.create_stream().unwrap(), gpu.create_event().unwrap());
    let captured = fixture.owned.capture(|| unsafe {
        fixture.runtime.record(fixture.stream, fork.handle()).unwrap();
        fixture.runtime.wait_event(other.stream(), fork.handle()).unwrap();
        fixture.runtime.fill(other.stream(), fixture.at(0), 1, 1).unwrap();
    });
    assert!(captured.is_err());
    Ok(())
}

pub(super) fn a_launch_waits_for_an_event_and_records_one(gpu: &Gpu) -> Ran {
    need_words(gpu)?;
    let (first, second, go) = (Fixture::new(gpu), Fixture::new(gpu), gpu.allocate_word().unwrap());
    let (runtime, event) = (first.runtime, gpu.create_event().unwrap());
    let graph = second.owned.capture(|| unsafe {
        runtime.capture_wait_event(second.stream, event.handle()).unwrap();
        runtime.copy(second.stream, second.at(0), first.at(0), 4).unwrap();
        runtime.capture_record(second.stream, event.handle()).unwrap();
        assert!(gpu.relaxed(|| event.has_happened()).unwrap());
    });
    unsafe {
        runtime.wait_word(first.stream, go.handle(), 1).unwrap();
        runtime.copy(first.stream, first.at(0), first.pinned.address(), 4).unwrap();
        runtime.record(first.stream, event.handle()).unwrap();
        graph.as_ref().unwrap().launch(&second.owned).unwrap();
        runtime.wait_event(first.stream, event.handle()).unwrap();
    }
    assert!((0..1000).all(|_| !second.owned.is_idle().unwrap()) && !event.has_happened().unwrap());
    unsafe { first.pinned.bytes().as_mut()[..4].fill(6) };
    go.store(1);
    assert_eq!(first.download(second.at(0), 4), [6; 4]);
    Ok(())
}

pub(super) fn a_host_node_holds_each_launch_and_goes_with_its_graph(gpu: &Gpu) -> Ran {
    let (fixture, word) = (Fixture::new(gpu), gpu.allocate_pinned(8).unwrap());
    let node = Arc::new(Counter { word: word.address(), begun: 0.into(), is_open: false.into() });
    let graph = fixture.owned.capture(|| unsafe {
        fixture.runtime.capture_host_node(fixture.stream, node.clone(), word.address()).unwrap();
    });
    let graph = graph.unwrap();
    (0..2).for_each(|_| unsafe { graph.launch(&fixture.owned) }.unwrap());
    drop(graph);
    assert!((0..10_000).all(|_| !fixture.owned.is_idle().unwrap()));
    assert!(node.begun.load(SeqCst) <= 1 && Arc::strong_count(&node) > 1);
    node.is_open.store(true, SeqCst);
    node.word().store(1, SeqCst);
    fixture.owned.synchronize().unwrap();
    assert_eq!(node.begun.load(SeqCst), 2);
    let start = Instant::now();
    while Arc::strong_count(&node) > 1 {
        assert!(start.elapsed() < Duration::from_secs(20), "the runtime has kept the node");
        std::thread::yield_now();
    }
    Ok(())
}
