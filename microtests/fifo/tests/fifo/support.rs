//! A block on the heap that a test can also look into, as a transport or a faulty peer would.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use ringlab_fifo::{Capacities, Consumer, Inbound, Layout, Memory, Outbound, Producer, Protocol, Region, Span, Tag};

pub(crate) const CAPACITY: usize = 400;

pub(crate) fn mixed() -> Layout {
    Layout::new(Capacities { simple: CAPACITY, ll: CAPACITY, ll128: CAPACITY })
}

/// A zeroed block, 128-byte aligned.
pub(crate) fn block(len: usize) -> Region {
    let words = Arc::new(Vec::from_iter((0..len / 8 + 17).map(|_| AtomicU64::new(0))));
    let base = NonNull::from(&words[words.as_ptr().align_offset(128)..]).cast();
    // SAFETY: the words cover `len` bytes and may be written through a shared reference. Each test makes one pair of
    // ends, and touches the block itself only between their calls.
    unsafe { Region::new(base, len, words) }
}

pub(crate) fn pair(layout: Layout) -> (Producer, Consumer, Region) {
    let block = block(layout.total_bytes());
    (Producer::new(block.clone(), layout), Consumer::new(block.clone(), layout), block)
}

pub(crate) fn payload(seed: u64, len: usize) -> Vec<u8> {
    (0..len as u64).map(|index| ((index + 1) * 7 + index / 256 + seed * 13) as u8).collect()
}

pub(crate) fn tag(seed: u64) -> Tag {
    Tag([!seed, seed.wrapping_add(1).wrapping_mul(0x0123_4567_89ab_cdef)])
}

pub(crate) fn send<M: Memory>(producer: &mut Producer<M>, protocol: Protocol, seed: u64, len: usize) -> bool {
    producer.send(protocol, tag(seed), &payload(seed, len))
}

/// Checks and releases the next message, if there is one.
#[track_caller]
pub(crate) fn receive<M: Memory>(consumer: &mut Consumer<M>, protocol: Protocol, seed: u64, len: usize) -> bool {
    let Some(message) = consumer.peek().unwrap() else { return false };
    assert_eq!((message.protocol, message.tag, message.payload), (protocol, tag(seed), &payload(seed, len)[..]));
    consumer.release();
    true
}

/// Two FIFOs joined by a proxy on each side, with the test as the network.
pub(crate) struct Connection {
    pub(crate) producer: Producer,
    pub(crate) outbound: Outbound,
    pub(crate) near: Region,
    pub(crate) far: Region,
    pub(crate) inbound: Inbound,
    pub(crate) consumer: Consumer,
}

impl Connection {
    pub(crate) fn new(protocol: Protocol) -> Self {
        let layout = Layout::single(protocol, CAPACITY);
        let (near, far) = (block(layout.total_bytes()), block(layout.total_bytes()));
        Self {
            producer: Producer::new(near.clone(), layout),
            outbound: Outbound::new(near.clone(), layout),
            inbound: Inbound::new(far.clone(), layout),
            consumer: Consumer::new(far.clone(), layout),
            near,
            far,
        }
    }

    /// Takes the next message off the sending side.
    pub(crate) fn take(&mut self) -> Vec<u8> {
        let wire = self.near.bytes(self.outbound.next_ready().unwrap().unwrap()).to_vec();
        self.outbound.advance();
        self.outbound.release();
        wire
    }

    /// Posts a receive and fills it, but does not publish it.
    pub(crate) fn arrive(&mut self, wire: &[u8]) {
        let room = self.inbound.next_free().unwrap();
        self.inbound.advance();
        self.far.bytes_mut(room)[..wire.len()].copy_from_slice(wire);
    }

    pub(crate) fn deliver(&mut self, wire: &[u8]) {
        self.arrive(wire);
        self.inbound.publish(wire.len());
    }
}

pub(crate) fn span(offset: usize, len: usize) -> Span {
    Span { offset, len }
}
