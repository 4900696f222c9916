//! Allocations: the addresses at which a process sees blocks of memory.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;
use ringlab_fake_machine::{HeapPages, HostPin, Resource, Status};
use ringlab_findings::GpuEvent;
use ringlab_gpu::DeviceAddress;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::block::{Block, Span, Storage};
use crate::driver::{Backing, DriverAllocation};
use crate::host_range::{self, HostRange};
use crate::observer::tell;
use crate::state::{DriverResult, ProcessState};
use crate::{FakeGpu, GRANULE_BYTES, Refusal};

/// The alignment of every allocation.
pub const PAGE_BYTES: usize = 4096;

/// The first device address. No processor translates addresses this high, so the host faults on them.
const DEVICE_ADDRESSES: u64 = 0x00c0_0000_0000_0000;
/// Each process has a range of its own, so a peer's address is never valid by chance.
const PROCESS_ADDRESS_BITS: u32 = 46;
/// What the first page of new memory holds, so that nobody comes to rely on zeros.
const POISON: u8 = 0xcd;

/// How much of its range of device addresses a real process has given out, over all its labs.
static ADDRESSES_USED_IN_PROCESS: AtomicU64 = AtomicU64::new(0);

/// How a block's bytes are going to be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// Only through the fake.
    Fake,
    /// By the program too, at the block's own address.
    Host,
    /// By the program too, wherever it maps the block.
    HostMapping,
}

/// What an allocation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Device memory.
    Device,
    /// Device memory that the host can reach, if the machine has GDRCOPY.
    CpuMapped,
    /// Pinned host memory.
    Pinned,
    /// A word in host memory for streams to wait on.
    Signal,
    /// Memory that the host and the GPUs both use. It stays on the host, as it does without XNACK.
    Managed,
    /// The program's own memory, which it has pinned.
    Registered,
    /// Another process's device memory.
    Imported,
    /// Device memory that was mapped at reserved addresses.
    Virtual,
    /// Host memory that was mapped at reserved addresses.
    VirtualHost,
}

impl Kind {
    /// Whether memory of this kind lies in a GPU's own memory.
    pub fn is_on_device(self) -> bool {
        !matches!(self, Self::Pinned | Self::Signal | Self::Managed | Self::Registered | Self::VirtualHost)
    }

    /// Whether memory of this kind was mapped at reserved addresses.
    pub fn is_virtual(self) -> bool {
        matches!(self, Self::Virtual | Self::VirtualHost)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Device | Self::CpuMapped => "device allocation",
            Self::Pinned => "pinned allocation",
            Self::Signal => "stream word",
            Self::Managed => "managed allocation",
            Self::Registered => "registration of host memory",
            Self::Imported => "mapping of a peer's device memory",
            Self::Virtual | Self::VirtualHost => "mapping of virtual memory",
        }
    }
}

/// An allocation in a process's address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// The address of the first byte.
    pub start: DeviceAddress,
    /// The size in bytes.
    pub bytes: usize,
    /// What the allocation is for.
    pub kind: Kind,
    /// The GPU that holds the memory, or for which the memory was allocated or opened.
    pub gpu: usize,
}

/// A block, as mapped at an address of one process.
pub(crate) struct View {
    pub(crate) allocation: Allocation,
    pub(crate) block: Arc<Block>,
    /// Virtual memory cannot be used until its access has been set.
    pub(crate) is_accessible: bool,
    /// Each NIC registration holds a clone, so the reference count shows whether the memory is still registered.
    pub(crate) pins: Arc<()>,
    resource: Resource,
}

impl ProcessState {
    pub(crate) fn view_at(&self, address: DeviceAddress) -> Option<&View> {
        let (start, view) = self.views.range(..=address.0).next_back()?;
        (address.0 - start < view.allocation.bytes as u64).then_some(view)
    }

