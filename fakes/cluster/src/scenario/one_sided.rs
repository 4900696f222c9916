//! The steps that use a window.

use super::Peer;

const BYTES_DEFAULT: u64 = 4096;

/// What each rank does to its peer's part of the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It writes, and all ranks look after a barrier.
    Put,
    /// It reads.
    Get,
    /// It writes and signals, and the peer looks as soon as it has the signal.
    PutSignal,
    /// It adds to a word a few times, and fetches the old values.
    Atomic,
}

impl Access {
    /// Every access.
    pub const ALL: [Self; 4] = [Self::Put, Self::Get, Self::PutSignal, Self::Atomic];

    /// The step's name in a scenario file.
    pub fn name(self) -> &'static str {
        ["put", "get", "put-signal", "atomic"][self as usize]
    }

    /// Whether the peer is written to, so that no two ranks may have the same.
    pub(crate) fn is_put(self) -> bool {
        matches!(self, Self::Put | Self::PutSignal)
    }
}

/// All ranks register a window, make one access each, check the window, and release it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct OneSided {
    /// The access.
    pub access: Access,
    /// Its size, unless it is an atomic.
    pub bytes: u64,
    /// Its target.
    pub peer: Peer,
    /// Whether transfers land as late as OpenSHMEM allows, and are checked for races.
    pub late: bool,
    /// Whether a window in host memory is one that the peers cannot map.
    pub private: bool,
    /// Whether the calls are on a stream, if the buffers are on a GPU.
    pub on_stream: bool,
}

impl OneSided {
    /// An access of 4 KiB to the next rank.
    pub fn new(access: Access) -> Self {
        Self { access, bytes: BYTES_DEFAULT, peer: Peer::Offset(1), late: false, private: false, on_stream: false }
    }
}
