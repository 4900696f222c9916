//! `ringlab run --sweep`: one clean run to learn the program's calls, and then one with each of them failing.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ringlab_fake_dropin::Findings;
use ringlab_fake_machine::{Call, Effect, Fault, Uses};
use ringlab_findings::{Function, Kind};
use ringlab_input::{Span, shell_join};
use ringlab_run::{Report, Sinks};
use serde::Serialize;
use serde_json::json;

use super::launcher::Launcher;
use super::report::{describe, say, unfired};
use crate::libs::Release;

/// Unless the user gives a limit, a case has hung after this many times the clean run, and never sooner than this.
const HANG_LIMIT: (u32, Duration) = (10, Duration::from_secs(5));
/// A sweep that freezes a rank gives the library a time-out of twice the clean run, and at least this, unless the user has.
const LIBRARY_TIMEOUT_MIN: u64 = 2;
/// A rank is killed or frozen at no more uses of one function than this, which are spread over all its uses.
const USES_MAX: u64 = 16;
/// How much of a run's standard error is kept.
const TAIL_BYTES: usize = 4096;
/// SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, as a shell reports them of a program that it ran.
const CRASHES_IN_A_SHELL: [i32; 6] = [132, 133, 134, 135, 136, 139];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    /// The program exited with 0.
    Coped,
    /// The program exited with another status.
    Error,
    Crashed,
    Hung,
    /// The program exited with 0, although one of its calls had failed after returning.
    Unfinished,
    /// The program used a buffer while a call owned it.
    Raced,
    /// The program did not make the call in this run.
    Unreached,
}

impl Outcome {
    const ALL: [Self; 7] =
        [Self::Coped, Self::Error, Self::Crashed, Self::Hung, Self::Unfinished, Self::Raced, Self::Unreached];

    fn of(job: &Report, has_fired: bool) -> Self {
        // Ranks that the launcher had to end after another's failure are not to blame, and nor is the fault's victim.
        let others = job.endings.iter().filter(|ending| !ending.is_victim);
        let has_found = |kind| job.findings.iter().any(|finding| finding.kind == kind);
        let is_drill = job.endings.iter().any(|ending| ending.is_victim);
        if others
            .clone()
            .filter(|ending| !ending.forced)
            .any(|ending| ending.status.code().is_none_or(|code| CRASHES_IN_A_SHELL.contains(&code)))
        {
            Self::Crashed
        } else if job.timed_out || has_found(Kind::Deadlock) || (is_drill && others.clone().any(|ending| ending.forced))
        {
            Self::Hung
        } else if has_found(Kind::Race) {
            Self::Raced
        } else if !has_fired {
            Self::Unreached
        } else if others.clone().any(|ending| !ending.status.success()) {
            Self::Error
        } else if has_found(Kind::Unfinished) {
            Self::Unfinished
        } else {
            Self::Coped
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Coped => "coped",
            Self::Error => "error",
            Self::Crashed => "crashed",
            Self::Hung => "hung",
            Self::Unfinished => "unfinished",
            Self::Raced => "raced",
            Self::Unreached => "unreached",
        }
    }

    fn is_failure(self) -> bool {
        matches!(self, Self::Crashed | Self::Hung | Self::Unfinished | Self::Raced)
    }
}

#[derive(Serialize)]
struct Case {
    fault: String,
    #[serde(serialize_with = "by_name")]
    outcome: Outcome,
    status: u8,
    command: String,
    /// The end of the program's standard error.
    stderr: String,
}

fn by_name<S: serde::Serializer>(outcome: &Outcome, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(outcome.name())
}

/// The last bytes that were written.
#[derive(Default)]
struct Tail(VecDeque<u8>);

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(TAIL_BYTES));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn attempt(
    launcher: &Launcher<'_>,
    faults: &[Fault],
    limit: Option<Duration>,
) -> Result<(Report, Findings, String), ringlab_run::Error> {
    let mut tail = Tail::default();
    let (job, findings) = launcher.run_captured(faults, Sinks::new(io::sink(), &mut tail), limit)?;
    Ok((job, findings, String::from_utf8_lossy(tail.0.make_contiguous()).into_owned()))
}

