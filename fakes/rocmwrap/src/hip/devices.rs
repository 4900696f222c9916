//! Versions, devices and their properties.

use std::ffi::CStr;

use ringlab_base::pci::PciAddress;
use ringlab_rocmwrap::hip::*;

use super::{Failure, Outcome, Serving, put, require};

/// As much of `text` as leaves room for the terminator.
fn c_text<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes[..N - 1].iter_mut().zip(text.bytes()).for_each(|(to, from)| *to = from);
    bytes
}

impl Serving<'_> {
    pub(super) fn hipInit(&self, flags: c_uint) -> Outcome {
        require(flags == 0, ERROR_INVALID_VALUE)?;
        self.physical(0).map(drop)
    }

    pub(super) fn hipGetLastError(&self) -> Outcome {
        let last_error = self.fake.last_error();
        require(last_error == SUCCESS, last_error)
    }

    pub(super) unsafe fn hipRuntimeGetVersion(&self, version: *mut c_int) -> Outcome {
        unsafe { put(version, self.machine().software.hip.runtime_version) }
    }

    pub(super) unsafe fn hipDriverGetVersion(&self, version: *mut c_int) -> Outcome {
        unsafe { put(version, self.machine().software.hip.driver_version) }
    }

    pub(super) unsafe fn hipGetDeviceCount(&self, count: *mut c_int) -> Outcome {
        unsafe { put(count, self.fake.visible_gpus().len() as c_int) }?;
        self.physical(0).map(drop)
    }

    pub(super) unsafe fn hipGetDevice(&self, device: *mut c_int) -> Outcome {
        self.current()?;
        unsafe { put(device, self.fake.state().thread().device) }
    }

    pub(super) fn hipSetDevice(&self, device: c_int) -> Outcome {
        self.physical(device).map(|_| self.fake.state().thread().device = device)
    }

    pub(super) unsafe fn hipDeviceGet(&self, handle: *mut c_int, ordinal: c_int) -> Outcome {
        self.physical(ordinal)?;
        unsafe { put(handle, ordinal) }
    }

    pub(super) unsafe fn hipGetDevicePropertiesR0600(&self, to: *mut DeviceProperties, device: c_int) -> Outcome {
        let (machine, index) = (self.machine(), self.physical(device)?);
        let gpu = &machine.gpus[index];
        let [major, minor, _] = gpu.gfx_version().unwrap_or_default();
        let mut properties = DeviceProperties::default();
        properties.name = c_text(&gpu.name);
        properties.uuid.copy_from_slice(format!("{:016x}", machine.unique_id(index)).as_bytes());
        properties.total_global_mem = gpu.memory as usize;
        properties.warp_size = gpu.wavefront as c_int;
        (properties.major, properties.minor) = (major as c_int, minor as c_int);
        properties.multi_processor_count = gpu.compute_units as c_int;
        properties.integrated = gpu.integrated.into();
        properties.pci_domain_id = gpu.bdf.domain() as c_int;
        (properties.pci_bus_id, properties.pci_device_id) = (gpu.bdf.bus().into(), gpu.bdf.device().into());
        properties.direct_managed_mem_access_from_host = (!gpu.needs_flush).into();
        properties.gcn_arch_name = c_text(&gpu.full_architecture());
        if gpu.needs_flush {
            properties.hdp_mem_flush_cntl = self.fake.hdp_register(device as usize);
        }
        properties.is_large_bar = machine.software.gdrcopy.into();
        unsafe { put(to, properties) }
    }

    pub(super) unsafe fn hipDeviceGetAttribute(&self, value: *mut c_int, attribute: c_int, device: c_int) -> Outcome {
        self.physical(device)?;
        let hip = &self.machine().software.hip;
        let answer = match attribute {
            ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => hip.virtual_memory,
            ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE => hip.stream_memory_ops,
            _ => return Err(self.unmodelled(format_args!("attribute {attribute}"))),
        };
        unsafe { put(value, answer.into()) }
    }

    pub(super) unsafe fn hipDeviceGetPCIBusId(&self, text: *mut c_char, bytes: c_int, device: c_int) -> Outcome {
        let address = format!("{}\0", self.machine().gpus[self.physical(device)?].bdf);
        require(!text.is_null() && bytes >= address.len() as c_int, ERROR_INVALID_VALUE)?;
        unsafe { text.copy_from(address.as_ptr().cast(), address.len()) };
        Ok(())
    }

    pub(super) unsafe fn hipDeviceGetByPCIBusId(&self, device: *mut c_int, text: *const c_char) -> Outcome {
        require(!text.is_null(), ERROR_INVALID_VALUE)?;
        let address = unsafe { CStr::from_ptr(text) }.to_string_lossy().parse::<PciAddress>().ok();
        let gpu = self.machine().gpus.iter().position(|gpu| Some(gpu.bdf) == address);
        unsafe { put(device, gpu.and_then(|gpu| self.ordinal(gpu)).ok_or(Failure(ERROR_INVALID_VALUE))?) }
    }

    pub(super) unsafe fn hipDeviceCanAccessPeer(&self, can: *mut c_int, device: c_int, owner: c_int) -> Outcome {
        unsafe { put(can, self.gpu().can_reach(self.physical(device)?, self.physical(owner)?).into()) }
    }

    pub(super) fn hipDeviceEnablePeerAccess(&self, owner: c_int, flags: c_uint) -> Outcome {
        require(flags == 0, ERROR_INVALID_VALUE)?;
        let is_new = self.gpu().enable_peer(self.current()?, self.physical(owner)?);
        require(is_new.map_err(|_| Failure(ERROR_INVALID_DEVICE))?, ERROR_PEER_ACCESS_ALREADY_ENABLED)
    }
}
