//! The one error type of the core.

use std::fmt;
use std::panic::Location;

use crate::Blame;

/// The result of a core operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller can do about an error. The values are those of `ncclResult_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The GPU runtime failed.
    Device = 1,
    /// The operating system or the network failed.
    System = 2,
    /// The core, or a library that it loaded, broke its own rules.
    Internal = 3,
    /// An argument of this call is wrong. Nothing has started, so the communicator is still usable.
    InvalidArgument = 4,
    /// Calls or settings do not fit together, within one rank or between ranks.
    InvalidUsage = 5,
    /// Another rank died, froze or failed.
    Remote = 6,
    /// A wait passed its deadline although every rank is alive.
    Timeout = 8,
}

impl ErrorKind {
    /// Every kind, in the order of their codes.
    pub const ALL: [Self; 7] = [
        Self::Device,
        Self::System,
        Self::Internal,
        Self::InvalidArgument,
        Self::InvalidUsage,
        Self::Remote,
        Self::Timeout,
    ];

    /// The `ncclResult_t` value.
    pub fn code(self) -> i32 {
        self as i32
    }

    /// The kind with this `ncclResult_t` value. Success and "in progress" are no errors.
    pub fn from_code(code: i32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.code() == code)
    }
}

/// A failure, with who saw it, whom it concerns, during what, and why.
///
/// Layers add what they know on the way up. The first to set a field wins, as it was closest to the cause.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    peer: Option<usize>,
    blame: Option<Blame>,
    operation: Option<String>,
    cause: String,
    location: &'static Location<'static>,
}

impl Error {
    /// An error raised at the caller's source location.
    #[cold]
    #[track_caller]
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        let (cause, location) = (cause.to_string(), Location::caller());
        Self(Box::new(Details { kind, rank: None, peer: None, blame: None, operation: None, cause, location }))
    }

    /// An [`ErrorKind::System`] error: `attempt` says what was tried, and `failure` what came of it.
    #[track_caller]
    pub fn system(attempt: impl fmt::Display, failure: impl fmt::Display) -> Self {
        Self::new(ErrorKind::System, format_args!("{attempt}: {failure}"))
    }

    /// An [`ErrorKind::System`] error for memory that could not be had.
    #[track_caller]
    pub fn out_of_memory(bytes: usize, purpose: &str) -> Self {
        Self::system(format_args!("allocating {bytes} bytes for {purpose}"), "out of memory")
    }

    /// What a forked child is told when it uses its parent's communicator.
    #[track_caller]
    pub fn inherited() -> Self {
        Self::new(ErrorKind::InvalidUsage, "the communicator was made before a fork, and only the parent may use it")
    }

    /// Records the rank that saw the error.
    #[must_use]
    pub fn on_rank(mut self, rank: usize) -> Self {
        self.0.rank.get_or_insert(rank);
        self
    }

    /// Records the other rank that the error concerns.
    #[must_use]
    pub fn with_peer(mut self, peer: usize) -> Self {
        self.0.peer.get_or_insert(peer);
        self
    }

    /// Records the ranks that caused the error.
    #[must_use]
    pub fn with_blame(mut self, blame: Blame) -> Self {
        self.0.blame.get_or_insert(blame);
        self
    }

    /// Adds a clause to the cause.
    #[must_use]
    pub fn adding(mut self, clause: impl fmt::Display) -> Self {
        self.0.cause = format!("{}; {clause}", self.0.cause);
        self
    }

    /// Records the operation that failed.
    #[must_use]
    pub fn during(mut self, operation: impl fmt::Display) -> Self {
        self.0.operation.get_or_insert_with(|| operation.to_string());
        self
    }

    /// What the caller can do about the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank that saw the error.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }

    /// The ranks that caused the error, unless this rank caused it.
    pub fn blame(&self) -> Option<&Blame> {
        self.0.blame.as_ref()
    }

    /// The other rank that the error concerns, by its number in the communicator.
    pub fn peer(&self) -> Option<usize> {
        self.0.peer
    }

    /// The operation that failed.
    pub fn operation(&self) -> Option<&str> {
        self.0.operation.as_deref()
    }

    /// Why the operation failed. A cause names any rank that is to blame, so it can be passed to other ranks as it is.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// Where in the source the error was raised.
    pub fn location(&self) -> &'static Location<'static> {
        self.0.location
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rank) = self.rank() {
            write!(f, "rank {rank}: ")?;
        }
        if let Some(operation) = self.operation() {
            write!(f, "{operation}: ")?;
        }
        f.write_str(self.cause())
    }
}

impl std::error::Error for Error {}
