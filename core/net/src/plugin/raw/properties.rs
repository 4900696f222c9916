//! Reads the properties of any version.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use crate::plugin::abi::{self, PTR_CUDA, PTR_DMABUF, PTR_HOST};
use crate::seam::{MemorySupport, Offload, Properties};

/// A buffer for `getProperties` to write in, of twice the size that the largest version needs.
#[repr(C, align(16))]
pub struct PropertiesBuffer(pub [u8; 256]);

impl PropertiesBuffer {
    /// A buffer that holds this byte throughout.
    pub fn filled_with(byte: u8) -> Self {
        Self([byte; _])
    }

    /// What a plugin of this version wrote about a device. Fields that it lacks get their defaults.
    ///
    /// # Safety
    /// The first two fields are null, or point at C strings.
    pub unsafe fn read(&self, version: u32, device: usize) -> Properties {
        let start = self.0.as_ptr();
        // SAFETY: the buffer is large and aligned enough for each layout, and any bytes are valid in one. The caller
        // answers for the strings.
        unsafe {
            match version {
                ..=7 => convert(&*start.cast::<abi::PropertiesV6>(), version, device),
                8 => convert(&*start.cast::<abi::PropertiesV8>(), version, device),
                9..=11 => convert(&*start.cast::<abi::PropertiesV9>(), version, device),
                _ => convert(&*start.cast::<abi::PropertiesV12>(), version, device),
            }
        }
    }
}

unsafe fn convert<const FLAGS: usize, const MEMBERS: usize>(
    raw: &abi::Properties<FLAGS, MEMBERS>,
    version: u32,
    device: usize,
) -> Properties {
    // SAFETY: the caller of `read` answers for the strings.
    let text = |start: *const c_char| (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) });
    let flag = |index: usize| raw.flags.get(index).is_some_and(|&flag| flag != 0);
    let supports = |kind| raw.ptr_support & kind != 0;
    let mut properties = Properties {
        name: text(raw.name).unwrap_or_default().to_string_lossy().into_owned(),
        pci_path: text(raw.pci_path).map(|path| OsStr::from_bytes(path.to_bytes()).into()),
        guid: raw.guid,
        memory: MemorySupport { host: supports(PTR_HOST), device: supports(PTR_CUDA), dma_buf: supports(PTR_DMABUF) },
        registration_is_global: flag(0),
        force_flush: flag(1),
        speed_mbps: raw.speed,
        port: raw.port,
        latency_us: raw.latency,
        max_comms: raw.max_comms,
        max_recvs: raw.max_recvs,
        members: vec![device as i32],
        ..Properties::default()
    };
    if version >= 7 {
        properties.offload = Offload { kind: raw.net_device_type, version: raw.net_device_version };
    }
    if version >= 9 {
        properties.members = raw.v_props.devs.into_iter().take(raw.v_props.ndevs.try_into().unwrap_or(0)).collect();
        (properties.max_p2p_bytes, properties.max_coll_bytes) = (raw.max_p2p_bytes, raw.max_coll_bytes);
    }
    if version >= 11 {
        properties.max_multi_request_size = raw.max_multi_request_size;
    }
    if version >= 12 {
        (properties.rail_id, properties.plane_id) = (raw.rail_id, raw.plane_id);
    }
    properties
}
