//! The details of a GPU that the report shows and the core does not use.

use ringlab_amdsmi::host::HostPath;
use ringlab_base::pci::PciAddress;
use ringlab_gpu::DeviceInfo;

use crate::Discovery;

/// A GPU's details. Each field is `None` where the machine does not report it.
#[derive(Default)]
pub(crate) struct Details {
    pub(crate) name: Option<String>,
    pub(crate) architecture: Option<String>,
    pub(crate) compute_units: Option<u32>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) dies: Option<u32>,
    pub(crate) wavefront: Option<u32>,
    pub(crate) device_id: Option<u16>,
}

impl Discovery {
    pub(crate) fn details(&self, gpu: usize) -> Details {
        let known = &self.topology.gpus()[gpu];
        let Some(folder) = &known.kfd_folder else { return self.runtime_details(known.address).unwrap_or_default() };
        let node = HostPath::new(&self.context, folder);
        let properties = node.join("properties").properties();
        let number = |key| properties.as_ref()?.optional_number::<u32>(key).filter(|&number| number != 0);
        let bank = node.join("mem_banks/0/properties").optional().properties();
        let target = |version: u32| format!("gfx{}{:x}{:x}", version / 10_000, version / 100 % 100, version % 100);
        Details {
            name: self.gpu_text(gpu, "product_name"),
            architecture: number("gfx_target_version").map(target),
            compute_units: number("simd_count").zip(number("simd_per_cu")).map(|(simds, per_unit)| simds / per_unit),
            memory_bytes: bank.and_then(|bank| bank.number("size_in_bytes")).filter(|&bytes| bytes != 0),
            dies: number("num_xcc"),
            wavefront: number("wave_front_size"),
            device_id: properties.as_ref().and_then(|properties| properties.optional_number("device_id")),
        }
    }

    /// A file of a PCI device, which not every machine has.
    pub(crate) fn pci_file(&self, address: PciAddress, name: &str) -> HostPath<'_> {
        HostPath::new(&self.context, format!("/sys/bus/pci/devices/{address}/{name}")).optional()
    }

    /// The first line of a sysfs file of a GPU's package.
    pub(crate) fn gpu_text(&self, gpu: usize, name: &str) -> Option<String> {
        let text = self.pci_file(self.topology.place(gpu)?.address, name).text().ok()?;
        text.lines().next().map(str::to_owned)
    }

    /// What the runtime says of one of the topology's GPUs. It knows only the visible ones.
    pub(crate) fn runtime_info_of(&self, gpu: usize) -> Option<DeviceInfo> {
        self.runtime_info(self.topology.gpus()[gpu].address)
    }

    fn runtime_info(&self, address: PciAddress) -> Option<DeviceInfo> {
        let runtime = self.runtime.as_ref()?;
        runtime.device_info(runtime.device_at(&address.to_string()).ok()?).ok()
    }

    fn runtime_details(&self, address: PciAddress) -> Option<Details> {
        let info = self.runtime_info(address)?;
        let (name, architecture, memory_bytes) = (Some(info.name), Some(info.architecture), Some(info.memory_bytes));
        Some(Details { name, architecture, memory_bytes, ..Details::default() })
    }
}
