//! What the monitor knows of its whole process, and where findings go.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use std::time::Instant;

use parking_lot::Mutex;
use ringlab_base::fork_depth;
use ringlab_base::os::RANK_VARIABLES;
use ringlab_fake_lab::Fault;
use ringlab_findings::{FUNCTIONS, Finding, Notice, Settings, has_launcher, real_process};

use crate::thread::Thread;
use crate::waits::Report;
use crate::watched::Watched;

/// A process's findings beyond this many are dropped.
const FINDINGS_MAX: usize = 1000;

static CHECKS: AtomicBool = AtomicBool::new(true);

pub(crate) struct Process {
    pub(crate) fork_depth: usize,
    /// A number that no other process of the job has.
    pub(crate) id: u64,
    pub(crate) settings: Settings,
    pub(crate) has_launcher: bool,
    /// Whether calls must be counted, for faults, for cuts or for the launcher.
    pub(crate) counts_calls: bool,
    pub(crate) threads: Mutex<Vec<&'static Thread>>,
    pub(crate) comms: Mutex<Vec<Weak<Watched>>>,
    /// The latest report of each process that has been heard of.
    pub(crate) reports: Mutex<BTreeMap<u64, Report>>,
    /// The version of this process's last report.
    pub(crate) report_version: AtomicU64,
    /// When the process first called the library.
    pub(crate) start: Instant,
    /// Whether the monitor's thread runs.
    pub(crate) is_watching: Mutex<bool>,
    /// How many more operations may be logged for the check of their order.
    pub(crate) order_budget: AtomicUsize,
    /// The first rank that this process has been, if no variable names one.
    pub(crate) first_rank: OnceLock<usize>,
    faults: OnceLock<ringlab_fake_lab::Process<()>>,
    serial: AtomicU64,
    findings: Mutex<Findings>,
}

#[derive(Default)]
struct Findings {
    seen: BTreeSet<String>,
    /// Those that [`take_findings`] has yet to give.
    untaken: Vec<Finding>,
}

impl Process {
    /// A forked child starts afresh, as a thread of its parent may have held any lock.
    pub(crate) fn get() -> &'static Self {
        static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());
        loop {
            let known = CURRENT.load(Ordering::Acquire);
            // SAFETY: only leaked values are stored.
            if let Some(process) = unsafe { known.as_ref() }.filter(|process| process.fork_depth == fork_depth()) {
                return process;
            }
            let made = Box::into_raw(Box::new(Self::new()));
            if CURRENT.compare_exchange(known, made, Ordering::AcqRel, Ordering::Acquire).is_err() {
                // SAFETY: nobody else has seen this value.
                drop(unsafe { Box::from_raw(made) });
            }
        }
    }

    fn new() -> Self {
        let (settings, has_launcher, mut id) = (Settings::read(), has_launcher(), [0; 8]);
        let _ = rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::empty());
        Self {
            fork_depth: fork_depth(),
            id: u64::from_le_bytes(id) ^ u64::from(std::process::id()),
            counts_calls: settings.counts || !settings.faults.is_empty() || !settings.cuts.is_empty(),
            settings,
            has_launcher,
            threads: Mutex::default(),
            comms: Mutex::default(),
            reports: Mutex::default(),
            report_version: AtomicU64::new(0),
            start: Instant::now(),
            is_watching: Mutex::default(),
            order_budget: AtomicUsize::new(if has_launcher { crate::order::STEPS_MAX } else { 0 }),
            first_rank: OnceLock::new(),
            faults: OnceLock::new(),
            serial: AtomicU64::new(1),
            findings: Mutex::default(),
        }
    }

    /// A number above all that this has given before.
    pub(crate) fn serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn live_comms(&self) -> Vec<Arc<Watched>> {
        let mut comms = self.comms.lock();
        comms.retain(|comm| comm.strong_count() > 0);
        comms.iter().filter_map(Weak::upgrade).filter(|comm| !comm.has_ended()).collect()
    }

    /// What applies the launcher's faults to this process.
    pub(crate) fn faults(&self) -> &ringlab_fake_lab::Process<()> {
        self.faults.get_or_init(|| {
            let faults = self.settings.faults.iter().filter_map(|text| Fault::parse(text, FUNCTIONS).ok());
            let own = faults.filter(|fault| fault.rank.is_none_or(|its| its == rank()));
            real_process(own.collect(), self.settings.counts, |_| {})
        })
    }

    /// Keeps a finding for [`take_findings`], and says whether it is new.
    pub(crate) fn keep(&self, finding: &Finding) -> bool {
        let mut findings = self.findings.lock();
        let is_new = findings.seen.len() < FINDINGS_MAX && findings.seen.insert(finding.message.clone());
        findings.untaken.extend(is_new.then(|| finding.clone()));
        is_new
    }
}

/// The process's rank in the job.
pub fn rank() -> usize {
    let launched = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    launched.or_else(|| Process::get().first_rank.get().copied()).unwrap_or(0)
}

/// Turns the checks that cost time on or off.
pub fn set_checks(is_on: bool) {
    CHECKS.store(is_on, Ordering::Relaxed);
}

/// Whether the checks that cost time are on.
#[inline]
pub fn checks() -> bool {
    CHECKS.load(Ordering::Relaxed)
}

/// Gives a finding to the launcher, or prints it if there is none. One that has been reported before is dropped.
pub fn report(finding: Finding) {
    let process = Process::get();
    match (process.keep(&finding), process.has_launcher) {
        (false, _) => {}
        (true, true) => Notice::Finding(finding).send(),
        (true, false) => print(finding),
    }
}

pub(crate) fn print(line: impl std::fmt::Display) {
    // There is nowhere to report a failed write.
    let _ = std::io::stderr().write_all(format!("ringlab: {line}\n").as_bytes());
}

/// The findings of this process since the last call. The same finding can then be reported again.
pub fn take_findings() -> Vec<Finding> {
    std::mem::take(&mut *Process::get().findings.lock()).untaken
}

/// Says that the program takes its findings and goes on, so that the launcher does not end it after a deadlock.
pub fn keep_going() {
    Notice::KeepsGoing.send();
}
