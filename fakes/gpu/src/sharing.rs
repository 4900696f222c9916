//! Lending device memory: to other GPUs, to other processes, and as a DMA-BUF.

use std::sync::{Arc, Weak};

use ringlab_fake_machine::Resource;
use ringlab_gpu::{DeviceAddress, Export, IpcHandle};

use crate::block::Block;
use crate::world::Answer;
use crate::{Allocation, FakeGpu, Kind, PAGE_BYTES, Refusal};

const IPC_MAGIC: &[u8; 8] = b"fake-ipc";
/// Far above the descriptors that a process really has.
const DESCRIPTOR_FIRST: i32 = 1 << 24;

/// An open DMA-BUF.
pub(crate) struct Descriptor {
    /// The address of its first byte.
    pub(crate) start: DeviceAddress,
    pub(crate) bytes: usize,
    _block: Arc<Block>,
    resource: Resource,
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
    pub fn enable_peer(&self, gpu: usize, owner: usize) -> Answer<bool> {
        if self.can_reach(gpu, owner) { Ok(self.space().peers.insert((gpu, owner))) } else { Err(Refusal::Unsupported) }
    }

    /// Undoes [`Self::enable_peer`], and says whether there was anything to undo.
    pub fn disable_peer(&self, gpu: usize, owner: usize) -> bool {
        self.space().peers.remove(&(gpu, owner))
    }

    /// The handle by which other processes of the node map the allocation at `address`.
    pub fn ipc_export(&self, address: DeviceAddress) -> Answer<IpcHandle> {
        if !self.process.machine().software.hip.ipc {
            return Err(Refusal::Unsupported);
        }
        let space = self.space();
        let own = |view: &&crate::memory::View| matches!(view.allocation.kind, Kind::Device | Kind::CpuMapped);
        let block = &space.views.get(&address.0).filter(own).ok_or(Refusal::InvalidValue)?.block;
        self.world.exported.lock().insert(block.serial, Arc::downgrade(block));
        let mut handle = IpcHandle([0; _]);
        handle.0[..16].copy_from_slice(&[*IPC_MAGIC, block.serial.to_le_bytes()].concat());
        Ok(handle)
    }

    /// Maps another process's allocation for a GPU. It is closed with [`Self::free`].
    pub fn ipc_open(&self, gpu: usize, handle: &IpcHandle) -> Answer<DeviceAddress> {
        let serial =
            handle.0.strip_prefix(IPC_MAGIC).and_then(|rest| rest.first_chunk().copied()).map(u64::from_le_bytes);
        let block = serial.and_then(|serial| self.lent(serial)).ok_or(Refusal::InvalidValue)?;
        if block.gpu.is_some_and(|owner| owner != gpu && !self.can_reach(gpu, owner)) {
            return Err(Refusal::Unsupported);
        }
        let space = &mut *self.space();
        let start = self.new_addresses(space, block.bytes)?;
        self.add_view(space, Allocation { start, bytes: block.bytes, kind: Kind::Imported, gpu }, block);
        Ok(start)
    }

    /// Exports just a range, which must be whole pages.
    pub fn export_range(&self, address: DeviceAddress, bytes: usize) -> Answer<Export> {
        if !address.0.is_multiple_of(PAGE_BYTES as u64) || !bytes.is_multiple_of(PAGE_BYTES) {
            return Err(Refusal::InvalidValue);
        }
        self.export(address, bytes, |_| (address, bytes))
    }

    /// Exports the whole allocation that holds a range, and gives the range's offset in it.
    pub fn export_allocation(&self, address: DeviceAddress, bytes: usize) -> Answer<Export> {
        self.export(address, bytes, |whole| (whole.start, whole.bytes))
    }

    /// Closes a DMA-BUF.
    pub fn close_descriptor(&self, descriptor: i32) -> Answer<()> {
        let open = self.space().descriptors.remove(&descriptor);
        let open = open.ok_or_else(|| self.misuse(Refusal::InvalidHandle, "closed a DMA-BUF that is not open"))?;
        self.process.release(open.resource);
        Ok(())
    }

    /// The block that another process of the node has exported under this number.
    fn lent(&self, serial: u64) -> Option<Arc<Block>> {
        if let Some(driver) = self.world.driver.get() {
            return self.map_backing(&driver.open(serial).filter(|_| !driver.is_own(serial))?, None).ok();
        }
        let block = self.world.exported.lock().get(&serial).and_then(Weak::upgrade);
        block.filter(|block| block.node == self.process.node() && block.rank != self.process.rank())
    }

    fn export(
        &self,
        address: DeviceAddress,
        bytes: usize,
        extent: impl FnOnce(&Allocation) -> (DeviceAddress, usize),
    ) -> Answer<Export> {
        let space = &mut *self.space();
        let view = space.view_at(address).filter(|view| view.allocation.kind.is_on_device());
        let (whole, _block) = view.map(|view| (view.allocation, view.block.clone())).ok_or(Refusal::InvalidValue)?;
        let room = whole.bytes.next_multiple_of(PAGE_BYTES) - (address.0 - whole.start.0) as usize;
        if !(1..=room).contains(&bytes) {
            return Err(Refusal::InvalidValue);
        }
        let (start, bytes) = extent(&whole);
        let resource = self.process.acquire("DMA-BUF descriptor");
        let descriptor = DESCRIPTOR_FIRST + (resource.serial() % DESCRIPTOR_FIRST as u64) as i32;
        space.descriptors.insert(descriptor, Descriptor { start, bytes, _block, resource });
        Ok(Export { descriptor, offset: address.0 - start.0 })
    }
}
