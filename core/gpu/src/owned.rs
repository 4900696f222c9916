//! One device, and values that own its resources.
//!
//! A release that fails cannot be retried, and must not hide the error that may have caused it. So the failure is only
//! logged.
//!
//! Freeing memory waits for every stream of the device, and a stream program may be waiting for the very thread that
//! frees. So on a device that [defers](Gpu::deferring_to), memory can be dropped anywhere, for example while an error
//! is being returned.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use ringlab_base::{Context, Result};

use crate::{
    CaptureMode, DeviceAddress, DeviceIndex, DeviceInfo, EventHandle, Export, Exporter, GpuRuntime, GraphHandle,
    IpcHandle, KernelsHandle, Placement, ProcessResources, Stream, WordHandle,
};

/// One device of a runtime. Clones are the same device.
#[derive(Clone)]
pub struct Gpu(Arc<Shared>, Weak<ProcessResources>);

struct Shared {
    context: Context,
    runtime: Arc<dyn GpuRuntime>,
    index: DeviceIndex,
    info: DeviceInfo,
    allocated_bytes: Arc<AtomicUsize>,
}

impl Gpu {
    /// Opens a device.
    pub fn new(context: &Context, runtime: Arc<dyn GpuRuntime>, index: DeviceIndex) -> Result<Self> {
        Self::open(context, runtime, index, Arc::default())
    }

    fn open(
        context: &Context,
        runtime: Arc<dyn GpuRuntime>,
        index: DeviceIndex,
        allocated_bytes: Arc<AtomicUsize>,
    ) -> Result<Self> {
        let info = runtime.device_info(index)?;
        Ok(Self(Arc::new(Shared { context: context.clone(), runtime, index, info, allocated_bytes }), Weak::new()))
    }

    /// The same device, whose memory is not freed while a stream program of these resources runs.
    #[must_use]
    pub fn deferring_to(self, resources: &Arc<ProcessResources>) -> Self {
        Self(self.0, Arc::downgrade(resources))
    }

    /// Opens another device of the runtime, which defers as this one does.
    pub fn sibling(&self, index: DeviceIndex) -> Result<Self> {
        Ok(Self(
            Self::open(self.context(), self.0.runtime.clone(), index, self.0.allocated_bytes.clone())?.0,
            self.1.clone(),
        ))
    }

    /// The context of the process that uses the device.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The device's runtime.
    pub fn runtime(&self) -> &dyn GpuRuntime {
        &*self.0.runtime
    }

    /// The device's number in this process.
    pub fn index(&self) -> DeviceIndex {
        self.0.index
    }

    /// The device's description.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// The device memory that is held through this value, its clones and its siblings.
    pub fn allocated_bytes(&self) -> usize {
        self.0.allocated_bytes.load(Ordering::Relaxed)
    }

    /// Device memory with unspecified contents.
    pub fn allocate(&self, bytes: usize, placement: Placement) -> Result<DeviceMemory> {
        let address = self.runtime().allocate(self.index(), bytes, placement)?;
        self.0.allocated_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(DeviceMemory { gpu: self.clone(), address, bytes })
    }

    /// Pinned host memory with unspecified contents.
    pub fn allocate_pinned(&self, bytes: usize) -> Result<PinnedMemory> {
        let memory = self.runtime().allocate_pinned(self.index(), bytes)?;
        Ok(PinnedMemory { gpu: self.clone(), address: DeviceAddress::of(memory.as_ptr()), bytes })
    }

    /// A word that holds 0.
    pub fn allocate_word(&self) -> Result<Word> {
        Ok(Word { handle: self.runtime().allocate_word(self.index())?, gpu: self.clone() })
    }

    /// Maps another process's allocation.
    pub fn ipc_open(&self, handle: &IpcHandle) -> Result<PeerMemory> {
        Ok(PeerMemory { address: self.runtime().ipc_open(self.index(), handle)?, gpu: self.clone() })
    }

    /// Exports a range of device memory.
    pub fn export_dmabuf(&self, address: DeviceAddress, bytes: usize, exporter: Exporter) -> Result<DmaBuf> {
        Ok(DmaBuf { export: self.runtime().export_dmabuf(self.index(), address, bytes, exporter)?, gpu: self.clone() })
    }

