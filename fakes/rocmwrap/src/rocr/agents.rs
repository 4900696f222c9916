//! ROCr's agents, with their instruction sets and memory pools: one for each NUMA node, and then one for each GPU.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use ringlab_fake_machine::description::Gpu;
use ringlab_fake_machine::{CValue, Call, Machine};
use ringlab_rocmwrap::rocr::*;

use super::{Visit, store};
use crate::{FakeRocm, calls};

const ERROR_INVALID_AGENT: Status = 0x1004;
const ERROR_INVALID_ISA: Status = 0x100f;
const ERROR_INVALID_MEMORY_POOL: Status = 40;

/// A handle is one of these bases plus a KFD node. The pools of a node use successive multiples of `POOL`.
const AGENT: u64 = 1 << 32;
const ISA: u64 = 2 << 32;
const POOL: u64 = 1 << 40;

const KERNEL_ARGUMENTS: u32 = 1;
const FINE: u32 = 2;
const COARSE: u32 = 4;
/// The flags of each pool of an agent. A GPU's last pool is its local data store, which has no flags.
const CPU_POOLS: [u32; 3] = [FINE, KERNEL_ARGUMENTS | FINE, COARSE];
const GPU_POOLS: [u32; 2] = [COARSE, 0];

#[derive(Clone, Copy)]
enum Agent<'a> {
    Cpu(usize),
    Gpu(usize, &'a Gpu),
}

#[allow(clippy::undocumented_unsafe_blocks, reason = "answers go where the C contract says that there is room")]
impl FakeRocm {
    fn nodes(&self) -> impl Iterator<Item = u64> {
        let machine = self.process().machine();
        let gpus = self.agent_gpus().iter().map(|&gpu| machine.kfd_node(gpu));
        (0..machine.numa_nodes.len()).chain(gpus).map(|node| node as u64)
    }

