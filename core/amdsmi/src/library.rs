//! The backend that asks the amd_smi library.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringlab_base::log::Subsystem;
use ringlab_base::pci::PciAddress;
use ringlab_base::{Context, Error, ErrorKind, Result};

use crate::backend::{Backend, no_gpu_at};
use crate::fabric::TailOffsets;
use crate::seam::{AmdSmi, NameForm, Reply};
use crate::sys::{self, FabricBuffer, Handle, Status};
use crate::sysfs::DrmCards;
use crate::{Device, Fabric, Link, LinkKind};

/// A count above this is damage, and not a reason to allocate.
const HANDLES_MAX: u32 = 4096;

/// A library that has been started, and is stopped when this value is dropped.
pub(crate) struct Library {
    pub(crate) context: Context,
    pub(crate) api: Arc<dyn AmdSmi>,
    pub(crate) name_form: NameForm,
    pub(crate) handles: Vec<Handle>,
    devices: Vec<Device>,
    running: AtomicBool,
}

impl Library {
    pub(crate) fn open(context: &Context, api: Arc<dyn AmdSmi>) -> Result<Self> {
        let (handles, devices, running) = Default::default();
        let mut library =
            Self { context: context.clone(), api, name_form: NameForm::Stored, handles, devices, running };
        library.checked("amdsmi_init", library.api.init(sys::INIT_AMD_GPUS))?;
        *library.running.get_mut() = true;
        let [major, minor, release] = library.checked("amdsmi_get_lib_version", library.api.get_lib_version())?;
        context.log().info(Subsystem::Init, format_args!("amd_smi version {major}.{minor}.{release}"));
        library.name_form = NameForm::of_major(major);
        (library.handles, library.devices) = library.find_gpus()?.into_iter().unzip();
        Ok(library)
    }

    pub(crate) fn shut_down(&self) -> Result<()> {
        if self.running.swap(false, Ordering::Relaxed) {
            self.checked("amdsmi_shut_down", self.api.shut_down())?;
        }
        Ok(())
    }

    /// Logs a failed call, and makes it an error.
    #[track_caller]
    pub(crate) fn checked<T>(&self, call: &str, reply: Reply<T>) -> Result<T> {
        let status = match reply {
            Ok(value) => return Ok(value),
            Err(status) => status,
        };
        let error = Error::new(ErrorKind::Internal, self.failure(call, status));
        self.context.log().error(&error);
        Err(error)
    }

    fn failure(&self, call: &str, status: Status) -> String {
        let text = self.api.status_code_to_string(status).map(|text| format!(": {text}")).unwrap_or_default();
        format!("{call} failed with status {}{text}", status.0)
    }

    /// Asks for the count, and then for the handles.
    fn listed(&self, call: &str, list: impl Fn(Option<&mut [Handle]>) -> Reply<u32>) -> Result<Vec<Handle>> {
        let plausible = |count| if count > HANDLES_MAX { Err(Status::UNEXPECTED_DATA) } else { Ok(count as usize) };
        let mut handles = vec![Handle::default(); self.checked(call, list(None).and_then(plausible))?];
        let count = self.checked(call, list(Some(&mut handles)))?;
        handles.truncate(count as usize);
        Ok(handles)
    }

    /// The GPUs in HIP's order. A socket may as well hold a CPU or a NIC.
    fn find_gpus(&self) -> Result<Vec<(Handle, Device)>> {
        let api = &*self.api;
        let mut gpus = Vec::new();
        for socket in self.listed("amdsmi_get_socket_handles", |storage| api.get_socket_handles(storage))? {
            let list = |storage: Option<&mut [Handle]>| api.get_processor_handles(socket, storage);
            for processor in self.listed("amdsmi_get_processor_handles", list)? {
                if self.checked("amdsmi_get_processor_type", api.get_processor_type(processor))?
                    == sys::PROCESSOR_AMD_GPU
                {
                    gpus.push((processor, self.describe(processor)?));
                }
            }
        }
        // In a container that holds some of the GPUs, the library's numbers have gaps and HIP's have none.
        gpus.sort_by_key(|(_, device)| device.runtime_index);
        gpus.iter_mut().enumerate().for_each(|(index, (_, device))| device.runtime_index = index);
        Ok(gpus)
    }

