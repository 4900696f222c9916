//! Where everything lies in a FIFO's block.
//!
//! | Offset | Holds |
//! |---|---|
//! | 0 | the head: how many messages the reader has released |
//! | 128 | the tail: the doorbells of the 8 Simple slots, in one cache line |
//! | 256 | 8 LL slots, 8 LL128 slots, 8 Simple slots; an LL or LL128 slot starts with its own doorbell |

use crate::Protocol;

/// How many messages the writer may be ahead of the reader.
pub const STEPS: usize = 8;

pub(crate) const HEAD_OFFSET: usize = 0;
pub(crate) const DOORBELL_BYTES: usize = 8;
const TAIL_OFFSET: usize = 128;
const SLOTS_OFFSET: usize = 256;
/// Processors fetch cache lines in pairs, so things that different cores write are kept this far apart.
const SLOT_ALIGN: usize = 128;

/// A range of bytes in the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The offset of the range from the start of the block.
    pub offset: usize,
    /// The length of the range in bytes.
    pub len: usize,
}

/// The most payload bytes in one message of each protocol. With 0 the protocol is absent and takes no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacities {
    /// For [`Protocol::Simple`].
    pub simple: usize,
    /// For [`Protocol::Ll`].
    pub ll: usize,
    /// For [`Protocol::Ll128`].
    pub ll128: usize,
}

/// One protocol's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Buffer {
    offset: usize,
    stride: usize,
    capacity: usize,
    wire_bytes_max: usize,
}

/// The shape of a FIFO. Both ends must be given equal layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    buffers: [Buffer; 3],
    total_bytes: usize,
}

impl Layout {
    /// The largest capacity, 512 MiB. It keeps every wire size inside the `int` of a net plugin.
    pub const CAPACITY_BYTES_MAX: usize = 1 << 29;

    /// Lays out a FIFO with these protocols.
    ///
    /// # Panics
    /// If a capacity is above [`Self::CAPACITY_BYTES_MAX`].
    pub fn new(capacities: Capacities) -> Self {
        let mut end = SLOTS_OFFSET;
        let buffers = Protocol::ALL.map(|protocol| {
            let (capacity, doorbell_bytes) = match protocol {
                Protocol::Ll => (capacities.ll, DOORBELL_BYTES),
                Protocol::Ll128 => (capacities.ll128, DOORBELL_BYTES),
                Protocol::Simple => (capacities.simple, 0),
            };
            assert!(capacity <= Self::CAPACITY_BYTES_MAX, "a slot of {capacity} bytes is too large");
            let wire_bytes_max = protocol.wire_bytes(capacity);
            let slot_bytes = if capacity == 0 { 0 } else { doorbell_bytes + wire_bytes_max };
            let buffer =
                Buffer { offset: end, stride: slot_bytes.next_multiple_of(SLOT_ALIGN), capacity, wire_bytes_max };
            end += STEPS * buffer.stride;
            buffer
        });
        Self { buffers, total_bytes: end }
    }

    /// Lays out a FIFO with one protocol, as the proxy's ends need.
    ///
    /// # Panics
    /// As [`Self::new`].
    pub fn single(protocol: Protocol, capacity_bytes: usize) -> Self {
        let capacity = |other| if other == protocol { capacity_bytes } else { 0 };
        Self::new(Capacities {
            simple: capacity(Protocol::Simple),
            ll: capacity(Protocol::Ll),
            ll128: capacity(Protocol::Ll128),
        })
    }

    /// The size of the block: a multiple of 128.
    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    /// The most payload bytes in one message; 0 if the protocol is absent.
    #[inline]
    pub fn capacity_bytes(&self, protocol: Protocol) -> usize {
        self.buffers[protocol as usize].capacity
    }

    /// The protocols that are present, in the order of [`Protocol::ALL`].
    #[inline]
    pub fn protocols(&self) -> impl Iterator<Item = Protocol> {
        Protocol::ALL.into_iter().filter(|&protocol| self.capacity_bytes(protocol) != 0)
    }

    /// The part of the block that holds every slot: what a transport registers.
    pub fn slot_area(&self) -> Span {
        Span { offset: SLOTS_OFFSET, len: self.total_bytes - SLOTS_OFFSET }
    }

    #[inline]
    pub(crate) fn doorbell_offset(&self, protocol: Protocol, step: u64) -> usize {
        match protocol {
            Protocol::Simple => TAIL_OFFSET + slot_index(step) * DOORBELL_BYTES,
            Protocol::Ll | Protocol::Ll128 => self.slot_offset(protocol, step),
        }
    }

    /// The wire bytes of a message. They never include the doorbell, so a transport cannot ring it.
    #[inline]
    pub(crate) fn wire(&self, protocol: Protocol, step: u64, len: usize) -> Span {
        let doorbell_bytes = if protocol == Protocol::Simple { 0 } else { DOORBELL_BYTES };
        Span { offset: self.slot_offset(protocol, step) + doorbell_bytes, len }
    }

    #[inline]
    pub(crate) fn wire_bytes_max(&self, protocol: Protocol) -> usize {
        self.buffers[protocol as usize].wire_bytes_max
    }

    /// Where a Simple message's payload lies.
    #[inline]
    pub(crate) fn simple_payload(&self, step: u64, len: usize) -> Span {
        Span { offset: self.slot_offset(Protocol::Simple, step) + Protocol::Simple.wire_bytes(0), len }
    }

    #[inline]
    fn slot_offset(&self, protocol: Protocol, step: u64) -> usize {
        let buffer = &self.buffers[protocol as usize];
        buffer.offset + slot_index(step) * buffer.stride
    }
}

#[inline]
pub(crate) fn slot_index(step: u64) -> usize {
    step as usize % STEPS
}
