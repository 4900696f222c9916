//! [`GpuRuntime`], call by call. Its contract covers what the driver asks of handles and addresses.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_gpu::host_node::{self, HostNode};
use ringlab_gpu::kernel::{self, Reduction};
use ringlab_gpu::{
    CaptureMode, DeviceAddress, DeviceIndex, DeviceInfo, EventHandle, Export, Exporter, Features, GpuRuntime,
    GraphHandle, IpcHandle, KernelsHandle, Placement, Residence, Stream, WordHandle,
};
use ringlab_reduce::DataType;

use crate::cuda::{Cuda, call, get};
use crate::driver::*;
use crate::words::BLOCK_BYTES;

const TEXT_BYTES: usize = 256;
/// The driver gives a shorter copy from the host to the compute engine, which must first switch to this process. A copy
/// of several rows goes to a copy engine, as a longer one does.
const COPY_ENGINE_BYTES_MIN: usize = 2048;
/// From Hopper on, what a NIC has written is visible to kernels with no flush.
const FIRST_MAJOR_WITHOUT_FLUSH: c_int = 9;

fn text(ask: impl FnOnce(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    let mut bytes = [0u8; TEXT_BYTES + 1];
    ask(bytes.as_mut_ptr().cast(), TEXT_BYTES as c_int)?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
}

fn lacking<T>(what: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Device, format_args!("CUDA has no {what}")))
}

impl Cuda {
    /// The id and the graph of a stream's capture. The stream's context is current.
    unsafe fn capture(&self, stream: Stream) -> Result<(u64, Handle)> {
        let (mut status, mut id, mut graph) = (0, 0, 0);
        // SAFETY: the caller vouches for the stream, and the dependencies may be left out.
        unsafe {
            call!(self, cuStreamGetCaptureInfo_v2(stream.raw, &mut status, &mut id, &mut graph, null_mut(), null_mut()))
        }?;
        if status == CU_STREAM_CAPTURE_STATUS_ACTIVE { Ok((id, graph)) } else { lacking("valid capture on the stream") }
    }
}

