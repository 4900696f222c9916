//! What a GPU is: its ids, names and partitions.

use std::ffi::{c_char, c_void};

use ringlab_amdsmi::Reply;
use ringlab_amdsmi::sys::{self, Handle, Status};
use ringlab_fake_machine::description::Gpu;
use ringlab_fake_machine::{CValue, Call, Machine};

use super::{GpuCall, TEXT, store, store_text};
use crate::FakeAmdSmi;

const VENDOR: &str = "Advanced Micro Devices Inc. [AMD/ATI]";
const UUID_BYTES: u32 = 38;

fn text(text: &str) -> CValue {
    CValue::text(TEXT, text)
}

fn partition(mode: &str) -> Reply<&str> {
    Some(mode).filter(|mode| !mode.is_empty()).ok_or(Status::NOT_SUPPORTED)
}

impl GpuCall<'_> {
    fn serial(&self) -> u64 {
        self.machine.unique_id(self.index)
    }

    /// The number in `NPS4`, which is also its bit among a card's modes.
    fn memory_mode(&self) -> u32 {
        self.gpu.memory_partition.trim_start_matches("NPS").parse().unwrap_or(0)
    }

    pub(super) fn amdsmi_get_gpu_device_bdf(&self) -> Reply<u64> {
        Ok(self.gpu.bdf.to_smi_bdf())
    }

    pub(super) fn amdsmi_get_gpu_id(&self) -> Reply<u16> {
        Ok(self.gpu.device_id)
    }

    pub(super) fn amdsmi_get_gpu_revision(&self) -> Reply<u16> {
        Ok(0)
    }

    pub(super) fn amdsmi_get_gpu_subsystem_id(&self) -> Reply<u16> {
        Ok(self.gpu.subsystem_id)
    }

    pub(super) fn amdsmi_get_gpu_vendor_name(&self) -> Reply<&str> {
        Ok(VENDOR)
    }

    pub(super) fn amdsmi_get_gpu_subsystem_name(&self) -> Reply<&str> {
        Ok(&self.gpu.name)
    }

    pub(super) fn amdsmi_get_gpu_xcd_counter(&self) -> Reply<u16> {
        Ok(self.gpu.dies as u16)
    }

    /// The library derives the UUID from the serial number and the device id.
    pub(super) unsafe fn amdsmi_get_gpu_device_uuid(&self, room: *mut u32, to: *mut c_char) -> Reply<()> {
        unsafe { room.as_ref() }.filter(|&&room| room >= UUID_BYTES).ok_or(Status::INVAL)?;
        let ([top, next, ..], low) = (self.serial().to_be_bytes(), self.serial() & 0xffff_ffff_ffff);
        let function = if self.gpu.partition == 0 { u8::MAX } else { self.gpu.partition };
        let uuid = format!("{top:02x}{function:02x}{:04x}-0000-1000-80{next:02x}-{low:012x}", self.gpu.device_id);
        unsafe { store_text(to, UUID_BYTES as usize, &uuid) }
    }

    pub(super) fn amdsmi_get_gpu_asic_info(&self) -> Reply<CValue> {
        let gpu = self.gpu;
        let [major, minor, stepping] = gpu.gfx_version().unwrap_or_default();
        // The target version is meant to be printed in hex, so gfx1100 is 0x1100.
        let target = u64::from_str_radix(&format!("{major}{minor:x}{stepping:x}"), 16).unwrap_or(u64::MAX);
        let serial = Some(self.serial()).filter(|&serial| serial != 0).map(|serial| format!("{serial:016X}"));
        Ok(CValue::zeros(896)
            .with(0, text(&gpu.name))
            .with(256, u32::from(Gpu::VENDOR_ID))
            .with(260, text(VENDOR))
            .with(516, u32::from(Gpu::VENDOR_ID))
            .with(520, u64::from(gpu.device_id))
            .with(532, text(&serial.unwrap_or_default()))
            .with(788, u32::MAX)
            .with(792, gpu.compute_units)
            .with(800, target)
            .with(808, u32::from(gpu.subsystem_id)))
    }

    pub(super) fn amdsmi_get_gpu_board_info(&self) -> Reply<CValue> {
        let serial = text(&format!("{:016x}", self.serial()));
        Ok(CValue::zeros(1792).with(256, serial).with(768, text(&self.gpu.name)).with(1024, text(VENDOR)))
    }

    pub(super) fn amdsmi_get_gpu_kfd_info(&self) -> Reply<CValue> {
        let (id, node) = (Machine::kfd_id(self.index) as u64, self.machine.kfd_node(self.index) as u32);
        Ok(CValue::zeros(64).with(0, id).with(8, node).with(12, u32::from(self.gpu.partition)))
    }

    pub(super) fn amdsmi_get_gpu_driver_info(&self) -> Reply<CValue> {
        Ok([Machine::DRIVER_VERSION, "", "amdgpu"].map(text).into())
    }

    pub(super) fn amdsmi_get_gpu_vbios_info(&self) -> Reply<CValue> {
        Ok(CValue::zeros(1568).with(0, text(&self.gpu.name)).with(512, text(&self.gpu.firmware.vbios)))
    }

    pub(super) fn amdsmi_get_gpu_vram_vendor(&self) -> Reply<&str> {
        Ok("UNKNOWN")
    }

    pub(super) fn amdsmi_get_gpu_vram_info(&self) -> Reply<CValue> {
        const HBM: u32 = 1;
        const GDDR6: u32 = 22;
        Ok(CValue::zeros(584)
            .with(0, if self.gpu.has_ecc() { HBM } else { GDDR6 })
            .with(4, text(self.amdsmi_get_gpu_vram_vendor()?))
            .with(264, self.gpu.memory >> 20)
            .with(272, self.gpu.memory_bus_bits())
            .with(280, u64::MAX))
    }

    /// A virtual function is known by its name.
    pub(super) fn amdsmi_get_gpu_virtualization_mode(&self) -> Reply<u32> {
        const BARE_METAL: u32 = 1;
        const GUEST: u32 = 3;
        Ok(if self.gpu.name.ends_with(" VF") { GUEST } else { BARE_METAL })
    }

    pub(super) fn amdsmi_get_gpu_compute_partition(&self) -> Reply<&str> {
        partition(&self.gpu.compute_partition)
    }

    pub(super) fn amdsmi_get_gpu_memory_partition(&self) -> Reply<&str> {
        partition(&self.gpu.memory_partition)
    }

    /// The mode cannot be changed, so it is the only one on offer.
    pub(super) fn amdsmi_get_gpu_memory_partition_config(&self) -> Reply<CValue> {
        partition(&self.gpu.memory_partition).map(|_| CValue::zeros(872).with(0, [self.memory_mode(); 2]))
    }

    pub(super) unsafe fn amdsmi_get_gpu_accelerator_partition_profile(
        &self,
        profile: *mut c_void,
        id: *mut u32,
    ) -> Reply<()> {
        unsafe { store(id, u32::from(self.gpu.partition)) }?;
        let mode = partition(&self.gpu.compute_partition)?;
        let kind = ["SPX", "DPX", "TPX", "QPX", "CPX"].iter().zip(1..).find(|(name, _)| **name == mode);
        let count = self.machine.gpus.iter().filter(|other| other.bus_address() == self.gpu.bus_address()).count();
        let fields = [kind.map_or(0, |(_, number)| number), count as u32, self.memory_mode()];
        unsafe { store(profile, CValue::zeros(1152).with(0, fields)) }
    }
}