/// A rank's uses of one call.
struct Use {
    rank: usize,
    call: Call,
    count: u64,
}

/// The uses of the fake machine's calls, and then those of NCCL's and the network's.
fn uses(job: &Report, machine: &Findings) -> Vec<Use> {
    let calls = super::faults::calls();
    let named = |(rank, name, count): &(usize, String, u64)| {
        calls.iter().find(|call| call.name() == name).map(|&call| Use { rank: *rank, call, count: *count })
    };
    let of_machine = machine.uses.iter().map(|used| Use { rank: used.rank, call: used.call, count: used.count });
    of_machine.chain(job.uses.iter().filter_map(named)).collect()
}

/// A fault for each use of each operation, on the highest rank that made it. Rank 0 often serves the job's store too.
fn drills(uses: &[Use], effect: Effect) -> Vec<Fault> {
    let is_highest = |used: &&Use| uses.iter().all(|other| other.call != used.call || other.rank <= used.rank);
    let faults_of = |used: &Use| {
        let (fault, last, points) =
            (Fault::new(used.call, effect).on_rank(used.rank), used.count - 1, used.count.min(USES_MAX));
        (0..points).map(move |point| fault.at(Uses::Only(1 + point * last / (points - 1).max(1))))
    };
    uses.iter()
        .filter(|used| Function::named(used.call.name()).is_operation())
        .filter(is_highest)
        .flat_map(faults_of)
        .collect()
}

/// A fault for each call, in the order of first use. With several ranks a fault applies to the lowest rank that made
/// the call.
fn points(uses: &[Use], has_ranks: bool) -> Vec<Fault> {
    let mut points: Vec<Fault> = Vec::new();
    for used in uses {
        match points.iter_mut().find(|point| point.call.name() == used.call.name()) {
            Some(point) => point.rank = point.rank.min(Some(used.rank)),
            None => points.push(Fault::new(used.call, Effect::Error(None)).at(Uses::Only(1)).on_rank(used.rank)),
        }
    }
    if !has_ranks && uses.iter().all(|used| used.rank == uses[0].rank) {
        points.iter_mut().for_each(|point| point.rank = None);
    }
    points
}

/// The command that runs one case by itself.
fn command(launcher: &Launcher<'_>, faults: &[Fault], limit: Option<Duration>) -> String {
    let args = launcher.args;
    let mut words: Vec<OsString> = [["ringlab".into(), "run".into()].into(), args.fake.words()].concat();
    let mut option = |name: &str, value: String| words.extend([name.into(), value.into()]);
    args.ranks.iter().for_each(|ranks| option("-n", ranks.to_string()));
    args.nodes.iter().for_each(|nodes| option("--nodes", nodes.to_string()));
    args.seed.iter().for_each(|seed| option("--seed", seed.to_string()));
    args.drills.cuts.iter().for_each(|cut| option("--cut", cut.to_string()));
    if args.nccl == Release::V2_28 {
        option("--nccl", "2.28".to_owned());
    }
    faults.iter().for_each(|fault| option("--fault", fault.to_string()));
    limit.iter().for_each(|&limit| option("--timeout", Span(limit).to_string()));
    words.extend(args.shared_id.then(|| "--shared-id".into()));
    let variable = launcher.library_timeout.get().map(|seconds| format!("RINGLAB_TIMEOUT={seconds} "));
    variable.unwrap_or_default() + &shell_join([words, vec!["--".into()], args.program.clone()].concat())
}

