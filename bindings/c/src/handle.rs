//! Handles. They are serial numbers, never addresses and never used twice, so a stale one is simply not found.

use std::sync::atomic::{AtomicUsize, Ordering};

use ringlab_base::fork_depth;
use ringlab_comm::{Error, Result};

use crate::arguments::invalid;

/// `ncclComm_t`, `ncclWindow_t`, or the handle of a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Handle(pub usize);

/// No address has these upper bits, so no stray pointer passes for a handle.
const FIRST: usize = 0x524c << 48;
/// The next lower byte is the fork depth of the process that made the handle.
const DEPTH_SHIFT: u32 = 40;
/// Some callers expect the alignment of a pointer.
const STRIDE: usize = 16;

static NEXT: AtomicUsize = AtomicUsize::new(FIRST);

impl Handle {
    /// The null pointer.
    pub const NULL: Self = Self(0);

    pub(crate) fn fresh() -> Self {
        Self(NEXT.fetch_add(STRIDE, Ordering::Relaxed)).at_depth(fork_depth())
    }

    fn at_depth(self, depth: usize) -> Self {
        Self(self.0 & !(0xff << DEPTH_SHIFT) | usize::from(depth as u8) << DEPTH_SHIFT)
    }

    fn was_made(self) -> bool {
        (FIRST..NEXT.load(Ordering::Relaxed)).contains(&self.at_depth(0).0)
    }

    /// Refuses a handle that another process made. It takes no lock: in a forked child, a thread of the parent's may hold one for ever.
    #[inline]
    pub(crate) fn check_process(self) -> Result<()> {
        if self != self.at_depth(fork_depth()) && self.was_made() { Err(Error::inherited()) } else { Ok(()) }
    }

    /// How many handles were made before this one, give or take a constant.
    #[inline]
    pub(crate) fn serial(self) -> usize {
        self.0 / STRIDE
    }

    /// The error for a handle that stands for no communicator.
    #[cold]
    pub(crate) fn unknown(self) -> Error {
        if self == Self::NULL {
            invalid("the communicator is a null pointer")
        } else if self.was_made() {
            invalid("the communicator has been destroyed or aborted")
        } else {
            invalid(format_args!("{:#x} is not a communicator", self.0))
        }
    }
}
