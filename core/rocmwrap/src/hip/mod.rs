//! The HIP seam: the functions of `hip_runtime_api.h` that the core calls, as of HIP 6 and 7.

mod types;

pub use std::ffi::{c_char, c_int, c_uint, c_void};

use ringlab_base::Result;
use ringlab_base::os::Libraries;
pub use ringlab_gpu::IpcHandle;
pub use ringlab_gpu::host_node::HostFunction;
pub use types::*;

use ringlab_gpu::binding::{open_first, seam_and_binding};

/// The files that may hold HIP, in the order in which they are tried.
pub const LIBRARY_NAMES: [&str; 3] = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"];

/// HIP 6 brought this function, and with it the layouts that are used here.
const HIP_6_MARK: &str = "hipGetDevicePropertiesR0600";

/// Calls a macro with the signature of each function of [`Hip`], whose types are in this module. All return a
/// [`Status`].
#[macro_export]
macro_rules! with_hip_functions {
    ($callback:ident! { $($before:tt)* }) => {
        $callback! {
            $($before)*
            hipInit(flags: c_uint);
            hipGetLastError();
            hipRuntimeGetVersion(version: *mut c_int);
            hipDriverGetVersion(version: *mut c_int);
            hipGetDeviceCount(count: *mut c_int);
            hipGetDevice(device: *mut c_int);
            hipSetDevice(device: c_int);
            hipDeviceGet(handle: *mut c_int, ordinal: c_int);
            hipGetDevicePropertiesR0600(properties: *mut DeviceProperties, device: c_int);
            hipDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
            hipDeviceGetPCIBusId(text: *mut c_char, bytes: c_int, device: c_int);
            hipDeviceGetByPCIBusId(device: *mut c_int, text: *const c_char);
            hipDeviceCanAccessPeer(can: *mut c_int, device: c_int, owner: c_int);
            hipDeviceEnablePeerAccess(owner: c_int, flags: c_uint);

            hipMalloc(address: *mut *mut c_void, bytes: usize);
            hipExtMallocWithFlags(address: *mut *mut c_void, bytes: usize, flags: c_uint);
            hipFree(address: *mut c_void);
            hipHostMalloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
            hipHostFree(address: *mut c_void);
            hipPointerGetAttributes(attributes: *mut PointerAttributes, address: *const c_void);
            hipPointerGetAttribute(value: *mut c_void, attribute: c_int, address: *mut c_void);
            hipMemGetAddressRange(start: *mut *mut c_void, bytes: *mut usize, address: *mut c_void);
            hipIpcGetMemHandle(handle: *mut IpcHandle, address: *mut c_void);
            hipIpcOpenMemHandle(address: *mut *mut c_void, handle: IpcHandle, flags: c_uint);
            hipIpcCloseMemHandle(address: *mut c_void);
            hipMemGetHandleForAddressRange(handle: *mut c_void, address: *mut c_void, bytes: usize, kind: c_int, flags: u64);

            hipMemGetAllocationGranularity(bytes: *mut usize, properties: *const AllocationProperties, option: c_int);
            hipMemCreate(handle: *mut Handle, bytes: usize, properties: *const AllocationProperties, flags: u64);
            hipMemRelease(handle: Handle);
            hipMemAddressReserve(address: *mut *mut c_void, bytes: usize, alignment: usize, wanted: *mut c_void, flags: u64);
            hipMemAddressFree(address: *mut c_void, bytes: usize);
            hipMemMap(address: *mut c_void, bytes: usize, offset: usize, handle: Handle, flags: u64);
            hipMemUnmap(address: *mut c_void, bytes: usize);
            hipMemSetAccess(address: *mut c_void, bytes: usize, access: *const Access, count: usize);

            hipStreamCreateWithFlags(stream: *mut Handle, flags: c_uint);
            hipStreamDestroy(stream: Handle);
            hipStreamQuery(stream: Handle);
            hipStreamSynchronize(stream: Handle);
            hipStreamIsCapturing(stream: Handle, status: *mut c_int);
            hipStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
            hipEventCreateWithFlags(event: *mut Handle, flags: c_uint);
            hipEventDestroy(event: Handle);
            hipEventRecord(event: Handle, stream: Handle);
            hipEventQuery(event: Handle);
            hipMemcpyAsync(to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int, stream: Handle);
            hipMemsetAsync(to: *mut c_void, byte: c_int, bytes: usize, stream: Handle);
            hipStreamWaitValue64(stream: Handle, word: *mut c_void, value: u64, flags: c_uint, mask: u64);
            hipStreamWriteValue64(stream: Handle, word: *mut c_void, value: u64, flags: c_uint);

            hipThreadExchangeStreamCaptureMode(mode: *mut c_int);
            hipStreamBeginCapture(stream: Handle, mode: c_int);
            hipStreamEndCapture(stream: Handle, graph: *mut Handle);
            hipStreamGetCaptureInfo_v2(
                stream: Handle, status: *mut c_int, id: *mut u64, graph: *mut Handle,
                dependencies: *mut *const Handle, count: *mut usize
            );
            hipStreamUpdateCaptureDependencies(stream: Handle, dependencies: *mut Handle, count: usize, flags: c_uint);
            hipGraphAddEventRecordNode(
                node: *mut Handle, graph: Handle, dependencies: *const Handle, count: usize, event: Handle
            );
            hipGraphAddEventWaitNode(
                node: *mut Handle, graph: Handle, dependencies: *const Handle, count: usize, event: Handle
            );
            hipLaunchHostFunc(stream: Handle, function: HostFunction, data: *mut c_void);
            hipUserObjectCreate(
                object: *mut Handle, data: *mut c_void, destroy: HostFunction, references: c_uint, flags: c_uint
            );
            hipUserObjectRelease(object: Handle, count: c_uint);
            hipGraphRetainUserObject(graph: Handle, object: Handle, count: c_uint, flags: c_uint);
            hipGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
            hipGraphLaunch(executable: Handle, stream: Handle);
            hipGraphDestroy(graph: Handle);
            hipGraphExecDestroy(executable: Handle);

            hipModuleLoadData(module: *mut Handle, image: *const c_void);
            hipModuleUnload(module: Handle);
            hipModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
            hipModuleLaunchKernel(
                function: Handle,
                grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
                block_x: c_uint, block_y: c_uint, block_z: c_uint,
                shared_bytes: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
            );
        }
    };
}

with_hip_functions!(seam_and_binding! {
    /// The HIP runtime.
    Hip {
        /// No function of HIP, but a load from device memory that the host has mapped, and a fence.
        unsafe fn read_mapped(&self, mapped: *const u8) -> Status {
            // SAFETY: the caller's address is mapped.
            unsafe { mapped.read_volatile() };
            std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
            SUCCESS
        }

        /// `hipLaunchHostFunc` with a function that blocks until a [raw](ringlab_gpu::host_node::into_raw) node is done.
        unsafe fn launch_host_node(&self, stream: Handle, node: *mut c_void) -> Status {
            // SAFETY: the caller vouches for the stream, and the node lives as long as the stream's graph.
            unsafe { self.hipLaunchHostFunc(stream, Some(ringlab_gpu::host_node::begin_and_wait), node) }
        }
    },
    /// The real library.
    HipLibrary,
    ERROR_SYMBOL_NOT_FOUND;
});

impl HipLibrary {
    /// Loads the first of [`LIBRARY_NAMES`] that is HIP 6 or later.
    pub fn load(libraries: &dyn Libraries) -> Result<Self> {
        open_first(libraries, "HIP 6 or later", LIBRARY_NAMES.map(String::from), HIP_6_MARK).map(Self::bind)
    }
}
