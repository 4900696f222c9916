//! The seam that HIP and CUDA both implement.

use std::ptr::NonNull;
use std::sync::Arc;

use ringlab_base::Result;

use crate::host_node::HostNode;
use crate::kernel::Reduction;
use crate::{DeviceAddress, DeviceIndex, EventHandle, GraphHandle, IpcHandle, KernelsHandle, Stream, WordHandle};

/// The features that hold for every device of a runtime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Features {
    /// Virtual memory management is on, so [`Exporter::AddressRange`] may be tried.
    pub cumem: bool,
    /// Virtual memory management serves pinned host memory too.
    pub cumem_host: bool,
    /// Every check of the DMA-BUF gate has passed.
    pub dmabuf: bool,
    /// The user asked for DMA-BUF in preference to plain registration.
    pub dmabuf_forced: bool,
    /// There is an [`Exporter::Hsa`]. Only ROCm has one.
    pub hsa_exporter: bool,
    /// Stream programs have been verified on this vendor's hardware, and so are the default.
    pub stream_programs_verified: bool,
    /// The user asked that calls return only when their work is done.
    pub launch_blocking: bool,
}

/// One device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The marketing name.
    pub name: String,
    /// Such as `gfx942` or `sm_90`, without target features.
    pub architecture: String,
    /// The PCI address, as `dddd:bb:dd.f` in lower case.
    pub bus_id: String,
    /// The size of the device's memory.
    pub memory_bytes: u64,
    /// Streams can wait on and write words.
    pub stream_words: bool,
    /// [`Placement::CpuMapped`] memory can be had.
    pub cpu_mapping: bool,
    /// What a NIC writes to the device's memory may be invisible to kernels until it is flushed.
    pub needs_flush: bool,
}

/// How device memory is to behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Cached, for this device's streams and for peers that map it.
    Ordinary,
    /// For a NIC to read and write while kernels run.
    Network,
    /// As `Network`, and physically contiguous.
    NetworkContiguous,
    /// For [`GpuRuntime::map_for_cpu`].
    CpuMapped,
}

/// Where an address lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    /// In memory that the runtime does not know, which only the host can use.
    Host,
    /// In pinned host memory, which host and devices can use.
    Pinned,
    /// In managed memory, which migrates between host and devices.
    Managed,
    /// In this device's memory.
    Device(DeviceIndex),
}

/// A way to get a DMA-BUF descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exporter {
    /// `hipMemGetHandleForAddressRange` or its CUDA namesake. The offset is always 0.
    AddressRange {
        /// Asks for a mapping over PCIe, where the device has another link to the host too.
        over_pcie: bool,
    },
    /// `hsa_amd_portable_export_dmabuf`.
    Hsa,
}

/// Device memory as a DMA-BUF.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Export {
    /// The file descriptor.
    pub descriptor: i32,
    /// The offset of the exported range in the DMA-BUF.
    pub offset: u64,
}

/// A thread's `hipStreamCaptureMode` or `CUstreamCaptureMode`, which says which of its calls a capture forbids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CaptureMode(pub i32);

impl CaptureMode {
    /// The thread may not allocate, free or query during its own capture. By default it may not during any thread's.
    pub const THREAD_LOCAL: Self = Self(1);
    /// The thread may do all that.
    pub const RELAXED: Self = Self(2);
}