pub(super) fn run(launcher: &Launcher<'_>, standing: &[Fault], json: bool) -> crate::Outcome {
    let (start, given) = (Instant::now(), launcher.args.timeout.map(|timeout| timeout.0));
    let (job, findings, stderr) = attempt(launcher, standing, given)?;
    let (clean_time, effect, uses) = (start.elapsed(), launcher.args.drills.sweep_effect(), uses(&job, &findings));
    let points = if effect == Effect::Error(None) {
        points(&uses, launcher.args.ranks.is_some())
    } else {
        drills(&uses, effect)
    };
    let unfired_at_first = unfired(launcher.args, standing, &job, &findings);
    describe(&findings, &unfired_at_first);
    let has_found_bug = job.findings.iter().any(|finding| finding.kind.fails(false));
    let obstacle = if job.interrupt.is_some() {
        Some("the clean run was interrupted".to_owned())
    } else if job.failure.is_some() || job.timed_out || !unfired_at_first.is_empty() || has_found_bug {
        let _ = io::stderr().write_all(stderr.as_bytes());
        launcher.explain_start(&job);
        Some(format!("there is no sweep, as this fails by itself: {}", command(launcher, standing, given)))
    } else {
        points
            .is_empty()
            .then(|| "there is nothing to sweep: the program made no call that can be failed in this way".into())
    };
    job.findings.iter().filter(|_| obstacle.is_none()).for_each(say);
    let mut limit = (clean_time * HANG_LIMIT.0).max(HANG_LIMIT.1).as_secs();
    if effect == Effect::Hang {
        let own = std::env::var("RINGLAB_TIMEOUT").ok().and_then(|text| text.trim().parse::<f64>().ok());
        launcher.library_timeout.set(own.is_none().then(|| (clean_time.as_secs() * 2).max(LIBRARY_TIMEOUT_MIN)));
        limit =
            limit.saturating_add(launcher.library_timeout.get().unwrap_or(own.unwrap_or(0.0) as u64).saturating_mul(2));
    }
    let limit = given.unwrap_or(Duration::from_secs(limit));
    let (mut cases, mut interrupt) = (Vec::new(), job.interrupt);
    for &point in points.iter().filter(|_| obstacle.is_none()) {
        // The swept fault goes first, because the first fault that matches a use wins.
        let faults = [&[point], standing].concat();
        let (job, findings, stderr) = attempt(launcher, &faults, Some(limit))?;
        interrupt = interrupt.or(job.interrupt);
        if interrupt.is_some() {
            break;
        }
        let outcome = Outcome::of(&job, !unfired(launcher.args, &faults, &job, &findings).contains(&point.to_string()));
        let command = command(launcher, &faults, Some(limit).filter(|_| outcome == Outcome::Hung));
        say(format_args!("{:9} {command}", outcome.name()));
        let status = job.failure.map_or(0, |failure| failure.code());
        cases.push(Case { fault: point.to_string(), outcome, status, command, stderr });
    }
    let count = |outcome| cases.iter().filter(|case| case.outcome == outcome).count();
    let counts = Outcome::ALL
        .into_iter()
        .filter(|&outcome| !matches!(outcome, Outcome::Unfinished | Outcome::Raced) || count(outcome) > 0);
    let counts = counts.map(|outcome| format!("{} {}", count(outcome), outcome.name())).collect::<Vec<_>>().join(", ");
    say(obstacle.clone().unwrap_or_else(|| format!("swept {} of {} calls: {counts}", cases.len(), points.len())));
    let failures: Vec<_> = cases.iter().filter(|case| case.outcome.is_failure()).collect();
    let ok = obstacle.is_none() && interrupt.is_none() && failures.is_empty();
    if json {
        let sweep = json!({ "points": cases.len(), "cases": cases, "failures": failures });
        crate::print(json!({ "ok": ok, "error": obstacle, "sweep": sweep }));
    }
    Ok(interrupt.map_or(ExitCode::from(u8::from(!ok)), |signal| ExitCode::from(128 + signal as u8)))
}
