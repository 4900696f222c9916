//! Virtual memory management.

use ringlab_fake_gpu::{Allocation, GRANULE_BYTES, HostAccess, Kind};
use ringlab_rocmwrap::hip::*;

use super::memory::at;
use super::{Failure, HipCall, Outcome, put, put_with, require};

impl HipCall<'_> {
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

    /// The whole mappings that make up a range, without a gap.
    fn mappings(&self, address: *mut c_void, bytes: usize) -> Option<Vec<Allocation>> {
        let (mut mappings, mut next, mut left) = (Vec::new(), at(address), bytes);
        while left > 0 || mappings.is_empty() {
            let mapping = self.gpu().allocation_at(next).filter(|found| found.start == next)?;
            (next, left) = (next + mapping.bytes, left.checked_sub(mapping.bytes)?);
            mappings.push(mapping);
        }
        Some(mappings)
    }

    pub(crate) unsafe fn hipMemGetAllocationGranularity(
        &self,
        bytes: *mut usize,
        properties: *const AllocationProperties,
        _: c_int,
    ) -> Outcome {
        unsafe { self.locate(properties).and_then(|_| put(bytes, GRANULE_BYTES)) }
    }

    pub(crate) unsafe fn hipMemCreate(
        &self,
        handle: *mut Handle,
        bytes: usize,
        properties: *const AllocationProperties,
        flags: u64,
    ) -> Outcome {
        let gpu = unsafe { self.locate(properties) }?;
        require(flags == 0 && (gpu.is_some() || self.machine().software.hip.host_virtual_memory), ERROR_INVALID_VALUE)?;
        let properties = unsafe { properties.read() };
        unsafe { put_with(handle, || Ok(self.fake.add_physical(self.gpu().create_physical(gpu, bytes)?, properties))) }
    }

    pub(crate) fn hipMemRelease(&self, handle: Handle) -> Outcome {
        Ok(self.fake.release_physical(handle)?)
    }

    /// Gives another reference to the memory that is mapped at an address. It needs a `hipMemRelease` of its own.
    pub(crate) unsafe fn hipMemRetainAllocationHandle(&self, handle: *mut Handle, address: *mut c_void) -> Outcome {
        let mapping = self.gpu().allocation_at(at(address));
        let mapped = mapping.and_then(|mapping| self.fake.state().physical.mapped_at(mapping.start));
        unsafe { put_with(handle, || Ok(self.fake.retain_physical(mapped.ok_or(Failure(ERROR_INVALID_VALUE))?)?)) }
    }

    pub(crate) unsafe fn hipMemGetAllocationPropertiesFromHandle(
        &self,
        properties: *mut AllocationProperties,
        handle: Handle,
    ) -> Outcome {
        let known = self.fake.state().physical.properties(handle);
        unsafe { put(properties, known.ok_or(Failure(ERROR_INVALID_VALUE))?) }
    }

    pub(crate) unsafe fn hipMemAddressReserve(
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
        unsafe { put_with(address, || Ok(self.gpu().reserve(bytes)?.as_ptr())) }
    }

    pub(crate) fn hipMemAddressFree(&self, address: *mut c_void, bytes: usize) -> Outcome {
        Ok(self.gpu().unreserve(at(address), bytes)?)
    }

    pub(crate) fn hipMemMap(
        &self,
        address: *mut c_void,
        bytes: usize,
        offset: usize,
        handle: Handle,
        flags: u64,
    ) -> Outcome {
        require((offset, flags) == (0, 0), ERROR_INVALID_VALUE)?;
        Ok(self.fake.map_physical(at(address), bytes, handle)?)
    }

    pub(crate) fn hipMemUnmap(&self, address: *mut c_void, bytes: usize) -> Outcome {
        if self.gpu().allocation_at(at(address)).is_none() {
            return Ok(self.gpu().free(at(address), &[Kind::Virtual])?);
        }
        let mappings = self.mappings(address, bytes).ok_or(Failure(ERROR_INVALID_VALUE))?;
        Ok(mappings.iter().try_for_each(|mapping| self.fake.unmap_physical(mapping.start))?)
    }

    pub(crate) unsafe fn hipMemSetAccess(
        &self,
        address: *mut c_void,
        bytes: usize,
        access: *const Access,
        count: usize,
    ) -> Outcome {
        require(!access.is_null() && count != 0, ERROR_INVALID_VALUE)?;
        let access = unsafe { std::slice::from_raw_parts(access, count) };
        let (host, gpus): (Vec<Access>, Vec<_>) = access.iter().partition(|it| it.location.kind == LOCATION_TYPE_HOST);
        let for_gpus = (!gpus.is_empty()).then(|| gpus.iter().any(|access| access.flags != 0));
        let for_host = host.last().map(|access| match access.flags {
            0 => HostAccess::None,
            ACCESS_READ_WRITE => HostAccess::ReadWrite,
            _ => HostAccess::Read,
        });
        for Allocation { start, bytes, .. } in self.mappings(address, bytes).ok_or(Failure(ERROR_INVALID_VALUE))? {
            for_gpus.map(|is_accessible| self.gpu().set_access(start, bytes, is_accessible)).transpose()?;
            for_host.map(|access| self.gpu().set_host_access(start, access)).transpose()?;
        }
        Ok(())
    }

    pub(crate) unsafe fn hipMemExportToShareableHandle(
        &self,
        descriptor: *mut c_void,
        handle: Handle,
        kind: c_int,
        flags: u64,
    ) -> Outcome {
        require((kind, flags) == (HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0), ERROR_INVALID_VALUE)?;
        unsafe { put_with(descriptor.cast(), || Ok(self.fake.export_physical(handle)?)) }
    }

    /// Depending on their release, programs pass either the descriptor itself as `shareable`, or its address.
    pub(crate) unsafe fn hipMemImportFromShareableHandle(
        &self,
        handle: *mut Handle,
        shareable: *mut c_void,
        kind: c_int,
    ) -> Outcome {
        const DESCRIPTOR_MAX: usize = 1 << 20;
        require(kind == HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, ERROR_INVALID_VALUE)?;
        let descriptor = match shareable as usize {
            number @ ..DESCRIPTOR_MAX => number as c_int,
            _ => unsafe { shareable.cast::<c_int>().read_unaligned() },
        };
        // HIP gives imported memory the properties of the current device.
        let location = Location { kind: LOCATION_TYPE_DEVICE, id: self.fake.state().thread().device };
        let properties = AllocationProperties {
            kind: ALLOCATION_TYPE_PINNED,
            requested_handle_type: kind,
            location,
            win32_metadata: 0,
            flags: [0; 4],
        };
        unsafe { put_with(handle, || Ok(self.fake.import_physical(descriptor, properties)?)) }
    }
}
