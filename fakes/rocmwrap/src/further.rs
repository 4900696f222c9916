//! The functions that other programs call and the core does not. They are in no seam, and exist only as C functions.

/// Calls a macro with the signature of each further function of HIP that returns a status.
macro_rules! with_further_hip_functions {
    ($callback:ident! { $($before:tt)* }) => {
        $callback! {
            $($before)*
            hipPeekAtLastError();
            hipExtGetLastError();
            hipDrvGetErrorName(status: Status, text: *mut *const c_char);
            hipDrvGetErrorString(status: Status, text: *mut *const c_char);

            hipGetDeviceProperties(properties: *mut c_void, device: c_int);
            hipGetDevicePropertiesR0000(properties: *mut c_void, device: c_int);
            hipDeviceGetName(text: *mut c_char, bytes: c_int, device: c_int);
            hipDeviceGetUuid(uuid: *mut [u8; 16], device: c_int);
            hipDeviceTotalMem(bytes: *mut usize, device: c_int);
            hipDeviceComputeCapability(major: *mut c_int, minor: *mut c_int, device: c_int);
            hipDeviceDisablePeerAccess(owner: c_int);
            hipExtGetLinkTypeAndHopCount(from: c_int, to: c_int, kind: *mut u32, hops: *mut u32);
            hipSetDeviceFlags(flags: c_uint);
            hipGetDeviceFlags(flags: *mut c_uint);
            hipDeviceSynchronize();
            hipDeviceReset();
            hipThreadExchangeStreamCaptureMode(mode: *mut c_int);

            hipMemGetInfo(free: *mut usize, total: *mut usize);
            hipMallocPitch(address: *mut *mut c_void, pitch: *mut usize, width: usize, height: usize);
            hipMallocManaged(address: *mut *mut c_void, bytes: usize, flags: c_uint);
            hipMallocAsync(address: *mut *mut c_void, bytes: usize, stream: Handle);
            hipFreeAsync(address: *mut c_void, stream: Handle);
            hipHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
            hipMallocHost(address: *mut *mut c_void, bytes: usize);
            hipFreeHost(address: *mut c_void);
            hipHostRegister(address: *mut c_void, bytes: usize, flags: c_uint);
            hipHostUnregister(address: *mut c_void);
            hipHostGetDevicePointer(device: *mut *mut c_void, host: *mut c_void, flags: c_uint);
            hipMemAdvise(address: *const c_void, bytes: usize, advice: c_int, device: c_int);
            hipMemPrefetchAsync(address: *const c_void, bytes: usize, device: c_int, stream: Handle);
            hipMemPtrGetInfo(address: *mut c_void, bytes: *mut usize);
            hipMemRetainAllocationHandle(handle: *mut Handle, address: *mut c_void);
            hipMemGetAllocationPropertiesFromHandle(properties: *mut AllocationProperties, handle: Handle);
            hipMemExportToShareableHandle(shareable: *mut c_void, handle: Handle, kind: c_int, flags: u64);
            hipMemImportFromShareableHandle(handle: *mut Handle, shareable: *mut c_void, kind: c_int);

            hipMemcpy(to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int);
            hipMemcpyWithStream(to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int, stream: Handle);
            hipMemcpyHtoD(to: *mut c_void, from: *const c_void, bytes: usize);
            hipMemcpyDtoH(to: *mut c_void, from: *const c_void, bytes: usize);
            hipMemcpyDtoD(to: *mut c_void, from: *const c_void, bytes: usize);
            hipMemcpyHtoDAsync(to: *mut c_void, from: *const c_void, bytes: usize, stream: Handle);
            hipMemcpyDtoHAsync(to: *mut c_void, from: *const c_void, bytes: usize, stream: Handle);
            hipMemcpyDtoDAsync(to: *mut c_void, from: *const c_void, bytes: usize, stream: Handle);
            hipMemcpyPeer(to: *mut c_void, to_device: c_int, from: *const c_void, from_device: c_int, bytes: usize);
            hipMemcpyPeerAsync(
                to: *mut c_void, to_device: c_int, from: *const c_void, from_device: c_int, bytes: usize, stream: Handle
            );
            hipMemcpy2D(
                to: *mut c_void, to_pitch: usize, from: *const c_void, from_pitch: usize,
                width: usize, height: usize, kind: c_int
            );
            hipMemcpy2DAsync(
                to: *mut c_void, to_pitch: usize, from: *const c_void, from_pitch: usize,
                width: usize, height: usize, kind: c_int, stream: Handle
            );
            hipMemset(to: *mut c_void, byte: c_int, bytes: usize);
            hipMemsetD8(to: *mut c_void, value: u8, count: usize);
            hipMemsetD16(to: *mut c_void, value: u16, count: usize);
            hipMemsetD32(to: *mut c_void, value: c_int, count: usize);
            hipMemsetD8Async(to: *mut c_void, value: u8, count: usize, stream: Handle);
            hipMemsetD16Async(to: *mut c_void, value: u16, count: usize, stream: Handle);
            hipMemsetD32Async(to: *mut c_void, value: c_int, count: usize, stream: Handle);

            hipStreamCreate(stream: *mut Handle);
            hipStreamCreateWithPriority(stream: *mut Handle, flags: c_uint, priority: c_int);
            hipDeviceGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
            hipStreamGetFlags(stream: Handle, flags: *mut c_uint);
            hipStreamGetPriority(stream: Handle, priority: *mut c_int);
            hipStreamGetDevice(stream: Handle, device: *mut c_int);
            hipStreamGetCaptureInfo(stream: Handle, status: *mut c_int, id: *mut u64);
            hipStreamWaitValue32(stream: Handle, word: *mut c_void, value: u32, flags: c_uint, mask: u32);
            hipStreamWriteValue32(stream: Handle, word: *mut c_void, value: u32, flags: c_uint);
            hipLaunchHostFunc(stream: Handle, function: Option<unsafe extern "C" fn(*mut c_void)>, data: *mut c_void);
            hipStreamAddCallback(
                stream: Handle, function: Option<unsafe extern "C" fn(Handle, Status, *mut c_void)>,
                data: *mut c_void, flags: c_uint
            );
            hipEventCreate(event: *mut Handle);
            hipEventRecordWithFlags(event: Handle, stream: Handle, flags: c_uint);
            hipEventSynchronize(event: Handle);
            hipEventElapsedTime(milliseconds: *mut f32, start: Handle, stop: Handle);
        }
    };
}

/// Calls a macro with the signature of each further function of ROCr. Agents, instruction sets and pools are 64-bit
/// handles.
macro_rules! with_further_rocr_functions {
    ($callback:ident! { $($before:tt)* }) => {
        $callback! {
            $($before)*
            hsa_status_string(status: Status, text: *mut *const std::ffi::c_char);
            hsa_iterate_agents(visit: crate::rocr::Visit, data: *mut c_void);
            hsa_agent_get_info(agent: u64, attribute: c_int, value: *mut c_void);
            hsa_agent_iterate_isas(agent: u64, visit: crate::rocr::Visit, data: *mut c_void);
            hsa_isa_get_info_alt(isa: u64, attribute: c_int, value: *mut c_void);
            hsa_amd_agent_iterate_memory_pools(agent: u64, visit: crate::rocr::Visit, data: *mut c_void);
            hsa_amd_memory_pool_get_info(pool: u64, attribute: c_int, value: *mut c_void);
        }
    };
}

pub(crate) use {with_further_hip_functions, with_further_rocr_functions};
