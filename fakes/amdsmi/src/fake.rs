//! The fake behind the seam.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_amdsmi::sys::{self, EnumerationInfo, FabricBuffer, Firmware, FirmwareInfo, Handle, Status, Telemetry};
use ringlab_amdsmi::{AmdSmi, NameForm, Reply};
use ringlab_base::pci::PciAddress;
use ringlab_fake_machine::description::{FabricLayout, Link, LinkKind, Sensors};
use ringlab_fake_machine::{Call, Machine, Process, Resource};

use crate::telemetry::{self, Buffer};
use crate::{calls, fabric};

/// Handles are these bases plus a number, so none is null and no socket passes for a processor.
const SOCKET_BASE: usize = 0x5_0000;
const PROCESSOR_BASE: usize = 0x7_0000;
const INIT_AMD_CPUS: u64 = 1;
const BUSY: Status = Status(30);

/// The amd_smi of one process.
pub struct FakeAmdSmi {
    process: Process,
    /// The processors of each socket. Numbers past the GPUs' are CPUs.
    sockets: Vec<Vec<usize>>,
    starts: Mutex<Vec<Resource>>,
    /// The flags of the `amdsmi_init` that started the library, while it is running. A later init's flags are ignored.
    flags: Mutex<Option<u64>>,
    buffers: Mutex<Vec<(Buffer, Resource)>>,
    /// The GPUs whose sensors no longer read as the machine describes them. A failed GPU has `None`.
    sensors: Mutex<BTreeMap<usize, Option<Sensors>>>,
}

impl FakeAmdSmi {
    /// The library as it is before `amdsmi_init`.
    pub fn new(process: &Process) -> Self {
        let machine = process.machine();
        // As in the real library, sockets come by address, which need not be HIP's order.
        let mut gpus: Vec<_> = (0..machine.gpus.len()).collect();
        gpus.sort_by_key(|&gpu| machine.gpus[gpu].bdf);
        let packages = gpus.chunk_by(|&a, &b| machine.gpus[a].bus_address() == machine.gpus[b].bus_address());
        let listed = machine.numa_nodes.iter().filter(|_| machine.software.amd_smi.lists_cpus);
        let cpus = (0..listed.map(|node| node.socket + 1).max().unwrap_or(0)).map(|cpu| vec![gpus.len() + cpu]);
        let sockets = packages.map(<[usize]>::to_vec).chain(cpus).collect();
        Self {
            process: process.clone(),
            sockets,
            starts: Mutex::default(),
            flags: Mutex::default(),
            buffers: Mutex::default(),
            sensors: Mutex::default(),
        }
    }

    /// The library for [`Seams::amd_smi`](ringlab_amdsmi::Seams), if the machine has it installed.
    pub fn seam(process: &Process) -> Option<Arc<dyn AmdSmi>> {
        process.machine().software.amd_smi.installed.then(|| Arc::new(Self::new(process)) as _)
    }

    /// The process that this fake serves.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Changes what the sensors of a GPU read, unless the GPU has failed.
    pub fn set_sensors(&self, gpu: usize, sensors: Sensors) {
        if let Some(own) = self.sensors.lock().entry(gpu).or_insert_with(|| Some(sensors.clone())) {
            *own = sensors;
        }
    }

    /// Makes every later reading of a GPU's sensors give `AMDSMI_STATUS_BUSY`. The driver answers `EBUSY` while it
    /// resets a GPU, and the library passes that on.
    pub fn fail_gpu(&self, gpu: usize) {
        self.sensors.lock().insert(gpu, None);
    }

    pub(crate) fn sensors(&self, gpu: usize) -> Reply<Sensors> {
        let changed = self.sensors.lock().get(&gpu).cloned();
        changed.unwrap_or_else(|| Some(self.machine().gpus[gpu].sensors.clone())).ok_or(BUSY)
    }

    /// Answers a function that the library has and the fake does not model.
    pub fn refuse(&self, call: &Call) -> Status {
        self.enter(call).map(|()| self.process.unmodelled(call.name())).err().unwrap_or(Status::NOT_SUPPORTED)
    }

    /// Counts a call about a GPU, and gives that GPU's number in the machine.
    pub(crate) fn enter_gpu(&self, call: &Call, gpu: Handle) -> Reply<usize> {
        self.enter_running(call)?;
        self.gpu(call, gpu)
    }