    /// A stream that does not synchronise with the default stream.
    pub fn create_stream(&self) -> Result<OwnedStream> {
        Ok(OwnedStream { stream: self.runtime().create_stream(self.index())?, gpu: self.clone() })
    }

    /// An event that stands for no work yet.
    pub fn create_event(&self) -> Result<Event> {
        Ok(Event { handle: self.runtime().create_event(self.index())?, gpu: self.clone() })
    }

    /// Loads the reduction kernels.
    pub fn load_kernels(&self) -> Result<Kernels> {
        Ok(Kernels { handle: self.runtime().load_kernels(self.index())?, gpu: self.clone() })
    }

    /// Runs `work`, which may allocate, load and query although some stream is being captured.
    pub fn relaxed<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let own = self.runtime().exchange_capture_mode(self.index(), CaptureMode::RELAXED)?;
        let outcome = work();
        self.warn_if_failed(self.runtime().exchange_capture_mode(self.index(), own).map(drop));
        outcome
    }

    /// Makes a call that waits for the device, as soon as no stream program could hold it up.
    fn free(&self, call: impl FnOnce(&Self) -> Result<()> + Send + 'static) {
        let release = DeferredRelease { gpu: self.clone(), call: Some(call) };
        self.1.upgrade().inspect(|resources| resources.defer(release));
    }

    fn warn_if_failed(&self, result: Result<()>) {
        if let Err(error) = result {
            self.context().log().warn(format_args!("{}: {error}", self.index()));
        }
    }
}

/// A release call that is made when this value is dropped.
struct DeferredRelease<F: FnOnce(&Gpu) -> Result<()>> {
    gpu: Gpu,
    call: Option<F>,
}

impl<F: FnOnce(&Gpu) -> Result<()>> Drop for DeferredRelease<F> {
    fn drop(&mut self) {
        self.gpu.warn_if_failed(self.call.take().map_or(Ok(()), |call| call(&self.gpu)));
    }
}

/// An allocation in device memory.
pub struct DeviceMemory {
    gpu: Gpu,
    address: DeviceAddress,
    bytes: usize,
}

impl DeviceMemory {
    /// The address of the first byte.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// The size of the allocation.
    pub fn size_bytes(&self) -> usize {
        self.bytes
    }

    /// The handle with which another process maps the allocation.
    pub fn ipc_export(&self) -> Result<IpcHandle> {
        // SAFETY: the address is that of a whole, live allocation.
        unsafe { self.gpu.runtime().ipc_export(self.gpu.index(), self.address) }
    }

    /// The host's address of the allocation, valid while the allocation lives. The placement must be
    /// [`Placement::CpuMapped`].
    pub fn map_for_cpu(&self) -> Result<NonNull<u8>> {
        // SAFETY: the address is that of a whole, live allocation.
        unsafe { self.gpu.runtime().map_for_cpu(self.gpu.index(), self.address, self.bytes) }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        self.gpu.0.allocated_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        let address = self.address;
        // SAFETY: this value owns the memory, and whoever enqueued work on it promised to keep it until that has run.
        self.gpu.free(move |gpu| unsafe { gpu.runtime().free(gpu.index(), address) });
    }
}

/// Pinned host memory, at one address for the host and for devices.
pub struct PinnedMemory {
    gpu: Gpu,
    address: DeviceAddress,
    bytes: usize,
}

impl PinnedMemory {
    /// The address of the first byte.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }

    /// The memory's bytes. Streams may be using them, so the caller must synchronise with those streams.
    pub fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(on_host(self.address), self.bytes)
    }
}

fn on_host(pinned: DeviceAddress) -> NonNull<u8> {
    NonNull::new(pinned.as_ptr()).expect("the runtime gave a pointer that is not null")
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        let address = self.address;
        // SAFETY: this value owns the memory, and whoever enqueued work on it promised to keep it until that has run.
        self.gpu.free(move |gpu| unsafe { gpu.runtime().free_pinned(gpu.index(), on_host(address)) });
    }
}

/// A word that the host shares with streams. Reading and writing it makes no call of the runtime.
pub struct Word {
    gpu: Gpu,
    handle: WordHandle,
}

impl Word {
    /// The runtime's handle of the word.
    pub fn handle(&self) -> WordHandle {
        self.handle
    }

    /// Reads the word. What a stream did before writing the value is then visible.
    pub fn load(&self) -> u64 {
        self.atomic().load(Ordering::Acquire)
    }

