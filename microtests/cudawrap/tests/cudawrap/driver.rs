//! A CUDA driver for one thread, which passes the work on to the fake HIP. It adds what CUDA has of its own: contexts,
//! which most calls need, and device handles that are not ordinals. The numbers in it are those of `cuda.h`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;
use ringlab_cudawrap::driver::{Address, Copy2d, Driver, Handle, Status};
use ringlab_fake_rocmwrap::{CODE_OBJECT, FakeRocm};
use ringlab_gpu::{DeviceAddress, IpcHandle, kernel};
use ringlab_rocmwrap::hip::{self, Hip, HostFunction};

const FIRST_DEVICE: c_int = 40;
pub(crate) const FIRST_CONTEXT: Handle = 0x1000;
const INVALID_CONTEXT: Status = 201;

pub(crate) struct FakeDriver {
    pub(crate) hip: FakeRocm,
    pub(crate) state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    /// The calls that give a status and do nothing.
    pub(crate) failing: BTreeMap<&'static str, Status>,
    /// Device attributes, by number.
    pub(crate) attributes: BTreeMap<c_int, c_int>,
    pub(crate) calls: Vec<&'static str>,
    pub(crate) contexts: Vec<Handle>,
    /// The context of each stream that has been made.
    pub(crate) streams: BTreeMap<Handle, Handle>,
    pub(crate) retained: Vec<c_int>,
    pub(crate) managed: Option<Address>,
    /// The height of the last copy of rows.
    pub(crate) rows: Option<usize>,
    pub(crate) synchronous: Vec<Address>,
    /// The flags of each DMA-BUF, and a socket that reads the end once its descriptor is closed.
    pub(crate) exports: Vec<(u64, UnixStream)>,
}

impl FakeDriver {
    fn ordinal(&self, device: c_int) -> c_int {
        assert!(device >= FIRST_DEVICE, "{device} is no CUdevice");
        device - FIRST_DEVICE
    }

    fn properties(&self, device: c_int) -> hip::DeviceProperties {
        let mut properties = Default::default();
        assert_eq!(unsafe { self.hip.hipGetDevicePropertiesR0600(&mut properties, self.ordinal(device)) }, 0);
        properties
    }

    fn enter(&self, name: &'static str, needs_context: bool) -> Option<Status> {
        let mut state = self.state.lock();
        state.calls.push(name);
        let context = state.contexts.last().filter(|_| needs_context);
        context.inspect(|&&context| _ = unsafe { self.hip.hipSetDevice((context - FIRST_CONTEXT) as c_int) });
        state.failing.get(name).copied().or((needs_context && context.is_none()).then_some(INVALID_CONTEXT))
    }
}

fn at(address: Address) -> *mut c_void {
    DeviceAddress(address).as_ptr()
}

unsafe fn give<T>(place: *mut T, value: T) -> Status {
    unsafe { place.write(value) };
    0
}

/// `anywhere` lists the calls that need no context.
macro_rules! driver {
    ($it:ident, $hip:ident; $($needs:ident { $($name:ident($($argument:ident: $type:ty),*) $body:block)* })*) => {
        impl Driver for FakeDriver {
            fn has(&self, _: &str) -> bool {
                true
            }

            $($(
                #[allow(unused_variables, unused_unsafe, reason = "not every call needs all that it is given")]
                unsafe fn $name(&self, $($argument: $type),*) -> Status {
                    let ($it, $hip) = (self, &self.hip);
                    self.enter(stringify!($name), stringify!($needs) != "anywhere").unwrap_or_else(|| unsafe { $body })
                }
            )*)*
        }
    };
}

