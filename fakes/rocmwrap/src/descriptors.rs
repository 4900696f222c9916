//! File descriptors for exported GPU memory.
//!
//! A fake GPU with a [driver](ringlab_fake_gpu::Driver) gives out real descriptors. One without a driver only numbers
//! them, which will not do for a C program, because it ends an export with `close`. So such a program gets an empty
//! memory file for each export, and the export lasts until no descriptor of the process leads to that file.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ringlab_fake_gpu::Refusal;
use ringlab_fake_machine::Resource;
use ringlab_rocmwrap::hip::{AllocationProperties, Handle};
use rustix::fs::{MemfdFlags, fstat, memfd_create};

use crate::FakeRocm;

const OPEN_FILES: &str = "/proc/self/fd";
/// A number that the fake GPU never gives to a DMA-BUF.
const NO_DMA_BUF: i32 = -1;

/// The exports, by the device and inode of their files.
pub(crate) type Descriptors = BTreeMap<(u64, u64), Exported>;

#[derive(Clone, Copy)]
pub(crate) enum Exported {
    /// The fake GPU's number for a DMA-BUF.
    DmaBuf(i32),
    Physical(Handle, Resource),
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

impl FakeRocm {
    /// Makes later exports real file descriptors, although the fake GPU has no driver.
    pub fn use_real_descriptors(&self) {
        self.state().descriptors.get_or_insert_default();
    }

    /// The fake GPU's number for the DMA-BUF behind a descriptor of the program, which a fake NIC needs.
    pub fn dma_buf_behind(&self, descriptor: RawFd) -> Option<i32> {
        match self.exported_as(descriptor)? {
            Exported::DmaBuf(number) => Some(number),
            Exported::Physical(..) => None,
        }
    }

    /// Removes from the ledger the exports that the program has ended with `close`.
    pub fn forget_closed_descriptors(&self) {
        self.gpu().forget_closed_descriptors();
        let mut state = self.state();
        let Some(descriptors) = state.descriptors.as_mut().filter(|all| !all.is_empty()) else { return };
        let Ok(files) = Path::new(OPEN_FILES).read_dir() else { return };
        let open: BTreeSet<_> = files.flatten().filter_map(|file| identity(&file.path())).collect();
        let closed: Vec<_> = descriptors.extract_if(.., |file, _| !open.contains(file)).collect();
        drop(state);
        closed.into_iter().for_each(|(_, exported)| self.end_export(exported));
    }

    /// The descriptor that the program gets for a new DMA-BUF of the fake GPU.
    pub(crate) fn give_dma_buf(&self, number: i32) -> Result<RawFd, Refusal> {
        if self.has_own_descriptors() { self.give(Exported::DmaBuf(number)) } else { Ok(number) }
    }

    pub(crate) fn close_dma_buf(&self, descriptor: RawFd) -> Result<(), Refusal> {
        if !self.has_own_descriptors() {
            return self.gpu().close_descriptor(descriptor);
        }
        if self.dma_buf_behind(descriptor).is_none() {
            return self.gpu().close_descriptor(NO_DMA_BUF);
        }
        // SAFETY: the descriptor is open and leads to an export, and the caller gives it up.
        drop(unsafe { OwnedFd::from_raw_fd(descriptor) });
        self.forget_closed_descriptors();
        Ok(())
    }

    pub(crate) fn export_physical(&self, handle: Handle) -> Result<RawFd, Refusal> {
        if !self.has_own_descriptors() {
            return Ok(self.gpu().export_physical(handle as u64)?.into_raw_fd());
        }
        self.add_user(handle)?;
        self.give(Exported::Physical(handle, self.process().acquire("descriptor of a physical allocation")))
    }

    /// `properties` are for memory that comes from another process.
    pub(crate) fn import_physical(&self, from: RawFd, properties: AllocationProperties) -> Result<Handle, Refusal> {
        match self.exported_as(from) {
            Some(Exported::Physical(handle, _)) => self.retain_physical(handle),
            _ if self.has_own_descriptors() => Err(Refusal::InvalidValue),
            _ => Ok(self.add_physical(self.gpu().import_physical(from)?, properties)),
        }
    }

    fn has_own_descriptors(&self) -> bool {
        self.state().descriptors.is_some()
    }

    fn exported_as(&self, descriptor: RawFd) -> Option<Exported> {
        self.state().descriptors.as_ref()?.get(&identity(&Path::new(OPEN_FILES).join(descriptor.to_string()))?).copied()
    }

    fn give(&self, exported: Exported) -> Result<RawFd, Refusal> {
        self.forget_closed_descriptors();
        let Ok((about, file)) = memfd_create("dmabuf", MemfdFlags::CLOEXEC).and_then(|file| Ok((fstat(&file)?, file)))
        else {
            self.end_export(exported);
            return Err(Refusal::OutOfMemory);
        };
        self.state().descriptors.get_or_insert_default().insert((about.st_dev, about.st_ino), exported);
        Ok(file.into_raw_fd())
    }

    fn end_export(&self, exported: Exported) {
        // Neither call can fail, as each export is ended once.
        let _ = match exported {
            Exported::DmaBuf(number) => self.gpu().close_descriptor(number),
            Exported::Physical(handle, resource) => {
                self.process().release(resource);
                self.remove_user(handle)
            }
        };
    }
}