#[allow(
    clippy::undocumented_unsafe_blocks,
    reason = "answers have the right types, and the rest is the trait's contract"
)]
impl GpuRuntime for Cuda {
    fn name(&self) -> &'static str {
        "CUDA"
    }

    fn features(&self) -> Features {
        self.features
    }

    fn device_count(&self) -> Result<usize> {
        Ok(self.devices.len())
    }

    fn current_device(&self) -> Result<DeviceIndex> {
        self.device(DeviceIndex(0))?;
        // To the runtime library, a thread that has chosen no device is on the first.
        match unsafe { get!(self, cuCtxGetCurrent()) }? {
            0 => Ok(DeviceIndex(0)),
            _ => self.index_of(unsafe { get!(self, cuCtxGetDevice()) }?),
        }
    }

    fn device_info(&self, device: DeviceIndex) -> Result<DeviceInfo> {
        let (handle, mut info) = (self.device(device)?.handle, DeviceInfo::default());
        let major = self.attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        info.name = text(|to, bytes| unsafe { call!(self, cuDeviceGetName(to, bytes, handle)) })?;
        info.architecture =
            format!("sm_{major}{}", self.attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?);
        info.bus_id =
            text(|to, bytes| unsafe { call!(self, cuDeviceGetPCIBusId(to, bytes, handle)) })?.to_ascii_lowercase();
        info.memory_bytes = unsafe { get!(self, cuDeviceTotalMem_v2(handle)) }.map(|bytes: usize| bytes as u64)?;
        info.stream_words = self.attribute(handle, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS)? != 0;
        info.needs_flush = major < FIRST_MAJOR_WITHOUT_FLUSH;
        Ok(info)
    }

    fn device_at(&self, bus_id: &str) -> Result<DeviceIndex> {
        let text = CString::new(bus_id).unwrap_or_default();
        self.index_of(unsafe { get!(self, cuDeviceGetByPCIBusId(text.as_ptr())) }?)
    }

    fn residence(&self, address: DeviceAddress) -> Result<Residence> {
        let mut asked =
            [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        // This call needs no context, and for an address that it does not know it leaves the type at 0.
        let mut answers: [c_int; 3] = [0; 3];
        let mut places = answers.each_mut().map(|answer| std::ptr::from_mut(answer).cast());
        if !self.devices.is_empty() {
            unsafe { call!(self, cuPointerGetAttributes(3, asked.as_mut_ptr(), places.as_mut_ptr(), address.0)) }?;
        }
        Ok(match answers {
            [0, ..] => Residence::Host,
            [_, is_managed, _] if is_managed != 0 => Residence::Managed,
            [CU_MEMORYTYPE_HOST, ..] => Residence::Pinned,
            [.., ordinal] => Residence::Device(DeviceIndex(ordinal as usize)),
        })
    }

    fn allocation_of(&self, address: DeviceAddress) -> Result<(DeviceAddress, usize)> {
        let Residence::Device(device) = self.residence(address)? else {
            return lacking(&format!("device allocation at {address}"));
        };
        let mut bytes = 0;
        let start = self.on(device, || unsafe { get!(self, cuMemGetAddressRange_v2(&mut bytes, address.0)) })?;
        Ok((DeviceAddress(start), bytes))
    }

    fn hdp_flush_register(&self, _: DeviceIndex) -> Result<Option<NonNull<u32>>> {
        Ok(None)
    }

    fn allocate(&self, device: DeviceIndex, bytes: usize, placement: Placement) -> Result<DeviceAddress> {
        self.on(device, || {
            let address = unsafe { get!(self, cuMemAlloc_v2(bytes)) }?;
            if placement != Placement::Ordinary {
                // GPUDirect RDMA asks for this, so that no copy is still under way when its call has returned.
                let on: *const c_int = &1;
                unsafe { call!(self, cuPointerSetAttribute(on.cast(), CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address)) }
                    .inspect_err(|_| _ = unsafe { self.driver.cuMemFree_v2(address) })?;
            }
            Ok(DeviceAddress(address))
        })
    }

    unsafe fn free(&self, device: DeviceIndex, address: DeviceAddress) -> Result<()> {
        self.on(device, || unsafe { call!(self, cuMemFree_v2(address.0)) })
    }

    fn allocate_pinned(&self, device: DeviceIndex, bytes: usize) -> Result<NonNull<u8>> {
        // The driver packs small allocations together, so only whole pages are aligned to pages.
        let bytes = bytes.checked_next_multiple_of(4096).unwrap_or(bytes);
        let flags = CU_MEMHOSTALLOC_PORTABLE + CU_MEMHOSTALLOC_DEVICEMAP;
        let memory: *mut c_void = self.on(device, || unsafe { get!(self, cuMemHostAlloc(bytes, flags)) })?;
        NonNull::new(memory.cast()).map_or_else(|| lacking("pinned memory of no bytes"), Ok)
    }

    unsafe fn free_pinned(&self, device: DeviceIndex, memory: NonNull<u8>) -> Result<()> {
        self.on(device, || unsafe { call!(self, cuMemFreeHost(memory.as_ptr().cast())) })
    }

    fn allocate_word(&self, device: DeviceIndex) -> Result<WordHandle> {
        let spare = self.words.lock().take();
        let address = match spare {
            Some(address) => address,
            None => {
                let block = DeviceAddress::of(self.allocate_pinned(device, BLOCK_BYTES)?.as_ptr());
                self.words.lock().add(block)
            }
        };
        let host = NonNull::new(address.as_ptr()).expect("a block is not at address 0");
        unsafe { host.write_volatile(0) };
        Ok(WordHandle { host, address })
    }

    unsafe fn free_word(&self, device: DeviceIndex, word: WordHandle) -> Result<()> {
        let unused = self.words.lock().give_back(word.address).and_then(|block| NonNull::new(block.as_ptr()));
        unused.map_or(Ok(()), |block| unsafe { self.free_pinned(device, block) })
    }

    unsafe fn map_for_cpu(&self, _: DeviceIndex, _: DeviceAddress, _: usize) -> Result<NonNull<u8>> {
        lacking("way to map device memory for the host")
    }

    unsafe fn flush_by_read(&self, _: NonNull<u8>) -> Result<()> {
        lacking("way to map device memory for the host")
    }

    fn enable_peer_access(&self, device: DeviceIndex, owner: DeviceIndex) -> Result<bool> {
        if device == owner {
            return Ok(true);
        }
        let handles = (self.device(device)?.handle, self.device(owner)?.handle);
        let can: c_int = unsafe { get!(self, cuDeviceCanAccessPeer(handles.0, handles.1)) }?;
        if can != 0 {
            let owner = self.primary(owner)?;
            self.on(device, || {
                let status = unsafe { self.driver.cuCtxEnablePeerAccess(owner, 0) };
                self.succeeded("cuCtxEnablePeerAccess", status, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
            })?;
        }
        Ok(can != 0)
    }

    unsafe fn ipc_export(&self, device: DeviceIndex, address: DeviceAddress) -> Result<IpcHandle> {
        let mut handle = IpcHandle([0; _]);
        self.on(device, || unsafe { call!(self, cuIpcGetMemHandle(&mut handle, address.0)) }).map(|()| handle)
    }

    fn ipc_open(&self, device: DeviceIndex, handle: &IpcHandle) -> Result<DeviceAddress> {
        let open = || unsafe { get!(self, cuIpcOpenMemHandle_v2(*handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)) };
        self.on(device, open).map(DeviceAddress)
    }

    unsafe fn ipc_close(&self, device: DeviceIndex, address: DeviceAddress) -> Result<()> {
        self.on(device, || unsafe { call!(self, cuIpcCloseMemHandle(address.0)) })
    }

    fn export_dmabuf(&self, device: DeviceIndex, at: DeviceAddress, bytes: usize, by: Exporter) -> Result<Export> {
        let Exporter::AddressRange { over_pcie } = by else { return lacking("HSA exporter") };
        let flags = if over_pcie { CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE } else { 0 };
        let mut descriptor: c_int = 0;
        let answer = (&raw mut descriptor).cast();
        self.on(device, || unsafe {
            call!(self, cuMemGetHandleForAddressRange(answer, at.0, bytes, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, flags))
        })?;
        Ok(Export { descriptor, offset: 0 })
    }

    unsafe fn close_dmabuf(&self, export: Export) -> Result<()> {
        drop(unsafe { OwnedFd::from_raw_fd(export.descriptor) });
        Ok(())
    }

    fn create_stream(&self, device: DeviceIndex) -> Result<Stream> {
        self.on(device, || unsafe { get!(self, cuStreamCreate(CU_STREAM_NON_BLOCKING)) })
            .map(|raw| Stream { device, raw })
    }

    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()> {
        self.on(stream.device, || unsafe { call!(self, cuStreamDestroy_v2(stream.raw)) })
    }

    unsafe fn is_idle(&self, stream: Stream) -> Result<bool> {
        let query = || unsafe { self.driver.cuStreamQuery(stream.raw) };
        self.on(stream.device, || self.succeeded("cuStreamQuery", query(), CUDA_ERROR_NOT_READY))
    }

    unsafe fn synchronize(&self, stream: Stream) -> Result<()> {
        self.on(stream.device, || unsafe { call!(self, cuStreamSynchronize(stream.raw)) })
    }

    unsafe fn is_capturing(&self, stream: Stream) -> Result<bool> {
        let mut state = CU_STREAM_CAPTURE_STATUS_NONE;
        // The default stream gives this error while a stream that it synchronises with is captured.
        let answered = self.on(stream.device, || {
            let status = unsafe { self.driver.cuStreamIsCapturing(stream.raw, &mut state) };
            self.succeeded("cuStreamIsCapturing", status, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        })?;
        Ok(!answered || state != CU_STREAM_CAPTURE_STATUS_NONE)
    }

    unsafe fn check_device(&self, Stream { device, raw }: Stream) -> Result<()> {
        let mut context = 0;
        self.on(device, || unsafe { call!(self, cuStreamGetCtx(raw, &mut context)) })?;
        if context == self.primary(device)? {
            return Ok(());
        }
        let owner = self.within(context, device, || self.current_device())?;
        let cause = format_args!("the stream is on {owner}, but the communicator is on {device}");
        if owner == device { Ok(()) } else { Err(Error::new(ErrorKind::InvalidArgument, cause)) }
    }

    fn create_event(&self, device: DeviceIndex) -> Result<EventHandle> {
        let create = || unsafe { get!(self, cuEventCreate(CU_EVENT_DISABLE_TIMING)) };
        self.on(device, create).map(|raw| EventHandle { device, raw })
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        self.on(event.device, || unsafe { call!(self, cuEventDestroy_v2(event.raw)) })
    }

    unsafe fn record(&self, stream: Stream, event: EventHandle) -> Result<()> {
        self.on(stream.device, || unsafe { call!(self, cuEventRecord(event.raw, stream.raw)) })
    }

    unsafe fn has_happened(&self, event: EventHandle) -> Result<bool> {
        let query = || unsafe { self.driver.cuEventQuery(event.raw) };
        self.on(event.device, || self.succeeded("cuEventQuery", query(), CUDA_ERROR_NOT_READY))
    }

    unsafe fn wait_event(&self, stream: Stream, event: EventHandle) -> Result<()> {
        self.on(stream.device, || unsafe { call!(self, cuStreamWaitEvent(stream.raw, event.raw, 0)) })
    }

    unsafe fn copy(&self, stream: Stream, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        if !(2..COPY_ENGINE_BYTES_MIN).contains(&bytes) {
            return self.on(stream.device, || unsafe { call!(self, cuMemcpyAsync(to.0, from.0, bytes, stream.raw)) });
        }
        let height = (2..bytes).find(|&rows| bytes.is_multiple_of(rows)).unwrap_or(bytes);
        let (memory_type, pitch) = (CU_MEMORYTYPE_UNIFIED, bytes / height);
        let [from, to] = [from, to].map(|at| CopySide { memory_type, device: at.0, pitch, ..CopySide::default() });
        let copy = Copy2d { from, to, width_bytes: pitch, height };
        self.on(stream.device, || unsafe { call!(self, cuMemcpy2DAsync_v2(&copy, stream.raw)) })
    }

    unsafe fn fill(&self, stream: Stream, to: DeviceAddress, byte: u8, bytes: usize) -> Result<()> {
        self.on(stream.device, || unsafe { call!(self, cuMemsetD8Async(to.0, byte, bytes, stream.raw)) })
    }

    unsafe fn wait_word(&self, stream: Stream, word: WordHandle, value: u64) -> Result<()> {
        self.on(stream.device, || unsafe {
            call!(self, cuStreamWaitValue64_v2(stream.raw, word.address.0, value, CU_STREAM_WAIT_VALUE_GEQ))
        })
    }

    unsafe fn write_word(&self, stream: Stream, word: WordHandle, value: u64) -> Result<()> {
        self.on(stream.device, || unsafe {
            call!(self, cuStreamWriteValue64_v2(stream.raw, word.address.0, value, CU_STREAM_WRITE_VALUE_DEFAULT))
        })
    }

    fn load_kernels(&self, device: DeviceIndex) -> Result<KernelsHandle> {
        let image = CString::new(kernel::PTX).expect("PTX is text");
        self.on(device, || {
            let module = unsafe { get!(self, cuModuleLoadData(image.as_ptr().cast())) }?;
            let mut functions = [0; DataType::WITH_FNUZ.len()];
            for (function, datatype) in functions.iter_mut().zip(DataType::WITH_FNUZ) {
                let name = CString::new(kernel::name(datatype)).expect("a kernel's name is plain text");
                // Under lazy loading, this is what loads a kernel.
                *function = unsafe { get!(self, cuModuleGetFunction(module, name.as_ptr())) }
                    .inspect_err(|_| _ = unsafe { self.driver.cuModuleUnload(module) })?;
            }
            Ok(KernelsHandle { device, module, functions })
        })
    }

    unsafe fn unload_kernels(&self, kernels: &KernelsHandle) -> Result<()> {
        self.on(kernels.device, || unsafe { call!(self, cuModuleUnload(kernels.module)) })
    }

    unsafe fn reduce(&self, stream: Stream, kernels: &KernelsHandle, reduction: &Reduction) -> Result<()> {
        let (function, mut argument) = (kernels.functions[reduction.datatype as usize], reduction.arguments());
        let (blocks, threads, mut only) = (reduction.grid_blocks(), kernel::BLOCK_THREADS, (&raw mut argument).cast());
        self.on(stream.device, || unsafe {
            call!(self, cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream.raw, &mut only, null_mut()))
        })
    }

    fn exchange_capture_mode(&self, device: DeviceIndex, mut mode: CaptureMode) -> Result<CaptureMode> {
        self.on(device, || unsafe { call!(self, cuThreadExchangeStreamCaptureMode(&mut mode.0)) }).map(|()| mode)
    }

    unsafe fn begin_capture(&self, stream: Stream) -> Result<()> {
        self.on(stream.device, || unsafe {
            call!(self, cuStreamBeginCapture_v2(stream.raw, CaptureMode::THREAD_LOCAL.0))
        })
    }

    unsafe fn end_capture(&self, stream: Stream) -> Result<GraphHandle> {
        self.on(stream.device, || unsafe {
            let mut graph = 0;
            call!(self, cuStreamEndCapture(stream.raw, &mut graph))?;
            let executable = get!(self, cuGraphInstantiateWithFlags(graph, 0));
            self.driver.cuGraphDestroy(graph);
            executable.map(|raw| GraphHandle { device: stream.device, raw })
        })
    }

    unsafe fn launch_graph(&self, stream: Stream, graph: GraphHandle) -> Result<()> {
        self.on(stream.device, || unsafe { call!(self, cuGraphLaunch(graph.raw, stream.raw)) })
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        self.on(graph.device, || unsafe { call!(self, cuGraphExecDestroy(graph.raw)) })
    }

    unsafe fn capture_id(&self, stream: Stream) -> Result<u64> {
        self.on(stream.device, || unsafe { self.capture(stream) }).map(|(id, _)| id)
    }

    unsafe fn capture_record(&self, stream: Stream, event: EventHandle) -> Result<()> {
        self.on(stream.device, || unsafe {
            call!(self, cuEventRecordWithFlags(event.raw, stream.raw, CU_EVENT_RECORD_EXTERNAL))
        })
    }

    unsafe fn capture_wait_event(&self, stream: Stream, event: EventHandle) -> Result<()> {
        self.on(stream.device, || unsafe {
            call!(self, cuStreamWaitEvent(stream.raw, event.raw, CU_EVENT_WAIT_EXTERNAL))
        })
    }

    unsafe fn capture_host_node(&self, stream: Stream, node: Arc<dyn HostNode>, word: DeviceAddress) -> Result<()> {
        let has_words =
            self.attribute(self.device(stream.device)?.handle, CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS)?;
        self.on(stream.device, || unsafe {
            let ((_, graph), node) = (self.capture(stream)?, host_node::into_raw(node));
            let object =
                get!(self, cuUserObjectCreate(node, Some(host_node::release), 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC))
                    .inspect_err(|_| host_node::release(node))?;
            call!(self, cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE))
                .inspect_err(|_| _ = self.driver.cuUserObjectRelease(object, 1))?;
            if has_words == 0 {
                return call!(self, cuLaunchHostFunc(stream.raw, Some(host_node::begin_and_wait), node));
            }
            // One thread runs all host functions, so one that blocked would hold up the process's other ranks.
            call!(self, cuLaunchHostFunc(stream.raw, Some(host_node::begin), node))?;
            call!(self, cuStreamWaitValue64_v2(stream.raw, word.0, 1, CU_STREAM_WAIT_VALUE_GEQ))
        })
    }
}
