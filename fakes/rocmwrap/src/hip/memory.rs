//! Allocation, pointer queries and sharing.

use ringlab_fake_gpu::{Allocation, Kind};
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::hip::*;

use super::errors::{ERROR_ALREADY_REGISTERED, ERROR_NOT_REGISTERED};
use super::{Failure, HipCall, Outcome, put, put_with, require};

const POINTER_ATTRIBUTE_DEVICE_POINTER: c_int = 3;
const POINTER_ATTRIBUTE_HOST_POINTER: c_int = 4;
const POINTER_ATTRIBUTE_IS_MANAGED: c_int = 8;
const POINTER_ATTRIBUTE_DEVICE: c_int = 9;
const POINTER_ATTRIBUTE_START: c_int = 11;
const POINTER_ATTRIBUTE_SIZE: c_int = 12;
const PITCH_ALIGNMENT: usize = 256;

pub(super) fn at(address: *const c_void) -> DeviceAddress {
    DeviceAddress::of(address)
}

fn memory_type(allocation: &Allocation) -> c_int {
    match allocation.kind {
        Kind::Managed => MEMORY_TYPE_MANAGED,
        kind if kind.is_on_device() => MEMORY_TYPE_DEVICE,
        _ => MEMORY_TYPE_HOST,
    }
}

