//! What an abort does, and in which order.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;

use ringlab_gpu::Mark;

use super::{Fixture, TAG, world};
use crate::support::{RECEIVER, SENDER, World};

fn word(mark: Mark) -> &'static AtomicU64 {
    // SAFETY: each use ends while its port lives.
    unsafe { AtomicU64::from_ptr(mark.word.host.as_ptr()) }
}

/// What `look` gives each time that `call` is made during `action`.
fn at_call<T: Send + 'static>(
    world: &World,
    call: &'static str,
    look: impl Fn() -> T + Send + 'static,
    action: impl FnOnce(),
) -> Vec<T> {
    let (report, seen) = mpsc::channel();
    world.lab.on_call(move |_, made| {
        if made == call {
            report.send(look()).unwrap();
        }
    });
    action();
    world.lab.on_call(|_, _| {});
    seen.iter().collect()
}

#[test]
fn a_sender_holds_its_stream_back_until_the_comm_is_closed() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (mut sending, _receiving) = fixture.connect(false).unwrap();
    let ninth = (0..9).map(|_| sending.plan(TAG, 1, None).unwrap()).last().unwrap();
    let awaited = word(ninth.waits[0].unwrap());
    assert_eq!(at_call(&world, "net.closeSend", || awaited.load(Ordering::Acquire), || sending.abort()), [0]);
    assert!(awaited.load(Ordering::Acquire) > 0);
}

#[test]
fn a_receiver_releases_its_stream_before_the_close_and_again_after_the_nics_last_flag() {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set("RCCL_IB_GDR_FLUSH_FLAG", "1"));
    let (_sending, mut receiving) = fixture.connect(false).unwrap();
    let [signal, flag] = receiving.plan(TAG, 1, None).unwrap().waits.map(|mark| word(mark.unwrap()));
    let as_the_nic = || signal.load(Ordering::Acquire).min(flag.swap(1, Ordering::AcqRel)) > 1;
    assert_eq!(at_call(&world, "net.closeRecv", as_the_nic, || receiving.abort()), [true]);
    assert!(flag.load(Ordering::Acquire) > 1);
}

#[test]
fn requests_that_were_pending_are_never_tested_again() {
    let world = world(|machine| machine.network.net.latency_us_max = 1000);
    let fixture = Fixture::new(&world);
    let (mut sending, mut receiving) = fixture.connect(false).unwrap();
    fixture.sender.send(&mut *sending, &[1]).and(fixture.receiver.receive(&mut *receiving, &[1])).unwrap();
    fixture.sender.fake.settle();
    assert!(sending.progress().unwrap() && receiving.progress().unwrap());
    for (rank, port) in [(SENDER, &mut sending), (RECEIVER, &mut receiving)] {
        assert!(!port.is_idle());
        port.abort();
        assert!(world.calls_during(rank, || assert!(!port.progress().unwrap())).is_empty());
    }
}

#[test]
fn slots_that_a_stream_may_still_use_are_lent_to_nobody_else() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let mut pairs = [(); 2].map(|()| fixture.connect(true).unwrap());
    let slots = pairs.each_mut().map(|(sending, _)| {
        let slots: BTreeSet<_> = (0..8).map(|_| sending.plan(TAG, 1, None).unwrap().address).collect();
        sending.abort();
        slots
    });
    assert!(slots[0].is_disjoint(&slots[1]));
}

#[test]
fn a_ports_own_failure_is_logged_before_those_of_the_buffers_that_it_lets_go() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let registration = fixture.sender.register_all();
    let mut pairs = [(); 2].map(|()| fixture.connect(true).unwrap());
    fixture.transfer(&mut pairs[1], &[9]).and(fixture.sender.send(&mut *pairs[0].0, &[9])).unwrap();
    drop(registration);
    world.fault("net.deregMr@0=error");
    pairs[0].0.abort();
    let warnings = world.log(SENDER).into_iter().filter(|line| line.starts_with("WARN"));
    let sources: Vec<_> = warnings.map(|line| line.split_once(':').unwrap().0.to_owned()).collect();
    assert_eq!(sources, ["WARN NET/Fake", "WARN NET"]);
}
