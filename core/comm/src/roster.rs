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
    /// Its rank in the communicator that all the others were split from.
    pub(crate) first_rank: usize,
}

/// The cards of all ranks, and which is ours.
pub(crate) struct Roster {
    pub(crate) rank: usize,
    pub(crate) cards: Vec<Card>,
}

impl Roster {
    pub(crate) fn own(&self) -> &Card {
        &self.cards[self.rank]
    }

    pub(crate) fn is_local(&self, peer: usize) -> bool {
        self.cards[peer].host == self.own().host
    }

    pub(crate) fn shares_memory_with(&self, peer: usize) -> bool {
        self.is_local(peer) && self.cards[peer].shares_memory && self.own().shares_memory
    }

    /// A rank as messages name it: with the number that its launcher knows too, where a split has changed it.
    pub(crate) fn name(&self, rank: usize) -> impl fmt::Display + use<> {
        let first = self.cards[rank].first_rank;
        fmt::from_fn(move |f| match first == rank {
            true => write!(f, "rank {rank}"),
            false => write!(f, "rank {rank} (rank {first} before the split)"),
        })
    }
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
