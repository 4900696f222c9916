//! The production code under loom, which tries every interleaving and every stale value that the orderings allow.
//!
//! Control words are loom atomics. Each 64 bytes of a slot have a loom cell, which reports any access that is not
//! ordered after the last conflicting one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::thread;
use ringlab_fifo::Protocol::{self, Ll, Ll128, Simple};
use ringlab_fifo::{Capacities, Consumer, Inbound, Layout, Memory, Outbound, Producer, Region, Span};
use rstest::rstest;

use crate::support::{Connection, block, receive, send};

const LEN: usize = 100;
const SLOT_BYTES: usize = 256;
const HEAD: usize = 0;

/// Which ordering the memory quietly replaces with `Relaxed`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Weaken {
    Nothing,
    DoorbellStore,
    DoorbellLoad,
    HeadStore,
    HeadLoad,
}

#[derive(Clone)]
struct Modelled {
    region: Region,
    shadow: Arc<Shadow>,
    weaken: Weaken,
}

struct Shadow {
    words: BTreeMap<usize, AtomicU64>,
    lines: Vec<UnsafeCell<()>>,
}

// SAFETY: the cells hold no data; they only record accesses.
unsafe impl Sync for Shadow {}

impl Modelled {
    fn new(layout: Layout, weaken: Weaken) -> Self {
        let size = layout.total_bytes();
        let words = [HEAD].into_iter().chain((128..192).step_by(8)).chain((256..size).step_by(SLOT_BYTES));
        let words = words.map(|offset| (offset, AtomicU64::new(0))).collect();
        let lines = (0..size / 64).map(|_| UnsafeCell::new(())).collect();
        Self { region: block(size), shadow: Arc::new(Shadow { words, lines }), weaken }
    }

    fn order(&self, order: Ordering, offset: usize, head: Weaken, doorbell: Weaken) -> Ordering {
        if self.weaken == if offset == HEAD { head } else { doorbell } { Relaxed } else { order }
    }

    fn lines(&self, span: Span) -> &[UnsafeCell<()>] {
        &self.shadow.lines[span.offset / 64..(span.offset + span.len).div_ceil(64)]
    }
}

impl Memory for Modelled {
    fn size_bytes(&self) -> usize {
        self.region.size_bytes()
    }

    fn load(&self, offset: usize, order: Ordering) -> u64 {
        self.shadow.words[&offset].load(self.order(order, offset, Weaken::HeadLoad, Weaken::DoorbellLoad))
    }

    fn store(&self, offset: usize, value: u64, order: Ordering) {
        self.shadow.words[&offset].store(value, self.order(order, offset, Weaken::HeadStore, Weaken::DoorbellStore));
    }

    fn bytes(&self, span: Span) -> &[u8] {
        self.lines(span).iter().for_each(|line| line.with(|_| ()));
        self.region.bytes(span)
    }

    fn bytes_mut(&mut self, span: Span) -> &mut [u8] {
        self.lines(span).iter().for_each(|line| line.with_mut(|_| ()));
        self.region.bytes_mut(span)
    }
}

fn until(mut attempt: impl FnMut() -> bool) {
    while !attempt() {
        thread::yield_now();
    }
}

/// How many messages are written, and how many read, before the threads start to race.
type Start = (u64, u64);

/// An unused FIFO, a full one, and an empty one whose slots hold old messages.
const STARTS: [Start; 3] = [(0, 0), (8, 0), (8, 8)];

/// Explores `scene` from each start. Two racing messages from each keep the search small.
fn explore(scene: impl Fn(Start) + Clone + Send + Sync + 'static) {
    for start in STARTS {
        let scene = scene.clone();
        loom::model(move || scene(start));
    }
}

fn race(start: Start, mut write: impl FnMut(u64) -> bool + 'static, mut read: impl FnMut(u64) -> bool) {
    let (written, released) = start;
    assert!((0..written).all(&mut write) && (0..released).all(&mut read));
    let writer = thread::spawn(move || (written..written + 2).for_each(|step| until(|| write(step))));
    (released..released + 2).for_each(|step| until(|| read(step)));
    writer.join().unwrap();
    assert!((released + 2..written + 2).all(read));
}

/// Even steps use the first protocol and odd steps the second.
fn producer_to_consumer(protocols: [Protocol; 2], weaken: Weaken) {
    explore(move |start| {
        let capacity = |protocol| if protocols.contains(&protocol) { LEN } else { 0 };
        let layout = Layout::new(Capacities { simple: capacity(Simple), ll: capacity(Ll), ll128: capacity(Ll128) });
        let memory = Modelled::new(layout, weaken);
        let (mut producer, mut consumer) = (Producer::new(memory.clone(), layout), Consumer::new(memory, layout));
        race(
            start,
            move |step| send(&mut producer, protocols[step as usize % 2], step, LEN),
            |step| receive(&mut consumer, protocols[step as usize % 2], step, LEN),
        );
    });
}

/// The wire bytes of the first ten messages.
fn wires(protocol: Protocol) -> Vec<Vec<u8>> {
    let mut connection = Connection::new(protocol);
    let wire = |step| {
        assert!(send(&mut connection.producer, protocol, step, LEN));
        connection.take()
    };
    (0..10).map(wire).collect()
}

#[rstest]
#[case([Ll, Ll])]
#[case([Ll128, Ll128])]
#[case([Simple, Simple])]
#[case([Ll, Simple])]
#[case([Simple, Ll128])]
fn a_consumer_never_races_with_its_producer(#[case] protocols: [Protocol; 2]) {
    producer_to_consumer(protocols, Weaken::Nothing);
}

#[rstest]
fn a_send_never_races_with_its_producer(#[values(Ll, Simple)] protocol: Protocol) {
    let wires = wires(protocol);
    explore(move |start| {
        let layout = Layout::single(protocol, LEN);
        let memory = Modelled::new(layout, Weaken::Nothing);
        let (mut producer, mut outbound) =
            (Producer::new(memory.clone(), layout), Outbound::new(memory.clone(), layout));
        let transmit = |step: u64| {
            let Some(span) = outbound.next_ready().unwrap() else { return false };
            outbound.advance();
            assert_eq!(memory.bytes(span), wires[step as usize]);
            outbound.release();
            true
        };
        race(start, move |step| send(&mut producer, protocol, step, LEN), transmit);
    });
}

#[rstest]
fn a_consumer_never_races_with_a_receive(#[values(Ll, Simple)] protocol: Protocol) {
    let wires = Arc::new(wires(protocol));
    explore(move |start| {
        let (layout, wires) = (Layout::single(protocol, LEN), wires.clone());
        let mut memory = Modelled::new(layout, Weaken::Nothing);
        let (mut inbound, mut consumer) = (Inbound::new(memory.clone(), layout), Consumer::new(memory.clone(), layout));
        let deliver = move |step: u64| {
            let Some(span) = inbound.next_free() else { return false };
            inbound.advance();
            memory.bytes_mut(span).copy_from_slice(&wires[step as usize]);
            inbound.publish(span.len);
            true
        };
        race(start, deliver, |step| receive(&mut consumer, protocol, step, LEN));
    });
}

#[rstest]
#[should_panic(expected = "Causality violation")]
fn loom_finds_the_race_when_any_one_ordering_is_weakened(
    #[values(Ll, Simple)] protocol: Protocol,
    #[values(Weaken::DoorbellStore, Weaken::DoorbellLoad, Weaken::HeadStore, Weaken::HeadLoad)] weaken: Weaken,
) {
    producer_to_consumer([protocol; 2], weaken);
}
