//! Letting the other ranks of a host, and kernels, reach a window's memory.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use ringlab_base::os::{Mapping, Segment};
use ringlab_base::{Context, Error, Result};
use ringlab_gpu::{DeviceAddress, DeviceIndex, Gpu, IpcHandle, PinnedMemory};
use serde::{Deserialize, Serialize};

use crate::View;

/// Host memory that other processes can map.
pub struct SharedMemory {
    segment: Box<dyn Segment>,
    mapping: Arc<dyn Mapping>,
}

impl SharedMemory {
    /// Zeroed pages.
    pub fn new(context: &Context, bytes: usize) -> Result<Self> {
        let memory = &context.os().memory;
        let made =
            memory.create_segment(bytes).and_then(|segment| Ok(Self { mapping: memory.map(&*segment)?, segment }));
        made.map_err(|error| Error::system(format_args!("allocating {bytes} bytes of shared memory"), error))
    }

    /// The memory's addresses.
    pub fn addresses(&self) -> Range<u64> {
        let bytes = self.mapping.bytes();
        let start = DeviceAddress::of(bytes.cast::<u8>().as_ptr());
        start.0..(start + bytes.len()).0
    }

    /// A handle to give to another process.
    pub fn segment(&self) -> Result<Box<dyn Segment>> {
        self.segment.duplicate().map_err(|error| Error::system("sharing a window's memory", error))
    }

    /// Maps the range of another process's memory that starts at `offset`.
    pub fn open(
        context: &Context,
        segment: &dyn Segment,
        offset: usize,
        bytes: usize,
    ) -> Option<(View, Box<dyn Any + Send + Sync>)> {
        let mapped = context.os().memory.map(segment).map_err(|error| Error::system("mapping a peer's window", error));
        let mapping = or_warn(context, mapped).filter(|it| offset.saturating_add(bytes) <= it.bytes().len())?;
        let address = DeviceAddress::of(mapping.bytes().cast::<u8>().as_ptr()) + offset;
        Some((View { address, is_on_device: false }, Box::new(mapping)))
    }
}

/// What a rank needs to reach another's GPU memory.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeviceShare {
    address: u64,
    device: usize,
    /// The allocation's handle for other processes, if the runtime gave one, and the memory's offset in the allocation.
    ipc: Option<(Vec<u8>, usize)>,
}

impl DeviceShare {
    /// Shares memory of this GPU.
    pub fn new(gpu: &Gpu, address: DeviceAddress) -> Self {
        let export = gpu.runtime().allocation_of(address).and_then(|(start, _)| {
            // SAFETY: the runtime has just given this as the start of a live allocation.
            let handle = unsafe { gpu.runtime().ipc_export(gpu.index(), start) }?;
            Ok((handle.0.into(), (address.0 - start.0) as usize))
        });
        Self { address: address.0, device: gpu.index().0, ipc: or_warn(gpu.context(), export) }
    }

    /// Maps the memory for a GPU of the same host, if that can be done.
    pub fn open(&self, gpu: &Gpu, is_same_process: bool) -> Option<(View, Box<dyn Any + Send + Sync>)> {
        let view = |address| View { address, is_on_device: true };
        if is_same_process {
            let can = or_warn(gpu.context(), gpu.runtime().enable_peer_access(gpu.index(), DeviceIndex(self.device)))?;
            return can.then(|| (view(DeviceAddress(self.address)), Box::new(()) as _));
        }
        let (handle, offset) = self.ipc.as_ref()?;
        let mapping = or_warn(gpu.context(), gpu.ipc_open(&IpcHandle(handle[..].try_into().ok()?)))?;
        Some((view(mapping.address() + *offset), Box::new(mapping)))
    }
}

/// A window that is not mapped is only slower.
fn or_warn<T>(context: &Context, outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| context.log().warn(format_args!("a window is not shared: {error}"))).ok()
}

/// Makes the `ncclWindow_vidmem` of `ringlab_device.h`. `local` has the views of the ranks that kernels reach, and this
/// rank is the one at `local_rank`.
pub fn device_header(gpu: &Gpu, local: &[Option<View>], local_rank: usize) -> Result<PinnedMemory> {
    const HEADER_WORDS: usize = 3;
    let memory = gpu.allocate_pinned((HEADER_WORDS + local.len()) * size_of::<u64>())?;
    let header: [u64; HEADER_WORDS] = [0, (memory.address() + size_of::<[u64; HEADER_WORDS]>()).0, local_rank as u64];
    let bases = local.iter().map(|view| view.filter(|view| view.is_on_device).map_or(0, |view| view.address.0));
    let bytes: Vec<u8> = header.into_iter().chain(bases).flat_map(u64::to_le_bytes).collect();
    // SAFETY: nothing else knows of the memory yet.
    unsafe { memory.bytes().as_mut() }.copy_from_slice(&bytes);
    Ok(memory)
}