    fn agent(&self, handle: u64, base: u64, otherwise: Status) -> Result<Agent<'_>, Status> {
        let machine = self.process().machine();
        let node = self.nodes().find(|node| base + node == handle).ok_or(otherwise)? as usize;
        let gpu = node.checked_sub(machine.numa_nodes.len());
        Ok(gpu.map_or(Agent::Cpu(node), |gpu| Agent::Gpu(gpu, &machine.gpus[gpu])))
    }

    /// Serves a query. An attribute with no answer is refused as ROCr refuses one that it does not know.
    unsafe fn serve_query(
        &self,
        call: &Call,
        (attribute, value): (c_int, *mut c_void),
        answer: impl FnOnce() -> Result<Option<CValue>, Status>,
    ) -> Status {
        self.serve_started(call, || {
            let Some(answer) = answer()? else {
                self.process().unmodelled(format_args!("{} with attribute {attribute:#x}", call.name()));
                return Err(ERROR_INVALID_ARGUMENT);
            };
            unsafe { store(value, answer) }
        })
    }

    pub(crate) unsafe fn hsa_status_string(&self, status: Status, text: *mut *const c_char) -> Status {
        static NAMES: LazyLock<Vec<(CString, Status)>> = LazyLock::new(|| {
            let further = [
                ("HSA_STATUS_SUCCESS", SUCCESS),
                ("HSA_STATUS_INFO_BREAK", 1),
                ("HSA_STATUS_ERROR_INVALID_MEMORY_POOL", ERROR_INVALID_MEMORY_POOL),
                ("HSA_STATUS_ERROR_NOT_SUPPORTED", super::ERROR_NOT_SUPPORTED),
                ("HSA_STATUS_ERROR_INVALID_ISA", ERROR_INVALID_ISA),
            ];
            STATUSES.iter().chain(&further).filter_map(|&(name, code)| Some((CString::new(name).ok()?, code))).collect()
        });
        self.serve_always(&calls::hsa_status_string, || {
            let (name, _) = NAMES.iter().find(|(_, own)| *own == status).ok_or(ERROR_INVALID_ARGUMENT)?;
            unsafe { store(text, name.as_ptr() as usize) }
        })
    }

    pub(crate) unsafe fn hsa_iterate_agents(&self, visit: Visit, data: *mut c_void) -> Status {
        let agents = self.nodes().map(|node| AGENT + node);
        self.serve_started(&calls::hsa_iterate_agents, || unsafe { iterate(agents, visit, data) })
    }

    pub(crate) unsafe fn hsa_agent_iterate_isas(&self, agent: u64, visit: Visit, data: *mut c_void) -> Status {
        self.serve_started(&calls::hsa_agent_iterate_isas, || {
            let is_gpu = matches!(self.agent(agent, AGENT, ERROR_INVALID_AGENT)?, Agent::Gpu(..));
            unsafe { iterate(is_gpu.then(|| agent - AGENT + ISA), visit, data) }
        })
    }

    pub(crate) unsafe fn hsa_amd_agent_iterate_memory_pools(
        &self,
        agent: u64,
        visit: Visit,
        data: *mut c_void,
    ) -> Status {
        self.serve_started(&calls::hsa_amd_agent_iterate_memory_pools, || {
            let count = self.agent(agent, AGENT, ERROR_INVALID_AGENT)?.pools().len() as u64;
            unsafe { iterate((1..=count).map(|number| number * POOL + agent - AGENT), visit, data) }
        })
    }

    pub(crate) unsafe fn hsa_agent_get_info(&self, agent: u64, attribute: c_int, value: *mut c_void) -> Status {
        let answer = || Ok(self.about_agent(self.agent(agent, AGENT, ERROR_INVALID_AGENT)?, agent - AGENT, attribute));
        unsafe { self.serve_query(&calls::hsa_agent_get_info, (attribute, value), answer) }
    }

    pub(crate) unsafe fn hsa_isa_get_info_alt(&self, isa: u64, attribute: c_int, value: *mut c_void) -> Status {
        let answer = || match self.agent(isa, ISA, ERROR_INVALID_ISA)? {
            Agent::Cpu(_) => Err(ERROR_INVALID_ISA),
            Agent::Gpu(_, gpu) => Ok(about_isa(gpu, attribute)),
        };
        unsafe { self.serve_query(&calls::hsa_isa_get_info_alt, (attribute, value), answer) }
    }

    pub(crate) unsafe fn hsa_amd_memory_pool_get_info(
        &self,
        pool: u64,
        attribute: c_int,
        value: *mut c_void,
    ) -> Status {
        let answer = || {
            let agent = self.agent(pool % POOL, 0, ERROR_INVALID_MEMORY_POOL)?;
            let flags = agent.pools().get(((pool / POOL) as usize).wrapping_sub(1)).ok_or(ERROR_INVALID_MEMORY_POOL)?;
            Ok(about_pool(self.process().machine(), agent, *flags, attribute))
        };
        unsafe { self.serve_query(&calls::hsa_amd_memory_pool_get_info, (attribute, value), answer) }
    }

    /// The numbers are those of `hsa_agent_info_t` and `hsa_amd_agent_info_t`.
    fn about_agent(&self, agent: Agent<'_>, node: u64, attribute: c_int) -> Option<CValue> {
        let machine = self.process().machine();
        let (index, gpu, numa) = match agent {
            Agent::Cpu(numa) => (0, None, numa),
            Agent::Gpu(index, gpu) => (index, Some(gpu), gpu.numa),
        };
        // A CPU agent answers 0 for attributes that only a GPU has.
        let number = |of: &dyn Fn(&Gpu) -> u32| CValue::from(gpu.map_or(0, of));
        let fixed = |value: u32| gpu.map_or(0, |_| value);
        Some(match attribute {
            0x0 => CValue::text(64, gpu.map_or(&machine.cpu.name, |gpu| &gpu.architecture)), // name
            0x1 => CValue::text(64, gpu.map_or("CPU", |_| "AMD")),                           // vendor
            0x2 | 0x11 => fixed(1).into(),         // dispatches kernels; is a GPU
            0x3 => 1u32.into(),                    // large machine model
            0x4 => (1 - fixed(1)).into(),          // full profile, or base
            0x5 => 2u32.into(),                    // rounds to nearest
            0x6 => number(&|gpu| gpu.wavefront),   // wavefront
            0x7 => [fixed(1024) as u16; 3].into(), // sides of a workgroup
            0x8 => fixed(1024).into(),             // its size
            0x9 => [fixed(u32::MAX); 3].into(),    // sides of a grid
            0xa => fixed(u32::MAX).into(),         // its size
            0xb => fixed(32).into(),               // barriers
            0xc => fixed(128).into(),              // queues
            0xd => fixed(64).into(),               // the smallest
            0xe => fixed(131_072).into(),          // the largest
            0xf | 0xa012 | 0xa110 => 0u32.into(),  // shared queues; revision; no IOMMU v2
            0x10 | 0xa004 => (node as u32).into(), // node
            0x12 => [32_768, fixed(Gpu::L2_BYTES), 0, 0].into(), // caches
            0x13 => gpu.map_or(0, |_| ISA + node).into(), // instruction set
            0x15 | 0x16 => 1u16.into(),            // HSA 1.1
            0x18 => gpu.is_some().into(),          // fast 16-bit floats
            0xa000 => number(&|gpu| gpu.device_id.into()), // chip
            0xa001 => 64u32.into(),                // cache line
            0xa002 | 0xa014 => gpu.map_or(machine.numa_nodes[numa].cpu_count() as u32, |gpu| gpu.compute_units).into(),
            0xa003 => number(&|gpu| gpu.sensors.clock_mhz),     // clock
            0xa005 => gpu.map_or(1u32, |_| 4).into(),           // watch points
            0xa006 => number(&|gpu| gpu.bdf.location().into()), // PCI address
            0xa007 => number(&Gpu::memory_bus_bits),            // memory bus
            0xa008 => number(&|gpu| gpu.sensors.memory_clock_mhz), // memory clock
            0xa009 => CValue::text(64, gpu.map_or(&machine.cpu.name, |gpu| &gpu.name)), // product
            0xa00a => number(&Gpu::waves_per_unit),             // waves in a compute unit
            0xa00b => number(&Gpu::simds_per_unit),             // its SIMDs
            0xa00c => number(&Gpu::shader_arrays),              // shader engines
            0xa00d => fixed(1).into(),                          // arrays in each
            0xa00f => number(&|gpu| gpu.bdf.domain()),          // PCI domain
            0xa010 => false.into(),                             // cooperative queues
            0xa011 => {
                let uuid = gpu.map_or("CPU-XX".into(), |_| crate::visible::uuid(machine, index));
                CValue::text(uuid.len() + 1, &uuid)
            }
            0xa013 => gpu.is_none_or(|gpu| !gpu.needs_flush).into(), // the host uses its memory directly
            0xa015 => gpu?.memory.saturating_sub(self.gpu().used_bytes(index)).into(), // free memory
            0xa108 => number(&|gpu| gpu.firmware.mec as u32),        // packet processor's firmware
            0xa109 => number(&|gpu| gpu.firmware.sdma as u32),       // copy engines' firmware
            0xa111 => number(&|gpu| gpu.dies),                       // accelerator dies
            0xa112 => fixed(Machine::kfd_id(index) as u32).into(),   // KFD's id
            0xa113 => gpu.map_or(0, |_| AGENT + numa as u64).into(), // nearest processor
            0xa114 => u64::from(gpu.is_some_and(|gpu| gpu.integrated)).into(), // is an APU
            _ => return None,
        })
    }
}