    /// The bytes at an address, if they all lie in one usable allocation.
    pub(crate) fn span(&self, address: DeviceAddress, bytes: usize) -> Result<Span, String> {
        let view = self.view_at(address).filter(|view| view.is_accessible);
        let view = view.ok_or_else(|| format!("{address}, which is no live memory that a GPU can use"))?;
        let offset = (address.0 - view.allocation.start.0) as usize;
        if bytes > view.allocation.bytes - offset {
            return Err(format!("{bytes} bytes at offset {offset} of an allocation of {}", view.allocation.bytes));
        }
        Ok(Span { block: view.block.clone(), offset, bytes })
    }
}

/// Whether an address is one of device memory, of a reservation or of freed memory, and so not the program's own.
pub(crate) fn is_device_address(address: DeviceAddress) -> bool {
    address.0 >= DEVICE_ADDRESSES || host_range::is_closed(address)
}

fn file_storage(bytes: usize) -> std::io::Result<Storage> {
    let file = std::fs::File::from(memfd_create("host-memory", MemfdFlags::CLOEXEC)?);
    file.set_len(bytes as u64)?;
    Ok(Storage::File(MmapRaw::map_raw(&file)?, file))
}

impl FakeGpu {
    /// Allocates memory of a kind that is not imported, virtual or registered, for a GPU.
    pub fn allocate(&self, gpu: usize, bytes: usize, kind: Kind) -> DriverResult<DeviceAddress> {
        self.allocate_as(gpu, bytes, kind, false)
    }

    /// As [`Self::allocate`], and quicker if every page is going to be touched.
    pub fn allocate_to_fill(&self, gpu: usize, bytes: usize, kind: Kind) -> DriverResult<DeviceAddress> {
        self.allocate_as(gpu, bytes, kind, true)
    }

    fn allocate_as(&self, gpu: usize, bytes: usize, kind: Kind, is_to_fill: bool) -> DriverResult<DeviceAddress> {
        let on_host = !kind.is_on_device() || (kind == Kind::CpuMapped && self.process.machine().software.gdrcopy);
        let reach = if on_host { Reach::Host } else { Reach::Fake };
        let block = self.new_block(kind.is_on_device().then_some(gpu), bytes, reach, is_to_fill)?;
        let state = &mut *self.state();
        let start = if on_host { DeviceAddress::of(block.as_ptr()) } else { self.new_addresses(state, bytes)? };
        self.add_view(state, Allocation { start, bytes, kind, gpu }, block);
        Ok(start)
    }

    /// Pins a range of the program's own memory, which must not overlap a known allocation. [`Self::free`] unpins it.
    ///
    /// # Safety
    /// The memory stays valid until it is unpinned.
    pub unsafe fn register(&self, gpu: usize, start: DeviceAddress, bytes: usize) -> DriverResult<()> {
        let state = &mut *self.state();
        let end = start.0.checked_add(bytes as u64).filter(|_| bytes != 0 && !is_device_address(start));
        let end = end.ok_or(Refusal::InvalidValue)?;
        if state.view_at(start).is_some() || state.views.range(start.0..end).next().is_some() {
            return Err(Refusal::InvalidValue);
        }
        let block = self.block(Storage::Borrowed(start.0 as usize), 0, None, bytes);
        self.add_view(state, Allocation { start, bytes, kind: Kind::Registered, gpu }, block);
        Ok(())
    }