    fn describe(&self, gpu: Handle) -> Result<Device> {
        let info = self.checked("amdsmi_get_gpu_enumeration_info", self.api.get_gpu_enumeration_info(gpu))?;
        let address = PciAddress::from_smi_id(self.checked("amdsmi_get_gpu_bdf_id", self.api.get_gpu_bdf_id(gpu))?);
        let unique_id = u64::from_str_radix(sys::text(&info.hip_uuid).trim_start_matches("GPU-"), 16).unwrap_or(0);
        Ok(Device { address, runtime_index: info.hip_id as usize, unique_id, node: Some(info.hsa_id) })
    }

    fn fabric(&self, index: usize, tail: TailOffsets) -> Option<Fabric> {
        let mut buffer = FabricBuffer([0; _]);
        let reply = self.api.get_gpu_fabric_info(self.handles[index], &mut buffer);
        let fabric = reply.map_err(|status| self.failure("amdsmi_get_gpu_fabric_info", status)).and_then(|()| {
            Fabric::decode(&buffer, tail)
                .map_err(|version| format!("its information has the unknown version {version}"))
        });
        fabric.inspect_err(|why| self.context.log().warn(format_args!("GPU {index} has no fabric: {why}"))).ok()
    }
}

impl Backend for Library {
    fn devices(&self) -> &[Device] {
        &self.devices
    }

    fn index_of(&self, address: PciAddress) -> Result<usize> {
        let reply = self.api.get_processor_handle_from_bdf(address.to_smi_bdf());
        let processor =
            self.checked("amdsmi_get_processor_handle_from_bdf", reply).map_err(|error| error.during(address))?;
        self.handles.iter().position(|&gpu| gpu == processor).ok_or_else(|| no_gpu_at(address))
    }

    fn link(&self, from: usize, to: usize) -> Result<Link> {
        let (from, to) = (self.handles[from], self.handles[to]);
        let (hops, kind) = self.checked("amdsmi_topo_get_link_type", self.api.topo_get_link_type(from, to))?;
        let weight = self.checked("amdsmi_topo_get_link_weight", self.api.topo_get_link_weight(from, to))?;
        let (kind, bandwidth) = match kind {
            sys::LINK_INTERNAL => (LinkKind::Internal, (0, 0)),
            sys::LINK_PCIE => (LinkKind::Pcie, (0, 0)),
            sys::LINK_XGMI => match self.api.get_minmax_bandwidth_between_processors(from, to) {
                // Some releases give no figures for GPUs that have no direct link.
                Err(Status::NOT_SUPPORTED) => (LinkKind::Xgmi, (0, 0)),
                reply => (LinkKind::Xgmi, self.checked("amdsmi_get_minmax_bandwidth_between_processors", reply)?),
            },
            _ => (LinkKind::Unknown, (0, 0)),
        };
        Ok(Link { kind, hops, count: 1, weight, bandwidth }.counted())
    }

    fn firmware_version(&self, index: usize) -> Result<u64> {
        let info = self.checked("amdsmi_get_fw_info", self.api.get_fw_info(self.handles[index]))?;
        let mut listed = info.list.iter().take(info.count.into());
        let first = listed.clone().next();
        Ok(listed.find(|entry| entry.id == sys::FIRMWARE_MEC).or(first).map_or(0, |entry| entry.version))
    }

    fn fabrics(&self) -> Vec<Option<Fabric>> {
        let Some(&first) = self.handles.first() else { return Vec::new() };
        let log = self.context.log();
        let mut probe = FabricBuffer::with_canary();
        let layout = match self.api.get_gpu_fabric_info(first, &mut probe) {
            Ok(()) => probe.layout().map_err(str::to_owned),
            Err(Status::FAIL_LOAD_SYMBOL) => {
                log.warn("no GPU has a fabric: this amd_smi lacks amdsmi_get_gpu_fabric_info");
                return vec![None; self.handles.len()];
            }
            Err(status) => Err(self.failure("amdsmi_get_gpu_fabric_info", status)),
        };
        match layout {
            Ok(tail) => (0..self.handles.len()).map(|index| self.fabric(index, tail)).collect(),
            Err(why) => {
                log.warn(format_args!("reading the fabric from sysfs, not amd_smi: {why}"));
                DrmCards::new(&self.context).fabrics(&self.devices)
            }
        }
    }

    fn library(&self) -> Option<&Library> {
        Some(self)
    }
}

impl Drop for Library {
    fn drop(&mut self) {
        // A failure has already been logged, and cannot be returned from here.
        let _ = self.shut_down();
    }
}
