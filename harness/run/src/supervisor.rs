//! Watching ranks until all have ended, and ending them after a failure, a signal or the time limit.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{PipeWriter, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP, c_int};
use ringlab_base::os::{CLOCK_GAP_MAX, Clock, Os};
use ringlab_findings::{Finding, Kind, Notice};

use crate::notices::Notices;
use crate::status_socket::StatusSocket;
use crate::{Ending, Report};
use ringlab_process::ProcessGroup;
use ringlab_process::wait_for;
use ringlab_process::{Caught, ENDING, Signals};

/// A process that a rank leaves running, such as a `tee`, has this long to finish.
const LINGER: Duration = Duration::from_millis(250);
/// How long the ranks have to say where they are.
const ANSWER_TIME: Duration = Duration::from_millis(750);
/// The most findings of one kind that are shown.
const SHOWN_MAX: usize = 20;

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
    notices: Notices,
    /// How many findings of each kind there have been.
    shown: BTreeMap<Kind, usize>,
    has_shown_positions: bool,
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
        let (phase, (notices, shown, has_shown_positions)) = (Phase::Running, Default::default());
        Self {
            groups,
            status_sockets,
            running,
            attached,
            grace,
            notes,
            phase,
            clock,
            deadline,
            notices,
            shown,
            has_shown_positions,
            report,
        }
    }

    pub(crate) fn run(mut self, signals: Option<&Signals>, spares_descendants: bool) -> Report {
        while self.running.contains(&true) {
            let ranks = self.groups.iter().zip(&self.running).map(|(group, on)| on.then(|| group.descriptor()));
            let statuses = self.status_sockets.iter().map(|status_socket| Some(status_socket.descriptor()));
            let next_look =
                self.deadline.map(|end| Instant::now() + end.saturating_sub(self.clock.now()).min(CLOCK_GAP_MAX / 2));
            let next_look = next_look.into_iter().chain(self.notices.due()).min();
            let ready = wait_for(ranks.chain(statuses).chain([signals.map(Signals::descriptor)]), next_look);
            let ranks = self.groups.len();
            (0..ranks).filter(|&rank| ready[ranks + rank]).for_each(|rank| self.read(rank));
            self.act_on_notices();
            while let Some(caught) = signals.and_then(Signals::next) {
                self.on_signal(&caught);
            }
            (0..self.groups.len()).filter(|&rank| ready[rank]).for_each(|rank| self.on_end(rank));
            self.end_frozen_ranks();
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
        for rank in 0..self.groups.len() {
            self.read(rank);
            // A failure has been reported already, and says more.
            let is_survivor = |ending: &Ending| !ending.is_victim && ending.rank == rank && ending.status.success();
            let has_failed = self.report.timed_out
                || self.notices.must_end_job()
                || self.report.endings.iter().any(|it| !it.is_victim && !it.status.success());
            if !has_failed && self.report.endings.iter().any(is_survivor) {
                for (_, error) in std::mem::take(&mut self.status_sockets[rank].unseen) {
                    let text =
                        format_args!("a call failed after it had returned, and the program never asked: {error}");
                    self.notices.add(rank, Notice::Finding(Finding::new(Kind::Unfinished, [rank], text)));
                }
            }
        }
        self.show_findings(true);
        for (kind, count) in self.shown.iter().filter(|(_, count)| **count > SHOWN_MAX) {
            self.say(format_args!("{kind}: and {} more, which --json lists", count - SHOWN_MAX));
        }
        self.notices.fill(&mut self.report);
        self.report
    }

    fn read(&mut self, rank: usize) {
        self.status_sockets[rank].read().into_iter().for_each(|notice| self.notices.add(rank, notice));
    }

    fn act_on_notices(&mut self) {
        self.show_findings(false);
        if self.notices.has_timed_out {
            self.show_positions();
        }
        if self.notices.must_end_job() && self.phase == Phase::Running {
            self.enter(Phase::Ending);
        }
    }

    fn show_findings(&mut self, has_ended: bool) {
        for finding in self.notices.take_new(has_ended).to_vec() {
            if *self.shown.entry(finding.kind).and_modify(|count| *count += 1).or_insert(1) <= SHOWN_MAX {
                self.say(finding);
            }
        }
    }

    /// Says once where every rank is, if the program has used the library.
    fn show_positions(&mut self) {
        let has_used_library = self.status_sockets.iter().any(|socket| !socket.processes.is_empty());
        if !has_used_library || std::mem::replace(&mut self.has_shown_positions, true) {
            return;
        }
        self.status_sockets.iter_mut().for_each(StatusSocket::ask_for_positions);
        let deadline = Instant::now() + ANSWER_TIME;
        while self.status_sockets.iter().any(|socket| !socket.asked.is_empty()) && Instant::now() < deadline {
            wait_for(self.status_sockets.iter().map(|socket| Some(socket.descriptor())), Some(deadline));
            (0..self.groups.len()).for_each(|rank| self.read(rank));
        }
        let mut lines = Vec::new();
        for (rank, socket) in self.status_sockets.iter_mut().enumerate() {
            let own = socket.take_positions();
            let otherwise = match (self.running[rank], socket.asked.is_empty()) {
                (false, _) => "has ended",
                (true, false) => "does not answer: it is stopped",
                (true, true) => "has no communicator",
            };
            lines.extend(own.is_empty().then(|| (rank, format!("rank {rank} {otherwise}"))).into_iter().chain(own));
        }
        lines.sort();
        lines.into_iter().for_each(|(_, line)| self.say(line.replace(char::is_control, " ")));
    }

    /// Kills the ranks that a fault has frozen, once all others have ended.
    fn end_frozen_ranks(&mut self) {
        let is_frozen = |rank: usize| self.status_sockets[rank].is_crash == Some(false);
        let running = (0..self.groups.len()).filter(|&rank| self.running[rank]);
        if self.running.contains(&false) && running.clone().all(is_frozen) {
            running.for_each(|rank| self.groups[rank].signal(SIGKILL));
        }
    }

    fn on_end(&mut self, rank: usize) {
        self.running[rank] = false;
        let (status, forced) = (self.groups[rank].wait(), self.phase == Phase::Forced);
        self.read(rank);
        self.act_on_notices();
        let (bystander, is_crash) = (self.status_sockets[rank].is_bystander, self.status_sockets[rank].is_crash);
        let ending = Ending { rank, status, forced, bystander, is_victim: is_crash.is_some() };
        self.report.endings.push(ending);
        if ending.status.success() {
            return;
        }
        match is_crash {
            Some(true) => self.note(format_args!("{ending}, as a fault asked; the other ranks go on")),
            Some(false) => self.note(format_args!("rank {rank}, which a fault had frozen, has been ended")),
            None if !forced => self.note(ending),
            None => {}
        }
        let is_cause = !ending.bystander && !forced && is_crash != Some(false);
        if self.report.failure.is_none_or(|first| first.bystander && is_cause) {
            self.report.failure = Some(ending);
        }
        // The point of such a fault is to see what the others do.
        if self.phase == Phase::Running && !ending.is_victim {
            self.enter(Phase::Ending);
        }
    }

    fn on_signal(&mut self, caught: &Caught) {
        let reached_it = self.attached && caught.from_terminal;
        if caught.number == SIGINT {
            self.show_positions();
        }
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
        if self.phase == Phase::Running {
            self.report.timed_out = true;
            self.show_positions();
        }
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

    /// Writes a line of the launcher's own, whether or not the ranks' lines are labelled.
    fn say(&self, text: impl fmt::Display) {
        match self.notes {
            Some(_) => self.note(text),
            None => _ = std::io::stderr().write_all(format!("ringlab: {text}\n").as_bytes()),
        }
    }

    fn note(&self, text: impl fmt::Display) {
        // A failed write is ignored, as there is nowhere to report it.
        let _ = self.notes.as_ref().map(|mut notes| notes.write_all(format!("{text}\n").as_bytes()));
    }
}
