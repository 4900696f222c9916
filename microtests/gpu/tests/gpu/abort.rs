use std::sync::Arc;

use ringlab_base::{Error, ErrorKind};
use ringlab_fake_machine::{Lab, Machine};
use ringlab_gpu::ProcessResources;

use crate::fixture::{Fixture, Rank, pattern, poll, process, recv, send};

fn cause(text: &str) -> Error {
    Error::new(ErrorKind::Remote, text)
}

#[test]
fn a_halt_keeps_the_first_error_releases_the_stream_and_refuses_more() {
    let mut fixture = Fixture::new(2, "");
    fixture.connect(1, 0, true);
    let (rank, relay) = (&mut fixture.ranks[0], fixture.progress.0[0].0.clone());
    let to = rank.buffer(&[0; 600]);
    assert!(poll(&mut rank.call(vec![recv(1, &to)])).is_ready());
    fixture.progress.access();
    let mut awaited = Vec::new();
    assert_eq!(
        (relay.progress(|peer| awaited.push(peer)).unwrap(), awaited, relay.is_drained()),
        (false, vec![1], false)
    );
    ["first", "second"].into_iter().for_each(|text| relay.halt(cause(text)));
    rank.stream.synchronize().unwrap();
    assert_eq!((relay.is_drained(), relay.check().unwrap_err().cause()), (true, "first"));
    assert!(matches!(poll(&mut rank.call(vec![recv(1, &to)])), std::task::Poll::Ready(Err(_))));
    assert!(!relay.progress(drop).unwrap());
}

#[test]
fn what_a_released_stream_makes_never_reaches_a_peer() {
    let mut fixture = Fixture::new(2, "");
    fixture.connect(0, 1, true);
    fixture.connect(1, 0, true);
    let (through, to) = (fixture.ranks[0].buffer(&[0; 8]), fixture.ranks[1].buffer(&[1; 8]));
    for (rank, task) in [(0, recv(1, &through)), (0, send(1, &through)), (1, recv(0, &to))] {
        assert!(poll(&mut fixture.ranks[rank].call(vec![task])).is_ready());
    }
    fixture.progress.0[0].0.halt(cause("halted"));
    (0..5).for_each(|_| fixture.progress.access());
    assert_eq!((fixture.progress.0[0].0.is_drained(), fixture.progress.0[1].0.is_drained()), (true, false));
    fixture.progress.0[1].0.halt(cause("over"));
}

/// The slots are full of messages that the peer has been told of, and its stream has yet to read them.
#[test]
fn a_released_sender_does_not_overwrite_what_its_peer_has_yet_to_read() {
    let mut fixture = Fixture::new(2, "");
    fixture.connect(0, 1, true);
    let data = pattern(4096, 3);
    let (from, to) = (fixture.ranks[0].buffer(&data), fixture.ranks[1].buffer(&[0; 2048]));
    assert!(poll(&mut fixture.ranks[0].call(vec![send(1, &from)])).is_ready());
    fixture.progress.access();
    fixture.progress.0[0].0.halt(cause("halted"));
    fixture.progress.access();
    assert!(poll(&mut fixture.ranks[1].call(vec![recv(0, &to)])).is_ready());
    (0..2).for_each(|_| fixture.progress.access());
    assert_eq!(fixture.ranks[1].read(&to), data[..2048]);
}

#[test]
fn nothing_is_freed_while_another_communicators_stream_waits() {
    let lab = Lab::new(Machine::default(), 0);
    let ((os, gpu), resources) = (process(&lab, "", 0), Arc::<ProcessResources>::default());
    let [mut waiting, other] = [0, 1].map(|_| Rank::new(os.clone(), gpu.clone(), resources.clone()));
    let while_waiting = &mut || Ok(false);
    let mut program = unsafe { waiting.writer.begin(waiting.stream.stream().raw, while_waiting) };
    assert!(poll(&mut Box::pin(program.await_host())).is_ready());
    drop((program, other));
    assert_eq!((lab.calls(0)["hipModuleLoadData"], lab.calls(0).get("hipFree")), (1, None));
    waiting.writer.relay().release(1);
    waiting.stream.synchronize().unwrap();
    drop((waiting, gpu));
    lab.assert_clean();
}

#[test]
fn memory_that_is_dropped_while_a_stream_waits_is_freed_with_the_communicator() {
    let lab = Lab::new(Machine::default(), 0);
    let ((os, gpu), resources) = (process(&lab, "", 0), Arc::<ProcessResources>::default());
    let gpu = gpu.deferring_to(&resources);
    let mut rank = Rank::new(os, gpu.clone(), resources);
    let left_by_dropping = |gpu: &ringlab_gpu::Gpu| {
        let (before, placement) = (lab.leaks().len(), ringlab_gpu::Placement::Ordinary);
        drop((gpu.allocate(8, placement).unwrap(), gpu.allocate_pinned(8).unwrap(), gpu.allocate_word().unwrap()));
        lab.leaks().len() - before
    };
    assert_eq!(left_by_dropping(&gpu), 0);
    let while_waiting = &mut || Ok(false);
    let mut program = unsafe { rank.writer.begin(rank.stream.stream().raw, while_waiting) };
    assert!(poll(&mut Box::pin(program.await_host())).is_ready());
    drop(program);
    assert_eq!([left_by_dropping(&gpu), left_by_dropping(&gpu.sibling(ringlab_gpu::DeviceIndex(1)).unwrap())], [3; 2]);
    rank.writer.relay().release(1);
    rank.stream.synchronize().unwrap();
    drop((rank, gpu));
    lab.assert_clean();
}