impl HipCall<'_> {
    unsafe fn allocate(&self, address: *mut *mut c_void, bytes: usize, kind: Kind) -> Outcome {
        unsafe { self.allocate_on(self.current()?, address, bytes, kind) }
    }

    /// Allocates on a GPU. A request for zero bytes succeeds with a null pointer.
    unsafe fn allocate_on(&self, gpu: usize, address: *mut *mut c_void, bytes: usize, kind: Kind) -> Outcome {
        let make =
            || Ok(if bytes == 0 { DeviceAddress::NULL } else { self.gpu().allocate(gpu, bytes, kind)? }.as_ptr());
        unsafe { put_with(address, make) }
    }

    fn free(&self, address: *mut c_void, kinds: &[Kind]) -> Outcome {
        self.fake.state().allocation_flags.remove(&address.addr());
        if address.is_null() { Ok(()) } else { Ok(self.gpu().free(at(address), kinds)?) }
    }

    fn known(&self, address: *const c_void, otherwise: Status) -> Outcome<Allocation> {
        self.gpu().allocation_at(at(address)).ok_or(Failure(otherwise))
    }

    pub(crate) unsafe fn hipMalloc(&self, address: *mut *mut c_void, bytes: usize) -> Outcome {
        unsafe { self.allocate(address, bytes, Kind::Device) }
    }

    pub(crate) unsafe fn hipExtMallocWithFlags(
        &self,
        address: *mut *mut c_void,
        bytes: usize,
        flags: c_uint,
    ) -> Outcome {
        let gpu = &self.machine().gpus[self.current()?];
        let kind = match flags {
            // RCCL takes its host buffers from this memory where the host and the GPU are coherent.
            DEVICE_MALLOC_UNCACHED if !gpu.needs_flush => Kind::CpuMapped,
            DEVICE_MALLOC_DEFAULT | DEVICE_MALLOC_UNCACHED | DEVICE_MALLOC_CONTIGUOUS => Kind::Device,
            DEVICE_MALLOC_FINEGRAINED => Kind::CpuMapped,
            MALLOC_SIGNAL_MEMORY if bytes == size_of::<u64>() => Kind::Signal,
            _ => return Err(Failure(ERROR_INVALID_VALUE)),
        };
        unsafe { self.allocate(address, bytes, kind) }?;
        self.fake.state().allocation_flags.insert(unsafe { address.read_unaligned() }.addr(), flags);
        Ok(())
    }

    pub(crate) fn hipFree(&self, address: *mut c_void) -> Outcome {
        self.free(address, &[Kind::Device, Kind::CpuMapped, Kind::Signal, Kind::Managed, Kind::Pinned])
    }

    pub(crate) unsafe fn hipHostMalloc(&self, address: *mut *mut c_void, bytes: usize, _: c_uint) -> Outcome {
        unsafe { self.allocate(address, bytes, Kind::Pinned) }
    }

    pub(crate) fn hipHostFree(&self, address: *mut c_void) -> Outcome {
        self.free(address, &[Kind::Pinned])
    }

    pub(crate) unsafe fn hipHostAlloc(&self, address: *mut *mut c_void, bytes: usize, flags: c_uint) -> Outcome {
        unsafe { self.hipHostMalloc(address, bytes, flags) }
    }

    pub(crate) unsafe fn hipMallocHost(&self, address: *mut *mut c_void, bytes: usize) -> Outcome {
        unsafe { self.hipHostMalloc(address, bytes, 0) }
    }

    pub(crate) fn hipFreeHost(&self, address: *mut c_void) -> Outcome {
        self.hipHostFree(address)
    }

    pub(crate) unsafe fn hipMallocManaged(&self, address: *mut *mut c_void, bytes: usize, flags: c_uint) -> Outcome {
        require(bytes != 0 && [1, 2].contains(&flags), ERROR_INVALID_VALUE)?;
        unsafe { self.allocate(address, bytes, Kind::Managed) }
    }

    pub(crate) unsafe fn hipMallocPitch(
        &self,
        address: *mut *mut c_void,
        pitch: *mut usize,
        width: usize,
        height: usize,
    ) -> Outcome {
        let row = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Failure(ERROR_OUT_OF_MEMORY))?;
        unsafe { put(pitch, row).and_then(|()| self.hipMalloc(address, row.saturating_mul(height))) }
    }

    /// The fake has no memory pool, so it allocates at once.
    pub(crate) unsafe fn hipMallocAsync(&self, address: *mut *mut c_void, bytes: usize, stream: Handle) -> Outcome {
        unsafe { self.allocate_on(self.gpu().gpu_of(self.stream(stream)?)?, address, bytes, Kind::Device) }
    }

    /// Like `hipFree`, this waits for the device.
    pub(crate) fn hipFreeAsync(&self, address: *mut c_void, stream: Handle) -> Outcome {
        self.gpu().gpu_of(self.stream(stream)?)?;
        self.gpu().tell_of_free(self.stream(stream)?, at(address));
        self.free(address, &[Kind::Device])
    }

    pub(crate) unsafe fn hipHostRegister(&self, address: *mut c_void, bytes: usize, _: c_uint) -> Outcome {
        require(!address.is_null() && bytes != 0, ERROR_INVALID_VALUE)?;
        let gpu = self.current()?;
        unsafe { self.gpu().register(gpu, at(address), bytes) }.map_err(|_| Failure(ERROR_ALREADY_REGISTERED))
    }

    pub(crate) fn hipHostUnregister(&self, address: *mut c_void) -> Outcome {
        self.gpu().free(at(address), &[Kind::Registered]).map_err(|_| Failure(ERROR_NOT_REGISTERED))
    }

    pub(crate) unsafe fn hipHostGetDevicePointer(
        &self,
        device: *mut *mut c_void,
        host: *mut c_void,
        flags: c_uint,
    ) -> Outcome {
        require(flags == 0 && !self.known(host, ERROR_INVALID_VALUE)?.kind.is_on_device(), ERROR_INVALID_VALUE)?;
        unsafe { put(device, host) }
    }

    pub(crate) unsafe fn hipMemGetInfo(&self, free: *mut usize, total: *mut usize) -> Outcome {
        let gpu = self.current()?;
        let bytes = self.machine().gpus[gpu].memory;
        // Either output pointer may be null.
        let _ = unsafe {
            (put(free, bytes.saturating_sub(self.gpu().used_bytes(gpu)) as usize), put(total, bytes as usize))
        };
        Ok(())
    }

    /// Managed memory never moves, so a hint is only checked.
    pub(crate) fn hipMemAdvise(&self, address: *const c_void, bytes: usize, _: c_int, device: c_int) -> Outcome {
        const CPU: c_int = -1;
        let Allocation { start, bytes: whole, .. } = self.known(address, ERROR_INVALID_VALUE)?;
        require((1..=whole - (at(address).0 - start.0) as usize).contains(&bytes), ERROR_INVALID_VALUE)?;
        if device == CPU { Ok(()) } else { self.physical(device).map(drop) }
    }

    pub(crate) fn hipMemPrefetchAsync(
        &self,
        address: *const c_void,
        bytes: usize,
        device: c_int,
        stream: Handle,
    ) -> Outcome {
        self.gpu().gpu_of(self.stream(stream)?)?;
        self.hipMemAdvise(address, bytes, 0, device)
    }

    pub(crate) unsafe fn hipMemPtrGetInfo(&self, address: *mut c_void, bytes: *mut usize) -> Outcome {
        unsafe { put(bytes, self.known(address, ERROR_INVALID_VALUE)?.bytes) }
    }

    pub(crate) unsafe fn hipPointerGetAttributes(&self, to: *mut PointerAttributes, address: *const c_void) -> Outcome {
        require(!address.is_null(), ERROR_INVALID_VALUE)?;
        let mut attributes = PointerAttributes { device: -2, ..PointerAttributes::default() };
        if let Some(allocation) = self.gpu().allocation_at(at(address)) {
            attributes.memory_type = memory_type(&allocation);
            attributes.device = self.ordinal(allocation.gpu).unwrap_or_default();
            attributes.is_managed = (allocation.kind == Kind::Managed).into();
            attributes.device_pointer = address.cast_mut();
            if !allocation.kind.is_on_device() {
                attributes.host_pointer = address.cast_mut();
            }
        }
        unsafe { put(to, attributes) }
    }

    pub(crate) unsafe fn hipPointerGetAttribute(
        &self,
        value: *mut c_void,
        attribute: c_int,
        address: *mut c_void,
    ) -> Outcome {
        let allocation = self.known(address, ERROR_INVALID_VALUE)?;
        match attribute {
            POINTER_ATTRIBUTE_MEMORY_TYPE => unsafe { put(value.cast(), memory_type(&allocation)) },
            POINTER_ATTRIBUTE_IS_LEGACY_IPC_CAPABLE => unsafe { put(value.cast(), allocation.kind == Kind::Device) },
            POINTER_ATTRIBUTE_DEVICE_POINTER => unsafe { put(value.cast(), address) },
            POINTER_ATTRIBUTE_HOST_POINTER if allocation.kind.is_on_device() => Err(Failure(ERROR_INVALID_VALUE)),
            POINTER_ATTRIBUTE_HOST_POINTER => unsafe { put(value.cast(), address) },
            POINTER_ATTRIBUTE_IS_MANAGED => unsafe { put(value.cast(), allocation.kind == Kind::Managed) },
            POINTER_ATTRIBUTE_DEVICE => unsafe { put(value.cast(), self.ordinal(allocation.gpu).unwrap_or_default()) },
            POINTER_ATTRIBUTE_START => unsafe { put(value.cast(), allocation.start.0) },
            // HIP writes only 32 bits of the size.
            POINTER_ATTRIBUTE_SIZE => unsafe { put(value.cast(), allocation.bytes as u32) },
            _ => Err(self.unmodelled(format_args!("attribute {attribute}"))),
        }
    }

    pub(crate) unsafe fn hipMemGetAddressRange(
        &self,
        start: *mut *mut c_void,
        bytes: *mut usize,
        address: *mut c_void,
    ) -> Outcome {
        let allocation = self.known(address, ERROR_NOT_FOUND)?;
        // Either output pointer may be null.
        let _ = unsafe { (put(start, allocation.start.as_ptr()), put(bytes, allocation.bytes)) };
        Ok(())
    }

    pub(crate) unsafe fn hipIpcGetMemHandle(&self, handle: *mut IpcHandle, address: *mut c_void) -> Outcome {
        unsafe { put_with(handle, || Ok(self.gpu().ipc_export(at(address))?)) }
    }

    pub(crate) unsafe fn hipIpcOpenMemHandle(
        &self,
        address: *mut *mut c_void,
        handle: IpcHandle,
        flags: c_uint,
    ) -> Outcome {
        require(flags == IPC_LAZY_ENABLE_PEER_ACCESS, ERROR_INVALID_VALUE)?;
        unsafe { put_with(address, || Ok(self.gpu().ipc_open(self.current()?, &handle)?.as_ptr())) }
    }

    pub(crate) fn hipIpcCloseMemHandle(&self, address: *mut c_void) -> Outcome {
        Ok(self.gpu().free(at(address), &[Kind::Imported])?)
    }

    pub(crate) unsafe fn hipMemGetHandleForAddressRange(
        &self,
        handle: *mut c_void,
        address: *mut c_void,
        bytes: usize,
        kind: c_int,
        flags: u64,
    ) -> Outcome {
        require(kind == RANGE_HANDLE_TYPE_DMABUF && flags <= RANGE_FLAG_DMABUF_PCIE, ERROR_INVALID_VALUE)?;
        require(self.machine().software.rocr.dmabuf, ERROR_NOT_SUPPORTED)?;
        let export = || Ok(self.fake.give_dma_buf(self.gpu().export_range(at(address), bytes)?.descriptor)?);
        unsafe { put_with(handle.cast(), export) }
    }
}