    /// Takes back the allocation that starts at `address`, which must be of one of `kinds`.
    ///
    /// As in a real driver, freeing first waits for every stream of the allocation's GPU.
    pub fn free(&self, address: DeviceAddress, kinds: &[Kind]) -> DriverResult<()> {
        let allocation =
            self.allocation_at(address).filter(|found| found.start == address && kinds.contains(&found.kind));
        let Some(Allocation { gpu, kind, bytes, .. }) = allocation else {
            let message = format_args!("released {address}, which is not the start of a live {}", kinds[0].name());
            return Err(self.misuse(Refusal::InvalidValue, message));
        };
        let waited = self.synchronize_gpu(gpu, format_args!("releasing a {}", kind.name()));
        tell(GpuEvent::Freed(address.0, bytes as u64));
        let state = &mut *self.state();
        if let Some(view) = state.views.remove(&address.0) {
            if kind == Kind::VirtualHost {
                state.host_range_at(address).inspect(|range| range.unmap(address, bytes));
            }
            if Arc::strong_count(&view.pins) > 1 {
                self.process.misuse(format_args!("released a {} that a NIC still has registered", kind.name()));
            }
            HostPin::check_free(&self.process, address.0 as usize..address.0 as usize + bytes, kind.name());
            if kind != Kind::Imported {
                self.shared.exported.lock().remove(&view.block.serial);
            }
            self.process.release(view.resource);
        }
        waited
    }

    /// Lists all allocations of the process.
    pub fn allocations(&self) -> Vec<Allocation> {
        self.state().views.values().map(|view| view.allocation).collect()
    }

    /// The allocation that contains an address, if there is one.
    pub fn allocation_at(&self, address: DeviceAddress) -> Option<Allocation> {
        self.state().view_at(address).map(|view| view.allocation)
    }

    /// How much of a GPU's memory the processes of this node hold. A crashed process's memory counts as freed.
    pub fn used_bytes(&self, gpu: usize) -> u64 {
        self.users(gpu).iter().map(|user| user.bytes).sum()
    }

    /// Reads memory at once, as a debugger would.
    ///
    /// # Panics
    /// If the range is not inside one allocation.
    #[track_caller]
    pub fn peek(&self, address: DeviceAddress, bytes: usize) -> Vec<u8> {
        self.state().span(address, bytes).expect("only live memory can be read").to_vec()
    }

    /// Writes memory at once, as a debugger would.
    ///
    /// # Panics
    /// If the range is not inside one allocation.
    #[track_caller]
    pub fn poke(&self, address: DeviceAddress, data: &[u8]) {
        self.state().span(address, data.len()).expect("only live memory can be written").write(data);
    }

