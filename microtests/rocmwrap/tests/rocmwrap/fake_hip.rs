//! What the fake does with calls that the core never makes.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the fake checks every handle and address")]

use std::ptr::{null, null_mut};

use ringlab_fake_gpu::GRANULE_BYTES;
use ringlab_fake_rocmwrap::{CODE_OBJECT, exports};
use ringlab_rocmwrap::hip::*;
use ringlab_rocmwrap::rocr::{self, Rocr};

use crate::fixture::Fixture;

fn misuses(fixture: &Fixture) -> Vec<String> {
    fixture.lab.misuses().into_iter().map(|misuse| misuse.message).collect()
}

#[test]
fn the_device_and_the_last_error_belong_to_the_thread() {
    let hip = Fixture::plain().fake();
    let current = || {
        let mut device = -1;
        (unsafe { hip.hipGetDevice(&mut device) }, device, unsafe { hip.hipGetLastError() })
    };
    assert_eq!(unsafe { [hip.hipSetDevice(1), hip.hipSetDevice(2)] }, [SUCCESS, ERROR_INVALID_DEVICE]);
    assert_eq!(std::thread::scope(|scope| scope.spawn(current).join().unwrap()), (SUCCESS, 0, SUCCESS));
    assert_eq!([current(), current()], [(SUCCESS, 1, ERROR_INVALID_DEVICE), (SUCCESS, 1, SUCCESS)]);
}

#[test]
fn bad_arguments_are_refused_and_nothing_is_made() {
    let fixture = Fixture::plain();
    let (hip, mut address, mut handle) = (fixture.fake(), null_mut(), 0);
    let statuses = unsafe {
        [
            hip.hipInit(1),
            hip.hipMalloc(null_mut(), 8),
            hip.hipExtMallocWithFlags(&mut address, 16, MALLOC_SIGNAL_MEMORY),
            hip.hipStreamCreateWithFlags(&mut handle, 2),
            hip.hipDeviceGetPCIBusId([0; 12].as_mut_ptr(), 12, 0),
            hip.hipDeviceGetByPCIBusId(&mut 0, null()),
            hip.hipMemAddressReserve(&mut address, GRANULE_BYTES + 1, 0, null_mut(), 0),
            hip.hipMemCreate(&mut handle, GRANULE_BYTES, null(), 0),
            hip.hipModuleLoadData(&mut handle, null()),
            hip.hipMemcpyAsync(null_mut(), c"x".as_ptr().cast(), 1, MEMCPY_DEFAULT, 0),
        ]
    };
    assert_eq!(statuses, [ERROR_INVALID_VALUE; 10]);
    assert_eq!(
        unsafe { (hip.hipMalloc(&mut address, 0), address, hip.hipFree(address)) },
        (SUCCESS, null_mut(), SUCCESS)
    );
    fixture.lab.assert_clean();
}

#[test]
fn ordinary_host_memory_is_copied_at_once_and_a_copy_can_be_corrupted() {
    let fixture = Fixture::plain().with("hipMemcpyAsync#3=corrupt");
    let (hip, mut device, mut back) = (fixture.fake(), null_mut(), [0u8; 3]);
    let mut download = |device: *mut c_void| {
        assert_eq!(unsafe { hip.hipMemcpyAsync(back.as_mut_ptr().cast(), device, 3, 2, 0) }, SUCCESS);
        back
    };
    unsafe { [hip.hipMalloc(&mut device, 3), hip.hipMemcpyAsync(device, [1u8, 2, 3].as_ptr().cast(), 3, 1, 0)] };
    assert_eq!([download(device), download(device)], [[1, 2, 3], [1, 0x82, 3]]);
    unsafe { hip.hipFree(device) };
    fixture.lab.assert_clean();
}

#[test]
fn a_blocking_fill_or_copy_has_run_when_it_returns() {
    use exports::hip as c;
    let fixture = Fixture::plain();
    let (_bound, mut memory) = (fixture.fake().bind(), null_mut());
    unsafe {
        // The host reads pinned memory directly, so nothing but the call itself runs the stream.
        assert_eq!(c::hipHostMalloc(&mut memory, 8, 0), SUCCESS);
        let (half, after) = (memory.byte_add(4), |status| (status, memory.cast::<[u8; 8]>().read()));
        assert_eq!(after(c::hipMemset(memory, 0x101, 8)), (SUCCESS, [1; 8]));
        assert_eq!(after(c::hipMemsetD32(memory, 0x0202_0202, 1)), (SUCCESS, [2, 2, 2, 2, 1, 1, 1, 1]));
        assert_eq!(after(c::hipMemsetD16(memory, 0x0303, 1)), (SUCCESS, [3, 3, 2, 2, 1, 1, 1, 1]));
        assert_eq!(after(c::hipMemsetD8(memory, 4, 1)), (SUCCESS, [4, 3, 2, 2, 1, 1, 1, 1]));
        assert_eq!(after(c::hipMemcpy2D(half, 1, memory, 2, 1, 2, 3)), (SUCCESS, [4, 3, 2, 2, 4, 2, 1, 1]));
        assert_eq!(after(c::hipMemcpyPeer(half, 0, memory, 1, 2)), (SUCCESS, [4, 3, 2, 2, 4, 3, 1, 1]));
        assert_eq!(after(c::hipMemcpy(half, memory, 3, 3)), (SUCCESS, [4, 3, 2, 2, 4, 3, 2, 1]));
        for (byte, copy) in (5..).zip([c::hipMemcpyHtoD, c::hipMemcpyDtoH, c::hipMemcpyDtoD]) {
            memory.write_bytes(byte, 4);
            assert_eq!(after(copy(half, memory, 4)), (SUCCESS, [byte; 8]));
        }
        c::hipHostFree(memory);
    }
    fixture.lab.assert_clean();
}

