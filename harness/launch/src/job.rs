//! Running ranks to their end.

use std::fmt;
use std::io::{self, IsTerminal, PipeWriter, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP, c_int};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Error;
use crate::bystander::Mailbox;
use crate::environment::random;
use crate::keeper::Keeper;
use crate::output::{Sinks, Source, Stream, relay};
use crate::signals::{Caught, ENDING, Signals};

/// What ranks leave running, such as a `tee`, has this long to finish.
const LINGER: Duration = Duration::from_millis(250);

/// Commands to run together.
pub struct Job<'a> {
    commands: Vec<Command>,
    sinks: Option<Sinks<'a>>,
    signals: Option<&'a Signals>,
    grace: Duration,
    time_limit: Option<Duration>,
}

/// How one rank ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ending {
    /// Its place among the commands.
    pub rank: usize,
    /// Its exit code or signal.
    pub status: ExitStatus,
    /// Whether the launcher had told it to end, after another's failure or at a deadline.
    pub forced: bool,
    /// Whether the C library had told it of another rank's failure.
    pub bystander: bool,
}

/// How a job ended.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Every rank, in the order of their ending.
    pub endings: Vec<Ending>,
    /// The first rank to fail. A bystander gives way to a later rank that failed by itself.
    pub failure: Option<Ending>,
    /// The first signal that asked the launcher to end.
    pub interrupt: Option<i32>,
    /// Whether the time limit passed.
    pub timed_out: bool,
    /// Why some output was lost.
    pub output_error: Option<io::Error>,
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
    pub const GRACE: Duration = Duration::from_secs(3);

    /// One command, which keeps its own input and output and, if it has one, the terminal.
    pub fn alone(command: Command) -> Self {
        Self { commands: vec![command], sinks: None, signals: None, grace: Self::GRACE, time_limit: None }
    }

    /// One command for each rank. Their output is labelled, and only rank 0 has an input.
    pub fn ranks(commands: Vec<Command>, sinks: Sinks<'a>) -> Self {
        Self { commands, sinks: Some(sinks), signals: None, grace: Self::GRACE, time_limit: None }
    }

    /// Passes this process's signals on.
    #[must_use]
    pub fn passing(self, signals: &'a Signals) -> Self {
        Self { signals: Some(signals), ..self }
    }

    /// After a failure or an interrupt, ranks have this long before SIGTERM, and as long again before SIGKILL.
    #[must_use]
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Sends SIGTERM to the ranks that are still running after this long.
    #[must_use]
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// Runs the job. When it returns, no descendant of any rank is left.
    pub fn run(self) -> Result<Report, Error> {
        let labelled = self.sinks.is_some();
        let attached = !labelled && std::fs::File::open("/dev/tty").is_ok_and(|terminal| terminal.is_terminal());
        let (mut keepers, mut mailboxes, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        for (rank, mut command) in self.commands.into_iter().enumerate() {
            if labelled {
                command.stdout(Stdio::piped()).stderr(Stdio::piped());
                let mailbox = Mailbox::open(&format!("ringlab-rank-{:032x}", random()?), &mut command);
                mailboxes.push(mailbox.map_err(Error::during("make a socket"))?);
            }
            if rank > 0 {
                command.stdin(Stdio::null());
            }
            let attempt = format!("start {}", command.get_program().display());
            let mut keeper = Keeper::spawn(command, !attached).map_err(Error::during(attempt))?;
            let (out, err) = keeper.take_output();
            sources.extend(out.map(|pipe| Source::new(pipe, Stream::Out, format!("[rank {rank}] "))));
            sources.extend(err.map(|pipe| Source::new(pipe, Stream::Err, format!("[rank {rank}] "))));
            keepers.push(keeper);
        }
        let (notes_reader, notes) = io::pipe().map_err(Error::during("make a pipe"))?;
        sources.push(Source::new(notes_reader, Stream::Err, "ringlab: ".to_owned()));
        let supervisor = Supervisor {
            running: vec![true; keepers.len()],
            keepers,
            mailboxes,
            attached,
            grace: self.grace,
            notes: labelled.then_some(notes),
            stage: Stage::Running,
            deadline: self.time_limit.and_then(|limit| Instant::now().checked_add(limit)),
            report: Report::default(),
        };
        // Output has a thread of its own, so that a reader who has stopped reading does not hold up signals.
        std::thread::scope(|scope| {
            let output = self.sinks.map(|sinks| scope.spawn(|| relay(sources, sinks)));
            let report = supervisor.run(self.signals);
            let output = output.map(|output| output.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            Ok(Report { output_error: output.and_then(Result::err), ..report })
        })
    }
}

/// What happens at the next deadline: SIGTERM for the first two, and SIGKILL for the third.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    Ending,
    Forced,
}

