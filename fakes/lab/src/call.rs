//! Seam calls, as the fault plan knows them.

use std::io;

/// A call that can be counted and failed. Each fake declares its calls as constants, and lists them in `CALLS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    name: &'static str,
    digest: u64,
    statuses: &'static [(&'static str, i32)],
    usual_status: i32,
    moves_data: bool,
}

impl Call {
    pub(crate) const DIGEST_ROTATION: u32 = 7;

    /// Declares a call. `statuses` names the ways in which the call can fail, and `usual_status` is the status of an
    /// `error` fault that names none.
    pub const fn new(name: &'static str, statuses: &'static [(&'static str, i32)], usual_status: i32) -> Self {
        let (mut digest, mut rest) = (0_u64, name.as_bytes());
        while let [byte, later @ ..] = rest {
            (digest, rest) = (digest.rotate_left(Self::DIGEST_ROTATION) ^ *byte as u64, later);
        }
        Self { name, digest, statuses, usual_status, moves_data: false }
    }

    /// Marks a call that moves a buffer, and so can be told to corrupt it.
    #[must_use]
    pub const fn moving_data(self) -> Self {
        Self { moves_data: true, ..self }
    }

    /// The C name, or `net.isend` and the like for a plugin.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// A hash of the name.
    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    /// The named statuses with which the call can fail.
    pub fn statuses(&self) -> &'static [(&'static str, i32)] {
        self.statuses
    }

    /// The status of an `error` fault that names none.
    pub fn usual_status(&self) -> i32 {
        self.usual_status
    }

    /// Whether a `corrupt` fault can apply to the call.
    pub fn moves_data(&self) -> bool {
        self.moves_data
    }
}

/// Tells a fake to fail the current call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Injected {
    /// The status to fail with, in the call's own numbering: an `errno`, an `ncclResult_t` or a `hipError_t`.
    pub status: i32,
}

impl From<Injected> for io::Error {
    fn from(injected: Injected) -> Self {
        Self::from_raw_os_error(injected.status)
    }
}
