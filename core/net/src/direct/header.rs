//! The header that is sent ahead of each payload, so that the receiver can check that both ends mean the same step.

use std::fmt;
use std::sync::Arc;

use ringlab_base::Result;
use ringlab_base::os::Mapping;
use ringlab_fifo::STEPS;

use crate::connection::Connection;
use crate::seam::{Buffer, Comm, Mr, Part};

/// Three little-endian words: two for the tag, and one for the payload's length.
type Wire = [[u8; 8]; 3];

pub(crate) const HEADER_BYTES: usize = size_of::<Wire>();
pub(super) const PAYLOAD_TAG: i32 = 1;
const HEADER_TAG: i32 = 0;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Header {
    pub(super) tag: [u64; 2],
    pub(super) bytes: usize,
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes tagged {:x}:{:x}", self.bytes, self.tag[0], self.tag[1])
    }
}

/// Registered host memory for the headers of the steps in flight.
pub(super) struct Headers {
    mapping: Arc<dyn Mapping>,
    mr: Mr,
}

impl Headers {
    pub(super) fn new<C: Comm + ?Sized>(connection: &mut Connection<C>) -> Result<Self> {
        connection.allocate(size_of::<[Wire; STEPS]>()).map(|(mapping, mr)| Self { mapping, mr })
    }

    pub(super) fn part(&self, step: u64) -> Part {
        let buffer = Buffer { address: self.wire(step).expose_provenance(), bytes: HEADER_BYTES };
        Part { buffer, tag: HEADER_TAG, mr: self.mr }
    }

    /// # Safety
    /// No pending request uses this step's header entry.
    pub(super) unsafe fn write(&mut self, step: u64, Header { tag, bytes }: Header) {
        // SAFETY: the entry is inside the mapping, and the caller guarantees that no request uses it.
        unsafe { self.wire(step).write([tag[0], tag[1], bytes as u64].map(u64::to_le_bytes)) };
    }

    /// # Safety
    /// No pending request uses this step's header entry.
    pub(super) unsafe fn read(&self, step: u64) -> Header {
        // SAFETY: the entry is inside the mapping, and the caller guarantees that no request uses it.
        let [first, second, bytes] = unsafe { self.wire(step).read() }.map(u64::from_le_bytes);
        Header { tag: [first, second], bytes: bytes as usize }
    }

    fn wire(&self, step: u64) -> *mut Wire {
        self.mapping.bytes().cast::<Wire>().as_ptr().wrapping_add(step as usize % STEPS)
    }
}