driver! {
    it, hip;
    anywhere {
        cuInit(flags: c_uint) { hip.hipInit(flags) }
        cuGetErrorName(status: Status, name: *mut *const c_char) {
            if status == 2 { give(name, c"CUDA_ERROR_OUT_OF_MEMORY".as_ptr()) } else { give(name, std::ptr::null()) + 1 }
        }
        cuDeviceGetCount(count: *mut c_int) { hip.hipGetDeviceCount(count) }
        cuDeviceGet(device: *mut c_int, ordinal: c_int) { give(device, FIRST_DEVICE + ordinal) }
        cuDeviceGetName(text: *mut c_char, bytes: c_int, device: c_int) {
            // This driver fills the whole buffer, with no terminator.
            text.write_bytes(b'H', bytes as usize);
            0
        }
        cuDeviceGetPCIBusId(text: *mut c_char, bytes: c_int, device: c_int) {
            let status = hip.hipDeviceGetPCIBusId(text, bytes, it.ordinal(device));
            std::slice::from_raw_parts_mut(text.cast::<u8>(), bytes as usize).make_ascii_uppercase();
            status
        }
        cuDeviceGetByPCIBusId(device: *mut c_int, text: *const c_char) {
            let status = hip.hipDeviceGetByPCIBusId(device, text);
            *device += FIRST_DEVICE;
            status
        }
        cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int) {
            it.ordinal(device);
            give(value, it.state.lock().attributes[&attribute])
        }
        cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int) { give(bytes, it.properties(device).total_global_mem) }
        cuDeviceCanAccessPeer(can: *mut c_int, device: c_int, owner: c_int) {
            hip.hipDeviceCanAccessPeer(can, it.ordinal(device), it.ordinal(owner))
        }
        cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) {
            it.state.lock().retained.push(it.ordinal(device));
            give(context, FIRST_CONTEXT + it.ordinal(device) as Handle)
        }
        cuDevicePrimaryCtxRelease_v2(device: c_int) {
            let retained = &mut it.state.lock().retained;
            retained.remove(retained.iter().position(|&other| other == it.ordinal(device)).expect("it is retained"));
            0
        }
        cuCtxGetCurrent(context: *mut Handle) { give(context, it.state.lock().contexts.last().copied().unwrap_or(0)) }
        cuCtxPushCurrent_v2(context: Handle) {
            it.state.lock().contexts.push(context);
            0
        }
        cuPointerGetAttributes(count: c_uint, attributes: *mut c_int, values: *mut *mut c_void, address: Address) {
            let mut known = hip::PointerAttributes::default();
            hip.hipPointerGetAttributes(&mut known, at(address));
            for index in 0..count as usize {
                let value = match *attributes.add(index) {
                    2 => known.memory_type,
                    8 => (it.state.lock().managed == Some(address)).into(),
                    9 => known.device,
                    other => panic!("pointer attribute {other}"),
                };
                give((*values.add(index)).cast(), value);
            }
            0
        }
    }
    in_a_context {
        cuCtxGetDevice(device: *mut c_int) { hip.hipGetDevice(device) + give(device, *device + FIRST_DEVICE) }
        cuCtxPopCurrent_v2(context: *mut Handle) { give(context, it.state.lock().contexts.pop().unwrap()) }
        cuCtxEnablePeerAccess(owner: Handle, flags: c_uint) {
            hip.hipDeviceEnablePeerAccess((owner - FIRST_CONTEXT) as c_int, flags)
        }
        cuMemAlloc_v2(address: *mut Address, bytes: usize) { hip.hipMalloc(address.cast(), bytes) }
        cuMemFree_v2(address: Address) { hip.hipFree(at(address)) }
        cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint) {
            assert_eq!((flags, bytes % 4096), (3, 0));
            hip.hipHostMalloc(memory, bytes, hip::HOST_MALLOC_SHARED)
        }
        cuMemFreeHost(memory: *mut c_void) { hip.hipHostFree(memory) }
        cuMemGetAddressRange_v2(start: *mut Address, bytes: *mut usize, address: Address) {
            hip.hipMemGetAddressRange(start.cast(), bytes, at(address))
        }
        cuPointerSetAttribute(value: *const c_void, attribute: c_int, address: Address) {
            assert_eq!((attribute, *value.cast::<c_int>()), (6, 1));
            it.state.lock().synchronous.push(address);
            0
        }
        cuIpcGetMemHandle(handle: *mut IpcHandle, address: Address) { hip.hipIpcGetMemHandle(handle, at(address)) }
        cuIpcOpenMemHandle_v2(address: *mut Address, handle: IpcHandle, flags: c_uint) {
            hip.hipIpcOpenMemHandle(address.cast(), handle, flags)
        }
        cuIpcCloseMemHandle(address: Address) { hip.hipIpcCloseMemHandle(at(address)) }
        cuMemGetHandleForAddressRange(handle: *mut c_void, address: Address, bytes: usize, kind: c_int, flags: u64) {
            assert_eq!((kind, address % 4096, bytes % 4096), (1, 0, 0));
            let (given, kept) = UnixStream::pair().unwrap();
            it.state.lock().exports.push((flags, kept));
            give(handle.cast(), given.into_raw_fd())
        }
        cuStreamCreate(stream: *mut Handle, flags: c_uint) {
            let (status, state) = (hip.hipStreamCreateWithFlags(stream, flags), &mut *it.state.lock());
            state.streams.insert(*stream, *state.contexts.last().unwrap());
            status
        }
        cuStreamGetCtx(stream: Handle, context: *mut Handle) {
            let state = it.state.lock();
            give(context, *state.streams.get(&stream).or(state.contexts.last()).unwrap())
        }
        cuStreamDestroy_v2(stream: Handle) { hip.hipStreamDestroy(stream) }
        cuStreamQuery(stream: Handle) { hip.hipStreamQuery(stream) }
        cuStreamSynchronize(stream: Handle) { hip.hipStreamSynchronize(stream) }
        cuStreamIsCapturing(stream: Handle, status: *mut c_int) { hip.hipStreamIsCapturing(stream, status) }
        cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) { hip.hipStreamWaitEvent(stream, event, flags) }
        cuStreamWaitValue64_v2(stream: Handle, word: Address, value: u64, flags: c_uint) {
            hip.hipStreamWaitValue64(stream, at(word), value, flags, u64::MAX)
        }
        cuStreamWriteValue64_v2(stream: Handle, word: Address, value: u64, flags: c_uint) {
            hip.hipStreamWriteValue64(stream, at(word), value, flags)
        }
        cuEventCreate(event: *mut Handle, flags: c_uint) { hip.hipEventCreateWithFlags(event, flags) }
        cuEventDestroy_v2(event: Handle) { hip.hipEventDestroy(event) }
        cuEventRecord(event: Handle, stream: Handle) { hip.hipEventRecord(event, stream) }
        cuEventQuery(event: Handle) { hip.hipEventQuery(event) }
        cuMemcpyAsync(to: Address, from: Address, bytes: usize, stream: Handle) {
            hip.hipMemcpyAsync(at(to), at(from), bytes, hip::MEMCPY_DEFAULT, stream)
        }
        cuMemcpy2DAsync_v2(copy: *const Copy2d, stream: Handle) {
            let Copy2d { from, to, width_bytes, height } = *copy;
            assert_eq!([from, to].map(|side| (side.memory_type, side.pitch, side.x_bytes, side.y)), [(4, width_bytes, 0, 0); 2]);
            it.state.lock().rows = Some(height);
            hip.hipMemcpyAsync(at(to.device), at(from.device), width_bytes * height, hip::MEMCPY_DEFAULT, stream)
        }
        cuThreadExchangeStreamCaptureMode(mode: *mut c_int) { hip.hipThreadExchangeStreamCaptureMode(mode) }
        cuStreamBeginCapture_v2(stream: Handle, mode: c_int) { hip.hipStreamBeginCapture(stream, mode) }
        cuStreamEndCapture(stream: Handle, graph: *mut Handle) { hip.hipStreamEndCapture(stream, graph) }
        cuStreamGetCaptureInfo_v2(
            stream: Handle, status: *mut c_int, id: *mut u64, graph: *mut Handle, last: *mut *const Handle, count: *mut usize
        ) {
            hip.hipStreamGetCaptureInfo_v2(stream, status, id, graph, last, count)
        }
        cuEventRecordWithFlags(event: Handle, stream: Handle, flags: c_uint) {
            assert_eq!(flags, 1);
            hip.gpu().capture_event(hip.stream_on(0, stream).unwrap(), event as u64, true).map_or(1, |()| 0)
        }
        cuLaunchHostFunc(stream: Handle, function: HostFunction, data: *mut c_void) {
            hip.hipLaunchHostFunc(stream, function, data)
        }
        cuUserObjectCreate(object: *mut Handle, data: *mut c_void, destroy: HostFunction, count: c_uint, flags: c_uint) {
            hip.hipUserObjectCreate(object, data, destroy, count, flags)
        }
        cuUserObjectRelease(object: Handle, count: c_uint) { hip.hipUserObjectRelease(object, count) }
        cuGraphRetainUserObject(graph: Handle, object: Handle, count: c_uint, flags: c_uint) {
            hip.hipGraphRetainUserObject(graph, object, count, flags)
        }
        cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64) {
            hip.hipGraphInstantiateWithFlags(executable, graph, flags)
        }
        cuGraphLaunch(executable: Handle, stream: Handle) { hip.hipGraphLaunch(executable, stream) }
        cuGraphDestroy(graph: Handle) { hip.hipGraphDestroy(graph) }
        cuGraphExecDestroy(executable: Handle) { hip.hipGraphExecDestroy(executable) }
        cuMemsetD8Async(to: Address, byte: u8, bytes: usize, stream: Handle) {
            hip.hipMemsetAsync(at(to), byte.into(), bytes, stream)
        }
        cuModuleLoadData(module: *mut Handle, image: *const c_void) {
            assert_eq!(CStr::from_ptr(image.cast()).to_str(), Ok(kernel::PTX));
            hip.hipModuleLoadData(module, CODE_OBJECT.as_ptr().cast())
        }
        cuModuleUnload(module: Handle) { hip.hipModuleUnload(module) }
        cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) {
            assert!(kernel::PTX.contains(&format!(".entry {}(", CStr::from_ptr(name).to_str().unwrap())));
            hip.hipModuleGetFunction(function, module, name)
        }
        cuLaunchKernel(
            function: Handle, x: c_uint, y: c_uint, z: c_uint, threads_x: c_uint, threads_y: c_uint, threads_z: c_uint,
            shared: c_uint, stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void
        ) {
            hip.hipModuleLaunchKernel(function, x, y, z, threads_x, threads_y, threads_z, shared, stream, parameters, extra)
        }
    }
}
