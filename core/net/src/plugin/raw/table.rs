//! A plugin's table of functions.

use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::os::Library;

use super::{Failure, Outcome, Reason};
use crate::plugin::abi::{Interface, Pointer, Slot, Status, VERSIONS};
use crate::plugin::{logger, watchdog};

const SUCCESS: Status = 0;
/// Upstream lets this status pass wherever it calls a plugin.
const IN_PROGRESS: Status = 7;

/// One `ncclNet` or `ncclCollNet` table, which keeps its library loaded.
///
/// A slot is read when it is called, because some plugins fill in their table during `init`.
pub struct Table {
    start: NonNull<Pointer>,
    version: u32,
    /// Where each slot lies, counted in pointers from the start.
    positions: [Option<u8>; Slot::COUNT],
    /// How many sessions are open. The lock is held during `init` and `finalize`, which upstream never overlaps.
    pub(super) users: Mutex<usize>,
    library: Arc<dyn Library>,
}

// SAFETY: the table is only read, and the contract lets any thread call its functions.
unsafe impl Send for Table {}
// SAFETY: as for `Send`.
unsafe impl Sync for Table {}

impl Table {
    /// The newest table of this kind that the library exports.
    pub fn newest(library: &Arc<dyn Library>, interface: &Interface) -> Option<Self> {
        VERSIONS.rev().find_map(|version| Self::at(library, interface, version))
    }

    /// The table of one version, if the library exports it.
    pub fn at(library: &Arc<dyn Library>, interface: &Interface, version: u32) -> Option<Self> {
        let start = library.symbol(&format!("{}{version}", interface.symbol))?.cast();
        let mut positions = [None; Slot::COUNT];
        for (slot, position) in interface.slots_of(version).zip(1..) {
            positions[slot as usize] = Some(position);
        }
        Some(Self { start, version, positions, users: Mutex::default(), library: library.clone() })
    }

    /// The table's ABI version.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The library that exports the table.
    pub fn library(&self) -> &Arc<dyn Library> {
        &self.library
    }

    /// The plugin's name, unless that is null.
    pub fn name(&self) -> Option<String> {
        // SAFETY: a table starts with its name, which is a C string.
        let name = unsafe { CStr::from_ptr(NonNull::new(self.start.read())?.as_ptr().cast()) };
        Some(name.to_string_lossy().into_owned())
    }

    /// Whether this version has the slot, and the plugin has filled it in.
    pub fn has(&self, slot: Slot) -> bool {
        self.address(slot).is_some()
    }

    /// Hands a slot's address to `call`, and reads the status. [`call_plugin!`](crate::call_plugin) gives the address a
    /// function type.
    #[inline]
    pub fn call(&self, slot: Slot, call: impl FnOnce(Pointer) -> Status) -> Outcome {
        let address = self.address(slot).ok_or(Failure { slot, reason: Reason::Absent })?;
        match (watchdog::watch(slot, || call(address.as_ptr())), logger::take_warning()) {
            (SUCCESS | IN_PROGRESS, _) => Ok(()),
            (status, warning) => Err(Failure { slot, reason: Reason::Returned(status, warning) }),
        }
    }

    fn address(&self, slot: Slot) -> Option<NonNull<std::ffi::c_void>> {
        // SAFETY: the symbol's name promises a table of this version, and the position lies inside one.
        NonNull::new(unsafe { self.start.add(self.positions[slot as usize]?.into()).read() })
    }
}
