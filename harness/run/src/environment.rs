//! The variables that a started program finds.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use crate::Error;
use crate::port::ReservedPort;

const HOST: &str = "127.0.0.1";

/// The addresses and secret through which the ranks of one run find each other. The ports are reserved while this value
/// lives.
pub struct Rendezvous {
    ranks: usize,
    gpus: usize,
    nodes: usize,
    master: ReservedPort,
    root: ReservedPort,
    secret: String,
    run_id: String,
}

impl Rendezvous {
    /// Draws two ports and a secret. `LOCAL_RANK` wraps round `gpus`, unless that is 0.
    pub fn new(ranks: usize, gpus: usize) -> Result<Self, Error> {
        let (secret, run_id) = (random()?, random()?);
        let port = || ReservedPort::reserve(run_id as u16).map_err(Error::during("reserve a port on loopback"));
        let (secret, run_id) = (format!("{secret:032x}"), format!("{run_id:032x}"));
        Ok(Self { ranks, gpus, nodes: 1, master: port()?, root: port()?, secret, run_id })
    }

    /// Spreads the ranks over so many pretend hosts, each with the next equal share of them.
    #[must_use]
    pub fn on_nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// The pretend host of a rank.
    pub fn node_of(&self, rank: usize) -> usize {
        rank / (self.ranks / self.nodes)
    }

    /// An address for `NCCL_COMM_ID`. Ranks find it in `RINGLAB_COMM_ID`.
    ///
    /// `NCCL_COMM_ID` is set only on request, as it would make all unique ids the same, and programs such as PyTorch
    /// make several communicators at once.
    pub fn comm_id(&self) -> String {
        format!("{HOST}:{}", self.root.number)
    }

    /// Gives a command the variables of one rank: torchrun's, `RINGLAB_COMM_ID` and `RINGLAB_SECRET`.
    pub fn set_rank_variables(&self, command: &mut Command, rank: usize) {
        let (node, local_ranks) = (self.node_of(rank), self.ranks / self.nodes);
        let local_rank = rank % local_ranks;
        let numbers = [
            (&["RANK", "ROLE_RANK"][..], rank),
            (&["LOCAL_RANK"], local_rank.checked_rem(self.gpus).unwrap_or(local_rank)),
            (&["WORLD_SIZE", "ROLE_WORLD_SIZE"], self.ranks),
            (&["LOCAL_WORLD_SIZE"], local_ranks),
            (&["GROUP_RANK"], node),
            (&["TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"], 0),
            (&["GROUP_WORLD_SIZE"], self.nodes),
            (&["MASTER_PORT"], self.master.number.into()),
        ];
        for (names, value) in numbers {
            command.envs(names.iter().map(|name| (name, value.to_string())));
        }
        command.env("MASTER_ADDR", HOST).env("ROLE_NAME", "default").env("TORCHELASTIC_RUN_ID", &self.run_id);
        // Nobody serves a store here, whatever an outer torchrun said: rank 0 does that itself.
        command.env("TORCHELASTIC_USE_AGENT_STORE", "False");
        command.env("RINGLAB_COMM_ID", self.comm_id()).env("RINGLAB_SECRET", &self.secret);
        command.env("NCCL_SOCKET_IFNAME", "lo").env("GLOO_SOCKET_IFNAME", "lo");
        if self.nodes > 1 {
            command.env("NCCL_HOSTID", format!("node{node}")).env("NODE_RANK", node.to_string());
        }
        set_default(command, "PYTHONUNBUFFERED", "1");
        if self.ranks > 1 {
            set_default(command, "OMP_NUM_THREADS", "1");
        }
    }
}

/// Keeps a program that is not started as a rank on loopback, unless its user has named an interface.
pub fn keep_on_loopback(command: &mut Command) {
    set_default(command, "NCCL_SOCKET_IFNAME", "lo");
    set_default(command, "GLOO_SOCKET_IFNAME", "lo");
}

/// Puts `folder` first on a command's library path, and preloads the `libraries` in it.
///
/// Only preloading overrides a program's own search path, such as PyTorch's. The user's preloads stay in front, so that
/// a profiler still sees every call.
pub fn use_libraries(command: &mut Command, folder: &Path, libraries: &[&str]) {
    let preloads = libraries.iter().map(|name| Some(folder.join(name).into()));
    set_list(command, "LD_PRELOAD", [value(command, "LD_PRELOAD")].into_iter().chain(preloads));
    put_first(command, "LD_LIBRARY_PATH", folder);
    // AddressSanitizer refuses to start behind any preloaded library.
    set_list(command, "ASAN_OPTIONS", [Some("verify_asan_link_order=0".into()), value(command, "ASAN_OPTIONS")]);
}

/// Puts a folder first in a variable that lists folders.
pub fn put_first(command: &mut Command, name: &str, folder: &Path) {
    set_list(command, name, [Some(folder.into()), value(command, name)]);
}

/// What a command would find in a variable, unless that is nothing.
fn value(command: &Command, name: &str) -> Option<OsString> {
    let own = command.get_envs().find(|(own, _)| *own == name).map(|(_, value)| value.map(OsStr::to_owned));
    own.unwrap_or_else(|| std::env::var_os(name)).filter(|value| !value.is_empty())
}

/// Sets a variable, unless the user has.
pub fn set_default(command: &mut Command, name: &str, default: &str) {
    if value(command, name).is_none() {
        command.env(name, default);
    }
}

fn set_list(command: &mut Command, name: &str, entries: impl IntoIterator<Item = Option<OsString>>) {
    command.env(name, entries.into_iter().flatten().collect::<Vec<_>>().join(OsStr::new(":")));
}

pub(crate) fn random() -> Result<u128, Error> {
    let mut bytes = [0; 16];
    let drawn = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty());
    drawn.map(|_| u128::from_le_bytes(bytes)).map_err(Error::during("draw random bytes"))
}