impl FakeAmdSmi {
    /// A GPU's socket is named by its address without the function, and a CPU's by its number.
    pub(super) unsafe fn amdsmi_get_socket_info(
        &self,
        call: &Call,
        socket: Handle,
        room: usize,
        to: *mut c_char,
    ) -> Reply<()> {
        let (gpus, first) = (&self.process().machine().gpus, self.socket(call, socket)?[0]);
        let name = gpus.get(first).map_or_else(|| (first - gpus.len()).to_string(), |gpu| gpu.bdf.to_string());
        unsafe { store_text(to, room, name.split('.').next().unwrap_or_default()) }
    }

    pub(super) unsafe fn amdsmi_get_processor_handles_by_type(
        &self,
        call: &Call,
        socket: Handle,
        kind: u32,
        list: *mut Handle,
        count: *mut u32,
    ) -> Reply<()> {
        let gpus = self.process().machine().gpus.len();
        let kind_of = |number| if number < gpus { sys::PROCESSOR_AMD_GPU } else { sys::PROCESSOR_AMD_CPU };
        let count = unsafe { count.as_mut() }.ok_or(Status::INVAL)?;
        let room = if list.is_null() { usize::MAX } else { *count as usize };
        let found = self.socket(call, socket)?.iter().filter(|&&number| kind_of(number) == kind).take(room);
        *count = found.clone().count() as u32;
        // Without a list, the caller only counts.
        let _ = unsafe { store(list, found.map(|&number| Self::handle(number).0).collect::<CValue>()) };
        Ok(())
    }
}
