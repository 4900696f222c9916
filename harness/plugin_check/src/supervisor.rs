//! Starts a worker for each rule, and turns each worker's outcome into a finding.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use ringlab_process::ProcessGroup;

use crate::active_calls::ActiveCalls;
use crate::rule::LOADS;
use crate::worker::{Task, Verdict};
use crate::{Finding, Identity, Report, Rule, Status, rules};

/// How many workers are busy at once. One that has used a tenth of its time no longer counts, which bounds the run at
/// 3.5 time limits however many of them hang.
const WORKERS: usize = 4;
const POLL: Duration = Duration::from_millis(1);
/// If one of these fails, no rule that needs it can be tried.
const ESSENTIAL: [&str; 3] = ["loads", "init", "connects"];

/// What to check, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    launcher: Vec<String>,
    library: String,
    timeout: Duration,
    /// The version to check, in place of the newest.
    pub abi: Option<u32>,
    /// The names of the only rules to check, if there are any.
    pub only: Vec<&'static str>,
}

impl Options {
    /// Every rule, each within `timeout`, on the newest table of `library`, which is as an entry of `NCCL_NET_PLUGIN`.
    ///
    /// `launcher` is a program and its first arguments. Given one more, it passes that to [`work`](crate::work).
    pub fn new(launcher: Vec<String>, library: String, timeout: Duration) -> Self {
        Self { launcher, library, abi: None, timeout, only: Vec::new() }
    }
}

/// Checks a library. One that is no plugin is an [`io::ErrorKind::InvalidInput`] error that says why.
pub fn check(options: &Options) -> io::Result<Report> {
    let folder = tempfile::Builder::new().prefix("ringlab-plugin-check").tempdir()?;
    let mut run = Run { options, folder: folder.path(), plugin: Identity::default(), findings: Vec::new() };
    run.all([&LOADS].into())?;
    let has_coll_net = run.plugin.coll_net_abi.is_some();
    let is_wanted = |rule: &&Rule| match options.only.as_slice() {
        [] => has_coll_net || !rule.is_coll_net(),
        only => only.contains(&rule.name),
    };
    run.all(rules().skip(1).filter(is_wanted).collect())?;
    let checks: Vec<_> = rules().filter_map(|rule| run.conclusion(rule)).collect();
    Ok(Report { ok: checks.iter().all(|finding| finding.status != Status::Fail), plugin: run.plugin, checks })
}

struct Run<'a> {
    options: &'a Options,
    folder: &'a Path,
    plugin: Identity,
    findings: Vec<Finding>,
}

