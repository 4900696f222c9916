//! The real amd_smi, loaded at run time.

use std::ffi::{CStr, c_char};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, mem};

use ringlab_base::os::{Libraries, Library};

use crate::seam::{AmdSmi, NameForm, Reply};
use crate::sys::{EnumerationInfo, FabricBuffer, Firmware, FirmwareInfo, Handle, Status, Telemetry, Version};

/// The names that are tried, in order. An installation for running programs may lack the bare one. Releases before
/// 26 number their link types differently, so their names are not here.
const LIBRARY_NAMES: [&str; 3] = ["libamd_smi.so", "libamd_smi.so.27", "libamd_smi.so.26"];

/// amd_smi, through its C functions. One that the library lacks fails with [`Status::FAIL_LOAD_SYMBOL`].
pub struct Binding(Arc<dyn Library>);

impl Binding {
    /// Opens the library: the one that is loaded, if any is. The error is that of the first name.
    pub fn load(libraries: &dyn Libraries) -> io::Result<Self> {
        let names = libraries.loaded_first(LIBRARY_NAMES);
        let another = |error| names[1..].iter().find_map(|name| libraries.open(name).ok()).ok_or(error);
        libraries.open(names[0]).or_else(another).map(Self)
    }
}

/// Calls a C function, whose signature is given along with its arguments.
macro_rules! call {
    ($binding:ident.$name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        let address = $binding.0.symbol(stringify!($name)).ok_or(Status::FAIL_LOAD_SYMBOL)?;
        // SAFETY: each use states the signature that amdsmi.h gives the function, and passes pointers that are valid
        // for what the function writes. The library stays loaded while the binding lives.
        unsafe { mem::transmute::<NonNull<_>, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*) }
    }};
    ($binding:ident.$name:ident($($argument:expr => $type:ty),*)) => {
        match call!($binding.$name($($argument => $type),*) -> Status) {
            Status::SUCCESS => Ok(()),
            failure => Err(failure),
        }
    };
}

/// The count and the array that a listing call takes.
fn count_and_array(storage: Option<&mut [Handle]>) -> (u32, *mut Handle) {
    storage.map_or((0, ptr::null_mut()), |storage| (storage.len().try_into().unwrap_or(u32::MAX), storage.as_mut_ptr()))
}

/// # Safety
/// `text` is null or a C string.
unsafe fn owned(text: *const c_char) -> Reply<String> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.map(|text| text.to_string_lossy().into_owned()).ok_or(Status::UNEXPECTED_DATA)
}

// SAFETY: the telemetry is the library's own, which documents that shape.
unsafe impl AmdSmi for Binding {
    fn init(&self, flags: u64) -> Reply<()> {
        call!(self.amdsmi_init(flags => u64))
    }

    fn shut_down(&self) -> Reply<()> {
        call!(self.amdsmi_shut_down())
    }

    fn status_code_to_string(&self, status: Status) -> Reply<String> {
        let mut text = ptr::null();
        call!(self.amdsmi_status_code_to_string(status => Status, &mut text => *mut *const c_char))?;
        // SAFETY: the library stored a static string, or nothing.
        unsafe { owned(text) }
    }

    fn get_lib_version(&self) -> Reply<[u32; 3]> {
        // The record of older releases has one more number, so the buffer has extra space.
        let mut version = [const { Version { numbers: [0; 3], build: ptr::null() } }; 2];
        call!(self.amdsmi_get_lib_version(version.as_mut_ptr() => *mut Version))?;
        Ok(version[0].numbers)
    }

    fn get_socket_handles(&self, storage: Option<&mut [Handle]>) -> Reply<u32> {
        let (mut count, array) = count_and_array(storage);
        call!(self.amdsmi_get_socket_handles(&mut count => *mut u32, array => *mut Handle))?;
        Ok(count)
    }

    fn get_processor_handles(&self, socket: Handle, storage: Option<&mut [Handle]>) -> Reply<u32> {
        let (mut count, array) = count_and_array(storage);
        call!(self.amdsmi_get_processor_handles(socket => Handle, &mut count => *mut u32, array => *mut Handle))?;
        Ok(count)
    }

    fn get_processor_type(&self, processor: Handle) -> Reply<u32> {
        let mut kind = 0;
        call!(self.amdsmi_get_processor_type(processor => Handle, &mut kind => *mut u32))?;
        Ok(kind)
    }

