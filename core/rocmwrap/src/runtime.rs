//! [`GpuRuntime`], call by call. Its contract covers what HIP asks of handles and addresses.

use std::ffi::{CString, c_int, c_uint, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_gpu::host_node::HostNode;
use ringlab_gpu::kernel::{self, Reduction};
use ringlab_gpu::{
    CaptureMode, DeviceAddress, DeviceIndex, DeviceInfo, EventHandle, Export, Exporter, Features, GpuRuntime,
    GraphHandle, IpcHandle, KernelsHandle, Placement, Residence, Stream, WordHandle,
};
use ringlab_reduce::DataType;

use crate::calls::{self, hip_call, hip_get, hip_succeeded, ordinal, unsigned};
use crate::graph::Capture;
use crate::hip::{self, PointerAttributes};
use crate::{Rocm, dmabuf};

const BUS_ID_BYTES: usize = 32;
/// The first version of HIP 7, as `hipRuntimeGetVersion` gives it.
const HIP_7: c_int = 70_000_000;

impl Rocm {
    /// Runs `call` with `device` current, and then gives the thread its own device back.
    fn on<T>(&self, device: DeviceIndex, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let own = self.current_device()?;
        if own == device {
            return call();
        }
        // SAFETY: HIP checks the number.
        let switch = |device| unsafe { hip_call!(self.hip, hipSetDevice(ordinal(device))) };
        switch(device)?;
        let outcome = call();
        // The result of `call` is returned even if switching back fails, or what `call` allocated would leak.
        if let Err(error) = switch(own) {
            self.context.log().warn(format_args!("this thread's device stays {device}: {error}"));
        }
        outcome
    }

    /// A stream knows its device, unless it is a default stream.
    fn on_stream<T>(&self, stream: Stream, call: impl FnOnce() -> Result<T>) -> Result<T> {
        if stream.raw > hip::DEFAULT_STREAM_LAST { call() } else { self.on(stream.device, call) }
    }

    fn allocate_with(&self, device: DeviceIndex, bytes: usize, flags: c_uint) -> Result<*mut c_void> {
        // SAFETY: the answer has the right type.
        self.on(device, || unsafe { hip_get!(self.hip, hipExtMallocWithFlags(bytes, flags)) })
    }

    fn is_before_hip_7(&self) -> bool {
        // SAFETY: the answer has the right type.
        let ask = || unsafe { hip_get!(self.hip, hipRuntimeGetVersion()) };
        *self.is_before_hip_7.get_or_init(|| ask().is_ok_and(|version: c_int| version < HIP_7))
    }

    fn gate(&self) -> Result<&dmabuf::Gate> {
        self.gate.as_ref().ok_or_else(|| Error::new(ErrorKind::Device, "DMA-BUF is off"))
    }
}

fn not_null<T>(call: &str, address: *mut c_void) -> Result<NonNull<T>> {
    NonNull::new(address.cast()).ok_or_else(|| Error::new(ErrorKind::Device, format_args!("{call} gave no memory")))
}

#[allow(
    clippy::undocumented_unsafe_blocks,
    reason = "answers have the right types, and the rest is the trait's contract"
)]
impl GpuRuntime for Rocm {
    fn name(&self) -> &'static str {
        "HIP"
    }

    fn features(&self) -> Features {
        self.features
    }

    fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        let status = unsafe { self.hip.hipGetDeviceCount(&mut count) };
        let any = hip_succeeded(&*self.hip, "hipGetDeviceCount", status, hip::ERROR_NO_DEVICE)?;
        if any { unsigned("hipGetDeviceCount", count) } else { Ok(0) }
    }

    fn current_device(&self) -> Result<DeviceIndex> {
        calls::current_device(&*self.hip)
    }

    fn device_info(&self, device: DeviceIndex) -> Result<DeviceInfo> {
        let properties = calls::properties(&*self.hip, device)?;
        // The properties have no room for the function, which tells partitions apart.
        let mut bus_id = [0; BUS_ID_BYTES];
        let text = bus_id.as_mut_ptr().cast();
        unsafe { hip_call!(self.hip, hipDeviceGetPCIBusId(text, BUS_ID_BYTES as c_int, ordinal(device))) }?;
        let attribute = hip::ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE;
        let stream_words: c_int = unsafe { hip_get!(self.hip, hipDeviceGetAttribute(attribute, ordinal(device))) }?;

        let mut info = DeviceInfo::default();
        info.name = calls::text(&properties.name);
        info.architecture = calls::architecture(&properties);
        info.bus_id = calls::text(&bus_id).to_ascii_lowercase();
        info.memory_bytes = properties.total_global_mem as u64;
        info.stream_words = stream_words != 0;
        info.cpu_mapping = properties.is_large_bar != 0;
        info.needs_flush = properties.direct_managed_mem_access_from_host == 0;
        Ok(info)
    }

    fn device_at(&self, bus_id: &str) -> Result<DeviceIndex> {
        let text = CString::new(bus_id).unwrap_or_default();
        let device = unsafe { hip_get!(self.hip, hipDeviceGetByPCIBusId(text.as_ptr())) }?;
        unsigned("hipDeviceGetByPCIBusId", device).map(DeviceIndex)
    }

    fn residence(&self, address: DeviceAddress) -> Result<Residence> {
        const CALL: &str = "hipPointerGetAttributes";
        let mut attributes = PointerAttributes::default();
        // Some releases refuse an address that they do not know, and others call it unregistered.
        let status = unsafe { self.hip.hipPointerGetAttributes(&mut attributes, address.as_ptr()) };
        let known = hip_succeeded(&*self.hip, CALL, status, hip::ERROR_INVALID_VALUE)?;
        match if known { attributes.memory_type } else { hip::MEMORY_TYPE_UNREGISTERED } {
            hip::MEMORY_TYPE_UNREGISTERED => Ok(Residence::Host),
            hip::MEMORY_TYPE_HOST => Ok(Residence::Pinned),
            hip::MEMORY_TYPE_MANAGED => Ok(Residence::Managed),
            _ => unsigned(CALL, attributes.device).map(|device| Residence::Device(DeviceIndex(device))),
        }
    }

    fn allocation_of(&self, address: DeviceAddress) -> Result<(DeviceAddress, usize)> {
        let mut bytes = 0;
        let start: *mut c_void = unsafe { hip_get!(self.hip, hipMemGetAddressRange(&mut bytes, address.as_ptr())) }?;
        Ok((DeviceAddress::of(start), bytes))
    }

    fn hdp_flush_register(&self, device: DeviceIndex) -> Result<Option<NonNull<u32>>> {
        Ok(NonNull::new(calls::properties(&*self.hip, device)?.hdp_mem_flush_cntl))
    }

    fn allocate(&self, device: DeviceIndex, bytes: usize, placement: Placement) -> Result<DeviceAddress> {
        let address = match placement {
            Placement::Ordinary => self.on(device, || unsafe { hip_get!(self.hip, hipMalloc(bytes)) }),
            Placement::Network => self.allocate_with(device, bytes, hip::DEVICE_MALLOC_UNCACHED),
            Placement::NetworkContiguous => self.allocate_with(device, bytes, hip::DEVICE_MALLOC_CONTIGUOUS),
            Placement::CpuMapped => self.allocate_with(device, bytes, hip::DEVICE_MALLOC_FINEGRAINED),
        };
        Ok(DeviceAddress::of(not_null::<u8>("hipMalloc", address?)?.as_ptr()))
    }

    unsafe fn free(&self, _: DeviceIndex, address: DeviceAddress) -> Result<()> {
        unsafe { hip_call!(self.hip, hipFree(address.as_ptr())) }
    }

    fn allocate_pinned(&self, device: DeviceIndex, bytes: usize) -> Result<NonNull<u8>> {
        let address = self.on(device, || unsafe { hip_get!(self.hip, hipHostMalloc(bytes, hip::HOST_MALLOC_SHARED)) });
        not_null("hipHostMalloc", address?)
    }

    unsafe fn free_pinned(&self, _: DeviceIndex, memory: NonNull<u8>) -> Result<()> {
        unsafe { hip_call!(self.hip, hipHostFree(memory.as_ptr().cast())) }
    }

    fn allocate_word(&self, device: DeviceIndex) -> Result<WordHandle> {
        // HIP's streams wait only on signal memory, which comes 8 bytes at a time.
        let address = self.allocate_with(device, size_of::<u64>(), hip::MALLOC_SIGNAL_MEMORY)?;
        let host = not_null::<u64>("hipExtMallocWithFlags", address)?;
        unsafe { host.write_volatile(0) };
        Ok(WordHandle { host, address: DeviceAddress::of(address) })
    }

    unsafe fn free_word(&self, device: DeviceIndex, word: WordHandle) -> Result<()> {
        unsafe { self.free(device, word.address) }
    }

    unsafe fn map_for_cpu(&self, device: DeviceIndex, address: DeviceAddress, _: usize) -> Result<NonNull<u8>> {
        // Through a large BAR, the host sees fine-grained memory at the device's own addresses.
        if calls::properties(&*self.hip, device)?.is_large_bar == 0 {
            return Err(Error::new(ErrorKind::Device, format_args!("the host cannot map the memory of {device}")));
        }
        not_null("hipExtMallocWithFlags", address.as_ptr())
    }

    unsafe fn flush_by_read(&self, mapped: NonNull<u8>) -> Result<()> {
        unsafe { hip_call!(self.hip, read_mapped(mapped.as_ptr())) }
    }

    fn enable_peer_access(&self, device: DeviceIndex, owner: DeviceIndex) -> Result<bool> {
        if device == owner {
            return Ok(true);
        }
        let can: c_int = unsafe { hip_get!(self.hip, hipDeviceCanAccessPeer(ordinal(device), ordinal(owner))) }?;
        if can != 0 {
            self.on(device, || {
                let status = unsafe { self.hip.hipDeviceEnablePeerAccess(ordinal(owner), 0) };
                hip_succeeded(&*self.hip, "hipDeviceEnablePeerAccess", status, hip::ERROR_PEER_ACCESS_ALREADY_ENABLED)
            })?;
        }
        Ok(can != 0)
    }

    unsafe fn ipc_export(&self, _: DeviceIndex, address: DeviceAddress) -> Result<IpcHandle> {
        let mut handle = IpcHandle([0; _]);
        unsafe { hip_call!(self.hip, hipIpcGetMemHandle(&mut handle, address.as_ptr())) }.map(|()| handle)
    }

    fn ipc_open(&self, device: DeviceIndex, handle: &IpcHandle) -> Result<DeviceAddress> {
        let open = || unsafe { hip_get!(self.hip, hipIpcOpenMemHandle(*handle, hip::IPC_LAZY_ENABLE_PEER_ACCESS)) };
        self.on(device, open).map(|address: *mut c_void| DeviceAddress::of(address))
    }

    unsafe fn ipc_close(&self, _: DeviceIndex, address: DeviceAddress) -> Result<()> {
        unsafe { hip_call!(self.hip, hipIpcCloseMemHandle(address.as_ptr())) }
    }

    fn export_dmabuf(&self, _: DeviceIndex, at: DeviceAddress, bytes: usize, by: Exporter) -> Result<Export> {
        let gate = self.gate()?;
        match by {
            Exporter::Hsa => gate.export(at, bytes),
            Exporter::AddressRange { over_pcie } => {
                let flags = if over_pcie { hip::RANGE_FLAG_DMABUF_PCIE } else { 0 };
                calls::export_range(&*self.hip, at.as_ptr(), bytes, flags)
            }
        }
    }

    unsafe fn close_dmabuf(&self, export: Export) -> Result<()> {
        unsafe { calls::close_export(self.gate()?.rocr(), export) }
    }

    fn create_stream(&self, device: DeviceIndex) -> Result<Stream> {
        let create = || unsafe { hip_get!(self.hip, hipStreamCreateWithFlags(hip::STREAM_NON_BLOCKING)) };
        self.on(device, create).map(|raw| Stream { device, raw })
    }

    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()> {
        unsafe { hip_call!(self.hip, hipStreamDestroy(stream.raw)) }
    }

    unsafe fn is_idle(&self, stream: Stream) -> Result<bool> {
        let query = || unsafe { self.hip.hipStreamQuery(stream.raw) };
        self.on_stream(stream, || calls::is_ready(&*self.hip, "hipStreamQuery", query(), || self.is_before_hip_7()))
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        self.on_stream(stream, || unsafe { hip_call!(self.hip, hipStreamSynchronize(stream.raw)) })
    }

    unsafe fn is_capturing(&self, stream: Stream) -> Result<bool> {
        let mut status = hip::CAPTURE_STATUS_NONE;
        // Work on the null stream would join any capture of a blocking stream, and HIP refuses queries about the null
        // stream during such a capture.
        let has_answered = self.on_stream(stream, || {
            let result = unsafe { self.hip.hipStreamIsCapturing(stream.raw, &mut status) };
            hip_succeeded(&*self.hip, "hipStreamIsCapturing", result, hip::ERROR_STREAM_CAPTURE_IMPLICIT)
        })?;
        Ok(!has_answered || status != hip::CAPTURE_STATUS_NONE)
    }

    fn create_event(&self, device: DeviceIndex) -> Result<EventHandle> {
        let create = || unsafe { hip_get!(self.hip, hipEventCreateWithFlags(hip::EVENT_DISABLE_TIMING)) };
        self.on(device, create).map(|raw| EventHandle { device, raw })
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        unsafe { hip_call!(self.hip, hipEventDestroy(event.raw)) }
    }

    unsafe fn record(&self, stream: Stream, event: EventHandle) -> Result<()> {
        self.on_stream(stream, || unsafe { hip_call!(self.hip, hipEventRecord(event.raw, stream.raw)) })
    }

    unsafe fn has_happened(&self, event: EventHandle) -> Result<bool> {
        let status = unsafe { self.hip.hipEventQuery(event.raw) };
        calls::is_ready(&*self.hip, "hipEventQuery", status, || self.is_before_hip_7())
    }

    unsafe fn wait_event(&self, stream: Stream, event: EventHandle) -> Result<()> {
        self.on_stream(stream, || unsafe { hip_call!(self.hip, hipStreamWaitEvent(stream.raw, event.raw, 0)) })
    }

    unsafe fn copy(&self, stream: Stream, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        self.on_stream(stream, || unsafe {
            hip_call!(self.hip, hipMemcpyAsync(to.as_ptr(), from.as_ptr(), bytes, hip::MEMCPY_DEFAULT, stream.raw))
        })
    }

    unsafe fn fill(&self, stream: Stream, to: DeviceAddress, byte: u8, bytes: usize) -> Result<()> {
        let fill = || unsafe { hip_call!(self.hip, hipMemsetAsync(to.as_ptr(), byte.into(), bytes, stream.raw)) };
        self.on_stream(stream, fill)
    }

    unsafe fn wait_word(&self, stream: Stream, word: WordHandle, value: u64) -> Result<()> {
        let word = word.address.as_ptr();
        self.on_stream(stream, || unsafe {
            hip_call!(self.hip, hipStreamWaitValue64(stream.raw, word, value, hip::STREAM_WAIT_VALUE_GTE, u64::MAX))
        })
    }

    unsafe fn write_word(&self, stream: Stream, word: WordHandle, value: u64) -> Result<()> {
        let word = word.address.as_ptr();
        self.on_stream(stream, || unsafe { hip_call!(self.hip, hipStreamWriteValue64(stream.raw, word, value, 0)) })
    }

    fn load_kernels(&self, device: DeviceIndex) -> Result<KernelsHandle> {
        let image = self.code_object()?;
        self.on(device, || {
            let module = unsafe { hip_get!(self.hip, hipModuleLoadData(image.as_ptr().cast())) }?;
            let mut kernels = KernelsHandle { device, module, functions: Default::default() };
            let found =
                DataType::WITH_FNUZ.into_iter().zip(&mut kernels.functions).try_for_each(|(datatype, function)| {
                    let name = CString::new(kernel::name(datatype)).expect("a kernel's name is plain text");
                    unsafe { hip_call!(self.hip, hipModuleGetFunction(function, module, name.as_ptr())) }
                });
            // The first failure is the one to report.
            found.map(|()| kernels).inspect_err(|_| drop(unsafe { self.unload_kernels(&kernels) }))
        })
    }

    unsafe fn unload_kernels(&self, kernels: &KernelsHandle) -> Result<()> {
        unsafe { hip_call!(self.hip, hipModuleUnload(kernels.module)) }
    }

    unsafe fn reduce(&self, stream: Stream, kernels: &KernelsHandle, reduction: &Reduction) -> Result<()> {
        let function = kernels.functions[reduction.datatype as usize];
        let (blocks, threads) = (reduction.grid_blocks(), kernel::BLOCK_THREADS);
        let mut arguments = reduction.arguments();
        let mut parameters = [(&raw mut arguments).cast::<c_void>()];
        let parameters = parameters.as_mut_ptr();
        self.on_stream(stream, || unsafe {
            hip_call!(
                self.hip,
                hipModuleLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream.raw, parameters, null_mut())
            )
        })
    }

    fn exchange_capture_mode(&self, _: DeviceIndex, mut mode: CaptureMode) -> Result<CaptureMode> {
        unsafe { hip_call!(self.hip, hipThreadExchangeStreamCaptureMode(&mut mode.0)) }.map(|()| mode)
    }

    unsafe fn begin_capture(&self, stream: Stream) -> Result<()> {
        unsafe { hip_call!(self.hip, hipStreamBeginCapture(stream.raw, CaptureMode::THREAD_LOCAL.0)) }
    }

    unsafe fn end_capture(&self, stream: Stream) -> Result<GraphHandle> {
        let mut graph = 0;
        unsafe { hip_call!(self.hip, hipStreamEndCapture(stream.raw, &mut graph)) }?;
        let executable =
            self.on(stream.device, || unsafe { hip_get!(self.hip, hipGraphInstantiateWithFlags(graph, 0)) });
        // The executable graph is returned even if this fails, or it would leak.
        let _ = unsafe { hip_call!(self.hip, hipGraphDestroy(graph)) };
        executable.map(|raw| GraphHandle { device: stream.device, raw })
    }

    unsafe fn launch_graph(&self, stream: Stream, graph: GraphHandle) -> Result<()> {
        self.on_stream(stream, || unsafe { hip_call!(self.hip, hipGraphLaunch(graph.raw, stream.raw)) })
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        unsafe { hip_call!(self.hip, hipGraphExecDestroy(graph.raw)) }
    }

    unsafe fn capture_id(&self, stream: Stream) -> Result<u64> {
        self.on_stream(stream, || unsafe { Capture::of(&*self.hip, stream) }.map(|capture| capture.id))
    }

    unsafe fn capture_record(&self, stream: Stream, event: EventHandle) -> Result<()> {
        self.on_stream(stream, || unsafe { Capture::of(&*self.hip, stream) }?.add_record(event))
    }

    unsafe fn capture_wait_event(&self, stream: Stream, event: EventHandle) -> Result<()> {
        self.on_stream(stream, || unsafe { Capture::of(&*self.hip, stream) }?.add_wait(event))
    }

    unsafe fn capture_host_node(&self, stream: Stream, node: Arc<dyn HostNode>, _: DeviceAddress) -> Result<()> {
        self.on_stream(stream, || unsafe { Capture::of(&*self.hip, stream) }?.add_host_node(node))
    }
}
