//! Real addresses that the host faults on until memory is put there, and that do not come back soon after they are freed.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::fs::File;
use std::ptr::null_mut;

use parking_lot::RwLock;
use ringlab_gpu::DeviceAddress;
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap, mmap_anonymous, mprotect, munmap};

/// The system gets a freed range back only when this many later ones, or this many bytes, have been freed.
const FREED_COUNT_MAX: usize = 8192;
const FREED_BYTES_MAX: usize = 1 << 38;

/// The ranges of the whole process, whichever lab they are from.
static RANGES: RwLock<Ranges> = RwLock::new(Ranges { closed: BTreeMap::new(), freed: VecDeque::new(), freed_bytes: 0 });

struct Ranges {
    /// The size of each range that is only reserved or has been freed, by its first address.
    closed: BTreeMap<usize, usize>,
    freed: VecDeque<(usize, usize)>,
    freed_bytes: usize,
}

/// Whether an address is in a range that is only reserved, or has been freed.
pub(crate) fn is_closed(address: DeviceAddress) -> bool {
    let address = address.0 as usize;
    RANGES.read().closed.range(..=address).next_back().is_some_and(|(start, bytes)| address - start < *bytes)
}

/// A mapping of this process.
pub(crate) struct HostRange {
    start: usize,
    bytes: usize,
}

fn pointer(address: usize) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(address)
}

impl HostRange {
    /// Zeroed memory.
    pub(crate) fn allocate(bytes: usize) -> Option<Self> {
        Self::new(bytes, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// Addresses with no memory behind them.
    pub(crate) fn reserve(bytes: usize) -> Option<Self> {
        Self::new(bytes, ProtFlags::empty()).inspect(|range| _ = RANGES.write().closed.insert(range.start, bytes))
    }

    fn new(bytes: usize, access: ProtFlags) -> Option<Self> {
        // SAFETY: the system chooses the addresses, so nothing is replaced.
        let start = unsafe { mmap_anonymous(null_mut(), bytes, access, MapFlags::PRIVATE | MapFlags::NORESERVE) };
        Some(Self { start: start.ok()?.expose_provenance(), bytes })
    }

    pub(crate) fn start(&self) -> DeviceAddress {
        DeviceAddress(self.start as u64)
    }

    /// Puts the start of a file at a part of the range. The host cannot use it yet. Returns whether that worked.
    pub(crate) fn map(&self, start: DeviceAddress, bytes: usize, file: &File) -> bool {
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: the part is this value's, and no reference points into it.
        unsafe { mmap(self.part(start, bytes), bytes, ProtFlags::empty(), flags, file, 0) }.is_ok()
    }

    /// Says what the host may do with a part of the range. Returns whether that worked.
    pub(crate) fn protect(&self, start: DeviceAddress, bytes: usize, access: MprotectFlags) -> bool {
        // SAFETY: as in `map`.
        unsafe { mprotect(self.part(start, bytes), bytes, access) }.is_ok()
    }

    /// Takes the memory from behind a part of the range.
    pub(crate) fn unmap(&self, start: DeviceAddress, bytes: usize) {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED;
        // SAFETY: as in `map`. After a failure the memory only stays until the range goes back to the system.
        let _ = unsafe { mmap_anonymous(self.part(start, bytes), bytes, ProtFlags::empty(), flags) };
    }

    fn part(&self, start: DeviceAddress, bytes: usize) -> *mut c_void {
        let start = start.0 as usize;
        assert!(self.start <= start && start + bytes <= self.start + self.bytes, "the part is outside the range");
        pointer(start)
    }
}

impl Drop for HostRange {
    fn drop(&mut self) {
        self.unmap(self.start(), self.bytes);
        let ranges = &mut *RANGES.write();
        ranges.closed.insert(self.start, self.bytes);
        ranges.freed.push_back((self.start, self.bytes));
        ranges.freed_bytes += self.bytes;
        while (ranges.freed.len() > FREED_COUNT_MAX || ranges.freed_bytes > FREED_BYTES_MAX)
            && let Some((start, bytes)) = ranges.freed.pop_front()
        {
            ranges.closed.remove(&start);
            ranges.freed_bytes -= bytes;
            // SAFETY: the list owns the mapping, which nobody can use.
            let _ = unsafe { munmap(pointer(start), bytes) };
        }
    }
}