    /// Whether the machine's release has this function.
    pub(crate) fn has(&self, name: &str) -> bool {
        !name.contains("fabric") || self.machine().software.amd_smi.fabric_layout != FabricLayout::Absent
    }

    /// Whether the library is release 27 or later, whose structures and signatures differ from earlier releases.
    pub(crate) fn is_release_27(&self) -> bool {
        self.machine().software.amd_smi.version[0] >= 27
    }

    pub(crate) fn name_form(&self) -> NameForm {
        if self.is_release_27() { NameForm::Stored } else { NameForm::Returned }
    }

    pub(crate) fn status_text(&self, status: Status) -> Reply<&'static CStr> {
        self.enter(&calls::STATUS_TEXT)?;
        calls::status_text(status).ok_or(Status::INVAL)
    }

    pub(crate) fn fabric_bytes(&self, gpu: Handle) -> Reply<Vec<u8>> {
        fabric::info(self.machine(), self.enter_gpu(&calls::FABRIC, gpu)?).ok_or(Status::NOT_SUPPORTED)
    }

    pub(crate) fn telemetry_name(&self, id: u64) -> Reply<&'static CStr> {
        self.enter(&calls::TELEMETRY_NAME)?;
        telemetry::name(id).ok_or(Status::NOT_FOUND)
    }

    fn machine(&self) -> &Machine {
        self.process.machine()
    }

    fn enter(&self, call: &Call) -> Reply<()> {
        if !self.has(call.name()) {
            return Err(Status::FAIL_LOAD_SYMBOL);
        }
        self.process.enter(call).map_err(|injected| Status(injected.status.cast_unsigned()))
    }

    pub(crate) fn enter_running(&self, call: &Call) -> Reply<()> {
        self.enter(call)?;
        if self.flags.lock().is_none() {
            return Err(self.misuse(call, "before amdsmi_init", Status::NOT_INIT));
        }
        Ok(())
    }

    fn misuse(&self, call: &Call, how: &str, status: Status) -> Status {
        self.process.misuse(format_args!("called {} {how}", call.name()));
        status
    }

    fn processor(&self, call: &Call, handle: Handle) -> Reply<usize> {
        let number = handle.0.wrapping_sub(PROCESSOR_BASE);
        let known = self.sockets.iter().any(|socket| socket.contains(&number));
        known.then_some(number).ok_or_else(|| self.misuse(call, "with an unknown processor", Status::INVAL))
    }

    fn is_gpu(&self, processor: usize) -> bool {
        processor < self.machine().gpus.len()
    }

    pub(crate) fn handle(processor: usize) -> Handle {
        Handle(PROCESSOR_BASE + processor)
    }

    /// The numbers of a socket's processors.
    pub(crate) fn socket(&self, call: &Call, socket: Handle) -> Reply<&[usize]> {
        let processors = self.sockets.get(socket.0.wrapping_sub(SOCKET_BASE)).map(Vec::as_slice);
        processors.ok_or_else(|| self.misuse(call, "with an unknown socket", Status::INVAL))
    }

    pub(crate) fn gpu(&self, call: &Call, handle: Handle) -> Reply<usize> {
        Some(self.processor(call, handle)?).filter(|&gpu| gpu < self.machine().gpus.len()).ok_or(Status::NOT_SUPPORTED)
    }

    /// Counts a call, and returns the link between two GPUs, or `None` if they are the same GPU.
    fn link(&self, call: &Call, from: Handle, to: Handle) -> Reply<Option<Link>> {
        let (from, to) = (self.enter_gpu(call, from)?, self.gpu(call, to)?);
        Ok((from != to).then(|| self.machine().link(from, to)))
    }

    fn buffer(&self, call: &Call, buffers: &[(Buffer, Resource)], head: NonNull<Telemetry>) -> Reply<usize> {
        let position = buffers.iter().position(|(buffer, _)| buffer.head() == head);
        position.ok_or_else(|| self.misuse(call, "with telemetry that is not allocated", Status::INVAL))
    }
}

fn list(base: usize, numbers: impl Iterator<Item = usize>, storage: Option<&mut [Handle]>) -> u32 {
    let numbers: Vec<_> = numbers.collect();
    let count = storage.as_ref().map_or(numbers.len(), |storage| storage.len().min(numbers.len()));
    storage.into_iter().flatten().zip(numbers).for_each(|(slot, number)| *slot = Handle(base + number));
    count as u32
}

