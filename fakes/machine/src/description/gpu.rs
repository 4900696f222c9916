//! One GPU, as the runtime sees it.

use ringlab_base::pci::PciAddress;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::notation::{NumberOrText, address, addresses, id, optional_id, size};
use crate::CValue;

/// A whole card, a die or a partition. The defaults are those of an MI300X.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Gpu {
    /// Its PCI address. A partition has its number as the function.
    #[serde(with = "address")]
    #[schemars(with = "String")]
    pub bdf: PciAddress,
    /// Its NUMA node.
    pub numa: usize,
    /// The PCI bridges above it, from the root port down.
    #[serde(with = "addresses")]
    #[schemars(with = "Vec<String>")]
    pub upstream: Vec<PciAddress>,
    /// The marketing name.
    pub name: String,
    /// The target, such as `gfx942`.
    pub architecture: String,
    /// What HIP adds to the target after a colon, such as `sramecc+:xnack-`.
    pub features: String,
    /// The PCI device id. The vendor is AMD.
    #[serde(with = "id")]
    #[schemars(with = "NumberOrText")]
    pub device_id: u16,
    /// The PCI subsystem id.
    #[serde(with = "id")]
    #[schemars(with = "NumberOrText")]
    pub subsystem_id: u16,
    /// The PCI class.
    #[serde(with = "id")]
    #[schemars(with = "NumberOrText")]
    pub class: u32,
    /// The serial number of its package. Left out, it is made from the address.
    #[serde(with = "optional_id")]
    #[schemars(with = "Option<NumberOrText>")]
    pub unique_id: Option<u64>,
    /// The PCIe generation, from 1 to 6.
    pub pcie_generation: u8,
    /// The PCIe lanes.
    pub pcie_width: u8,
    /// Its own compute units.
    pub compute_units: u32,
    /// Its own accelerator dies (XCDs).
    pub dies: u32,
    /// The threads in a wavefront.
    pub wavefront: u32,
    /// Its own memory, in bytes or with a unit.
    #[serde(with = "size")]
    #[schemars(with = "NumberOrText")]
    pub memory: u64,
    /// Whether it shares its memory with the CPU.
    pub integrated: bool,
    /// The compute partition mode, such as `SPX` or `CPX`. Empty if it has none.
    pub compute_partition: String,
    /// The memory partition mode, such as `NPS1`. Empty if it has none.
    pub memory_partition: String,
    /// Which partition of its package it is. Only partition 0 is on the PCI bus.
    pub partition: u8,
    /// Makes this entry stand for so many partitions, at functions 0, 1 and so on.
    pub(super) partitions: Option<u8>,
    /// Whether what a NIC wrote to its memory must be flushed before a kernel reads it.
    pub needs_flush: bool,
    /// Firmware versions.
    pub firmware: Firmware,
    /// What its sensors read.
    pub sensors: Sensors,
    /// Its scale-up fabric, if it has one.
    pub fabric: Option<Fabric>,
}

impl Gpu {
    /// The PCI vendor id of AMD's GPUs.
    pub const VENDOR_ID: u16 = 0x1002;

    /// The size of a compute unit's local data store. This and the figures below are plausible for any target, and
    /// cannot be set in a machine file.
    pub const LOCAL_BYTES: u32 = 64 << 10;
    /// The second-level cache.
    pub const L2_BYTES: u32 = 4 << 20;

    /// Whether its memory corrects errors, as that of the Instinct cards does.
    pub fn has_ecc(&self) -> bool {
        self.wavefront == 64
    }

    /// The width of its memory bus.
    pub fn memory_bus_bits(&self) -> u32 {
        if self.has_ecc() { 4096 * self.dies.clamp(1, 2) } else { 384 }
    }

    /// The SIMDs in a compute unit.
    pub fn simds_per_unit(&self) -> u32 {
        if self.gfx_version().unwrap_or_default()[0] >= 10 { 2 } else { 4 }
    }

    /// The wavefronts that a compute unit holds.
    pub fn waves_per_unit(&self) -> u32 {
        32
    }

    /// Its shader arrays, each of which is an engine.
    pub fn shader_arrays(&self) -> u32 {
        self.dies.max(1).saturating_mul(4)
    }

    /// The rate of a PCIe lane, in millions of transfers a second.
    pub fn pcie_megatransfers(&self) -> u32 {
        match self.pcie_generation {
            generation @ ..=2 => 2500 * u32::from(generation),
            generation => 1000 << generation,
        }
    }

    /// The driver's table of metrics, with the fields that revision 1.3 has in its first 80 bytes. amd_smi's structure
    /// starts in the same way, so the caller gives the size and the revision. All other fields read as absent.
    pub fn metrics(&self, bytes: u16, revision: [u8; 2]) -> CValue {
        let (sensors, short) = (&self.sensors, |value: u32| u16::try_from(value).unwrap_or(u16::MAX));
        let (clock, memory_clock) = (short(sensors.clock_mhz), short(sensors.memory_clock_mhz));
        CValue::ones(bytes.into())
            .with(0, bytes)
            .with(2, revision)
            .with(4, [short(sensors.temperature_c); 3]) // edge, hot spot and memory
            .with(16, [short(sensors.busy_percent), 0]) // load on the compute units and the memory
            .with(22, short(sensors.power_w)) // average power
            .with(40, clock) // average clocks
            .with(44, memory_clock)
            .with(54, clock) // present clocks
            .with(58, memory_clock)
            .with(68, 0u32) // not throttled
            .with(74, [self.pcie_width.into(), short(self.pcie_megatransfers() / 100)])
    }

