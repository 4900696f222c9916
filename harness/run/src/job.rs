//! Starting ranks, and the report of how they ended.

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use ringlab_findings::Finding;

use crate::environment::random;
use crate::output::{Sinks, Source, Stream, pass_on, relay};
use crate::status_socket::StatusSocket;
use crate::supervisor::Supervisor;
use crate::{Error, Recording};
use ringlab_process::ProcessGroup;
use ringlab_process::Signals;

/// Commands to run together.
pub struct Job<'a> {
    commands: Vec<Command>,
    sinks: Option<Sinks<'a>>,
    signals: Option<&'a Signals>,
    grace: Duration,
    time_limit: Option<Duration>,
    later_output: Option<OwnedFd>,
}

/// How one rank ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ending {
    /// The rank's position among the commands.
    pub rank: usize,
    /// The rank's exit code or signal.
    pub status: ExitStatus,
    /// Whether the launcher had told the rank to end, after another's failure or at a deadline.
    pub forced: bool,
    /// Whether the C library had told the rank of another rank's failure.
    pub(crate) bystander: bool,
    /// Whether a fault of a collective library's call killed or froze the rank.
    pub is_victim: bool,
}

/// How a job ended.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Every rank, in the order of their ending.
    pub endings: Vec<Ending>,
    /// The first rank to fail. A rank that only saw another's failure is replaced by a later rank that failed by
    /// itself.
    pub failure: Option<Ending>,
    /// The first signal that asked the launcher to end.
    pub interrupt: Option<i32>,
    /// Whether the time limit passed.
    pub timed_out: bool,
    /// Why some output was lost.
    pub output_error: Option<io::Error>,
    /// What the collective library has found. Each has been shown, unless there were many of its kind.
    pub findings: Vec<Finding>,
    /// The faults of the collective library and the network that have fired, and the links that have been cut.
    pub fired: BTreeSet<String>,
    /// Each rank and call of those that the launcher asked to be counted, with the count, in the order of first use.
    pub uses: Vec<(usize, String, u64)>,
    /// The operations, if the launcher asked for them.
    pub recording: Recording,
    /// The id and name of each process that a rank started, and that was left running.
    pub left_running: Vec<(i32, String)>,
    /// The first NCCL function that the dynamic loader could not find, going by the ranks' labelled output.
    pub undefined_symbol: Option<String>,
}

impl Ending {
    /// The status as a shell gives it: the exit code, or 128 and the signal.
    pub fn code(&self) -> u8 {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).map_or(u8::MAX, |code| code as u8)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status.code() {
            Some(code) => write!(f, "rank {} exited with status {code}", self.rank),
            None => write!(f, "rank {} was ended by {}", self.rank, self.status.to_string().replacen(':', "", 1)),
        }
    }
}

impl<'a> Job<'a> {
    /// How long each step of ending a job takes, unless [`Self::grace`] says otherwise.
    const GRACE: Duration = Duration::from_secs(3);

    /// One command, which keeps its own input and output and, if it has one, the terminal.
    pub fn alone(command: Command) -> Self {
        Self {
            commands: vec![command],
            sinks: None,
            signals: None,
            grace: Self::GRACE,
            time_limit: None,
            later_output: None,
        }
    }

    /// One command for each rank. Their output is labelled, and only rank 0 has an input.
    pub fn ranks(commands: Vec<Command>, sinks: Sinks<'a>) -> Self {
        Self { commands, sinks: Some(sinks), signals: None, grace: Self::GRACE, time_limit: None, later_output: None }
    }

    /// Forwards this process's signals to the ranks.
    #[must_use]
    pub fn passing(self, signals: &'a Signals) -> Self {
        Self { signals: Some(signals), ..self }
    }

    /// After a failure or an interrupt, ranks have this long before SIGTERM, and as long again before SIGKILL.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Sends SIGTERM to the ranks that are still running after this long. Time in which the launcher is stopped is not counted.
    #[must_use]
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// If every rank succeeds, leaves the processes that the ranks started running. Their later standard output goes to
    /// `output`, unlabelled.
    #[must_use]
    pub fn sparing_descendants(self, output: OwnedFd) -> Self {
        Self { later_output: Some(output), ..self }
    }

    /// Runs the job. When it returns, no descendant of any rank is left, but for those that it was told to spare.
    pub fn run(self) -> Result<Report, Error> {
        let labelled = self.sinks.is_some();
        let attached = !labelled && std::fs::File::open("/dev/tty").is_ok_and(|terminal| terminal.is_terminal());
        let (mut groups, mut status_sockets, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        for (rank, mut command) in self.commands.into_iter().enumerate() {
            if labelled {
                command.stdout(Stdio::piped()).stderr(Stdio::piped());
            }
            let status_socket = StatusSocket::open(&format!("ringlab-rank-{:032x}", random()?), &mut command);
            status_sockets.push(status_socket.map_err(Error::during("make a socket"))?);
            if rank > 0 {
                command.stdin(Stdio::null());
            }
            let attempt = format!("start {}", command.get_program().display());
            let mut group = ProcessGroup::spawn(command, !attached).map_err(Error::during(attempt))?;
            let (out, err) = group.take_output();
            sources.extend(out.map(|pipe| Source::new(pipe, Stream::Out, format!("[rank {rank}] "))));
            sources.extend(err.map(|pipe| Source::new(pipe, Stream::Err, format!("[rank {rank}] "))));
            groups.push(group);
        }
        let (notes_reader, notes) = io::pipe().map_err(Error::during("make a pipe"))?;
        let notes_source = Source::new(notes_reader, Stream::Err, "ringlab: ".to_owned());
        let supervisor =
            Supervisor::new(groups, status_sockets, attached, self.grace, labelled.then_some(notes), self.time_limit);
        // Output has a thread of its own, so that a reader who has stopped reading does not hold up signals.
        std::thread::scope(|scope| {
            let output = self.sinks.map(|sinks| scope.spawn(|| relay(sources, notes_source, sinks)));
            let report = supervisor.run(self.signals, self.later_output.is_some());
            let Some(output) = output else { return Ok(report) };
            let relayed = output.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            let passed_on = self.later_output.map_or(Ok(()), |output| pass_on(relayed.still_open, &output));
            let (output_error, undefined_symbol) = (relayed.error.or(passed_on.err()), relayed.undefined_symbol);
            Ok(Report { output_error, undefined_symbol, ..report })
        })
    }
}
