//! The process in which one check runs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, io};

use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_coll_net::plugin::raw::COLL_NET;
use ringlab_net::plugin::abi::{NET, VERSIONS};
use ringlab_net::plugin::open_library;
use ringlab_net::plugin::raw::{Listening, Table};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use serde::{Deserialize, Serialize};

use crate::active_calls::ActiveCalls;
use crate::probe::Probe;
use crate::rule::Stop;
use crate::{Identity, Status, rules};

/// The arguments of a worker.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) launcher: Vec<String>,
    pub(crate) library: String,
    pub(crate) abi: Option<u32>,
    pub(crate) timeout: Duration,
    pub(crate) rule: String,
    /// The folder in which the worker writes its verdict.
    pub(crate) folder: PathBuf,
    /// The handle to connect to, if this is the other host of a check.
    pub(crate) peer_handle: Option<Vec<u8>>,
}

/// The result that a worker writes for the supervisor.
#[derive(Serialize, Deserialize)]
pub(crate) enum Verdict {
    NoPlugin(String),
    Checked { plugin: Identity, status: Status, seen: Option<String> },
}

impl Task {
    pub(crate) fn command(&self) -> io::Result<Command> {
        let (program, arguments) = self.launcher.split_first().ok_or_else(|| io::Error::other("no launcher"))?;
        let mut command = Command::new(program);
        command.args(arguments).arg(serde_json::to_string(self)?);
        Ok(command)
    }
}

impl Verdict {
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join("verdict")).ok()?).ok()
    }
}

/// Runs the check that [`check`](crate::check) described in this argument, and ends the process.
///
/// The function returns only on an error in the checker itself.
pub fn work(argument: &str) -> io::Result<std::convert::Infallible> {
    let task: Task = serde_json::from_str(argument)?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let path = task.folder.join("verdict");
    fs::write(path, serde_json::to_vec(&judge(task)?)?)?;
    // The check has left comms and threads as they were, so the plugin's destructors must not run.
    loop {
        rustix::process::kill_process(rustix::process::getpid(), Signal::KILL)?;
    }
}

fn judge(task: Task) -> io::Result<Verdict> {
    let started = Instant::now();
    let rule = rules().find(|rule| rule.name == task.rule).ok_or_else(|| io::Error::other("no such rule"))?;
    let context = Context::new(Os::real());
    std::mem::forget(Listening::start(&context));
    let versions = task.abi.map_or(VERSIONS, |version| version..=version);
    let symbols = versions.rev().map(|version| format!("{}{version}", NET.symbol)).collect::<Vec<_>>().join(", ");
    let library = match open_library(context.os(), &task.library) {
        Ok(library) => &*Box::leak(Box::new(library)),
        Err(error) => return Ok(Verdict::NoPlugin(format!("it cannot be loaded ({error}) to look for {symbols}"))),
    };
    let at_abi = |interface| task.abi.and_then(|version| Table::at(library, interface, version));
    let Some(net) = (if task.abi.is_some() { at_abi(&NET) } else { Table::newest(library, &NET) }) else {
        return Ok(Verdict::NoPlugin(format!("it exports none of {symbols}")));
    };
    let coll_net = at_abi(&COLL_NET).or_else(|| Table::newest(library, &COLL_NET));
    let coll_net_abi = coll_net.as_ref().map(Table::version);
    let plugin = Identity { name: net.name().unwrap_or_default(), abi: net.version(), coll_net_abi };
    let table = coll_net.filter(|_| rule.is_coll_net()).unwrap_or(net);
    let probe = &*Box::leak(Box::new(Probe {
        table,
        active_calls: ActiveCalls::open(&task.folder)?,
        task,
        started,
        note: OnceLock::new(),
    }));
    let (status, seen) = match (rule.check)(probe) {
        Ok(()) => (Status::Pass, probe.note.get().cloned()),
        Err(Stop::Call(failure)) => (Status::Fail, Some(failure.to_string())),
        Err(Stop::Violation(seen)) => (Status::Fail, Some(seen)),
        Err(Stop::Skip(reason)) => (Status::Skip, Some(reason)),
    };
    Ok(Verdict::Checked { plugin, status, seen })
}
