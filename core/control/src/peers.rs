//! Who the ranks of a communicator are.

use std::any::Any;
use std::fmt;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use ringlab_base::Context;
use ringlab_base::os::Address;
use serde::{Deserialize, Serialize};

use crate::secret::first_word;
use crate::settings::HOSTID;

/// What every rank knows of each other one: NCCL's `ncclPeerInfo`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PeerInfo {
    /// Where the rank listens for ranks of other hosts.
    pub address: SocketAddr,
    /// Equal for ranks of one host.
    pub host: u64,
    /// Names the rank's listener for ranks of the same host.
    pub(crate) local_name: u64,
    /// Whether the rank may use shared memory.
    pub shares_memory: bool,
    /// The number that the rank's launcher gave it, or else its rank in the communicator that all the others came from.
    pub job_rank: usize,
    /// The PCI address of the rank's GPU, as amd_smi packs it.
    pub gpu: Option<u64>,
}

/// Every rank's [`PeerInfo`]. The ranks in the root's process share one.
pub struct PeerTable {
    infos: Vec<PeerInfo>,
    is_whole_job: bool,
    derived: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl PeerTable {
    pub(crate) fn new(infos: Vec<PeerInfo>) -> Arc<Self> {
        let is_whole_job = infos.iter().enumerate().all(|(rank, info)| info.job_rank == rank);
        Arc::new(Self { infos, is_whole_job, derived: OnceLock::new() })
    }

    /// What the engine works out from the table, which is done once for all who share it.
    ///
    /// # Panics
    /// If an earlier call gave another type.
    pub fn derived<T: Any + Send + Sync>(&self, derive: impl FnOnce(&[PeerInfo]) -> T) -> &T {
        self.derived.get_or_init(|| Box::new(derive(self))).downcast_ref().expect("a table has one derived type")
    }
}

impl Deref for PeerTable {
    type Target = [PeerInfo];

    fn deref(&self) -> &[PeerInfo] {
        &self.infos
    }
}

/// All ranks of a communicator, and which is this one.
pub struct Peers {
    /// This rank.
    pub rank: usize,
    /// By rank.
    pub infos: Arc<PeerTable>,
    /// What a rank's [`PeerInfo::job_rank`] is, as in "rank 9 of the job".
    numbering: &'static str,
}

/// A rank as messages name it: with its number in the job too, where that is another.
#[derive(Clone, Copy)]
pub struct RankName {
    /// The number in the communicator.
    pub rank: usize,
    /// The number in the job.
    pub job_rank: usize,
    numbering: &'static str,
}

const OF_THE_JOB: &str = "of the job";

impl RankName {
    /// A rank whose number in the job is the same, unless one is given.
    pub fn new(rank: usize, job_rank: Option<usize>) -> Self {
        Self { rank, job_rank: job_rank.unwrap_or(rank), numbering: OF_THE_JOB }
    }

    /// Whether the two numbers differ.
    pub fn is_renumbered(self) -> bool {
        self.rank != self.job_rank
    }
}

impl fmt::Display for RankName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)?;
        if self.is_renumbered() { write!(f, " (rank {} {})", self.job_rank, self.numbering) } else { Ok(()) }
    }
}

impl Peers {
    /// The ranks that a root has listed.
    pub(crate) fn new(rank: usize, infos: Arc<PeerTable>) -> Self {
        Self { rank, numbering: if infos.is_whole_job { "before the split" } else { OF_THE_JOB }, infos }
    }

    /// The ranks of a communicator that is split from this one.
    pub fn child(&self, rank: usize, infos: Vec<PeerInfo>) -> Self {
        Self { rank, infos: PeerTable::new(infos), numbering: self.numbering }
    }

    /// This rank's own entry.
    pub fn own(&self) -> &PeerInfo {
        &self.infos[self.rank]
    }

    /// Whether a peer is on this rank's host.
    pub fn is_local(&self, peer: usize) -> bool {
        self.infos[peer].host == self.own().host
    }

    /// Whether a connection to a peer may lie in shared memory.
    pub fn shares_memory_with(&self, peer: usize) -> bool {
        self.is_local(peer) && self.infos[peer].shares_memory && self.own().shares_memory
    }

    /// Another rank that is on this one's GPU.
    pub fn peer_on_own_gpu(&self) -> Option<usize> {
        let own = self.own().gpu?;
        (0..self.infos.len())
            .find(|&peer| peer != self.rank && self.is_local(peer) && self.infos[peer].gpu == Some(own))
    }

    /// How messages name a rank.
    pub fn name(&self, rank: usize) -> RankName {
        RankName { rank, job_rank: self.infos[rank].job_rank, numbering: self.numbering }
    }

    /// How messages name this rank.
    pub fn own_name(&self) -> RankName {
        self.name(self.rank)
    }
}

/// The rank that a launcher gave this process, if one did.
pub fn launched_rank(context: &Context) -> Option<usize> {
    ringlab_base::os::RANK_VARIABLES.iter().find_map(|name| context.os().environment.variable(name)?.parse().ok())
}

/// The abstract socket of this name.
pub(crate) fn local_address(name: u64) -> Address {
    Address::Local(format!("ringlab-{name:016x}"))
}

/// Equal for processes that can reach each other's abstract Unix sockets, and so can share memory.
pub(crate) fn host_identity(context: &Context) -> u64 {
    let os = context.os();
    let mut hasher = blake3::Hasher::new();
    hasher.update(context.text(&HOSTID).unwrap_or_else(|| os.environment.host_name()).as_bytes());
    // Host names repeat across containers and clones. Where these two are unreadable, the name has to do.
    hasher.update(&os.files.read(Path::new("/proc/sys/kernel/random/boot_id"), 64).unwrap_or_default());
    let namespace = os.files.read_link(Path::new("/proc/self/ns/net")).unwrap_or_default();
    hasher.update(namespace.as_os_str().as_encoded_bytes());
    first_word(hasher.finalize())
}