    fn get_processor_handle_from_bdf(&self, bdf: u64) -> Reply<Handle> {
        let mut processor = Handle::default();
        call!(self.amdsmi_get_processor_handle_from_bdf(bdf => u64, &mut processor => *mut Handle))?;
        Ok(processor)
    }

    fn get_gpu_enumeration_info(&self, gpu: Handle) -> Reply<EnumerationInfo> {
        // Later releases append fields, so the buffer has extra space.
        let mut info = [EnumerationInfo { drm_render: 0, drm_card: 0, hsa_id: 0, hip_id: 0, hip_uuid: [0; 256] }; 2];
        call!(self.amdsmi_get_gpu_enumeration_info(gpu => Handle, info.as_mut_ptr() => *mut EnumerationInfo))?;
        Ok(info[0])
    }

    fn get_gpu_bdf_id(&self, gpu: Handle) -> Reply<u64> {
        let mut id = 0;
        call!(self.amdsmi_get_gpu_bdf_id(gpu => Handle, &mut id => *mut u64))?;
        Ok(id)
    }

    fn topo_get_link_type(&self, from: Handle, to: Handle) -> Reply<(u64, u32)> {
        let (mut hops, mut kind) = (0, 0);
        call!(self.amdsmi_topo_get_link_type(from => Handle, to => Handle, &mut hops => *mut u64, &mut kind => *mut u32))?;
        Ok((hops, kind))
    }

    fn topo_get_link_weight(&self, from: Handle, to: Handle) -> Reply<u64> {
        let mut weight = 0;
        call!(self.amdsmi_topo_get_link_weight(from => Handle, to => Handle, &mut weight => *mut u64))?;
        Ok(weight)
    }

    fn get_minmax_bandwidth_between_processors(&self, from: Handle, to: Handle) -> Reply<(u64, u64)> {
        let (mut least, mut most) = (0, 0);
        call!(self.amdsmi_get_minmax_bandwidth_between_processors(
            from => Handle, to => Handle, &mut least => *mut u64, &mut most => *mut u64
        ))?;
        Ok((least, most))
    }

    fn get_fw_info(&self, gpu: Handle) -> Reply<FirmwareInfo> {
        // The list grows with each kind of firmware that a release adds, so the buffer has extra space.
        let mut info = [FirmwareInfo { count: 0, list: [Firmware::default(); 80], reserved: [0; 7] }; 4];
        call!(self.amdsmi_get_fw_info(gpu => Handle, info.as_mut_ptr() => *mut FirmwareInfo))?;
        Ok(info[0])
    }

    fn get_gpu_fabric_info(&self, gpu: Handle, info: &mut FabricBuffer) -> Reply<()> {
        call!(self.amdsmi_get_gpu_fabric_info(gpu => Handle, info => *mut FabricBuffer))
    }

    fn alloc_fabric_telemetry(&self, gpu: Handle, mask: u32) -> Reply<NonNull<Telemetry>> {
        let mut telemetry = ptr::null_mut();
        call!(self.amdsmi_alloc_fabric_telemetry(gpu => Handle, mask => u32, &mut telemetry => *mut *mut Telemetry))?;
        NonNull::new(telemetry).ok_or(Status::UNEXPECTED_DATA)
    }

    unsafe fn get_fabric_telemetry_data(&self, gpu: Handle, telemetry: NonNull<Telemetry>) -> Reply<()> {
        call!(self.amdsmi_get_fabric_telemetry_data(gpu => Handle, telemetry.as_ptr() => *mut Telemetry))
    }

    unsafe fn free_fabric_telemetry(&self, gpu: Handle, telemetry: NonNull<Telemetry>) -> Reply<()> {
        call!(self.amdsmi_free_fabric_telemetry(gpu => Handle, telemetry.as_ptr() => *mut Telemetry))
    }

    unsafe fn fabric_telem_id_to_string(&self, id: u64, form: NameForm) -> Reply<String> {
        let mut name = ptr::null();
        match form {
            NameForm::Returned => name = call!(self.amdsmi_fabric_telem_id_to_string(id => u64) -> *const c_char),
            NameForm::Stored => {
                call!(self.amdsmi_fabric_telem_id_to_string(id => u64, &mut name => *mut *const c_char))?
            }
        }
        // SAFETY: the library gave a static string, or nothing.
        unsafe { owned(name) }
    }
}