/// A GPU vendor's runtime.
///
/// Any thread may make any call. A call leaves the thread's current device as it was, and no failure of its own in the
/// thread's last error, since both belong to the application. Failures are
/// [`ErrorKind::Device`](ringlab_base::ErrorKind::Device), and name the C call.
///
/// Calls that take a [`Stream`] only enqueue, but block while its bounded queue is full. Calls that free or unload may
/// wait for every stream of the device.
///
/// # Safety
/// The unsafe methods share one contract. Handles come from this runtime and have not been released. Address ranges lie
/// in live memory that the device can use, until the work that names them has run. What is released is no longer in
/// use.
#[allow(clippy::missing_safety_doc, reason = "the trait states the one contract")]
pub trait GpuRuntime: Send + Sync {
    /// `HIP` or `CUDA`.
    fn name(&self) -> &'static str;
    /// What the runtime's gates have decided.
    fn features(&self) -> Features;
    /// How many devices this process sees. Having no device is not an error.
    fn device_count(&self) -> Result<usize>;
    /// The calling thread's device.
    fn current_device(&self) -> Result<DeviceIndex>;
    /// Describes a device.
    fn device_info(&self, device: DeviceIndex) -> Result<DeviceInfo>;
    /// The device at a PCI address written as `dddd:bb:dd.f`.
    fn device_at(&self, bus_id: &str) -> Result<DeviceIndex>;
    /// Where an address lies. Any address may be asked about.
    fn residence(&self, address: DeviceAddress) -> Result<Residence>;
    /// The start and size of the device allocation that holds an address.
    fn allocation_of(&self, address: DeviceAddress) -> Result<(DeviceAddress, usize)>;
    /// The register that flushes an AMD device's host data path when 1 is written to it, if the device has one.
    fn hdp_flush_register(&self, device: DeviceIndex) -> Result<Option<NonNull<u32>>>;

    /// Device memory with unspecified contents, aligned to 256 bytes. `bytes` is not 0.
    fn allocate(&self, device: DeviceIndex, bytes: usize, placement: Placement) -> Result<DeviceAddress>;
    /// Frees device memory.
    unsafe fn free(&self, device: DeviceIndex, address: DeviceAddress) -> Result<()>;
    /// Page-aligned pinned host memory with unspecified contents, which every device uses at the same address.
    fn allocate_pinned(&self, device: DeviceIndex, bytes: usize) -> Result<NonNull<u8>>;
    /// Frees pinned host memory.
    unsafe fn free_pinned(&self, device: DeviceIndex, memory: NonNull<u8>) -> Result<()>;
    /// A word that holds 0.
    fn allocate_word(&self, device: DeviceIndex) -> Result<WordHandle>;
    /// Frees a word.
    unsafe fn free_word(&self, device: DeviceIndex, word: WordHandle) -> Result<()>;
    /// Where the host reads and writes [`Placement::CpuMapped`] memory, for as long as it is allocated (GDRCOPY).
    unsafe fn map_for_cpu(&self, device: DeviceIndex, address: DeviceAddress, bytes: usize) -> Result<NonNull<u8>>;
    /// Reads mapped memory over the bus, which drives what NICs have written to that device ahead of it.
    unsafe fn flush_by_read(&self, mapped: NonNull<u8>) -> Result<()>;

    /// Whether `device` can use the memory of `owner`, another device of this process, once it has been enabled here.
    fn enable_peer_access(&self, device: DeviceIndex, owner: DeviceIndex) -> Result<bool>;
    /// The handle of a whole allocation.
    unsafe fn ipc_export(&self, device: DeviceIndex, address: DeviceAddress) -> Result<IpcHandle>;
    /// Maps another process's allocation for `device`. A process cannot open its own handles.
    fn ipc_open(&self, device: DeviceIndex, handle: &IpcHandle) -> Result<DeviceAddress>;
    /// Unmaps another process's allocation.
    unsafe fn ipc_close(&self, device: DeviceIndex, address: DeviceAddress) -> Result<()>;
    /// Exports a range of device memory. `AddressRange` needs it to be page-aligned at both ends.
    fn export_dmabuf(&self, device: DeviceIndex, at: DeviceAddress, bytes: usize, by: Exporter) -> Result<Export>;
    /// Closes an export's descriptor.
    unsafe fn close_dmabuf(&self, export: Export) -> Result<()>;

