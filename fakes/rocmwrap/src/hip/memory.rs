//! Allocation, pointer queries, sharing, and virtual memory.

use ringlab_fake_gpu::{Allocation, GRANULE_BYTES, Kind};
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::hip::*;

use super::{Failure, Outcome, Serving, give, put, require};

fn at(address: *const c_void) -> DeviceAddress {
    DeviceAddress::of(address)
}

fn memory_type(allocation: &Allocation) -> c_int {
    if allocation.kind.is_on_device() { MEMORY_TYPE_DEVICE } else { MEMORY_TYPE_HOST }
}

impl Serving<'_> {
    /// Zero bytes are a null pointer, and no error.
    unsafe fn allocate(&self, address: *mut *mut c_void, bytes: usize, kind: Kind) -> Outcome {
        let gpu = self.current()?;
        let make =
            || Ok(if bytes == 0 { DeviceAddress::NULL } else { self.gpu().allocate(gpu, bytes, kind)? }.as_ptr());
        unsafe { give(address, make) }
    }

    fn free(&self, address: *mut c_void, kinds: &[Kind]) -> Outcome {
        if address.is_null() { Ok(()) } else { Ok(self.gpu().free(at(address), kinds)?) }
    }

    fn known(&self, address: *const c_void, otherwise: Status) -> Outcome<Allocation> {
        self.gpu().allocation_at(at(address)).ok_or(Failure(otherwise))
    }

    /// The GPU that physical memory with these properties lies on, if not on the host.
    unsafe fn locate(&self, properties: *const AllocationProperties) -> Outcome<Option<usize>> {
        let hip = &self.machine().software.hip;
        require(hip.virtual_memory, ERROR_NOT_SUPPORTED)?;
        let properties = unsafe { properties.as_ref() }.filter(|properties| properties.kind == ALLOCATION_TYPE_PINNED);
        match properties.ok_or(Failure(ERROR_INVALID_VALUE))?.location {
            Location { kind: LOCATION_TYPE_DEVICE, id } => self.physical(id).map(Some),
            Location { kind: LOCATION_TYPE_HOST, id: 0 } => Ok(None),
            _ => Err(Failure(ERROR_INVALID_VALUE)),
        }
    }

    pub(super) unsafe fn hipMalloc(&self, address: *mut *mut c_void, bytes: usize) -> Outcome {
        unsafe { self.allocate(address, bytes, Kind::Device) }
    }

    pub(super) unsafe fn hipExtMallocWithFlags(
        &self,
        address: *mut *mut c_void,
        bytes: usize,
        flags: c_uint,
    ) -> Outcome {
        let kind = match flags {
            DEVICE_MALLOC_DEFAULT | DEVICE_MALLOC_UNCACHED | DEVICE_MALLOC_CONTIGUOUS => Kind::Device,
            DEVICE_MALLOC_FINEGRAINED => Kind::CpuMapped,
            MALLOC_SIGNAL_MEMORY if bytes == size_of::<u64>() => Kind::Signal,
            _ => return Err(Failure(ERROR_INVALID_VALUE)),
        };
        unsafe { self.allocate(address, bytes, kind) }
    }

    pub(super) fn hipFree(&self, address: *mut c_void) -> Outcome {
        self.free(address, &[Kind::Device, Kind::CpuMapped, Kind::Signal])
    }

    pub(super) unsafe fn hipHostMalloc(&self, address: *mut *mut c_void, bytes: usize, _: c_uint) -> Outcome {
        unsafe { self.allocate(address, bytes, Kind::Pinned) }
    }

    pub(super) fn hipHostFree(&self, address: *mut c_void) -> Outcome {
        self.free(address, &[Kind::Pinned])
    }

    pub(super) unsafe fn hipPointerGetAttributes(&self, to: *mut PointerAttributes, address: *const c_void) -> Outcome {
        require(!address.is_null(), ERROR_INVALID_VALUE)?;
        let mut attributes = PointerAttributes { device: -2, ..PointerAttributes::default() };
        if let Some(allocation) = self.gpu().allocation_at(at(address)) {
            attributes.memory_type = memory_type(&allocation);
            attributes.device = self.ordinal(allocation.gpu).unwrap_or_default();
            attributes.device_pointer = address.cast_mut();
            if !allocation.kind.is_on_device() {
                attributes.host_pointer = address.cast_mut();
            }
        }
        unsafe { put(to, attributes) }
    }

    pub(super) unsafe fn hipPointerGetAttribute(
        &self,
        value: *mut c_void,
        attribute: c_int,
        address: *mut c_void,
    ) -> Outcome {
        let allocation = self.known(address, ERROR_INVALID_VALUE)?;
        match attribute {
            POINTER_ATTRIBUTE_MEMORY_TYPE => unsafe { put(value.cast(), memory_type(&allocation)) },
            POINTER_ATTRIBUTE_IS_LEGACY_IPC_CAPABLE => unsafe { put(value.cast(), allocation.kind == Kind::Device) },
            _ => Err(self.unmodelled(format_args!("attribute {attribute}"))),
        }
    }

    pub(super) unsafe fn hipMemGetAddressRange(
        &self,
        start: *mut *mut c_void,
        bytes: *mut usize,
        address: *mut c_void,
    ) -> Outcome {
        let allocation = self.known(address, ERROR_NOT_FOUND)?;
        // Either answer may be left out.
        let _ = unsafe { (put(start, allocation.start.as_ptr()), put(bytes, allocation.bytes)) };
        Ok(())
    }

    pub(super) unsafe fn hipIpcGetMemHandle(&self, handle: *mut IpcHandle, address: *mut c_void) -> Outcome {
        unsafe { give(handle, || Ok(self.gpu().ipc_export(at(address))?)) }
    }

    pub(super) unsafe fn hipIpcOpenMemHandle(
        &self,
        address: *mut *mut c_void,
        handle: IpcHandle,
        flags: c_uint,
    ) -> Outcome {
        require(flags == IPC_LAZY_ENABLE_PEER_ACCESS, ERROR_INVALID_VALUE)?;
        unsafe { give(address, || Ok(self.gpu().ipc_open(self.current()?, &handle)?.as_ptr())) }
    }

    pub(super) fn hipIpcCloseMemHandle(&self, address: *mut c_void) -> Outcome {
        Ok(self.gpu().free(at(address), &[Kind::Imported])?)
    }

    pub(super) unsafe fn hipMemGetHandleForAddressRange(
        &self,
        handle: *mut c_void,
        address: *mut c_void,
        bytes: usize,
        kind: c_int,
        flags: u64,
    ) -> Outcome {
        require(kind == RANGE_HANDLE_TYPE_DMABUF && flags <= RANGE_FLAG_DMABUF_PCIE, ERROR_INVALID_VALUE)?;
        require(self.machine().software.rocr.dmabuf, ERROR_NOT_SUPPORTED)?;
        unsafe { give(handle.cast(), || Ok(self.gpu().export_range(at(address), bytes)?.descriptor)) }
    }

    pub(super) unsafe fn hipMemGetAllocationGranularity(
        &self,
        bytes: *mut usize,
        properties: *const AllocationProperties,
        _: c_int,
    ) -> Outcome {
        unsafe { self.locate(properties).and_then(|_| put(bytes, GRANULE_BYTES)) }
    }

    pub(super) unsafe fn hipMemCreate(
        &self,
        handle: *mut Handle,
        bytes: usize,
        properties: *const AllocationProperties,
        flags: u64,
    ) -> Outcome {
        let gpu = unsafe { self.locate(properties) }?;
        require(flags == 0 && (gpu.is_some() || self.machine().software.hip.host_virtual_memory), ERROR_INVALID_VALUE)?;
        unsafe { give(handle, || Ok(self.gpu().create_physical(gpu, bytes)? as Handle)) }
    }

    pub(super) fn hipMemRelease(&self, handle: Handle) -> Outcome {
        Ok(self.gpu().release_physical(handle as u64)?)
    }

    pub(super) unsafe fn hipMemAddressReserve(
        &self,
        address: *mut *mut c_void,
        bytes: usize,
        alignment: usize,
        _: *mut c_void,
        flags: u64,
    ) -> Outcome {
        require(self.machine().software.hip.virtual_memory, ERROR_NOT_SUPPORTED)?;
        require(flags == 0, ERROR_INVALID_VALUE)?;
        if alignment > GRANULE_BYTES {
            return Err(self.unmodelled("an alignment above a granule"));
        }
        unsafe { give(address, || Ok(self.gpu().reserve(bytes)?.as_ptr())) }
    }

    pub(super) fn hipMemAddressFree(&self, address: *mut c_void, bytes: usize) -> Outcome {
        Ok(self.gpu().unreserve(at(address), bytes)?)
    }

    pub(super) fn hipMemMap(
        &self,
        address: *mut c_void,
        bytes: usize,
        offset: usize,
        handle: Handle,
        flags: u64,
    ) -> Outcome {
        require((offset, flags) == (0, 0), ERROR_INVALID_VALUE)?;
        Ok(self.gpu().map(at(address), bytes, handle as u64)?)
    }

    pub(super) fn hipMemUnmap(&self, address: *mut c_void, bytes: usize) -> Outcome {
        require(self.gpu().allocation_at(at(address)).is_none_or(|mapped| mapped.bytes == bytes), ERROR_INVALID_VALUE)?;
        Ok(self.gpu().free(at(address), &[Kind::Virtual])?)
    }

    pub(super) unsafe fn hipMemSetAccess(
        &self,
        address: *mut c_void,
        bytes: usize,
        access: *const Access,
        count: usize,
    ) -> Outcome {
        require(!access.is_null() && count != 0, ERROR_INVALID_VALUE)?;
        let access = unsafe { std::slice::from_raw_parts(access, count) };
        Ok(self.gpu().set_access(at(address), bytes, access.iter().any(|access| access.flags != 0))?)
    }
}
