//! How much memory a run needs. The estimates are on the high side.

use ringlab_input::Invalid;

use super::limits::require;
use super::{Device, Scenario};

/// What a rank costs before it moves data, and what it keeps about each other rank.
const RANK_BYTES: u64 = 256 << 10;
const PAIR_BYTES: u64 = 256;
/// What a connection costs before it moves data, and the most that its slots and their copies in flight add.
const CONNECTION_BYTES: u64 = 24 << 10;
const SLOTS_BYTES_MAX: u64 = 8 << 20;
/// Rings and trees need about this many connections for each rank.
const PEERS_USUAL: u64 = 8;
/// Of them, so many stay within its host. Only one rank of a host has the rest.
const NEAR_PEERS_USUAL: u64 = 3;
/// What a connection for GPU buffers adds before it moves data.
const PORT_BYTES: u64 = 128 << 10;
/// The addresses that a thread's stack and heap reserve.
const THREAD_BYTES: u64 = 160 << 20;
/// The defaults of `NCCL_BUFFSIZE`, of a GPU slot between hosts, and of all of a rank's first slots within one.
const FIFO_BYTES: u64 = 512 << 10;
const GPU_SLOT_BYTES: u64 = 1 << 20;
const GPU_STEP_BYTES: u64 = 64 << 20;
const GPU_SLOTS: u64 = 8;

impl Scenario {
    /// An estimate of the memory that one run touches.
    pub fn memory_bytes(&self) -> Result<u64, Invalid> {
        let (demand, ranks) = (self.demand()?, self.ranks() as u64);
        let peers = demand.peers.max(PEERS_USUAL).min(ranks - 1);
        let slots = demand.moved_bytes.min(peers * SLOTS_BYTES_MAX);
        let mut fixed = RANK_BYTES + ranks * PAIR_BYTES + peers * CONNECTION_BYTES + slots;
        // The checker's expected values cost as much as a few more ranks' buffers.
        let mut copies = ranks + 4;
        if self.device != Device::Host {
            fixed += peers * PORT_BYTES + demand.moved_bytes.saturating_mul(2).min(2 * peers * self.port_bytes());
            copies += ranks;
        }
        let fixed = fixed.saturating_mul(ranks).saturating_mul(1 + demand.named_comms);
        Ok(demand.buffer_bytes.saturating_mul(copies).saturating_add(fixed))
    }

    /// An estimate of the addresses that one run maps. Every slot counts, whether it is ever touched or not.
    pub fn address_bytes(&self) -> Result<u64, Invalid> {
        let (demand, ranks) = (self.demand()?, self.ranks() as u64);
        let (nodes, local_ranks) = (self.nodes as u64, self.machine.gpu_count() as u64);
        let on_gpu = self.device != Device::Host;
        let is_direct = self.environment.get("NCCL_ALGO").is_some_and(|text| text.to_lowercase().contains("direct"));
        let more_peers = if is_direct || (on_gpu && nodes == 1) { ranks } else { demand.peers.saturating_sub(1) };
        let near = ranks * (NEAR_PEERS_USUAL + more_peers).min(local_ranks - 1);
        let far = ranks * more_peers.min(ranks - local_ranks) + nodes * PEERS_USUAL.min(2 * (nodes - 1));
        // Within a host, both ends of a connection have the same slots.
        let end = self.size("NCCL_BUFFSIZE").unwrap_or(FIFO_BYTES) + CONNECTION_BYTES;
        let end = if on_gpu { 2 * end + self.port_bytes() } else { end };
        let ends = (near + 2 * far) * (1 + demand.named_comms);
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
                "the simulation cannot fit in memory: its {ranks} ranks need about {needed} MiB{of_what}, and the limit \
                 is the {available} MiB that are available; use fewer nodes or fewer bytes"
            )
        })
    }

    /// The slots at one end of a connection for GPU buffers.
    fn port_bytes(&self) -> u64 {
        let share = || (GPU_STEP_BYTES / (self.ranks() as u64 - 1).max(1)).next_multiple_of(GPU_SLOT_BYTES);
        match self.size("RINGLAB_GPU_SLOT_BYTES") {
            None if self.nodes == 1 => (2 * share()).max(SLOTS_BYTES_MAX),
            given => GPU_SLOTS * given.unwrap_or(GPU_SLOT_BYTES),
        }
    }

    /// A variable that holds a size which the core would accept.
    fn size(&self, name: &str) -> Option<u64> {
        let text = self.environment.get(name)?.trim();
        let bytes = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
        bytes.ok().filter(|bytes| (1..=1 << 30).contains(bytes))
    }
}