impl Run<'_> {
    /// Runs the checks. A check does not wait for the rules that it needs, but is stopped if an essential one fails.
    fn all(&mut self, mut waiting: VecDeque<&'static Rule>) -> io::Result<()> {
        let mut running: Vec<Worker> = Vec::new();
        while !(waiting.is_empty() && running.is_empty()) {
            let busy = running.iter().filter(|worker| worker.started.elapsed() < self.options.timeout / 10).count();
            if let Some(rule) = waiting.pop_front_if(|_| busy < WORKERS) {
                if self.skip_reason(rule).is_some() {
                    self.record(rule, Status::Skip, self.skip_reason(rule));
                } else {
                    running.push(Worker::start(rule, self.options, self.folder)?);
                }
                continue;
            }
            thread::sleep(POLL);
            for mut worker in std::mem::take(&mut running) {
                if !self.settle(&mut worker)? {
                    running.push(worker);
                }
            }
        }
        Ok(())
    }

    /// Records the worker's finding, if there is one yet.
    fn settle(&mut self, worker: &mut Worker) -> io::Result<bool> {
        let (rule, timeout) = (worker.rule, self.options.timeout);
        let has_ended = worker.group.wait_at_most(Duration::ZERO).is_some();
        if !has_ended && worker.started.elapsed() < timeout && self.skip_reason(rule).is_none() {
            return Ok(false);
        }
        worker.group.kill();
        let exit = worker.group.wait();
        match Verdict::read(&worker.folder) {
            Some(Verdict::NoPlugin(cause)) => {
                let library = &self.options.library;
                return Err(io::Error::new(
                    io::ErrorKind::InvalidInput,
                    format!("{library} is no net plugin: {cause}"),
                ));
            }
            Some(Verdict::Checked { plugin, status, seen }) => {
                self.plugin = plugin;
                self.record(rule, status, seen);
            }
            None => {
                let place = ActiveCalls::describe(&worker.folder);
                let seen = match has_ended {
                    true => format!("the process crashed {place} ({exit}){}", last_output_line(&worker.folder)),
                    false => format!("the process hung {place}, and was stopped after {timeout:?}"),
                };
                self.record(rule, Status::Fail, Some(seen));
            }
        }
        Ok(true)
    }

    fn record(&mut self, &Rule { name, clause, text, .. }: &Rule, status: Status, seen: Option<String>) {
        self.findings.push(Finding { rule: name, clause, text, status, seen });
    }

    /// Why this rule cannot be judged.
    fn skip_reason(&self, rule: &Rule) -> Option<String> {
        let essential = self.failed_needs(rule).into_iter().find(|need| ESSENTIAL.contains(need));
        let failed = essential.map(|need| format!("it needs {need}, which failed"));
        let is_absent = rule.is_coll_net() && self.plugin.coll_net_abi.is_none();
        failed.or_else(|| is_absent.then(|| "the library has no ncclCollNet table".to_owned()))
    }

    /// The failed rules among those that this one depends on, however indirectly.
    fn failed_needs(&self, rule: &Rule) -> Vec<&'static str> {
        let mut needed = rule.needs.to_vec();
        let all: Vec<_> = rules().collect();
        for earlier in all.iter().rev() {
            if needed.contains(&earlier.name) {
                needed.extend(earlier.needs);
            }
        }
        let has_failed =
            |name: &str| self.findings.iter().any(|found| found.rule == name && found.status == Status::Fail);
        all.iter().map(|earlier| earlier.name).filter(|name| needed.contains(name) && has_failed(name)).collect()
    }

    fn conclusion(&self, rule: &Rule) -> Option<Finding> {
        let finding = self.findings.iter().find(|finding| finding.rule == rule.name)?.clone();
        let failed_need = self.failed_needs(rule).into_iter().next().filter(|_| finding.status == Status::Fail);
        Some(match self.skip_reason(rule).or(failed_need.map(|need| format!("it needs {need}, which failed"))) {
            Some(reason) => Finding { status: Status::Skip, seen: Some(reason), ..finding },
            None => finding,
        })
    }
}

/// The last line that a worker wrote, such as a failed assertion.
fn last_output_line(folder: &Path) -> String {
    let output = fs::read(folder.join("output")).unwrap_or_default();
    let tail = String::from_utf8_lossy(&output[output.len().saturating_sub(400)..]);
    tail.trim().lines().last().map(|line| format!(", after writing: {line}")).unwrap_or_default()
}

/// The process that checks one rule.
struct Worker {
    rule: &'static Rule,
    group: ProcessGroup,
    folder: PathBuf,
    started: Instant,
}

impl Worker {
    fn start(rule: &'static Rule, options: &Options, parent: &Path) -> io::Result<Self> {
        let (Options { launcher, library, abi, timeout, .. }, folder) = (options.clone(), parent.join(rule.name));
        fs::create_dir(&folder)?;
        let output = fs::File::create(folder.join("output"))?;
        let task = Task { launcher, library, abi, timeout, rule: rule.name.to_owned(), folder, peer_handle: None };
        let mut command = task.command()?;
        if std::env::var_os("NCCL_SOCKET_IFNAME").is_none() {
            command.env("NCCL_SOCKET_IFNAME", "lo");
        }
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        Ok(Self { rule, group: ProcessGroup::spawn(command, true)?, folder: task.folder, started: Instant::now() })
    }
}
