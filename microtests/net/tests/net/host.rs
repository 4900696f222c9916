//! Connections for host buffers, with each rank run only when a fake wakes it.

use std::cell::RefCell;

use ringlab_base::{ErrorKind, Result};
use ringlab_contracts::net::pattern;
use ringlab_fake_base::{Executor, Stop};
use ringlab_fifo::{Protocol, Tag};
use ringlab_net::{Handle, Setup};
use rstest::rstest;

use crate::support::{RECEIVER, SENDER, Via, World, drive};

const CAPACITY: usize = 6000;
const MESSAGES: usize = 20;

type Received = Vec<(Tag, Vec<u8>)>;

struct Outcome {
    stop: Stop,
    sent: Option<Result<()>>,
    received: Option<Result<Received>>,
}

fn messages() -> Received {
    let bytes = |index| [0, CAPACITY, 1][..].get(index).copied().unwrap_or(index * 997 % CAPACITY);
    (0..MESSAGES).map(|index| (Tag([index as u64, 7]), pattern(index, bytes(index)))).collect()
}

async fn send(world: &World, via: Via, protocol: Protocol, handle: &RefCell<Option<Handle>>) -> Result<()> {
    let transport = world.open(SENDER, via)?;
    let handle = drive(|| Ok(handle.take().ok_or(false))).await?;
    let mut connecting = transport.connect(&Setup::new(SENDER, RECEIVER, protocol, CAPACITY), handle)?;
    let (mut producer, mut proxy) = drive(|| Ok(connecting.poll()?.ok_or(false))).await?;
    drop(connecting);
    let mut waiting = messages().into_iter().peekable();
    drive(|| {
        while waiting.next_if(|(tag, payload)| producer.send(protocol, *tag, payload)).is_some() {}
        let moved = proxy.progress()?;
        Ok(if waiting.peek().is_none() && proxy.is_idle() { Ok(()) } else { Err(moved) })
    })
    .await?;
    proxy.close().and(transport.close())
}

async fn receive(world: &World, via: Via, protocol: Protocol, handle: &RefCell<Option<Handle>>) -> Result<Received> {
    let transport = world.open(RECEIVER, via)?;
    let (mut accepting, connect_info) = transport.listen(&Setup::new(RECEIVER, SENDER, protocol, CAPACITY))?;
    handle.replace(Some(connect_info));
    world.lab.wake(SENDER, world.lab.now());
    let (mut consumer, mut proxy) = drive(|| Ok(accepting.poll()?.ok_or(false))).await?;
    drop(accepting);
    proxy.expect(MESSAGES);
    let mut received = Vec::new();
    drive(|| {
        let moved = proxy.progress()?;
        let damaged = |damage| ringlab_base::Error::new(ErrorKind::Internal, damage);
        while let Some(message) = consumer.peek().map_err(damaged)? {
            received.push((message.tag, message.payload.to_vec()));
            consumer.release();
        }
        Ok(if proxy.is_idle() { Ok(()) } else { Err(moved) })
    })
    .await?;
    proxy.close().and(transport.close()).map(|()| received)
}

/// Runs both ranks until nothing more happens, and then drops whatever still waits, as an abort would.
fn run(world: &World, via: Via, protocol: Protocol) -> Outcome {
    let handle = RefCell::new(None);
    let mut executor = Executor::new(&world.lab);
    let sent = executor.spawn(world.process(SENDER), send(world, via, protocol, &handle));
    let received = executor.spawn(world.process(RECEIVER), receive(world, via, protocol, &handle));
    Outcome { stop: executor.run(), sent: sent.take(), received: received.take() }
}

#[rstest]
fn messages_arrive_whole_and_in_order(
    #[values(Via::Fake, Via::Socket)] via: Via,
    #[values(Protocol::Simple, Protocol::Ll, Protocol::Ll128)] protocol: Protocol,
) {
    for seed in 0..40 {
        let world = World::new(seed);
        let Outcome { stop, sent, received } = run(&world, via, protocol);
        assert_eq!(stop, Stop::Finished, "seed {seed}");
        sent.unwrap().unwrap();
        assert!(received.unwrap().unwrap() == messages(), "seed {seed}");
        world.lab.assert_clean();
    }
}

#[rstest]
fn no_failing_call_gives_wrong_data_a_leak_or_a_spin(
    #[values(Via::Fake, Via::Socket)] via: Via,
    #[values("error", "crash", "hang", "delay:1s")] effect: &str,
    #[values(1, 2)] seed: u64,
) {
    let counted = World::new(seed);
    run(&counted, via, Protocol::Simple);
    let points = counted.sweep_points(effect);
    assert!(points.len() >= 30, "{points:?}");
    for point in points {
        println!("{point}");
        let world = World::new(seed);
        let Outcome { stop, received, .. } = run(world.fault(&point), via, Protocol::Simple);
        assert_ne!(stop, Stop::Spinning);
        match received {
            Some(Ok(received)) => assert!(received == messages()),
            _ => assert!(!effect.starts_with("delay")),
        }
        world.lab.assert_clean();
    }
}

#[rstest]
#[case(Via::Fake, "net.isend@0#9=crash", "rank 1: net.test: lost the connection to rank 0: the sender is gone")]
#[case(Via::Fake, "net.isend@0#9=error", "rank 1: net.test: lost the connection to rank 0: the sender is gone")]
#[case(
    Via::Socket,
    "send@0#9=crash",
    "rank 1: net.test: lost the connection to rank 0: the sender closed the connection"
)]
fn a_receiver_names_the_sender_that_went_away(#[case] via: Via, #[case] fault: &str, #[case] expected: &str) {
    for seed in 0..8 {
        let error = run(World::new(seed).fault(fault), via, Protocol::Simple).received.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.peer(), error.to_string()), (ErrorKind::Remote, Some(0), expected.into()));
    }
}

#[test]
fn a_sender_names_the_receiver_that_crashed() {
    for seed in 0..8 {
        let outcome = run(World::new(seed).fault("net.irecv@1#1=crash"), Via::Fake, Protocol::Simple);
        // A sender that need not wait for receives may be done before the crash.
        if let Err(error) = outcome.sent.unwrap() {
            assert_eq!(error.cause(), "lost the connection to rank 1: the receiver is gone");
            return;
        }
    }
    panic!("no seed made the sender wait");
}

#[rstest]
#[case(Via::Fake, "net.isend@0#9=hang")]
#[case(Via::Socket, "send@0#9=hang")]
fn a_frozen_sender_is_silence_that_costs_no_steps(#[case] via: Via, #[case] fault: &str) {
    for seed in 0..8 {
        let outcome = run(World::new(seed).fault(fault), via, Protocol::Simple);
        assert_eq!((outcome.stop, outcome.received.is_none()), (Stop::Stalled, true));
    }
}
