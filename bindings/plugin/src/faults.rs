//! `RINGLAB_FAULTS`: the fault plan of a real process, where a delay sleeps and a crash kills.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::ErrorKind;
use ringlab_base::os::RANK_VARIABLES;
use ringlab_fake_lab::{Call, Fault, Process};
use ringlab_findings::{Settings, real_process};
use ringlab_net::plugin::abi::Status;

use crate::boundary::announce;

const VARIABLE: &str = "RINGLAB_FAULTS";

/// This rank's faults, or `None` if the variable cannot be read.
static FAULTS: LazyLock<Option<Vec<Fault>>> =
    LazyLock::new(|| read_faults().inspect_err(|cause| announce(format_args!("{VARIABLE}: {cause}"))).ok());

/// This process, in a lab that applies those faults. It is `None` if there is nothing to apply or count.
static PROCESS: LazyLock<Option<Process<()>>> = LazyLock::new(|| {
    let counts = Settings::read().counts;
    let faults = FAULTS.as_ref().filter(|faults| counts || !faults.is_empty())?;
    // SAFETY: the function is this library's, and the C library runs it before it unloads the library.
    unsafe { libc::atexit(report_unfired) };
    Some(real_process(faults.clone(), counts, on_fired))
});

/// The faults that have fired.
static FIRED: Mutex<Vec<Fault>> = Mutex::new(Vec::new());

fn on_fired(fault: &Fault) {
    FIRED.lock().push(*fault);
    announce(format_args!("injecting {fault}"));
}

fn read_faults() -> Result<Vec<Fault>, String> {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    let mut faults = Vec::new();
    for entry in text.to_string_lossy().split([',', ';', '\n']).map(str::trim).filter(|entry| !entry.is_empty()) {
        let fault = Fault::parse(entry, ringlab_fake_net::CALLS).map_err(|invalid| invalid.to_string())?;
        if fault.rank.is_none() || fault.rank == Some(own_rank(&fault)?) {
            faults.push(fault);
        }
    }
    Ok(faults)
}

fn own_rank(fault: &Fault) -> Result<usize, String> {
    let rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok());
    rank.ok_or_else(|| format!("{fault} names a rank, but none of {} gives ours", RANK_VARIABLES.join(", ")))
}

extern "C" fn report_unfired() {
    // In a forked child, a thread of the parent's may hold the lock for ever.
    let Some(fired) = FIRED.try_lock_for(Duration::from_secs(1)) else { return };
    for fault in FAULTS.iter().flatten().filter(|fault| !fired.contains(fault)) {
        announce(format_args!("{fault} never fired"));
    }
}

/// The process and the call of this name, unless there are no faults to apply.
fn planned(name: &str) -> Option<(&'static Process<()>, &'static Call)> {
    Some((PROCESS.as_ref()?, ringlab_fake_net::CALLS.iter().find(|call| call.name() == name)?))
}

/// Counts a call and applies the plan. It gives the status that the call must fail with, if any.
pub(crate) fn enter(call: &str) -> Option<Status> {
    if FAULTS.is_none() {
        return Some(ErrorKind::InvalidUsage.code());
    }
    planned(call).and_then(|(process, call)| process.enter(call).err()).map(|injected| injected.status)
}

/// Whether the bytes that this call moves must be damaged. Call this only if the call moves at least one byte.
pub(crate) fn must_corrupt(call: &str) -> bool {
    planned(call).is_some_and(|(process, call)| process.must_corrupt(call))
}
