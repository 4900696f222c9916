//! The CUDA seam: the functions and constants of `cuda.h` that the core uses, as of CUDA 12 and 13.

use std::ffi::{c_char, c_int, c_uint, c_void};

use ringlab_base::Result;
use ringlab_base::os::Libraries;
use ringlab_gpu::IpcHandle;
use ringlab_gpu::binding::{open_first, seam_and_binding};
use ringlab_gpu::host_node::HostFunction;

/// The driver's file. The toolkit's `libcuda.so` is a stub for the linker.
const LIBRARY_NAME: &str = "libcuda.so.1";
/// CUDA 11.7 brought this function, and with it waits on words that need no option of the kernel module.
const MARK: &str = "cuStreamWaitValue64_v2";

/// `CUresult`.
pub type Status = c_int;
/// `CUcontext`, `CUstream`, `CUevent`, `CUmodule`, `CUfunction`, a graph or a user object.
pub type Handle = usize;
/// `CUdeviceptr`.
pub type Address = u64;

macro_rules! constants {
    ($type:ty: $($name:ident = $value:expr),* $(,)?) => {
        $(#[doc = concat!("`", stringify!($name), "`.")] pub const $name: $type = $value;)*
    };
}

constants!(Status:
    CUDA_SUCCESS = 0,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
);
constants!(c_int:
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS = 122,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_MEMORYTYPE_HOST = 1,
    CU_MEMORYTYPE_DEVICE = 2,
    CU_MEMORYTYPE_UNIFIED = 4,
    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1,
    CU_STREAM_CAPTURE_STATUS_NONE = 0,
    CU_STREAM_CAPTURE_STATUS_ACTIVE = 1,
);
constants!(c_uint:
    CU_MEMHOSTALLOC_PORTABLE = 1,
    CU_MEMHOSTALLOC_DEVICEMAP = 2,
    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
    CU_STREAM_NON_BLOCKING = 1,
    CU_EVENT_DISABLE_TIMING = 2,
    CU_EVENT_RECORD_EXTERNAL = 1,
    CU_EVENT_WAIT_EXTERNAL = 1,
    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1,
    CU_GRAPH_USER_OBJECT_MOVE = 1,
    CU_STREAM_WAIT_VALUE_GEQ = 0,
    CU_STREAM_WRITE_VALUE_DEFAULT = 0,
);
constants!(u64: CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE = 1);

/// The source or the destination of a [`Copy2d`].
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
#[allow(missing_docs, reason = "the fields are those of `CUDA_MEMCPY2D`")]
pub struct CopySide {
    pub x_bytes: usize,
    pub y: usize,
    pub memory_type: c_int,
    pub host: usize,
    pub device: Address,
    pub array: Handle,
    pub pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "as above")]
pub struct Copy2d {
    pub from: CopySide,
    pub to: CopySide,
    pub width_bytes: usize,
    pub height: usize,
}

const _: () = assert!(size_of::<Copy2d>() == 128);

seam_and_binding! {
    /// The CUDA driver. The names are those that the library exports, with their versions.
    Driver {},
    /// The real library.
    DriverLibrary,
    CUDA_ERROR_NOT_FOUND;

    cuInit(flags: c_uint);
    cuGetErrorName(status: Status, name: *mut *const c_char);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetName(text: *mut c_char, bytes: c_int, device: c_int);
    cuDeviceGetPCIBusId(text: *mut c_char, bytes: c_int, device: c_int);
    cuDeviceGetByPCIBusId(device: *mut c_int, text: *const c_char);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDeviceCanAccessPeer(can: *mut c_int, device: c_int, owner: c_int);

    cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuCtxGetCurrent(context: *mut Handle);
    cuCtxGetDevice(device: *mut c_int);
    cuCtxPushCurrent_v2(context: Handle);
    cuCtxPopCurrent_v2(context: *mut Handle);
    cuCtxEnablePeerAccess(owner: Handle, flags: c_uint);

    cuMemAlloc_v2(address: *mut Address, bytes: usize);
    cuMemFree_v2(address: Address);
    cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(memory: *mut c_void);
    cuMemGetAddressRange_v2(start: *mut Address, bytes: *mut usize, address: Address);
    cuPointerGetAttributes(count: c_uint, attributes: *mut c_int, values: *mut *mut c_void, address: Address);
    cuPointerSetAttribute(value: *const c_void, attribute: c_int, address: Address);
    cuIpcGetMemHandle(handle: *mut IpcHandle, address: Address);
    cuIpcOpenMemHandle_v2(address: *mut Address, handle: IpcHandle, flags: c_uint);
    cuIpcCloseMemHandle(address: Address);
    cuMemGetHandleForAddressRange(handle: *mut c_void, address: Address, bytes: usize, kind: c_int, flags: u64);

    cuStreamCreate(stream: *mut Handle, flags: c_uint);
    cuStreamDestroy_v2(stream: Handle);
    cuStreamGetCtx(stream: Handle, context: *mut Handle);
    cuStreamQuery(stream: Handle);
    cuStreamSynchronize(stream: Handle);
    cuStreamIsCapturing(stream: Handle, status: *mut c_int);
    cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    cuStreamWaitValue64_v2(stream: Handle, word: Address, value: u64, flags: c_uint);
    cuStreamWriteValue64_v2(stream: Handle, word: Address, value: u64, flags: c_uint);
    cuEventCreate(event: *mut Handle, flags: c_uint);
    cuEventDestroy_v2(event: Handle);
    cuEventRecord(event: Handle, stream: Handle);
    cuEventQuery(event: Handle);
    cuMemcpyAsync(to: Address, from: Address, bytes: usize, stream: Handle);
    cuMemcpy2DAsync_v2(copy: *const Copy2d, stream: Handle);
    cuMemsetD8Async(to: Address, byte: u8, bytes: usize, stream: Handle);

    cuThreadExchangeStreamCaptureMode(mode: *mut c_int);
    cuStreamBeginCapture_v2(stream: Handle, mode: c_int);
    cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    cuStreamGetCaptureInfo_v2(
        stream: Handle, status: *mut c_int, id: *mut u64, graph: *mut Handle,
        dependencies: *mut *const Handle, count: *mut usize
    );
    cuEventRecordWithFlags(event: Handle, stream: Handle, flags: c_uint);
    cuLaunchHostFunc(stream: Handle, function: HostFunction, data: *mut c_void);
    cuUserObjectCreate(object: *mut Handle, data: *mut c_void, destroy: HostFunction, references: c_uint, flags: c_uint);
    cuUserObjectRelease(object: Handle, count: c_uint);
    cuGraphRetainUserObject(graph: Handle, object: Handle, count: c_uint, flags: c_uint);
    cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    cuGraphLaunch(executable: Handle, stream: Handle);
    cuGraphDestroy(graph: Handle);
    cuGraphExecDestroy(executable: Handle);

    cuModuleLoadData(module: *mut Handle, image: *const c_void);
    cuModuleUnload(module: Handle);
    cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    cuLaunchKernel(
        function: Handle, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
        shared_bytes: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
}

impl DriverLibrary {
    /// Loads `libcuda.so.1`.
    pub fn load(libraries: &dyn Libraries) -> Result<Self> {
        open_first(libraries, "the driver of CUDA 11.7 or later", [LIBRARY_NAME.to_owned()], MARK).map(Self::bind)
    }
}