impl Agent<'_> {
    fn pools(self) -> &'static [u32] {
        if matches!(self, Self::Cpu(_)) { &CPU_POOLS } else { &GPU_POOLS }
    }
}

/// The numbers are those of `hsa_isa_info_t`.
fn about_isa(gpu: &Gpu, attribute: c_int) -> Option<CValue> {
    let name = format!("amdgcn-amd-amdhsa--{}", gpu.full_architecture());
    Some(match attribute {
        0 => (name.len() as u32 + 1).into(),
        1 => CValue::text(name.len() + 1, &name),
        5 => [false, true].into(),            // the large machine model
        6 => [true, false].into(),            // the base profile
        7 | 8 => [false, false, true].into(), // rounds to nearest
        9 => true.into(),                     // fast 16-bit floats
        12 => [1024u16; 3].into(),            // sides of a workgroup
        13 => 1024u32.into(),                 // its size
        14 => [u32::MAX; 3].into(),           // sides of a grid
        16 => u64::MAX.into(),                // its size
        17 => 32u32.into(),                   // barriers
        _ => return None,
    })
}

/// The numbers are those of `hsa_amd_memory_pool_info_t`.
fn about_pool(machine: &Machine, agent: Agent<'_>, flags: u32, attribute: c_int) -> Option<CValue> {
    let is_global = flags != 0;
    let (bytes, is_gpu) = match agent {
        Agent::Cpu(numa) => (machine.numa_nodes[numa].memory, false),
        Agent::Gpu(_, gpu) => (if is_global { gpu.memory } else { Gpu::LOCAL_BYTES.into() }, true),
    };
    let if_global = |value: u64| CValue::from(if is_global { value } else { 0 });
    Some(match attribute {
        0 => if is_global { 0u32 } else { 3 }.into(), // segment
        1 => flags.into(),
        2 => bytes.into(),
        5 => is_global.into(),          // can be allocated from
        6 | 7 | 18 => if_global(4096),  // granule, alignment and the granule to prefer
        15 => (!is_gpu).into(),         // every agent can use it
        16 => if_global(bytes),         // the largest allocation
        17 => u32::from(is_gpu).into(), // where it lies
        _ => return None,
    })
}

/// Calls `visit` with each handle. It stops at the first status other than success, and returns that status.
///
/// # Safety
/// `visit` may be called with `data`.
unsafe fn iterate(handles: impl IntoIterator<Item = u64>, visit: Visit, data: *mut c_void) -> Result<(), Status> {
    let visit = visit.ok_or(ERROR_INVALID_ARGUMENT)?;
    // SAFETY: the caller guarantees that `visit` may be called with `data`.
    handles
        .into_iter()
        .map(|handle| unsafe { visit(handle, data) })
        .find(|&status| status != SUCCESS)
        .map_or(Ok(()), Err)
}
