//! Anonymous mappings and `memfd` segments.

use std::any::Any;
use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{MmapMut, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags};

use crate::os::{Mapping, Memory, Segment};

pub(super) struct HostMemory;

impl Memory for HostMemory {
    fn allocate(&self, bytes: usize) -> io::Result<Arc<dyn Mapping>> {
        if bytes == 0 {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        Ok(Arc::new(MmapRaw::from(MmapMut::map_anon(bytes)?)))
    }

    fn create_segment(&self, bytes: usize) -> io::Result<Box<dyn Segment>> {
        let file = rustix::fs::memfd_create("ringlab", MemfdFlags::CLOEXEC.union(MemfdFlags::ALLOW_SEALING))?;
        rustix::fs::ftruncate(&file, bytes as u64)?;
        // A segment that shrank would turn the other side's next access into SIGBUS.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK.union(SealFlags::GROW))?;
        Ok(Box::new(file))
    }

    fn map(&self, segment: &dyn Segment) -> io::Result<Arc<dyn Mapping>> {
        Ok(Arc::new(MmapRaw::map_raw(descriptor_of(segment)?)?))
    }
}

impl Segment for OwnedFd {
    fn duplicate(&self) -> io::Result<Box<dyn Segment>> {
        Ok(Box::new(self.try_clone()?))
    }
}

pub(super) fn descriptor_of(segment: &dyn Segment) -> io::Result<&OwnedFd> {
    (segment as &dyn Any)
        .downcast_ref()
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "the segment was not made by the operating system"))
}

// SAFETY: an `MmapRaw` made here is readable, writable and page-aligned, and stays in place until it is dropped.
unsafe impl Mapping for MmapRaw {
    fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(NonNull::new(self.as_mut_ptr()).expect("mmap never maps page 0"), self.len())
    }
}