    /// Writes the word. A stream that this write releases sees what the thread did before.
    pub fn store(&self, value: u64) {
        self.atomic().store(value, Ordering::Release);
    }

    fn atomic(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned and lives as long as `self`, and the host only touches it atomically.
        unsafe { AtomicU64::from_ptr(self.handle.host.as_ptr()) }
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        let handle = self.handle;
        // SAFETY: this value owns the memory, and whoever enqueued work on it promised to keep it until that has run.
        self.gpu.free(move |gpu| unsafe { gpu.runtime().free_word(gpu.index(), handle) });
    }
}

/// Another process's device memory, mapped into this one.
pub struct PeerMemory {
    gpu: Gpu,
    address: DeviceAddress,
}

impl PeerMemory {
    /// The address of the mapping in this process.
    pub fn address(&self) -> DeviceAddress {
        self.address
    }
}

impl Drop for PeerMemory {
    fn drop(&mut self) {
        let address = self.address;
        // SAFETY: this value owns the memory, and whoever enqueued work on it promised to keep it until that has run.
        self.gpu.free(move |gpu| unsafe { gpu.runtime().ipc_close(gpu.index(), address) });
    }
}

/// An open DMA-BUF descriptor.
pub struct DmaBuf {
    gpu: Gpu,
    export: Export,
}

impl DmaBuf {
    /// The descriptor and the offset.
    pub fn export(&self) -> Export {
        self.export
    }
}

impl Drop for DmaBuf {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and a registration holds a reference of its own.
        self.gpu.warn_if_failed(unsafe { self.gpu.runtime().close_dmabuf(self.export) });
    }
}

/// A stream of our own.
pub struct OwnedStream {
    gpu: Gpu,
    stream: Stream,
}

impl OwnedStream {
    /// The runtime's handle of the stream.
    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// Whether the stream has run all its work.
    pub fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { self.gpu.runtime().is_idle(self.stream) }
    }

    /// Makes a graph of what `work` puts on the stream.
    pub fn capture(&self, work: impl FnOnce()) -> Result<Graph> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { self.gpu.runtime().begin_capture(self.stream) }?;
        work();
        // SAFETY: as above.
        Ok(Graph { handle: unsafe { self.gpu.runtime().end_capture(self.stream) }?, gpu: self.gpu.clone() })
    }

    /// Blocks until the stream has run all its work.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream lives as long as `self`.
        unsafe { self.gpu.runtime().synchronize(self.stream) }
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours.
        self.gpu.warn_if_failed(unsafe { self.gpu.runtime().destroy_stream(self.stream) });
    }
}

/// An event of our own.
pub struct Event {
    gpu: Gpu,
    handle: EventHandle,
}

impl Event {
    /// The runtime's handle of the event.
    pub fn handle(&self) -> EventHandle {
        self.handle
    }

    /// Whether the work that the event stands for has run.
    pub fn has_happened(&self) -> Result<bool> {
        // SAFETY: the event lives as long as `self`.
        unsafe { self.gpu.runtime().has_happened(self.handle) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        self.gpu.warn_if_failed(unsafe { self.gpu.runtime().destroy_event(self.handle) });
    }
}

/// A graph of our own.
pub struct Graph {
    gpu: Gpu,
    handle: GraphHandle,
}

impl Graph {
    /// Puts the graph's work on a stream.
    ///
    /// # Safety
    /// All that the captured work uses lives until the stream has run it.
    pub unsafe fn launch(&self, stream: &OwnedStream) -> Result<()> {
        // SAFETY: the graph and the stream are live, and the caller vouches for the rest.
        unsafe { self.gpu.runtime().launch_graph(stream.stream, self.handle) }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        self.gpu.warn_if_failed(unsafe { self.gpu.runtime().destroy_graph(self.handle) });
    }
}

/// The loaded reduction kernels.
pub struct Kernels {
    gpu: Gpu,
    handle: KernelsHandle,
}

impl Kernels {
    /// The runtime's handle of the kernels.
    pub fn handle(&self) -> &KernelsHandle {
        &self.handle
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // SAFETY: this value owns the kernels, and whoever launched one promised to keep them until it has run.
        self.gpu.warn_if_failed(unsafe { self.gpu.runtime().unload_kernels(&self.handle) });
    }
}
