//! The closing report of one run, and its exit status.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use ringlab_fake_dropin::Findings;
use ringlab_fake_machine::Fault;
use ringlab_findings::{Finding, Kind};
use ringlab_run::Report;
use serde_json::json;

use super::Args;
use super::faults::Library;

/// The exit status after a timeout, which is the same as that of `timeout`.
const TIMED_OUT: u8 = 124;
/// The most lines that are shown for each kind of finding. `--json` gives them all.
const LINES_MAX: usize = 20;

/// Writes a line of the launcher's own. A failed write is ignored, as there is nowhere to report it.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "ringlab: {line}");
}

/// The planned faults and cuts that never took effect, in their notation.
pub(super) fn unfired(args: &Args, faults: &[Fault], job: &Report, machine: &Findings) -> Vec<String> {
    let own = faults.iter().filter(|fault| Library::of(&fault.call) != Library::Machine).map(Fault::to_string);
    let own = own.chain(args.drills.cuts.iter().map(ToString::to_string)).filter(|fault| !job.fired.contains(fault));
    own.chain(machine.unfired.iter().map(Fault::to_string)).collect()
}

/// What the fake machine has found.
fn findings_of(machine: &Findings) -> Vec<Finding> {
    let leaks = machine.leaks.iter().map(|leak| Finding::new(Kind::Leak, [leak.rank], leak));
    let misuse = |it: &ringlab_fake_machine::Misuse| {
        Finding::new(Kind::Misuse, [it.rank], format_args!("rank {} {}", it.rank, it.message))
    };
    leaks.chain(machine.misuses.iter().map(misuse)).collect()
}

/// Says what is left to say of a run. `is_written` says whether the files that the user asked for have been written.
pub(super) fn close(
    args: &Args,
    faults: &[Fault],
    (job, machine): (&Report, &Findings),
    is_written: bool,
    json: bool,
) -> ExitCode {
    // A reader that closes the pipe early, such as `head`, is no failure.
    let lost = job.output_error.as_ref().filter(|error| error.kind() != ErrorKind::BrokenPipe);
    lost.iter().for_each(|error| say(format_args!("cannot write the ranks' output: {error}")));
    if job.timed_out {
        say("the program was ended, as it ran past --timeout");
    }
    let unfired = unfired(args, faults, job, machine);
    describe(machine, &unfired);
    let left: Vec<_> =
        job.left_running.iter().map(|(id, name)| format!("process {id} ({})", name.escape_debug())).collect();
    list("left running", &left);
    let findings = [job.findings.clone(), findings_of(machine)].concat();
    let has_failed = findings.iter().any(|finding| finding.kind.fails(args.strict))
        || (args.strict && !machine.unmodelled.is_empty())
        || lost.is_some()
        || !is_written
        || !unfired.is_empty();
    let is_deadlock = findings.iter().any(|finding| finding.kind == Kind::Deadlock);
    let failure = job.failure.filter(|failure| !(failure.forced && is_deadlock));
    let status = if job.timed_out { TIMED_OUT } else { failure.map_or(has_failed.into(), |failure| failure.code()) };
    if json {
        let mut calls = BTreeMap::<_, u64>::new();
        machine.uses.iter().for_each(|used| *calls.entry(used.call.name()).or_default() += used.count);
        crate::print(json!({
            "ok": status == 0,
            "status": status,
            "findings": findings,
            "left_running": job.left_running.iter().map(|(id, _)| id).collect::<Vec<_>>(),
            "leaks": machine.leaks,
            "misuses": machine.misuses,
            "unmodelled": machine.unmodelled,
            "unfired": unfired,
            "calls": calls,
        }));
    }
    status.into()
}

pub(super) fn describe(machine: &Findings, unfired: &[String]) {
    let findings = findings_of(machine);
    for kind in [Kind::Leak, Kind::Misuse] {
        list(
            &kind.to_string(),
            &findings.iter().filter(|it| it.kind == kind).map(|it| &it.message).collect::<Vec<_>>(),
        );
    }
    machine.unmodelled.iter().for_each(|what| say(format_args!("not modelled: {what}")));
    for fault in unfired {
        let hint = if fault.starts_with("net.") {
            "; a rank uses the network only to reach another of the --nodes"
        } else {
            ""
        };
        say(format_args!("the fault {fault} never fired{hint}"));
    }
}

fn list(heading: &str, items: &[impl Display]) {
    items.iter().take(LINES_MAX).for_each(|item| say(format_args!("{heading}: {item}")));
    if items.len() > LINES_MAX {
        say(format_args!("{heading}: and {} more, which --json lists", items.len() - LINES_MAX));
    }
}