#[test]
fn what_is_not_modelled_fails_loudly() {
    let fixture = Fixture::plain();
    let (hip, mut module) = (fixture.fake(), 0);
    let statuses = unsafe {
        hip.hipModuleLoadData(&mut module, CODE_OBJECT.as_ptr().cast());
        [
            hip.hipDeviceGetAttribute(&mut 0, 39, 0),
            hip.hipMemAddressReserve(&mut null_mut(), 1 << 30, 1 << 30, null_mut(), 0),
            hip.hipModuleGetFunction(&mut 0, module, c"gemm".as_ptr()),
        ]
    };
    assert_eq!(statuses, [ERROR_NOT_SUPPORTED, ERROR_NOT_SUPPORTED, ERROR_NOT_FOUND]);
    let expected = [
        "hipDeviceGetAttribute with attribute 39 is not modelled",
        "hipMemAddressReserve with an alignment above a granule is not modelled",
        "gave hipModuleGetFunction the name \"gemm\", but only ringlab's own kernels can run",
    ];
    assert_eq!(misuses(&fixture), expected);
}

#[test]
fn releasing_twice_is_a_misuse() {
    let fixture = Fixture::plain();
    let (hip, mut stream, mut event, mut module) = (fixture.fake(), 0, 0, 0);
    unsafe {
        hip.hipStreamCreateWithFlags(&mut stream, 0);
        hip.hipEventCreateWithFlags(&mut event, 0);
        hip.hipModuleLoadData(&mut module, CODE_OBJECT.as_ptr().cast());
        let release = || [hip.hipStreamDestroy(stream), hip.hipEventDestroy(event), hip.hipModuleUnload(module)];
        assert_eq!([release(), release()], [[SUCCESS; 3], [ERROR_INVALID_HANDLE; 3]]);
        assert_eq!(hip.hsa_shut_down(), rocr::ERROR_NOT_INITIALIZED);
        assert_eq!(hip.hsa_amd_portable_close_dmabuf(7), rocr::ERROR_RESOURCE_FREE);
    }
    assert_eq!((misuses(&fixture).len(), fixture.lab.leaks()), (5, vec![]));
}

#[test]
fn the_c_functions_serve_nobody_on_a_thread_with_no_binding() {
    assert_eq!(
        unsafe { [exports::hip::hipInit(0), exports::rocr::hsa_init()] },
        [ERROR_NO_DEVICE, rocr::ERROR_NOT_INITIALIZED]
    );
}

#[test]
fn flags_that_hip_refuses_are_refused() {
    let hip = Fixture::plain().fake();
    let event = |flags| unsafe { hip.hipEventCreateWithFlags(&mut 0, flags) };
    assert_eq!([0, 3, 6, 0x8000_0002].map(event), [SUCCESS; 4]);
    assert_eq!([4, 5, 8, 0x6000_0000].map(event), [ERROR_INVALID_VALUE; 4]);
}

#[test]
fn an_event_is_recorded_only_on_a_stream_of_its_own_gpu() {
    let (hip, mut event, mut stream) = (Fixture::plain().fake(), 0, 0);
    unsafe {
        assert_eq!(
            [hip.hipEventCreateWithFlags(&mut event, 2), hip.hipStreamCreateWithFlags(&mut stream, 1)],
            [SUCCESS; 2]
        );
        assert_eq!([hip.hipSetDevice(1), hip.hipEventRecord(event, stream)], [SUCCESS; 2]);
        assert_eq!(hip.hipEventRecord(event, 0), ERROR_INVALID_HANDLE);
    }
}

#[test]
fn an_ipc_handle_may_be_of_any_address_in_an_allocation_and_is_not_for_its_own_process() {
    let (hip, mut address, mut handle) = (Fixture::plain().fake(), null_mut(), ringlab_gpu::IpcHandle([0; _]));
    unsafe {
        assert_eq!(hip.hipMalloc(&mut address, 8192), SUCCESS);
        assert_eq!(hip.hipIpcGetMemHandle(&mut handle, address.wrapping_byte_add(4096)), SUCCESS);
        assert_eq!(hip.hipIpcOpenMemHandle(&mut address, handle, IPC_LAZY_ENABLE_PEER_ACCESS), ERROR_INVALID_CONTEXT);
    }
}
