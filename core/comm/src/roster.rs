//! Who the ranks of a communicator are.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;

use ringlab_base::Context;
use ringlab_base::os::Address;
use serde::{Deserialize, Serialize};

use crate::secret::first_word;
use crate::settings::HOSTID;

/// How one rank is reached.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Card {
    pub(crate) address: SocketAddr,
    pub(crate) host: u64,
    /// Names its listener for ranks of the same host.
    pub(crate) local_name: u64,
    pub(crate) shares_memory: bool,
    /// The number that its launcher gave it, or else its rank in the communicator that all the others came from.
    pub(crate) job_rank: usize,
    /// Its GPU's PCI address, as amd_smi packs it.
    pub(crate) gpu: Option<u64>,
}

/// The cards of all ranks, and which is ours.
pub(crate) struct Roster {
    pub(crate) rank: usize,
    pub(crate) cards: Vec<Card>,
    /// What a rank's [`Card::job_rank`] is, as in "rank 9 of the job".
    numbering: &'static str,
}

/// A rank as messages name it: with its number in the job too, where that is another.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    pub(crate) rank: usize,
    pub(crate) job_rank: usize,
    numbering: &'static str,
}

const OF_THE_JOB: &str = "of the job";

impl Name {
    pub(crate) fn new(rank: usize, job_rank: Option<usize>) -> Self {
        Self { rank, job_rank: job_rank.unwrap_or(rank), numbering: OF_THE_JOB }
    }

    pub(crate) fn is_renumbered(self) -> bool {
        self.rank != self.job_rank
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)?;
        if self.is_renumbered() { write!(f, " (rank {} {})", self.job_rank, self.numbering) } else { Ok(()) }
    }
}

impl Roster {
    /// The roster that a root has sent.
    pub(crate) fn new(rank: usize, cards: Vec<Card>) -> Self {
        let is_whole_job = cards.iter().enumerate().all(|(rank, card)| card.job_rank == rank);
        Self { rank, cards, numbering: if is_whole_job { "before the split" } else { OF_THE_JOB } }
    }

    /// The roster of a communicator that is split from this one.
    pub(crate) fn child(&self, rank: usize, cards: Vec<Card>) -> Self {
        Self { rank, cards, numbering: self.numbering }
    }

    pub(crate) fn own(&self) -> &Card {
        &self.cards[self.rank]
    }

    pub(crate) fn is_local(&self, peer: usize) -> bool {
        self.cards[peer].host == self.own().host
    }

    pub(crate) fn shares_memory_with(&self, peer: usize) -> bool {
        self.is_local(peer) && self.cards[peer].shares_memory && self.own().shares_memory
    }

    /// Another rank that is on this one's GPU.
    pub(crate) fn peer_on_own_gpu(&self) -> Option<usize> {
        let own = self.own().gpu?;
        (0..self.cards.len())
            .find(|&peer| peer != self.rank && self.is_local(peer) && self.cards[peer].gpu == Some(own))
    }

    pub(crate) fn name(&self, rank: usize) -> Name {
        Name { rank, job_rank: self.cards[rank].job_rank, numbering: self.numbering }
    }

    pub(crate) fn own_name(&self) -> Name {
        self.name(self.rank)
    }
}

/// The rank that a launcher gave this process, if one did.
pub(crate) fn launched_rank(context: &Context) -> Option<usize> {
    ringlab_base::os::RANK_VARIABLES.iter().find_map(|name| context.os().environment.variable(name)?.parse().ok())
}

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
