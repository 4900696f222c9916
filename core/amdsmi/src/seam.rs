//! The amd_smi seam.

use std::ptr::NonNull;

use crate::sys::{EnumerationInfo, FabricBuffer, FirmwareInfo, Handle, Status, Telemetry};

/// What a call gives, or the status with which it failed.
pub type Reply<T> = Result<T, Status>;

/// The two signatures that `amdsmi_fabric_telem_id_to_string` has had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameForm {
    /// The function returns the name.
    Returned,
    /// The function returns a status, and stores the name through a pointer.
    Stored,
}

impl NameForm {
    /// The form of the library with this major version.
    pub fn of_major(major: u32) -> Self {
        if major < 27 { Self::Returned } else { Self::Stored }
    }
}

/// The amd_smi library. Each method is the C function of its name, with `amdsmi_` in front.
///
/// # Safety
/// An implementation gives out only telemetry whose pointers are null or lead to as many values as it says, and which
/// stays in place until it is freed.
pub unsafe trait AmdSmi: Send + Sync {
    /// Starts the library. Each success needs a [`AmdSmi::shut_down`].
    fn init(&self, flags: u64) -> Reply<()>;
    /// Undoes one [`AmdSmi::init`].
    fn shut_down(&self) -> Reply<()>;
    /// The library's description of a status.
    fn status_code_to_string(&self, status: Status) -> Reply<String>;
    /// The major version, minor version and release.
    fn get_lib_version(&self) -> Reply<[u32; 3]>;
    /// How many sockets there are or, given storage, how many were put in it.
    fn get_socket_handles(&self, storage: Option<&mut [Handle]>) -> Reply<u32>;
    /// How many processors a socket has or, given storage, how many were put in the storage.
    fn get_processor_handles(&self, socket: Handle, storage: Option<&mut [Handle]>) -> Reply<u32>;
    /// A `PROCESSOR_` constant.
    fn get_processor_type(&self, processor: Handle) -> Reply<u32>;
    /// The processor at an `amdsmi_bdf_t`.
    fn get_processor_handle_from_bdf(&self, bdf: u64) -> Reply<Handle>;
    /// The numbers that other libraries know a GPU by.
    fn get_gpu_enumeration_info(&self, gpu: Handle) -> Reply<EnumerationInfo>;
    /// A GPU's packed address, with its partition.
    fn get_gpu_bdf_id(&self, gpu: Handle) -> Reply<u64>;
    /// The hops between two GPUs, and a `LINK_` constant.
    fn topo_get_link_type(&self, from: Handle, to: Handle) -> Reply<(u64, u32)>;
    /// The driver's distance between two GPUs.
    fn topo_get_link_weight(&self, from: Handle, to: Handle) -> Reply<u64>;
    /// The bandwidth of one XGMI link between two GPUs, and of all of them.
    fn get_minmax_bandwidth_between_processors(&self, from: Handle, to: Handle) -> Reply<(u64, u64)>;
    /// A GPU's firmware versions.
    fn get_fw_info(&self, gpu: Handle) -> Reply<FirmwareInfo>;
    /// Writes a GPU's place in its fabric, in the library's own layout.
    fn get_gpu_fabric_info(&self, gpu: Handle, info: &mut FabricBuffer) -> Reply<()>;
    /// Allocates a buffer for the telemetry of some categories. Bit `n` of the mask is category `n`.
    fn alloc_fabric_telemetry(&self, gpu: Handle, mask: u32) -> Reply<NonNull<Telemetry>>;
    /// Fills the telemetry with current values.
    ///
    /// # Safety
    /// The telemetry came from this library, has not been freed, and is not being read.
    unsafe fn get_fabric_telemetry_data(&self, gpu: Handle, telemetry: NonNull<Telemetry>) -> Reply<()>;
    /// Frees the telemetry.
    ///
    /// # Safety
    /// As for [`AmdSmi::get_fabric_telemetry_data`].
    unsafe fn free_fabric_telemetry(&self, gpu: Handle, telemetry: NonNull<Telemetry>) -> Reply<()>;
    /// The name of a telemetry item.
    ///
    /// # Safety
    /// `form` is that of this library's version.
    unsafe fn fabric_telem_id_to_string(&self, id: u64, form: NameForm) -> Reply<String>;
}
