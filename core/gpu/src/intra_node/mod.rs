//! Ports between ranks of one host.
//!
//! The slots lie in the receiver's device memory, and the sender's stream writes straight into them. A FIFO in shared
//! memory carries only a notice of each message, and one more word tells the sender how many messages have been read.
//!
//! Where the sender cannot map those slots, each end has its own in pinned memory, and the FIFO carries the payload
//! too.

mod arena;
mod end;
mod recv;
mod send;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use ringlab_base::log::Subsystem;
use ringlab_base::os::Segment;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::{Layout, Memory, Protocol, Region};

use self::arena::Arena;
use self::end::End;
use self::recv::Receiver;
use self::send::Sender;
use crate::share::{self, Key, ok_or_warn};
use crate::{DeviceAddress, DeviceMemory, Gpu, IpcHandle, Placement, Port, ProcessResources, Settings, SlotOwner};

/// The most payload in one message of the FIFO.
const PIECE_BYTES: usize = 65_536;
/// Two words lie behind the FIFO, in a cache line of their own: the count of messages read, and the sender's choice.
const CREDIT_BYTES: usize = 128;
/// The sender's choice of slots, which is 0 until it has mapped the segment.
const OWN_SLOTS: u64 = 1;
const SHARED_SLOTS: u64 = 2;

fn layout() -> Layout {
    Layout::single(Protocol::Simple, PIECE_BYTES)
}

fn choice_offset() -> usize {
    layout().total_bytes() + size_of::<u64>()
}

/// The size of the shared memory that a receiver makes for one connection.
pub fn segment_bytes() -> usize {
    layout().total_bytes() + CREDIT_BYTES
}

/// What a receiver tells its sender about the slots, in addition to passing the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotsInfo {
    /// The size of a slot.
    pub slot_bytes: usize,
    /// The slots' name among the ranks of one process, if they lie in device memory.
    pub name: Option<u128>,
    /// The slots' handle for other processes, if the runtime gave one.
    pub handle: Option<IpcHandle>,
}

/// Where one end's stream finds the slots.
struct Slots {
    address: DeviceAddress,
    /// Whether both streams use the same slots.
    is_shared: bool,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl Slots {
    fn pinned(gpu: &Gpu, arena: &Arena) -> Result<Self> {
        let memory = gpu.allocate_pinned(arena.total_bytes())?;
        Ok(Self { address: memory.address(), is_shared: false, _owner: Arc::new(memory) })
    }

    fn shared(memory: Arc<DeviceMemory>) -> Self {
        Self { address: memory.address(), is_shared: true, _owner: memory }
    }
}

/// A receiving end that waits for its sender to choose the slots.
pub struct PendingReceiver {
    gpu: Gpu,
    peer: usize,
    region: Region,
    slot_bytes: usize,
    memory: Option<Arc<DeviceMemory>>,
}

/// Starts the receiving end of a connection from `peer`, in a new segment of [`segment_bytes`].
pub fn listen(
    gpu: &Gpu,
    resources: &ProcessResources,
    settings: &Settings,
    peer: usize,
    segment: &dyn Segment,
) -> Result<(PendingReceiver, SlotsInfo)> {
    let (region, arena) = (map(gpu, segment)?, Arena::new(settings.slot_bytes));
    let mut info = SlotsInfo { slot_bytes: settings.slot_bytes, name: None, handle: None };
    let memory = settings.maps_peers.then(|| gpu.allocate(arena.total_bytes(), Placement::Ordinary));
    let memory = memory.and_then(|memory| ok_or_warn(gpu, memory)).map(Arc::new);
    if let Some(memory) = &memory {
        let Key { name, handle } = share::expose(gpu, resources, memory)?;
        (info.name, info.handle) = (Some(name), handle);
    }
    Ok((PendingReceiver { gpu: gpu.clone(), peer, region, slot_bytes: settings.slot_bytes, memory }, info))
}

/// Makes the sending end of a connection to `peer`. The receiver learns of the connection through the segment.
pub fn connect(
    gpu: &Gpu,
    resources: &ProcessResources,
    settings: &Settings,
    peer: usize,
    segment: &dyn Segment,
    info: &SlotsInfo,
) -> Result<Box<dyn Port>> {
    if info.slot_bytes != settings.slot_bytes {
        let (theirs, ours) = (info.slot_bytes, settings.slot_bytes);
        let cause = format_args!("rank {peer} has GPU slots of {theirs} bytes, and its peer of {ours}");
        return Err(Error::new(ErrorKind::InvalidUsage, cause));
    }
    let (region, arena) = (map(gpu, segment)?, Arena::new(settings.slot_bytes));
    let mapped = settings.maps_peers.then(|| map_peer(gpu, resources, info)).flatten();
    let slots = mapped.map_or_else(|| Slots::pinned(gpu, &arena), Ok)?;
    let end = End::new(gpu, region, arena, slots)?;
    end.region.store(choice_offset(), if end.slots.is_shared { SHARED_SLOTS } else { OWN_SLOTS }, Release);
    let owner = match info.name.and_then(|name| resources.find(name)) {
        _ if !end.slots.is_shared => SlotOwner::Own,
        Some((device, _)) if device != gpu.index() => SlotOwner::PeerInProcess,
        _ => SlotOwner::Peer,
    };
    Ok(Box::new(Sender::new(end, owner)))
}

impl PendingReceiver {
    /// Makes the port, once the sender has chosen the slots. Do not call it again after it has returned the port.
    pub fn poll(&mut self, resources: &ProcessResources) -> Result<Option<Box<dyn Port>>> {
        let choice = self.region.load(choice_offset(), Acquire);
        if choice == 0 {
            return Ok(None);
        }
        let (gpu, peer, arena) = (&self.gpu, self.peer, Arena::new(self.slot_bytes));
        let slots = match self.memory.take() {
            Some(memory) if choice == SHARED_SLOTS => Slots::shared(memory),
            unused => {
                resources.dispose(Box::new(unused));
                Slots::pinned(gpu, &arena)?
            }
        };
        let transport = if slots.is_shared { "P2P" } else { "SHM" };
        gpu.context().log().info(Subsystem::Init, format_args!("GPU buffers come from rank {peer} via {transport}"));
        Ok(Some(Box::new(Receiver::new(End::new(gpu, self.region.clone(), arena, slots)?, peer))))
    }
}

fn map_peer(gpu: &Gpu, resources: &ProcessResources, info: &SlotsInfo) -> Option<Slots> {
    let (address, owner) = share::map_peer(gpu, resources, Key { name: info.name?, handle: info.handle })?;
    Some(Slots { address, is_shared: true, _owner: owner })
}

fn map(gpu: &Gpu, segment: &dyn Segment) -> Result<Region> {
    let mapping =
        gpu.context().os().memory.map(segment).map_err(|error| Error::system("mapping shared memory", error))?;
    let bytes = mapping.bytes();
    if bytes.len() < segment_bytes() {
        return Err(Error::new(ErrorKind::Internal, format_args!("a port's segment has only {} bytes", bytes.len())));
    }
    // SAFETY: the mapping is kept alive with the region. Its segment was made, zeroed, for this one connection, and is
    // mapped once by each end.
    Ok(unsafe { Region::new(bytes.cast(), bytes.len(), mapping) })
}
