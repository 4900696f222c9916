//! Everything that ranks say to each other beside data.

use serde::{Deserialize, Serialize};

use super::verdict::Verdict;
use crate::connections::Channel;
use crate::roster::Card;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Message {
    /// To the root. A rank that could not get ready still says who it is, so that nobody waits for it.
    Join {
        rank: usize,
        ranks: usize,
        entry: Result<Entry, Verdict>,
    },
    /// From the root, once all have joined.
    Roster {
        cards: Vec<Card>,
        salt: [u8; 16],
        root_rank: Option<usize>,
    },
    /// To the root: this rank's part of the ring stands.
    Ready,
    /// From the root: the whole ring stands.
    Go,
    /// The first message each way between two ranks.
    Hello {
        rank: usize,
    },
    /// From a receiver: the FIFO to send through. It comes with a segment.
    OfferSegment(Channel),
    /// From a receiver: the net plugin's handle to connect to.
    OfferHandle(Channel, Vec<u8>),
    /// The communicator has failed. Each rank passes this on once.
    Verdict(Verdict),
    /// The sender has left. That fails only those who still wait for it.
    Leave {
        aborted: bool,
    },
    /// Somebody's wait has timed out, so everyone checks their neighbours. Each rank passes this on once.
    RollCall,
    Ping,
    Pong(Whereabouts),
    /// Follows who waits for whom, until it comes back to a rank that it has passed.
    Trail(Vec<Waiter>),
    /// A ping from a rank that has long waited for the receiver, which is to find out what holds it up.
    Awaited,
    /// Another communicator of the sender's process has failed, and that is why if the sender now stays away or goes.
    /// `None` takes it back: the sender has made a call here since.
    Excuse(Option<Verdict>),
    /// The sender will move no more data, but may still shrink. That fails only those who still wait for it.
    Revoked,
}

/// What a rank is doing when it is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Whereabouts {
    InNoCall,
    InCall,
    /// Its process has long been waiting on another communicator.
    Elsewhere,
}

/// What a rank brings to the root.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) card: Card,
    pub(crate) process_id: u32,
    pub(crate) terms: Vec<String>,
    /// Its number in the job, if it has one. That counts only if no other rank has the same, as threads would.
    pub(crate) job_rank: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Waiter {
    pub(crate) rank: usize,
    pub(crate) call: String,
}
