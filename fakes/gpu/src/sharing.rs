//! Sharing device memory with other GPUs, with other processes, and as a DMA-BUF.

use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::{Arc, Weak};

use ringlab_fake_machine::Resource;
use ringlab_gpu::{DeviceAddress, Export, IpcHandle};
use rustix::fs::{MemfdFlags, fstat, memfd_create, stat};

use crate::block::Block;
use crate::state::DriverResult;
use crate::{Allocation, FakeGpu, Kind, PAGE_BYTES, Refusal};

const IPC_MAGIC: &[u8; 8] = b"fake-ipc";
/// The first simulated DMA-BUF descriptor. It is far above any real descriptor of a process.
const DESCRIPTOR_FIRST: i32 = 1 << 24;

/// An open DMA-BUF.
pub(crate) struct Descriptor {
    /// The address of its first byte.
    pub(crate) start: DeviceAddress,
    pub(crate) bytes: usize,
    _block: Arc<Block>,
    resource: Resource,
    /// The device and inode behind a real process's descriptor, which that process may also `close` itself.
    identity: Option<(u64, u64)>,
}

impl Descriptor {
    fn is_closed(&self, number: i32) -> bool {
        let now = || stat(format!("/proc/self/fd/{number}")).ok().map(|file| (file.st_dev, file.st_ino));
        self.identity.is_some() && self.identity != now()
    }
}

impl FakeGpu {
    /// Whether the kernels of `gpu` can be given the memory of `owner`, another GPU.
    pub fn can_reach(&self, gpu: usize, owner: usize) -> bool {
        let machine = self.process.machine();
        let linked = machine.link(gpu, owner).kind == ringlab_fake_machine::description::LinkKind::Xgmi;
        // Over PCIe a peer's memory is reached as the host reaches it: through a large BAR.
        gpu != owner && (linked || machine.software.gdrcopy)
    }

    /// Lets the kernels of `gpu` use the memory of `owner`, and says whether that is new.
    pub fn enable_peer(&self, gpu: usize, owner: usize) -> DriverResult<bool> {
        if self.can_reach(gpu, owner) { Ok(self.state().peers.insert((gpu, owner))) } else { Err(Refusal::Unsupported) }
    }

    /// Undoes [`Self::enable_peer`], and says whether there was anything to undo.
    pub fn disable_peer(&self, gpu: usize, owner: usize) -> bool {
        self.state().peers.remove(&(gpu, owner))
    }

    /// The handle by which other processes of the node map the whole allocation that holds `address`.
    pub fn ipc_export(&self, address: DeviceAddress) -> DriverResult<IpcHandle> {
        if !self.process.machine().software.hip.ipc {
            return Err(Refusal::Unsupported);
        }
        let state = self.state();
        let own = |view: &&crate::memory::View| matches!(view.allocation.kind, Kind::Device | Kind::CpuMapped);
        let view = state.view_at(address).filter(own).ok_or(Refusal::InvalidValue)?;
        let (block, offset) = (&view.block, address.0 - view.allocation.start.0);
        self.shared.exported.lock().insert(block.serial, Arc::downgrade(block));
        let mut handle = IpcHandle([0; _]);
        // As in HIP, the offset is kept and never applied.
        handle.0[..24].copy_from_slice(&[*IPC_MAGIC, block.serial.to_le_bytes(), offset.to_le_bytes()].concat());
        Ok(handle)
    }

    /// Maps another process's allocation for a GPU. It is closed with [`Self::free`].
    pub fn ipc_open(&self, gpu: usize, handle: &IpcHandle) -> DriverResult<DeviceAddress> {
        let serial =
            handle.0.strip_prefix(IPC_MAGIC).and_then(|rest| rest.first_chunk().copied()).map(u64::from_le_bytes);
        let block = self.exported_block(serial.ok_or(Refusal::InvalidValue)?)?;
        if block.gpu.is_some_and(|owner| owner != gpu && !self.can_reach(gpu, owner)) {
            return Err(Refusal::Unsupported);
        }
        let state = &mut *self.state();
        let start = self.new_addresses(state, block.bytes)?;
        self.add_view(state, Allocation { start, bytes: block.bytes, kind: Kind::Imported, gpu }, block);
        Ok(start)
    }

