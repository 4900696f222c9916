//! Everything that ranks say to each other beside data.

use ringlab_base::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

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
    Pong {
        in_call: bool,
    },
    /// Follows who waits for whom, until it comes back to a rank that it has passed.
    Trail(Vec<Waiter>),
}

/// What a rank brings to the root.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) card: Card,
    pub(crate) process_id: u32,
    pub(crate) terms: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Waiter {
    pub(crate) rank: usize,
    pub(crate) call: String,
}

/// Why a communicator failed, in words that are true on every rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Verdict {
    code: i32,
    culprit: Option<usize>,
    cause: String,
}

impl Verdict {
    pub(crate) fn new(kind: ErrorKind, culprit: Option<usize>, cause: impl std::fmt::Display) -> Self {
        Self { code: kind.code(), culprit, cause: cause.to_string() }
    }

    /// What the other ranks hear of a failure that is this rank's own.
    pub(crate) fn of_own_failure(rank: usize, name: impl std::fmt::Display, error: &Error) -> Self {
        Self::new(ErrorKind::Remote, Some(rank), format_args!("{name} failed: {}", error.cause()))
    }

    /// An error that is nobody's own, for other ranks to return as it is.
    pub(crate) fn repeating(error: &Error) -> Self {
        Self::new(error.kind(), error.peer(), error.cause())
    }

    /// The same cause for a related communicator, whose ranks have other numbers.
    pub(crate) fn for_relatives(&self) -> Self {
        Self { culprit: None, ..self.clone() }
    }

    #[track_caller]
    pub(crate) fn error(&self) -> Error {
        let error = Error::new(ErrorKind::from_code(self.code).unwrap_or(ErrorKind::Remote), &self.cause);
        self.culprit.into_iter().fold(error, Error::with_peer)
    }
}