/// The library's number for a kind of link.
pub(crate) fn link_type(kind: LinkKind) -> u32 {
    match kind {
        LinkKind::Xgmi => sys::LINK_XGMI,
        LinkKind::Pcie => sys::LINK_PCIE,
        _ => sys::LINK_UNKNOWN,
    }
}

fn owned(text: &CStr) -> String {
    text.to_string_lossy().into_owned()
}

// SAFETY: a `Buffer` has the promised shape, and is kept until it is freed.
unsafe impl AmdSmi for FakeAmdSmi {
    fn init(&self, flags: u64) -> Reply<()> {
        self.enter(&calls::INIT)?;
        if self.machine().wsl2 || self.machine().gpus.is_empty() {
            return Err(Status::DRIVER_NOT_LOADED);
        }
        self.starts.lock().push(self.process.acquire("start of amd_smi"));
        self.flags.lock().get_or_insert(flags);
        Ok(())
    }

    fn shut_down(&self) -> Reply<()> {
        let entered = self.enter(&calls::SHUT_DOWN);
        let mut starts = self.starts.lock();
        match starts.pop() {
            Some(start) => self.process.release(start),
            None => _ = self.misuse(&calls::SHUT_DOWN, "before amdsmi_init", Status::SUCCESS),
        }
        // Releases before 27 do not count inits, so their first shut-down stops the library.
        self.flags.lock().take_if(|_| starts.is_empty() || !self.is_release_27());
        entered
    }

    fn status_code_to_string(&self, status: Status) -> Reply<String> {
        self.status_text(status).map(owned)
    }

    fn get_lib_version(&self) -> Reply<[u32; 3]> {
        self.enter(&calls::VERSION).map(|()| self.machine().software.amd_smi.version)
    }

    fn get_socket_handles(&self, storage: Option<&mut [Handle]>) -> Reply<u32> {
        self.enter_running(&calls::SOCKETS)?;
        let flags = self.flags.lock().unwrap_or_default();
        let flag_of =
            |socket: usize| if self.is_gpu(self.sockets[socket][0]) { sys::INIT_AMD_GPUS } else { INIT_AMD_CPUS };
        Ok(list(SOCKET_BASE, (0..self.sockets.len()).filter(|&socket| flags & flag_of(socket) != 0), storage))
    }

    fn get_processor_handles(&self, socket: Handle, storage: Option<&mut [Handle]>) -> Reply<u32> {
        self.enter_running(&calls::PROCESSORS)?;
        // CPUs come only from `amdsmi_get_processor_handles_by_type`.
        let gpus = self.socket(&calls::PROCESSORS, socket)?.iter().copied().filter(|&number| self.is_gpu(number));
        Ok(list(PROCESSOR_BASE, gpus, storage))
    }

    fn get_processor_type(&self, processor: Handle) -> Reply<u32> {
        self.enter_running(&calls::PROCESSOR_TYPE)?;
        let is_gpu = self.processor(&calls::PROCESSOR_TYPE, processor)? < self.machine().gpus.len();
        Ok(if is_gpu { sys::PROCESSOR_AMD_GPU } else { sys::PROCESSOR_AMD_CPU })
    }

    fn get_processor_handle_from_bdf(&self, bdf: u64) -> Reply<Handle> {
        self.enter_running(&calls::FROM_BDF)?;
        let gpu = self.machine().gpus.iter().position(|gpu| Some(gpu.bdf) == PciAddress::from_smi_bdf(bdf));
        gpu.map(Self::handle).ok_or(Status(calls::API_FAILED.cast_unsigned()))
    }

    fn get_gpu_enumeration_info(&self, gpu: Handle) -> Reply<EnumerationInfo> {
        let gpu = self.enter_gpu(&calls::ENUMERATION, gpu)?;
        let mut hip_uuid = [0; 256];
        hip_uuid[..20].copy_from_slice(format!("GPU-{:016x}", self.machine().unique_id(gpu)).as_bytes());
        let [drm_render, hsa_id, own] =
            [Machine::render_minor(gpu), self.machine().kfd_node(gpu), gpu].map(|n| n as u32);
        Ok(EnumerationInfo { drm_render, drm_card: own, hsa_id, hip_id: own, hip_uuid })
    }

