//! `RINGLAB_FAULTS`: the fault plan of a real process, where a delay sleeps and a crash kills.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ringlab_base::ErrorKind;
use ringlab_fake_machine::{Effect, Fault, RANK_VARIABLES, Uses};
use ringlab_net::plugin::abi::Status;

use crate::boundary::announce;

const VARIABLE: &str = "RINGLAB_FAULTS";

/// This rank's faults, or `None` if the variable cannot be read.
static PLAN: LazyLock<Option<Vec<Planned>>> = LazyLock::new(|| {
    let plan = read_plan().inspect_err(|cause| announce(format_args!("{VARIABLE}: {cause}"))).ok()?;
    // SAFETY: the function is this library's, and the C library runs it before it unloads the library.
    unsafe { libc::atexit(report_unfired) };
    Some(plan)
});

struct Planned {
    fault: Fault,
    uses: AtomicU64,
    /// Whether a corruption waits for its call to move some bytes.
    is_due: AtomicBool,
    has_fired: AtomicBool,
}

impl Planned {
    fn fire(&self) {
        if !self.has_fired.swap(true, Relaxed) {
            announce(format_args!("injecting {}", self.fault));
        }
    }
}

fn read_plan() -> Result<Vec<Planned>, String> {
    let text = std::env::var_os(VARIABLE).unwrap_or_default();
    let mut plan = Vec::new();
    for entry in text.to_string_lossy().split([',', ';', '\n']).map(str::trim).filter(|entry| !entry.is_empty()) {
        let fault = Fault::parse(entry, ringlab_fake_net::CALLS).map_err(|invalid| invalid.to_string())?;
        if fault.rank.is_none() || fault.rank == Some(own_rank(&fault)?) {
            plan.push(Planned { fault, uses: 0.into(), is_due: false.into(), has_fired: false.into() });
        }
    }
    Ok(plan)
}

fn own_rank(fault: &Fault) -> Result<usize, String> {
    let rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.trim().parse().ok());
    rank.ok_or_else(|| format!("{fault} names a rank, but none of {} gives ours", RANK_VARIABLES.join(", ")))
}

extern "C" fn report_unfired() {
    for planned in PLAN.iter().flatten().filter(|planned| !planned.has_fired.load(Relaxed)) {
        announce(format_args!("{} never fired", planned.fault));
    }
}

fn planned_for(call: &str) -> impl Iterator<Item = &'static Planned> {
    PLAN.iter().flatten().filter(move |planned| planned.fault.call.name() == call)
}

/// Counts a call and applies the plan. It gives the status that the call must fail with, if any.
pub(crate) fn enter(call: &str) -> Option<Status> {
    if PLAN.is_none() {
        return Some(ErrorKind::InvalidUsage.code());
    }
    let mut verdict = None;
    for planned in planned_for(call) {
        let nth = planned.uses.fetch_add(1, Relaxed) + 1;
        let strikes = match planned.fault.uses {
            Uses::All => true,
            Uses::Only(only) => nth == only,
            Uses::From(first) => nth >= first,
        };
        if strikes && verdict.is_none() {
            verdict = strike(planned);
        }
    }
    verdict
}

fn strike(planned: &Planned) -> Option<Status> {
    if planned.fault.effect == Effect::Corrupt {
        planned.is_due.store(true, Relaxed);
        return None;
    }
    planned.fire();
    match planned.fault.effect {
        Effect::Error(status) => return Some(status.unwrap_or(planned.fault.call.usual_status())),
        Effect::Delay(delay) => std::thread::sleep(delay),
        Effect::Hang => loop {
            std::thread::park();
        },
        // SAFETY: it ends this process, as asked, and without a core file.
        _ => _ = unsafe { libc::raise(libc::SIGKILL) },
    }
    None
}

/// Whether the bytes that this call moves must be damaged. Ask only when there are some.
pub(crate) fn must_corrupt(call: &str) -> bool {
    planned_for(call).filter(|planned| planned.is_due.swap(false, Relaxed)).map(Planned::fire).count() > 0
}
