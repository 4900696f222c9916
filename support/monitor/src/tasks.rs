//! Whether any thread of this process might still make a call.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use crate::process::Process;
use crate::python::{self, Role};

/// The names of threads of PyTorch and jemalloc that never call the library, and never wake a thread that might.
const BYSTANDERS: [&str; 4] = ["pt_tcpstore", "pt_nccl_", "pt_nccl2", "jemalloc"];

/// How a thread that is in no call of the library is spending its time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    /// It runs, or waits for time or for something outside the process.
    Active,
    /// It waits with no limit for another thread of the process to wake it.
    Parked,
    /// It waits for another thread to end.
    Joining,
}

fn read(thread: i32, file: &str) -> String {
    fs::read_to_string(format!("/proc/self/task/{thread}/{file}")).unwrap_or_default()
}

/// The name of a thread, if it has another than the main thread, from which threads inherit theirs.
fn own_name(thread: i32) -> String {
    Some(read(thread, "comm"))
        .filter(|name| *name != read(std::process::id().cast_signed(), "comm"))
        .unwrap_or_default()
}

/// Whether ringlab has started the thread.
pub(crate) fn is_ringlabs(thread: i32) -> bool {
    own_name(thread).starts_with("ringlab")
}

/// Reads the system call that a thread is in. Where the system does not tell, the thread counts as active.
fn wait_of(thread: i32, all: &[i32]) -> Wait {
    let text = read(thread, "syscall");
    let mut words = text.split_whitespace();
    let is_futex = words.next().and_then(|number| number.parse().ok()) == Some(libc::SYS_futex);
    let arguments: Vec<_> = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok()).collect();
    let (true, &[_, operation, value, 0, ..]) = (is_futex, &arguments[..]) else { return Wait::Active };
    match operation as i32 {
        operation if ![libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET].contains(&(operation & libc::FUTEX_CMD_MASK)) => {
            Wait::Active
        }
        operation if operation & libc::FUTEX_PRIVATE_FLAG != 0 => Wait::Parked,
        // The C library's `pthread_join` waits on a word that holds the other thread's id.
        _ if all.contains(&(value as i32)) => Wait::Joining,
        _ => Wait::Active,
    }
}

/// Describes the threads if none of them can make a call before another rank does something. If two looks give the same
/// text, no thread has run between them.
pub(crate) fn all_blocked(process: &Process) -> Option<String> {
    let entries =
        fs::read_dir("/proc/self/task").ok()?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let all: Vec<i32> = entries.collect();
    let (known, mut description, mut others) = (process.threads.lock().clone(), String::new(), Vec::new());
    for &id in &all {
        let name = own_name(id);
        match known.iter().find(|thread| thread.id.load(Relaxed) == id && thread.is_blocked.load(Relaxed)) {
            _ if name.starts_with("ringlab") || BYSTANDERS.iter().any(|start| name.starts_with(start)) => {}
            Some(thread) => description += &format!("{id} in call {}\n", thread.calls.load(Relaxed)),
            None => others.push((id, name.starts_with("cuda"), wait_of(id, &all))),
        }
    }
    let roles = if others.is_empty() { None } else { python::roles(others.iter().map(|other| other.0).collect()) };
    let (mut is_one_parked, mut can_one_wake) = (false, false);
    for (position, &(id, is_drivers, wait)) in others.iter().enumerate() {
        let role = roles.as_ref().map(|roles| roles[position]);
        match wait {
            _ if role == Some(Role::Harmless) => {}
            _ if is_drivers || role == Some(Role::Native) => can_one_wake |= wait == Wait::Active,
            Wait::Active => return None,
            Wait::Joining => {}
            Wait::Parked => {
                is_one_parked = true;
                let status = read(id, "status");
                description.extend(status.lines().filter(|line| line.starts_with("voluntary_ctxt_switches")));
            }
        }
    }
    (!(is_one_parked && can_one_wake)).then_some(description)
}