    /// The address at which its package is on the PCI bus.
    pub fn bus_address(&self) -> PciAddress {
        if self.partition == 0 { self.bdf } else { self.bdf.first_function() }
    }

    /// The target with its features, as in HIP's `gcnArchName`.
    pub fn full_architecture(&self) -> String {
        format!("{}:{}", self.architecture, self.features).trim_end_matches(':').to_owned()
    }

    /// The major version, minor version and stepping of the target: 9, 0 and 10 for `gfx90a`.
    /// Only a machine that fails [`Machine::check`](super::Machine::check) has a GPU with none.
    pub fn gfx_version(&self) -> Option<[u32; 3]> {
        let digits = self.architecture.strip_prefix("gfx")?;
        let (major, rest) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
        let mut rest = rest.chars().map(|digit| digit.to_digit(16));
        Some([major.parse::<u8>().ok()?.into(), rest.next()??, rest.next()??])
    }
}

impl Default for Gpu {
    fn default() -> Self {
        Self {
            bdf: PciAddress::default(),
            numa: 0,
            upstream: Vec::new(),
            name: "AMD Instinct MI300X".into(),
            architecture: "gfx942".into(),
            features: "sramecc+:xnack-".into(),
            device_id: 0x74a1,
            subsystem_id: 0x74a1,
            class: 0x12_0000,
            unique_id: None,
            pcie_generation: 5,
            pcie_width: 16,
            compute_units: 304,
            dies: 8,
            wavefront: 64,
            memory: 201_310_208 << 10,
            integrated: false,
            compute_partition: "SPX".into(),
            memory_partition: "NPS1".into(),
            partition: 0,
            partitions: None,
            needs_flush: true,
            firmware: Firmware::default(),
            sensors: Sensors::default(),
            fabric: None,
        }
    }
}

/// The versions of a GPU's firmware.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Firmware {
    /// The compute micro-engine.
    pub mec: u64,
    /// The run-list controller.
    pub rlc: u64,
    /// The copy engines.
    pub sdma: u64,
    /// The power controller.
    pub smc: u64,
    /// The video BIOS.
    pub vbios: String,
}

impl Default for Firmware {
    fn default() -> Self {
        Self { mec: 177, rlc: 65, sdma: 24, smc: 0x0055_7000, vbios: "113-M3000100-102".into() }
    }
}

/// What a GPU's sensors read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Sensors {
    /// The temperature in degrees Celsius.
    pub temperature_c: u32,
    /// The power drawn, in watts.
    pub power_w: u32,
    /// The limit on power, in watts.
    pub power_cap_w: u32,
    /// The compute clock in MHz.
    pub clock_mhz: u32,
    /// The memory clock in MHz.
    pub memory_clock_mhz: u32,
    /// How busy it is, from 0 to 100.
    pub busy_percent: u32,
    /// Memory errors that were corrected.
    pub correctable_errors: u64,
    /// Memory errors that were not.
    pub uncorrectable_errors: u64,
}

impl Default for Sensors {
    fn default() -> Self {
        Self {
            temperature_c: 40,
            power_w: 140,
            power_cap_w: 750,
            clock_mhz: 2100,
            memory_clock_mhz: 1300,
            busy_percent: 0,
            correctable_errors: 0,
            uncorrectable_errors: 0,
        }
    }
}

/// A GPU's place in a UALink fabric. The words are those of its `ualink` folder in sysfs; any other reads as unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Fabric {
    /// `UALoE` or `UALink`.
    pub link_type: String,
    /// `unconfigured`, `configured`, `ready`, `active` or `error`.
    pub state: String,
    /// `source-aliasing` or `source-identification`.
    pub address_mode: String,
    /// Its number in the pod.
    pub accelerator_id: u32,
    /// The bandwidth, which is passed on unscaled.
    pub bandwidth: u32,
    /// The latency in nanoseconds.
    pub latency_ns: u32,
    /// The UUID of the physical pod.
    pub pod_id: String,
    /// The GPUs in the physical pod.
    pub pod_size: u32,
    /// The number of the virtual pod.
    pub virtual_pod_id: u32,
    /// The GPUs in the virtual pod.
    pub virtual_pod_size: u32,
}

impl Default for Fabric {
    fn default() -> Self {
        Self {
            link_type: "UALoE".into(),
            state: "active".into(),
            address_mode: "source-aliasing".into(),
            accelerator_id: 0,
            bandwidth: 0,
            latency_ns: 0,
            pod_id: "00000000-0000-0000-0000-000000000000".into(),
            pod_size: 0,
            virtual_pod_id: 0,
            virtual_pod_size: 0,
        }
    }
}
