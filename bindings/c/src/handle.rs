//! Handles. They are serial numbers, never addresses and never used twice, so a stale one is simply not found.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use ringlab_base::fork_depth;
use ringlab_comm::{Error, Result};

use crate::arguments::invalid;
use crate::comm::Comm;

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
const SHELF_COUNT: usize = 64;

static NEXT: AtomicUsize = AtomicUsize::new(FIRST);
static SHELVES: [Shelf; SHELF_COUNT] = [const { Shelf(Mutex::new(BTreeMap::new())) }; SHELF_COUNT];

/// Some of the live communicators. Ranks that are threads find theirs on different cache lines.
#[repr(align(128))]
struct Shelf(Mutex<BTreeMap<Handle, Arc<Comm>>>);

impl Handle {
    /// The null pointer.
    pub const NULL: Self = Self(0);

    pub(crate) fn fresh() -> Self {
        Self(NEXT.fetch_add(STRIDE, Ordering::Relaxed)).at_depth(fork_depth())
    }

    pub(crate) fn of(comm: Arc<Comm>) -> Self {
        let handle = Self::fresh();
        handle.shelf().0.lock().insert(handle, comm);
        handle
    }

    #[inline]
    pub(crate) fn comm(self) -> Result<Arc<Comm>> {
        self.check_process()?;
        self.shelf().0.lock().get(&self).cloned().ok_or_else(|| self.unknown())
    }

    /// Ends the handle's life. Calls that are under way keep the communicator until they return.
    pub(crate) fn retire(self) -> Result<Arc<Comm>> {
        self.check_process()?;
        self.shelf().0.lock().remove(&self).ok_or_else(|| self.unknown())
    }

    fn at_depth(self, depth: usize) -> Self {
        Self(self.0 & !(0xff << DEPTH_SHIFT) | usize::from(depth as u8) << DEPTH_SHIFT)
    }

    fn was_made(self) -> bool {
        (FIRST..NEXT.load(Ordering::Relaxed)).contains(&self.at_depth(0).0)
    }

    /// It takes no lock: in a forked child, a thread of the parent's may hold one for ever.
    #[inline]
    fn check_process(self) -> Result<()> {
        if self != self.at_depth(fork_depth()) && self.was_made() { Err(Error::inherited()) } else { Ok(()) }
    }

    fn shelf(self) -> &'static Shelf {
        &SHELVES[self.0 / STRIDE % SHELF_COUNT]
    }

    #[cold]
    fn unknown(self) -> Error {
        if self == Self::NULL {
            invalid("the communicator is a null pointer")
        } else if self.was_made() {
            invalid("the communicator has been destroyed or aborted")
        } else {
            invalid(format_args!("{:#x} is not a communicator", self.0))
        }
    }
}