    /// A stream that does not synchronise with the default stream.
    fn create_stream(&self, device: DeviceIndex) -> Result<Stream>;
    /// Destroys a stream. Work that it holds still runs.
    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()>;
    /// Whether a stream has run all its work. Earlier work that failed is an error.
    unsafe fn is_idle(&self, stream: Stream) -> Result<bool>;
    /// Blocks until a stream has run all its work. Polled code uses [`Self::is_idle`].
    unsafe fn synchronize(&self, stream: Stream) -> Result<()>;
    /// Whether a stream's work is being captured into a graph, and not run.
    unsafe fn is_capturing(&self, stream: Stream) -> Result<bool>;
    /// Refuses a caller's stream that belongs to another device than the one that it names. Only CUDA asks.
    unsafe fn check_device(&self, _: Stream) -> Result<()> {
        Ok(())
    }
    /// An event without timing.
    fn create_event(&self, device: DeviceIndex) -> Result<EventHandle>;
    /// Destroys an event.
    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()>;
    /// Makes an event stand for all that a stream holds now.
    unsafe fn record(&self, stream: Stream, event: EventHandle) -> Result<()>;
    /// Whether the work that an event stands for has run. One that was never recorded stands for none.
    unsafe fn has_happened(&self, event: EventHandle) -> Result<bool>;
    /// Holds a stream's later work until the work that an event stands for now has run.
    unsafe fn wait_event(&self, stream: Stream, event: EventHandle) -> Result<()>;

    /// Copies between ranges that do not overlap. With ordinary host memory it may wait for the stream.
    unsafe fn copy(&self, stream: Stream, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()>;
    /// Sets every byte of a range of device memory.
    unsafe fn fill(&self, stream: Stream, to: DeviceAddress, byte: u8, bytes: usize) -> Result<()>;
    /// Holds a stream's later work until a word is at least `value`. The word and `value` stay below 2^63.
    unsafe fn wait_word(&self, stream: Stream, word: WordHandle, value: u64) -> Result<()>;
    /// Writes a word, once all that the stream wrote before is visible to the host and to other devices.
    unsafe fn write_word(&self, stream: Stream, word: WordHandle, value: u64) -> Result<()>;
    /// Loads every reduction kernel now, as a later, lazy load would wait for the whole device.
    fn load_kernels(&self, device: DeviceIndex) -> Result<KernelsHandle>;
    /// Unloads the kernels.
    unsafe fn unload_kernels(&self, kernels: &KernelsHandle) -> Result<()>;
    /// Runs the reduction kernel.
    unsafe fn reduce(&self, stream: Stream, kernels: &KernelsHandle, reduction: &Reduction) -> Result<()>;

    /// Sets the calling thread's mode, and gives the one that it had.
    fn exchange_capture_mode(&self, device: DeviceIndex, mode: CaptureMode) -> Result<CaptureMode>;
    /// Starts to capture a stream that was created, in the thread-local mode. Copies, fills, kernels and events can be captured.
    unsafe fn begin_capture(&self, stream: Stream) -> Result<()>;
    /// Ends the capture that began on a stream, also if it gives an error.
    unsafe fn end_capture(&self, stream: Stream) -> Result<GraphHandle>;
    /// Puts a graph's work on a stream.
    unsafe fn launch_graph(&self, stream: Stream, graph: GraphHandle) -> Result<()>;
    /// Destroys a graph. Its launches still run.
    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()>;
    /// A number that the streams of one capture share, and no other capture has. Having no valid capture is an error.
    unsafe fn capture_id(&self, stream: Stream) -> Result<u64>;
    /// Has each launch of a stream's capture do [`Self::record`] at this point, as if it were called at the launch.
    unsafe fn capture_record(&self, stream: Stream, event: EventHandle) -> Result<()>;
    /// The same for [`Self::wait_event`].
    unsafe fn capture_wait_event(&self, stream: Stream, event: EventHandle) -> Result<()>;
    /// Has each launch of a stream's capture begin `node` at this point, and wait until it is done. `word` is a pinned
    /// `u64` that the node keeps at 0 from its beginning until it is done, and then at 1. The runtime drops the node some
    /// time after the graph has been destroyed and its launches have run.
    unsafe fn capture_host_node(&self, stream: Stream, node: Arc<dyn HostNode>, word: DeviceAddress) -> Result<()>;
}

impl DeviceInfo {
    /// Whether NCCL's two float8 types mean the FNUZ formats on this device, as they do on the MI300 series.
    pub fn has_fnuz_float8(&self) -> bool {
        self.architecture.starts_with("gfx94")
    }
}
