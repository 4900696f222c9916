//! What endpoints say to each other. Messages from one rank to another arrive in order.

use serde::{Deserialize, Serialize};

use crate::checks::{Clock, Trace};
use crate::{Atomic, WindowId};

/// The most data in one message. A larger transfer goes in pieces.
pub const PIECE_BYTES: usize = 262_144;
/// No sound message is longer: a piece, and the clock of the largest communicator.
pub const MESSAGE_BYTES_MAX: usize = 4_194_304;

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    Request(Request),
    /// Asks for a reply, which shows that all earlier requests have been served. With checks, it gives the sender's event.
    Flush {
        id: u64,
        event: Option<u64>,
        is_barrier: bool,
    },
    Reply {
        id: u64,
        reply: Reply,
    },
    Arrival(SyncKey, Arrival),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) window: WindowId,
    pub(crate) offset: usize,
    pub(crate) action: Action,
    /// The number of the reply, if one is wanted.
    pub(crate) id: Option<u64>,
    pub(crate) trace: Option<Trace>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Action {
    Put(#[serde(with = "serde_bytes")] Vec<u8>),
    Get(usize),
    Atomic(Atomic),
}

impl Action {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Put(data) => data.len(),
            Self::Get(bytes) => *bytes,
            Self::Atomic(atomic) => atomic.bytes(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    #[serde(with = "serde_bytes")]
    pub(crate) data: Vec<u8>,
    /// What the target knew, if a fetched value may pass that on.
    pub(crate) clock: Clock,
}

/// Names one sync on all members of its team. Syncs on streams and those of the host are counted apart, as in rocSHMEM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SyncKey {
    pub(crate) team: u64,
    pub(crate) is_on_stream: bool,
    pub(crate) number: u64,
}

/// A member has come to a sync.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub(crate) signature: String,
    pub(crate) place: String,
    pub(crate) clock: Clock,
}
