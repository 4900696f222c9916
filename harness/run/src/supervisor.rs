//! Watching ranks until all have ended, and ending them after a failure, a signal or the time limit.

use std::fmt;
use std::io::{PipeWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP, c_int};
use ringlab_base::os::{CLOCK_GAP_MAX, Clock, Os};

use crate::status_socket::StatusSocket;
use crate::{Ending, Report};
use ringlab_process::ProcessGroup;
use ringlab_process::wait_for;
use ringlab_process::{Caught, ENDING, Signals};

/// A process that a rank leaves running, such as a `tee`, has this long to finish.
const LINGER: Duration = Duration::from_millis(250);

/// The job's phase. The next deadline sends SIGTERM in `Running` and `Ending`, and SIGKILL in `Forced`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Ending,
    Forced,
}

pub(crate) struct Supervisor {
    groups: Vec<ProcessGroup>,
    status_sockets: Vec<StatusSocket>,
    running: Vec<bool>,
    /// Whether the rank is in the launcher's process group, where the terminal's signals reach it directly.
    attached: bool,
    grace: Duration,
    notes: Option<PipeWriter>,
    phase: Phase,
    /// A clock that stands still while the job is suspended.
    clock: Arc<dyn Clock>,
    deadline: Option<Duration>,
    report: Report,
}

impl Supervisor {
    /// `notes` takes the launcher's own lines.
    pub(crate) fn new(
        groups: Vec<ProcessGroup>,
        status_sockets: Vec<StatusSocket>,
        attached: bool,
        grace: Duration,
        notes: Option<PipeWriter>,
        time_limit: Option<Duration>,
    ) -> Self {
        let (running, report, clock) = (vec![true; groups.len()], Report::default(), Os::real().clock);
        let deadline = time_limit.and_then(|limit| clock.now().checked_add(limit));
        Self { groups, status_sockets, running, attached, grace, notes, phase: Phase::Running, clock, deadline, report }
    }

    pub(crate) fn run(mut self, signals: Option<&Signals>, spares_descendants: bool) -> Report {
        while self.running.contains(&true) {
            let ranks = self.groups.iter().zip(&self.running).map(|(group, on)| on.then(|| group.descriptor()));
            let statuses = self.status_sockets.iter().map(|status_socket| Some(status_socket.descriptor()));
            let next_look =
                self.deadline.map(|end| Instant::now() + end.saturating_sub(self.clock.now()).min(CLOCK_GAP_MAX / 2));
            let ready = wait_for(ranks.chain(statuses).chain([signals.map(Signals::descriptor)]), next_look);
            let has_status = &ready[self.groups.len()..];
            self.status_sockets
                .iter_mut()
                .zip(has_status)
                .filter(|(_, has)| **has)
                .for_each(|(status_socket, _)| status_socket.read());
            while let Some(caught) = signals.and_then(Signals::next) {
                self.on_signal(&caught);
            }
            (0..self.groups.len()).filter(|&rank| ready[rank]).for_each(|rank| self.on_end(rank));
            if self.running.contains(&true) && self.deadline.is_some_and(|deadline| deadline <= self.clock.now()) {
                self.on_deadline();
            }
        }
        let deadline = Instant::now() + LINGER;
        for group in &self.groups {
            wait_for([Some(group.descriptor())], Some(deadline));
        }
        if spares_descendants && self.phase == Phase::Running {
            self.report.left_running = self.groups.iter().flat_map(ProcessGroup::release).collect();
        }
        for (rank, status_socket) in self.status_sockets.iter_mut().enumerate() {
            status_socket.read();
            self.report.unseen.extend(status_socket.unseen.drain(..).map(|(_, error)| (rank, error)));
        }
        self.report
    }

    fn on_end(&mut self, rank: usize) {
        self.running[rank] = false;
        let (status, forced) = (self.groups[rank].wait(), self.phase == Phase::Forced);
        self.status_sockets[rank].read();
        let ending = Ending { rank, status, forced, bystander: self.status_sockets[rank].is_bystander };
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
        if self.phase == Phase::Running {
            self.enter(Phase::Ending);
        }
    }

    fn on_signal(&mut self, caught: &Caught) {
        let reached_it = self.attached && caught.from_terminal;
        if caught.number == SIGTSTP {
            // A detached rank's group is orphaned, and so ignores SIGTSTP.
            self.signal_all(if self.attached { SIGTSTP } else { SIGSTOP });
            let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::STOP);
        } else if !reached_it {
            self.signal_all(caught.number);
            if ENDING.contains(&caught.number) {
                self.report.interrupt.get_or_insert(caught.number);
                if self.phase == Phase::Running {
                    self.enter(Phase::Ending);
                }
            }
        }
    }

    fn on_deadline(&mut self) {
        self.report.timed_out |= self.phase == Phase::Running;
        let (name, number) = if self.phase == Phase::Forced { ("SIGKILL", SIGKILL) } else { ("SIGTERM", SIGTERM) };
        let running = (0..self.running.len()).filter(|&rank| self.running[rank]).map(|rank| format!("rank {rank}"));
        self.note(format_args!("sending {name} to {}", running.collect::<Vec<_>>().join(", ")));
        self.signal_all(number);
        // A stopped rank must run in order to end.
        self.signal_all(SIGCONT);
        self.enter(Phase::Forced);
        self.deadline = self.deadline.filter(|_| number != SIGKILL);
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.deadline) = (phase, self.clock.now().checked_add(self.grace));
    }

    fn signal_all(&self, number: c_int) {
        self.groups.iter().for_each(|group| group.signal(number));
    }

    fn note(&self, text: impl fmt::Display) {
        // A failed write is ignored, as there is nowhere to report it.
        let _ = self.notes.as_ref().map(|mut notes| notes.write_all(format!("{text}\n").as_bytes()));
    }
}
