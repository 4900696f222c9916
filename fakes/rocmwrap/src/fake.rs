//! One process's ROCm.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::{Mutex, MutexGuard};
use ringlab_base::os::Environment;
use ringlab_base::{Context, Error, Result};
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{HdpRegister, Process, Resource};
use ringlab_gpu::GpuRuntime;
use ringlab_rocmwrap::{Rocm, Seams, hip};

use crate::descriptors::Descriptors;
use crate::physical::PhysicalMemory;
use crate::visible;

/// Stands for the reduction kernels. The fake takes any image that starts as an ELF file or an offload bundle does.
pub const CODE_OBJECT: &[u8] = b"\x7fELF and no more than that";

/// The core's HIP runtime, on a new fake of the process's ROCm.
///
/// # Panics
/// If the machine has no HIP, or a fault keeps it from starting. [`FakeRocm::start`] gives the error instead.
pub fn runtime(process: &Process, context: &Context) -> Arc<dyn GpuRuntime> {
    FakeRocm::new(process, &*context.os().environment).start(context).expect("the fake HIP starts")
}

/// HIP and ROCr for one process. Clones share their state.
#[derive(Clone)]
pub struct FakeRocm(Arc<Shared>);

struct Shared {
    gpu: FakeGpu,
    agents: Vec<usize>,
    visible: Vec<usize>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    threads: HashMap<ThreadId, PerThread>,
    /// Whether HIP has been called. Any HIP call starts ROCr, and HIP never shuts ROCr down.
    pub(crate) hip_has_started: bool,
    /// One ledger entry for each `hsa_init` that has no matching `hsa_shut_down` yet.
    pub(crate) rocr_references: Vec<Resource>,
    /// The GPU that each module is loaded on.
    pub(crate) modules: BTreeMap<hip::Handle, (usize, Resource)>,
    /// The flags and the priority of each stream that HIP made.
    pub(crate) streams: BTreeMap<hip::Handle, (hip::c_uint, hip::c_int)>,
    pub(crate) events: BTreeMap<hip::Handle, crate::hip::Event>,
    /// What `hipSetDeviceFlags` set, by GPU.
    pub(crate) device_flags: BTreeMap<usize, hip::c_uint>,
    pub(crate) graphs: crate::hip::Graphs,
    /// The flags of each live allocation that `hipExtMallocWithFlags` made, by address.
    pub(crate) allocation_flags: BTreeMap<usize, hip::c_uint>,
    pub(crate) physical: PhysicalMemory,
    /// Present only after [`FakeRocm::use_real_descriptors`].
    pub(crate) descriptors: Option<Descriptors>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct PerThread {
    pub(crate) device: hip::c_int,
    pub(crate) last_error: hip::Status,
    /// The status of the last call, whatever it was.
    pub(crate) last_status: hip::Status,
    /// A `hipStreamCaptureMode`, which starts as the global mode.
    pub(crate) capture_mode: hip::c_int,
}

impl State {
    pub(crate) fn thread(&mut self) -> &mut PerThread {
        self.threads.entry(thread::current().id()).or_default()
    }
}

impl FakeRocm {
    /// The libraries as the process would find them. The visible-device variables are read now.
    pub fn new(process: &Process, environment: &dyn Environment) -> Self {
        let agents = visible::for_rocr(process.machine(), environment);
        let visible = visible::for_hip(process.machine(), environment, &agents);
        Self(Arc::new(Shared { gpu: FakeGpu::new(process), agents, visible, state: Mutex::default() }))
    }

    /// The seams that the machine has installed.
    pub fn seams(&self) -> Option<Seams> {
        let software = &self.process().machine().software;
        let rocr = software.rocr.installed.then(|| Arc::new(self.clone()) as _);
        software.hip.installed.then(|| Seams { hip: Arc::new(self.clone()), rocr, code_object: Some(CODE_OBJECT) })
    }

    /// The core's HIP runtime, on this fake.
    pub fn start(&self, context: &Context) -> Result<Arc<dyn GpuRuntime>> {
        let seams = self.seams().ok_or_else(|| Error::system("cannot load HIP", "the machine has none"))?;
        Ok(Arc::new(Rocm::new(context, seams)?))
    }

    /// The fake GPUs behind the libraries. Their streams have to be [driven](FakeGpu::drive).
    pub fn gpu(&self) -> &FakeGpu {
        &self.0.gpu
    }

    /// The process that this fake serves.
    pub fn process(&self) -> &Process {
        self.0.gpu.process()
    }

    /// The machine's number for each of HIP's devices.
    pub fn visible_gpus(&self) -> &[usize] {
        &self.0.visible
    }

    /// Returns the calling thread's last error without clearing it.
    pub fn last_error(&self) -> hip::Status {
        self.state().thread().last_error
    }

    /// The flags with which `hipExtMallocWithFlags` made the allocation that starts at `address`, if it did.
    pub fn allocation_flags(&self, address: usize) -> Option<hip::c_uint> {
        self.state().allocation_flags.get(&address).copied()
    }

    /// The machine's number for each of ROCr's GPU agents.
    pub(crate) fn agent_gpus(&self) -> &[usize] {
        &self.0.agents
    }

    pub(crate) fn hdp_register(&self, device: usize) -> *mut u32 {
        HdpRegister::of(self.process(), self.0.visible[device]).as_ptr()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}
