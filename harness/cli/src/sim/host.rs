//! What a simulation takes from the computer that runs it: settings, and a limit on memory.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use ringlab_base::params::{Param, has_library_prefix};
use ringlab_fake_cluster::meant_variable;

/// These variables describe this computer's own interfaces, files and job, which simulated nodes do not have.
const ABOUT_THE_HOST: [&str; 10] = [
    "NCCL_COMM_ID",
    "NCCL_CONF_FILE",
    "NCCL_DEBUG_FILE",
    "NCCL_HOSTID",
    "NCCL_IB_HCA",
    "NCCL_NET_PLUGIN",
    "NCCL_SOCKET_FAMILY",
    "NCCL_SOCKET_IFNAME",
    "NCCL_TOPO_DUMP_FILE",
    "RINGLAB_SECRET",
];

/// The variables that the simulated ranks inherit.
pub(super) fn variables() -> BTreeMap<String, String> {
    let known: Vec<_> = ringlab_comm::parameters().iter().flat_map(Param::names).collect();
    let is_inherited = |name: &str| {
        if let Some(meant) = meant_variable(name).filter(|_| has_library_prefix(name)) {
            eprintln!("warning: nothing reads {}; did you mean {meant}?", name.escape_debug());
        }
        has_library_prefix(name) && known.contains(&name) && !ABOUT_THE_HOST.contains(&name)
    };
    let all = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    all.filter(|(name, _): &(String, _)| is_inherited(name)).collect()
}

/// The least of the free memory and the limits of this process's control groups.
pub(super) fn memory_bytes() -> Option<u64> {
    let free = number_after("/proc/meminfo", "MemAvailable:").map(|kibibytes| kibibytes << 10);
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let files = Path::new(own).ancestors().map(|group| group.join("memory.max"));
    let files = files.chain(["memory/memory.limit_in_bytes".into()]);
    let caps = files.map(|file| number_after(Path::new("/sys/fs/cgroup").join(file), ""));
    caps.chain([free]).flatten().min()
}

/// What `ulimit -v` and `ulimit -d` leave. Both count what is mapped, touched or not.
pub(super) fn address_bytes() -> Option<u64> {
    let left = |(limit, used)| {
        let used_bytes = number_after("/proc/self/status", used).unwrap_or(0) << 10;
        Some(number_after("/proc/self/limits", limit)?.saturating_sub(used_bytes))
    };
    [("Max address space", "VmSize:"), ("Max data size", "VmData:")].into_iter().filter_map(left).min()
}

/// The number after `label` in a file. It is `None` also where a limit is a word, such as `max` or `unlimited`.
fn number_after(path: impl AsRef<Path>, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