struct Supervisor {
    keepers: Vec<Keeper>,
    mailboxes: Vec<Mailbox>,
    running: Vec<bool>,
    /// Whether the rank is in the launcher's process group, where the terminal's signals reach it directly.
    attached: bool,
    grace: Duration,
    notes: Option<PipeWriter>,
    stage: Stage,
    deadline: Option<Instant>,
    report: Report,
}

impl Supervisor {
    fn run(mut self, signals: Option<&Signals>) -> Report {
        while self.running.contains(&true) {
            let ranks = self.keepers.iter().zip(&self.running).map(|(keeper, on)| on.then(|| keeper.descriptor()));
            let ready = wait_for(ranks.chain([signals.map(Signals::descriptor)]), self.deadline);
            while let Some(caught) = signals.and_then(Signals::next) {
                self.on_signal(&caught);
            }
            (0..self.keepers.len()).filter(|&rank| ready[rank]).for_each(|rank| self.on_end(rank));
            if self.running.contains(&true) && self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                self.on_deadline();
            }
        }
        let deadline = Instant::now() + LINGER;
        for keeper in &self.keepers {
            wait_for([Some(keeper.descriptor())], Some(deadline));
        }
        self.report
    }

    fn on_end(&mut self, rank: usize) {
        self.running[rank] = false;
        let (status, forced) = (self.keepers[rank].status(), self.stage == Stage::Forced);
        let ending =
            Ending { rank, status, forced, bystander: self.mailboxes.get(rank).is_some_and(Mailbox::has_mail) };
        self.report.endings.push(ending);
        if ending.status.success() {
            return;
        }
        if !ending.forced {
            self.note(ending);
        }
        if self.report.failure.is_none_or(|first| first.bystander && !ending.bystander && !forced) {
            self.report.failure = Some(ending);
        }
        if self.stage == Stage::Running {
            self.enter(Stage::Ending);
        }
    }

    fn on_signal(&mut self, caught: &Caught) {
        let reached_it = self.attached && caught.from_terminal;
        if caught.number == SIGTSTP {
            // A detached rank's group is orphaned, and so deaf to SIGTSTP.
            self.signal_all(if self.attached { SIGTSTP } else { SIGSTOP });
            let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
        } else if !reached_it {
            self.signal_all(caught.number);
            if ENDING.contains(&caught.number) {
                self.report.interrupt.get_or_insert(caught.number);
                if self.stage == Stage::Running {
                    self.enter(Stage::Ending);
                }
            }
        }
    }

    fn on_deadline(&mut self) {
        self.report.timed_out |= self.stage == Stage::Running;
        let (name, number) = if self.stage == Stage::Forced { ("SIGKILL", SIGKILL) } else { ("SIGTERM", SIGTERM) };
        let running = (0..self.running.len()).filter(|&rank| self.running[rank]).map(|rank| format!("rank {rank}"));
        self.note(format_args!("sending {name} to {}", running.collect::<Vec<_>>().join(", ")));
        self.signal_all(number);
        // A stopped rank must run in order to end.
        self.signal_all(SIGCONT);
        self.enter(Stage::Forced);
        self.deadline = self.deadline.filter(|_| number != SIGKILL);
    }

    fn enter(&mut self, stage: Stage) {
        (self.stage, self.deadline) = (stage, Instant::now().checked_add(self.grace));
    }

    fn signal_all(&self, number: c_int) {
        self.keepers.iter().for_each(|keeper| keeper.signal(number));
    }

    fn note(&self, text: impl fmt::Display) {
        // If nobody reads it any more, there is nowhere else to say it.
        let _ = self.notes.as_ref().map(|mut notes| notes.write_all(format!("{text}\n").as_bytes()));
    }
}

/// Waits until a descriptor is ready, a signal comes or the deadline passes, and says which are ready.
pub(crate) fn wait_for<'a>(
    descriptors: impl IntoIterator<Item = Option<BorrowedFd<'a>>>,
    deadline: Option<Instant>,
) -> Vec<bool> {
    let descriptors: Vec<_> = descriptors.into_iter().collect();
    let mut watched: Vec<_> =
        descriptors.iter().flatten().map(|&each| PollFd::from_borrowed_fd(each, PollFlags::IN)).collect();
    let timeout = deadline.and_then(|end| Timespec::try_from(end.saturating_duration_since(Instant::now())).ok());
    // After an error none is ready, and the caller asks again.
    let _ = poll(&mut watched, timeout.as_ref());
    let mut ready = watched.iter().map(|watched| !watched.revents().is_empty());
    descriptors.iter().map(|descriptor| descriptor.is_some() && ready.next() == Some(true)).collect()
}
