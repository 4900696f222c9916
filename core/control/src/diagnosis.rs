//! Why a communicator failed, in words and fields that are true on every rank.

use std::fmt::Display;

use ringlab_base::{Blame, Error, ErrorKind, Reason};
use serde::{Deserialize, Serialize};

use crate::peers::RankName;

/// The cause of a failure, and the ranks that it blames. The first one of a communicator reaches all its ranks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The position in [`Reason::ALL`].
    reason: u8,
    /// The first of the blamed ranks, as this communicator numbers it.
    peer: Option<usize>,
    job_ranks: Vec<usize>,
    includes_root: bool,
    cause: String,
}

impl Diagnosis {
    /// A diagnosis that blames these ranks.
    pub fn new(reason: Reason, blamed: &[RankName], cause: impl Display) -> Self {
        Self {
            reason: reason as u8,
            peer: blamed.first().filter(|_| reason != Reason::Deadlock).map(|name| name.rank),
            job_ranks: blamed.iter().map(|name| name.job_rank).collect(),
            includes_root: false,
            cause: cause.to_string(),
        }
    }

    /// Also blames the process that made the unique id.
    pub(crate) fn with_root(self) -> Self {
        Self { includes_root: true, ..self }
    }

    /// What the other ranks hear of an error of this rank, which has this name.
    pub fn of(own: RankName, error: &Error) -> Self {
        let failed = Self::new(Reason::Failed, &[own], format_args!("{own} failed: {}", error.cause()));
        match error.blame() {
            Some(blame) => Self { reason: blame.reason as u8, job_ranks: blame.ranks.clone(), ..failed },
            None => failed,
        }
    }

    /// The same cause for another communicator, whose ranks have other numbers.
    pub fn for_others(&self) -> Self {
        Self { peer: None, ..self.clone() }
    }

    /// The same blame, as the cause of something else.
    pub fn explaining(self, effect: impl Display) -> Self {
        Self { cause: format!("{effect}; on another communicator, {}", self.cause), ..self }
    }

    /// Whether this is the cause of an error, or what the other ranks hear of it.
    pub(crate) fn is_about(&self, error: &Error) -> bool {
        self.cause.ends_with(error.cause())
    }

    /// What has happened.
    pub fn reason(&self) -> Reason {
        Reason::ALL.get(usize::from(self.reason)).copied().unwrap_or(Reason::Failed)
    }

    /// Whether the rank with this number in the job is blamed.
    pub fn blames(&self, job_rank: usize) -> bool {
        self.job_ranks.contains(&job_rank)
    }

    /// The error that a call gives for this cause.
    #[track_caller]
    pub fn error(&self) -> Error {
        let kind = match self.reason() {
            Reason::Mismatch => ErrorKind::InvalidUsage,
            Reason::Absent | Reason::Deadlock | Reason::Stalled => ErrorKind::Timeout,
            _ => ErrorKind::Remote,
        };
        let mut blame = Blame::new(self.reason(), self.job_ranks.iter().copied());
        blame.includes_root = self.includes_root;
        self.peer.into_iter().fold(Error::new(kind, &self.cause).with_blame(blame), Error::with_peer)
    }
}
