//! How much memory a run needs. The estimates are on the high side.

use ringlab_input::Invalid;

use super::limits::require;
use super::{Action, Device, Scenario, Step};
use crate::platform::SEPARATE_RANKS_MAX;

/// The memory that a rank uses before it moves data, and the memory that it keeps for each other rank unless all share
/// the root's table. The communicators of a split have tables of their own.
const RANK_BYTES: u64 = 128 << 10;
const PAIR_BYTES: u64 = 256;
/// The memory that a connection uses before it moves data, and the most that its slots and their in-flight copies add.
const CONNECTION_BYTES: u64 = 24 << 10;
const SLOTS_BYTES_MAX: u64 = 8 << 20;
/// Rings and trees need about this many connections for each rank.
const PEERS_USUAL: u64 = 8;
/// About this many of a rank's usual connections stay within its host. Only one rank per host has the others.
const NEAR_PEERS_USUAL: u64 = 3;
/// The extra memory that a connection for GPU buffers uses before it moves data.
const GPU_CONNECTION_BYTES: u64 = 128 << 10;
/// The address space that a thread's stack and heap reserve.
const THREAD_BYTES: u64 = 160 << 20;
/// Default sizes: `NCCL_BUFFSIZE`, one GPU slot between hosts, and the sum of a rank's first GPU slots within a host.
const FIFO_BYTES: u64 = 512 << 10;
const GPU_SLOT_BYTES: u64 = 1 << 20;
const GPU_STEP_BYTES: u64 = 64 << 20;
const GPU_SLOTS: u64 = 8;

impl Scenario {
    /// An estimate of the memory that one run touches.
    pub fn memory_bytes(&self) -> Result<u64, Invalid> {
        let (requirements, ranks) = (self.requirements()?, self.ranks() as u64);
        let peers = requirements.peers.max(PEERS_USUAL).min(ranks - 1);
        let slots = requirements.moved_bytes.min(peers * SLOTS_BYTES_MAX);
        let is_plain = |step: &Step| !matches!(step.action, Action::OneSided(_)) && step.children(0).is_none();
        let shares_tables = self.ranks() > SEPARATE_RANKS_MAX && self.steps.iter().all(is_plain);
        let mut fixed =
            RANK_BYTES + ranks * if shares_tables { 1 } else { PAIR_BYTES } + peers * CONNECTION_BYTES + slots;
        // The checker's expected values cost as much as a few more ranks' buffers.
        let mut copies = ranks + 4;
        if self.device != Device::Host {
            fixed += peers * GPU_CONNECTION_BYTES
                + requirements.moved_bytes.saturating_mul(2).min(2 * peers * self.gpu_slots_bytes());
            copies += ranks;
        }
        let fixed = fixed.saturating_mul(ranks).saturating_mul(1 + requirements.named_comms);
        Ok(requirements.buffer_bytes.saturating_mul(copies).saturating_add(fixed))
    }

    /// An estimate of the address space that one run maps. Every slot counts, even if it is never touched.
    pub fn address_bytes(&self) -> Result<u64, Invalid> {
        let (requirements, ranks) = (self.requirements()?, self.ranks() as u64);
        let (nodes, local_ranks) = (self.nodes as u64, self.machine.gpu_count() as u64);
        let on_gpu = self.device != Device::Host;
        let is_direct = self.environment.get("NCCL_ALGO").is_some_and(|text| text.to_lowercase().contains("direct"));
        let more_peers = if is_direct || (on_gpu && nodes == 1) { ranks } else { requirements.peers.saturating_sub(1) };
        let near = ranks * (NEAR_PEERS_USUAL + more_peers).min(local_ranks - 1);
        let far = ranks * more_peers.min(ranks - local_ranks) + nodes * PEERS_USUAL.min(2 * (nodes - 1));
        // Within a host, the two ends of a connection share their slots, so such a connection counts once.
        let end = self.size("NCCL_BUFFSIZE").unwrap_or(FIFO_BYTES) + CONNECTION_BYTES;
        let end = if on_gpu { 2 * end + self.gpu_slots_bytes() } else { end };
        let ends = (near + 2 * far) * (1 + requirements.named_comms);
        Ok(ends.saturating_mul(end).saturating_add(self.memory_bytes()?).saturating_add(THREAD_BYTES))
    }

    /// Refuses a scenario that needs more memory than this.
    pub fn check_fits(&self, available_bytes: u64) -> Result<(), Invalid> {
        self.compare(self.memory_bytes()?, available_bytes, "")
    }

    pub(super) fn check_can_be_mapped(&self, available_bytes: u64) -> Result<(), Invalid> {
        self.compare(self.address_bytes()?, available_bytes, " of address space")
    }

    fn compare(&self, needed_bytes: u64, available_bytes: u64, of_what: &str) -> Result<(), Invalid> {
        require(needed_bytes <= available_bytes, || {
            let (needed, available, ranks) = (needed_bytes.div_ceil(1 << 20), available_bytes >> 20, self.ranks());
            format!(
                "the simulation cannot fit in memory: its {ranks} ranks need about {needed} MiB{of_what}, and the \
                 limit is the {available} MiB that are available; use fewer nodes or fewer bytes"
            )
        })
    }

    /// The total size of the slots at one end of a connection for GPU buffers.
    fn gpu_slots_bytes(&self) -> u64 {
        let share = || (GPU_STEP_BYTES / (self.ranks() as u64 - 1).max(1)).next_multiple_of(GPU_SLOT_BYTES);
        match self.size("RINGLAB_GPU_SLOT_BYTES") {
            None if self.nodes == 1 => (2 * share()).max(SLOTS_BYTES_MAX),
            given => GPU_SLOTS * given.unwrap_or(GPU_SLOT_BYTES),
        }
    }

    /// Reads a size from an environment variable, if the core would accept the value.
    fn size(&self, name: &str) -> Option<u64> {
        let text = self.environment.get(name)?.trim();
        let bytes = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
        bytes.ok().filter(|bytes| (1..=1 << 30).contains(bytes))
    }
}