    fn get_gpu_bdf_id(&self, gpu: Handle) -> Reply<u64> {
        let gpu = &self.machine().gpus[self.enter_gpu(&calls::BDF_ID, gpu)?];
        Ok(gpu.bdf.to_smi_id() | u64::from(gpu.partition) << 28)
    }

    fn topo_get_link_type(&self, from: Handle, to: Handle) -> Reply<(u64, u32)> {
        Ok(self
            .link(&calls::LINK_TYPE, from, to)?
            .map_or((0, sys::LINK_INTERNAL), |link| (link.hops, link_type(link.kind))))
    }

    fn topo_get_link_weight(&self, from: Handle, to: Handle) -> Reply<u64> {
        Ok(self.link(&calls::LINK_WEIGHT, from, to)?.map_or(0, |link| link.weight))
    }

    fn get_minmax_bandwidth_between_processors(&self, from: Handle, to: Handle) -> Reply<(u64, u64)> {
        let xgmi = self.link(&calls::BANDWIDTH, from, to)?.filter(|link| link.kind == LinkKind::Xgmi);
        xgmi.map(|link| (link.bandwidth_min, link.bandwidth_max)).ok_or(Status::NOT_SUPPORTED)
    }

    fn get_fw_info(&self, gpu: Handle) -> Reply<FirmwareInfo> {
        const RLC: u32 = 9;
        const SDMA0: u32 = 10;
        const PM: u32 = 77;
        let firmware = &self.machine().gpus[self.enter_gpu(&calls::FIRMWARE, gpu)?].firmware;
        let blocks =
            [(sys::FIRMWARE_MEC, firmware.mec), (RLC, firmware.rlc), (SDMA0, firmware.sdma), (PM, firmware.smc)];
        let mut info = FirmwareInfo { count: blocks.len() as u8, list: [Firmware::default(); 80], reserved: [0; 7] };
        info.list.iter_mut().zip(blocks).for_each(|(entry, block)| (entry.id, entry.version) = block);
        Ok(info)
    }

    fn get_gpu_fabric_info(&self, gpu: Handle, info: &mut FabricBuffer) -> Reply<()> {
        self.fabric_bytes(gpu).map(|bytes| info.0[..bytes.len()].copy_from_slice(&bytes))
    }

    fn alloc_fabric_telemetry(&self, gpu: Handle, mask: u32) -> Reply<NonNull<Telemetry>> {
        let gpu = self.enter_gpu(&calls::ALLOC_TELEMETRY, gpu)?;
        self.machine().gpus[gpu].fabric.as_ref().ok_or(Status::NOT_SUPPORTED)?;
        let buffer = Buffer::new(gpu, mask);
        let head = buffer.head();
        self.buffers.lock().push((buffer, self.process.acquire("telemetry buffer")));
        Ok(head)
    }

    unsafe fn get_fabric_telemetry_data(&self, gpu: Handle, telemetry: NonNull<Telemetry>) -> Reply<()> {
        let gpu = self.enter_gpu(&calls::FETCH_TELEMETRY, gpu)?;
        let mut buffers = self.buffers.lock();
        let position = self.buffer(&calls::FETCH_TELEMETRY, &buffers, telemetry)?;
        if buffers[position].0.gpu != gpu {
            return Err(self.misuse(&calls::FETCH_TELEMETRY, "with another GPU's telemetry", Status::INVAL));
        }
        buffers[position].0.refresh(self.process.now());
        Ok(())
    }

    unsafe fn free_fabric_telemetry(&self, gpu: Handle, telemetry: NonNull<Telemetry>) -> Reply<()> {
        let entered = self.enter_gpu(&calls::FREE_TELEMETRY, gpu);
        let mut buffers = self.buffers.lock();
        let position = self.buffer(&calls::FREE_TELEMETRY, &buffers, telemetry)?;
        self.process.release(buffers.swap_remove(position).1);
        entered.map(drop)
    }

    unsafe fn fabric_telem_id_to_string(&self, id: u64, form: NameForm) -> Reply<String> {
        if form != self.name_form() {
            return Err(self.misuse(&calls::TELEMETRY_NAME, "with another release's signature", Status::INVAL));
        }
        self.telemetry_name(id).map(owned)
    }
}