    /// Exports just a range, which must be whole pages.
    pub fn export_range(&self, address: DeviceAddress, bytes: usize) -> DriverResult<Export> {
        if !address.0.is_multiple_of(PAGE_BYTES as u64) || !bytes.is_multiple_of(PAGE_BYTES) {
            return Err(Refusal::InvalidValue);
        }
        self.export(address, bytes, |_| (address, bytes))
    }

    /// Exports the whole allocation that holds a range, and gives the range's offset in it.
    pub fn export_allocation(&self, address: DeviceAddress, bytes: usize) -> DriverResult<Export> {
        self.export(address, bytes, |whole| (whole.start, whole.bytes))
    }

    /// Closes a DMA-BUF.
    pub fn close_descriptor(&self, descriptor: i32) -> DriverResult<()> {
        self.forget_closed_descriptors();
        let open = self.state().descriptors.remove(&descriptor);
        let open = open.ok_or_else(|| self.misuse(Refusal::InvalidHandle, "closed a DMA-BUF that is not open"))?;
        // SAFETY: `export` opened the descriptor, the caller gives up ownership, and it still refers to the same file.
        drop(open.identity.map(|_| unsafe { OwnedFd::from_raw_fd(descriptor) }));
        self.process.release(open.resource);
        Ok(())
    }

    /// Removes from the ledger the DMA-BUFs that the process has closed directly with `close`.
    pub fn forget_closed_descriptors(&self) {
        let closed: Vec<_> = self.state().descriptors.extract_if(.., |&number, open| open.is_closed(number)).collect();
        closed.into_iter().for_each(|(_, open)| self.process.release(open.resource));
    }

    /// The block that another process of the node has exported under this number.
    fn exported_block(&self, serial: u64) -> DriverResult<Arc<Block>> {
        if let Some(driver) = self.shared.driver.get() {
            let backing = driver.open(serial).ok_or(Refusal::InvalidValue)?;
            return if driver.is_own(serial) {
                Err(Refusal::OwnHandle)
            } else {
                self.map_backing(&backing, None).map_err(|_| Refusal::InvalidValue)
            };
        }
        let block = self.shared.exported.lock().get(&serial).and_then(Weak::upgrade);
        let block = block.filter(|block| block.node == self.process.node()).ok_or(Refusal::InvalidValue)?;
        if block.rank == self.process.rank() { Err(Refusal::OwnHandle) } else { Ok(block) }
    }

    fn export(
        &self,
        address: DeviceAddress,
        bytes: usize,
        extent: impl FnOnce(&Allocation) -> (DeviceAddress, usize),
    ) -> DriverResult<Export> {
        self.forget_closed_descriptors();
        let state = &mut *self.state();
        let view = state.view_at(address).filter(|view| view.allocation.kind.is_on_device());
        let (whole, _block) = view.map(|view| (view.allocation, view.block.clone())).ok_or(Refusal::InvalidValue)?;
        let room = whole.bytes.next_multiple_of(PAGE_BYTES) - (address.0 - whole.start.0) as usize;
        if !(1..=room).contains(&bytes) {
            return Err(Refusal::InvalidValue);
        }
        let (start, bytes) = extent(&whole);
        let open = |_| memfd_create("dmabuf", MemfdFlags::CLOEXEC).and_then(|file| Ok((fstat(&file)?, file)));
        let real = self.shared.driver.get().map(open).transpose().map_err(|_| Refusal::OutOfMemory)?;
        let (identity, number) = real.map(|(about, file)| ((about.st_dev, about.st_ino), file.into_raw_fd())).unzip();
        let resource = self.process.acquire("DMA-BUF descriptor");
        let descriptor = number.unwrap_or(DESCRIPTOR_FIRST + (resource.serial() % DESCRIPTOR_FIRST as u64) as i32);
        let stale = state.descriptors.insert(descriptor, Descriptor { start, bytes, _block, resource, identity });
        // The number can still be listed if another thread closed that descriptor after the check above.
        stale.into_iter().for_each(|stale| self.process.release(stale.resource));
        Ok(Export { descriptor, offset: address.0 - start.0 })
    }
}
