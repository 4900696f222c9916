//! The closing report of one run, and its exit status.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use ringlab_fake_dropin::Findings;
use ringlab_run::Report;
use serde_json::json;

/// The exit status after a timeout, which is the same as that of `timeout`.
const TIMED_OUT: u8 = 124;
/// The most lines that are shown for each kind of finding. `--json` gives them all.
const LINES_MAX: usize = 20;

/// Writes a line of the launcher's own. A failed write is ignored, as there is nowhere to report it.
pub(super) fn say(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "ringlab: {line}");
}

pub(super) fn close(job: &Report, findings: &Findings, is_strict: bool, json: bool) -> ExitCode {
    // A reader that closes the pipe early, such as `head`, is no failure.
    let lost = job.output_error.as_ref().filter(|error| error.kind() != ErrorKind::BrokenPipe);
    lost.iter().for_each(|error| say(format_args!("cannot write the ranks' output: {error}")));
    if job.timed_out {
        say("the program was ended, as it ran past --timeout");
    }
    describe(findings);
    // Unseen errors are reported only if the program succeeded, since a failure has been reported already.
    let unseen = if job.failure.is_none() && !job.timed_out { &job.unseen[..] } else { &[] };
    let unfinished = |(_, error): &(usize, String)| {
        format!("a call failed after it had returned, and the program never asked: {error}")
    };
    list("unfinished", &unseen.iter().map(unfinished).collect::<Vec<_>>());
    let left: Vec<_> =
        job.left_running.iter().map(|(id, name)| format!("process {id} ({})", name.escape_debug())).collect();
    list("left running", &left);
    let is_clean = findings.leaks.is_empty() && findings.misuses.is_empty() && findings.unmodelled.is_empty();
    let has_failed = lost.is_some() || !unseen.is_empty() || !findings.unfired.is_empty() || (is_strict && !is_clean);
    let status =
        if job.timed_out { TIMED_OUT } else { job.failure.map_or(has_failed.into(), |failure| failure.code()) };
    if json {
        let mut calls = BTreeMap::<_, u64>::new();
        findings.uses.iter().for_each(|used| *calls.entry(used.call.name()).or_default() += used.count);
        let finding =
            |one: &(usize, String)| json!({ "kind": "unfinished", "ranks": [one.0], "message": unfinished(one) });
        crate::print(json!({
            "ok": status == 0,
            "status": status,
            "findings": unseen.iter().map(finding).collect::<Vec<_>>(),
            "left_running": job.left_running.iter().map(|(id, _)| id).collect::<Vec<_>>(),
            "leaks": findings.leaks,
            "misuses": findings.misuses,
            "unmodelled": findings.unmodelled,
            "unfired": findings.unfired.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "calls": calls,
        }));
    }
    status.into()
}

pub(super) fn describe(findings: &Findings) {
    list("leak", &findings.leaks);
    list("misuse", &findings.misuses.iter().map(|it| format!("rank {} {}", it.rank, it.message)).collect::<Vec<_>>());
    findings.unmodelled.iter().for_each(|what| say(format_args!("not modelled: {what}")));
    findings.unfired.iter().for_each(|fault| say(format_args!("the fault {fault} never fired")));
}

fn list(heading: &str, items: &[impl Display]) {
    items.iter().take(LINES_MAX).for_each(|item| say(format_args!("{heading}: {item}")));
    if items.len() > LINES_MAX {
        say(format_args!("{heading}: and {} more, which --json lists", items.len() - LINES_MAX));
    }
}
