//! The ways in which a call into a plugin can fail.

use std::fmt;

use ringlab_base::{Error, ErrorKind};

use crate::plugin::abi::{Slot, Status};

/// The result of a raw call.
pub type Outcome<T = ()> = Result<T, Failure>;

/// A call that failed, or could not be made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The call.
    pub slot: Slot,
    /// What went wrong.
    pub reason: Reason,
}

/// What went wrong with a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The call returned this status, after logging this warning.
    Returned(Status, Option<String>),
    /// The slot is null, or newer than the table.
    Absent,
    /// A size or a count does not fit this version's argument.
    TooLarge {
        /// What was asked for.
        value: usize,
        /// The most that fits.
        limit: usize,
    },
    /// The call succeeded, but gave a value that the contract forbids, such as `a null comm`.
    Gave(String),
}

impl Failure {
    /// The failure of a call that succeeded, but gave a value that the contract forbids.
    pub fn gave(slot: Slot, what: impl fmt::Display) -> Self {
        Self { slot, reason: Reason::Gave(what.to_string()) }
    }

    /// A size or a count as a C `int`, unless it is above `limit`, which is at most `INT_MAX`.
    pub fn narrow(slot: Slot, value: usize, limit: usize) -> Outcome<i32> {
        if value > limit { Err(Self { slot, reason: Reason::TooLarge { value, limit } }) } else { Ok(value as i32) }
    }

    /// The kind of error that the plugin itself reported.
    pub fn kind(&self) -> Option<ErrorKind> {
        match self.reason {
            Reason::Returned(status, _) => ErrorKind::from_code(status),
            _ => None,
        }
    }
}

/// The C name of a failing status.
fn status_name(status: Status) -> String {
    let name = match status {
        1 => "ncclUnhandledCudaError",
        2 => "ncclSystemError",
        3 => "ncclInternalError",
        4 => "ncclInvalidArgument",
        5 => "ncclInvalidUsage",
        6 => "ncclRemoteError",
        8 => "ncclTimeout",
        _ => return format!("the unknown status {status}"),
    };
    name.to_owned()
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the plugin's {} ", self.slot)?;
        match &self.reason {
            Reason::Returned(status, None) => write!(f, "returned {}", status_name(*status)),
            Reason::Returned(status, Some(warning)) => write!(f, "returned {} ({warning})", status_name(*status)),
            Reason::Absent => write!(f, "is missing"),
            Reason::TooLarge { value, limit } => write!(f, "takes at most {limit}, not {value}"),
            Reason::Gave(what) => write!(f, "gave {what}"),
        }
    }
}

impl From<Failure> for Error {
    #[track_caller]
    fn from(failure: Failure) -> Self {
        Self::new(failure.kind().unwrap_or(ErrorKind::Internal), failure)
    }
}
