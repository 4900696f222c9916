//! Private and shared memory, on the host's own lazy zero pages unless it is small.
//!
//! All mappings of one segment have the same address here. Real processes cannot rely on that.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use memmap2::{Advice, MmapOptions, MmapRaw};
use parking_lot::Mutex;
use ringlab_base::os::{Mapping, Memory, Segment};
use ringlab_fake_machine::{HeapPages, HostPin, Process};

use crate::calls;
use crate::handle::{Handle, errno};

/// Tracks which ranks share memory. For each pair of ranks, it counts the pairs of mappings of the same pages.
#[derive(Default)]
pub(crate) struct SharedMemoryPeers(Mutex<BTreeMap<(usize, usize), usize>>);

impl SharedMemoryPeers {
    pub(crate) fn visit(&self, rank: usize, visit: impl FnMut(usize)) {
        self.0.lock().range((rank, 0)..(rank + 1, 0)).map(|(&(_, other), _)| other).for_each(visit);
    }

    fn count(&self, rank: usize, others: &[usize], change: isize) {
        let mut pairs = self.0.lock();
        for pair in others.iter().flat_map(|&other| [(rank, other), (other, rank)]) {
            let count = pairs.remove(&pair).unwrap_or_default().saturating_add_signed(change);
            pairs.extend((count > 0).then_some((pair, count)));
        }
    }
}

pub(crate) struct Pages {
    storage: Storage,
    mapped_by: Mutex<Vec<usize>>,
}

enum Storage {
    Heap(HeapPages),
    Lazy(MmapRaw),
}

impl Pages {
    fn new(bytes: usize) -> io::Result<Arc<Self>> {
        let storage = if bytes <= HeapPages::SMALL_BYTES_MAX {
            Storage::Heap(HeapPages::new(bytes))
        } else {
            let map = MmapOptions::new().len(bytes).map_anon()?;
            // A huge page would make one touched byte cost 2 MiB. A kernel that has none refuses the advice.
            let _ = map.advise(Advice::NoHugePage);
            Storage::Lazy(map.into())
        };
        Ok(Arc::new(Self { storage, mapped_by: Mutex::default() }))
    }

    fn bytes(&self) -> NonNull<[u8]> {
        match &self.storage {
            Storage::Heap(pages) => pages.bytes(),
            Storage::Lazy(map) => NonNull::slice_from_raw_parts(
                NonNull::new(map.as_mut_ptr()).expect("mmap never maps page 0"),
                map.len(),
            ),
        }
    }
}

pub(crate) struct FakeMemory(pub(crate) Process);

impl FakeMemory {
    fn mapping(&self, pages: Arc<Pages>) -> io::Result<Arc<dyn Mapping>> {
        // An empty segment can be made but not mapped.
        if pages.bytes().is_empty() {
            return Err(errno(libc::EINVAL));
        }
        let memory_peers = self.0.lab().shared::<SharedMemoryPeers>();
        memory_peers.count(self.0.rank(), &pages.mapped_by.lock(), 1);
        pages.mapped_by.lock().push(self.0.rank());
        Ok(Arc::new(FakeMapping { pages, memory_peers, handle: Handle::new(&self.0, "mapping", &calls::MUNMAP) }))
    }
}

impl Memory for FakeMemory {
    fn allocate(&self, bytes: usize) -> io::Result<Arc<dyn Mapping>> {
        self.0.enter(&calls::MMAP)?;
        self.mapping(Pages::new(bytes)?)
    }

    fn create_segment(&self, bytes: usize) -> io::Result<Box<dyn Segment>> {
        self.0.enter(&calls::MEMFD_CREATE)?;
        let segment = FakeSegment::new(&self.0, Pages::new(bytes)?);
        self.0.enter(&calls::FTRUNCATE)?;
        Ok(Box::new(segment))
    }

    fn map(&self, segment: &dyn Segment) -> io::Result<Arc<dyn Mapping>> {
        let pages = pages_of(&self.0, segment)?;
        self.0.enter(&calls::MMAP)?;
        self.mapping(pages)
    }
}

pub(crate) struct FakeSegment {
    pages: Arc<Pages>,
    handle: Handle,
}

impl FakeSegment {
    pub(crate) fn new(process: &Process, pages: Arc<Pages>) -> Self {
        Self { pages, handle: Handle::new(process, "segment", &calls::CLOSE) }
    }
}

impl Segment for FakeSegment {
    fn duplicate(&self) -> io::Result<Box<dyn Segment>> {
        Ok(Box::new(Self::new(&self.handle.process, self.pages.clone())))
    }
}

/// The memory behind a segment that `process` holds.
pub(crate) fn pages_of(process: &Process, segment: &dyn Segment) -> io::Result<Arc<Pages>> {
    let segment: &FakeSegment = (segment as &dyn Any).downcast_ref().ok_or_else(|| errno(libc::EINVAL))?;
    let owner = segment.handle.process.rank();
    if owner != process.rank() {
        process.misuse(format_args!("used a segment of rank {owner} that was never passed to it"));
        return Err(errno(libc::EBADF));
    }
    Ok(segment.pages.clone())
}

struct FakeMapping {
    pages: Arc<Pages>,
    memory_peers: Arc<SharedMemoryPeers>,
    handle: Handle,
}

// SAFETY: `pages` keeps its memory, which is page-aligned, readable and writable, in place.
unsafe impl Mapping for FakeMapping {
    fn bytes(&self) -> NonNull<[u8]> {
        self.pages.bytes()
    }
}

impl Drop for FakeMapping {
    fn drop(&mut self) {
        let process = &self.handle.process;
        let (start, bytes) = (self.pages.bytes().addr().get(), self.pages.bytes().len());
        HostPin::check_free(process, start..start + bytes, "mapping");
        let mut others = self.pages.mapped_by.lock();
        let own = others.iter().position(|&rank| rank == process.rank()).expect("each mapping is listed");
        others.remove(own);
        self.memory_peers.count(process.rank(), &others, -1);
        // The executor will no longer wake the other ranks for this one, but they have yet to see its last writes.
        others.iter().for_each(|&rank| process.lab().wake(rank, process.now() + Duration::from_micros(1)));
    }
}