    pub(crate) fn blocks_on(&self, gpu: usize) -> Vec<Arc<Block>> {
        let mut all = self.shared.blocks_by_gpu.lock();
        let blocks = all.entry((self.process.node(), gpu)).or_default();
        blocks.retain(|block| block.strong_count() > 0);
        blocks.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn live_blocks_on(&self, gpu: usize) -> impl Iterator<Item = Arc<Block>> {
        let alive = |block: &Arc<Block>| self.process.lab().process(block.rank).status() != Status::Crashed;
        self.blocks_on(gpu).into_iter().filter(alive)
    }

    pub(crate) fn new_block(
        &self,
        gpu: Option<usize>,
        bytes: usize,
        reach: Reach,
        is_to_fill: bool,
    ) -> DriverResult<Arc<Block>> {
        if bytes == 0 {
            return Err(Refusal::InvalidValue);
        }
        let block = match gpu.zip(self.shared.driver.get()) {
            Some((gpu, driver)) => {
                let backing = driver.allocate(gpu, bytes).ok_or(Refusal::OutOfMemory)?;
                self.map_backing(&backing, Some(DriverAllocation { driver: driver.clone(), key: backing.key, bytes }))?
            }
            None => self.private_block(gpu, bytes, reach, is_to_fill)?,
        };
        Span { block: block.clone(), offset: 0, bytes: bytes.min(PAGE_BYTES) }.fill([POISON; 4]);
        Ok(block)
    }

    fn private_block(
        &self,
        gpu: Option<usize>,
        bytes: usize,
        reach: Reach,
        is_to_fill: bool,
    ) -> DriverResult<Arc<Block>> {
        let used = |gpu| self.live_blocks_on(gpu).map(|block| block.footprint()).sum();
        if gpu.is_some_and(|gpu| bytes as u64 > self.process.machine().gpus[gpu].memory.saturating_sub(used(gpu))) {
            return Err(Refusal::OutOfMemory);
        }
        // A process with a driver is one of a run, which has no later lab.
        let storage = if reach == Reach::Host && self.process.is_real() && self.shared.driver.get().is_none() {
            Storage::Guarded(HostRange::allocate(bytes).ok_or(Refusal::OutOfMemory)?)
        } else if reach == Reach::HostMapping {
            file_storage(bytes).map_err(|_| Refusal::OutOfMemory)?
        } else if is_to_fill || bytes <= HeapPages::SMALL_BYTES_MAX {
            Storage::Heap(HeapPages::new(bytes))
        } else {
            let mapping = MmapOptions::new().len(bytes).no_reserve_swap().map_anon();
            Storage::Private(mapping.map_err(|_| Refusal::OutOfMemory)?.into())
        };
        let serial = self.shared.block_count.fetch_add(1, Relaxed) + 1;
        let block = self.block(storage, serial, gpu, bytes);
        if let Some(gpu) = gpu {
            self.shared.blocks_by_gpu.lock().entry((block.node, gpu)).or_default().push(Arc::downgrade(&block));
        }
        Ok(block)
    }

    pub(crate) fn map_backing(
        &self,
        backing: &Backing,
        allocation: Option<DriverAllocation>,
    ) -> DriverResult<Arc<Block>> {
        let mapping = MmapRaw::map_raw(&backing.file).map_err(|_| Refusal::OutOfMemory)?;
        let bytes = mapping.len();
        Ok(self.block(Storage::Shared { mapping, _allocation: allocation }, backing.key, Some(backing.gpu), bytes))
    }

    fn block(&self, storage: Storage, serial: u64, gpu: Option<usize>, bytes: usize) -> Arc<Block> {
        let (rank, node) = (self.process.rank(), self.process.node());
        Arc::new(Block { storage, serial, rank, node, gpu, bytes, posted: Mutex::default() })
    }

    /// Reserves a range of device addresses. A gap follows each range, so that an overrun never reaches the next range.
    pub(crate) fn new_addresses(&self, state: &mut ProcessState, bytes: usize) -> DriverResult<DeviceAddress> {
        let is_real = self.process.is_real();
        if is_real {
            // A lab goes on from where the last one stopped, unless that would leave it less than half of the range.
            let is_first = state.addresses_used == 0;
            let start_over = |used: u64| (is_first && used >> (PROCESS_ADDRESS_BITS - 1) != 0).then_some(0);
            let used = ADDRESSES_USED_IN_PROCESS.try_update(Relaxed, Relaxed, start_over).err();
            state.addresses_used = state.addresses_used.max(used.unwrap_or(0));
        }
        let taken = bytes.checked_next_multiple_of(GRANULE_BYTES).and_then(|bytes| bytes.checked_add(GRANULE_BYTES));
        let used = taken.and_then(|taken| state.addresses_used.checked_add(taken as u64));
        let used = used.filter(|used| used >> PROCESS_ADDRESS_BITS == 0).ok_or(Refusal::OutOfMemory)?;
        if is_real {
            ADDRESSES_USED_IN_PROCESS.fetch_max(used, Relaxed);
        }
        let base = DEVICE_ADDRESSES + ((self.process.rank() as u64 % 256) << PROCESS_ADDRESS_BITS);
        Ok(DeviceAddress(base + std::mem::replace(&mut state.addresses_used, used)))
    }

    pub(crate) fn add_view(&self, state: &mut ProcessState, allocation: Allocation, block: Arc<Block>) {
        let resource = self.process.acquire(allocation.kind.name());
        let is_accessible = !allocation.kind.is_virtual();
        state
            .views
            .insert(allocation.start.0, View { allocation, block, is_accessible, pins: Arc::default(), resource });
    }
}
