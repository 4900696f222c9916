//! Watching ranks until all have ended, and ending them after a failure, a signal or the time limit.

use std::fmt;
use std::io::{PipeWriter, Write};
use std::time::{Duration, Instant};

use libc::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP, c_int};

use crate::bystander::Mailbox;
use crate::keeper::Keeper;
use crate::signals::{Caught, ENDING, Signals};
use crate::wait::wait_for;
use crate::{Ending, Report};

/// What ranks leave running, such as a `tee`, has this long to finish.
const LINGER: Duration = Duration::from_millis(250);

/// What happens at the next deadline: SIGTERM for the first two, and SIGKILL for the third.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Ending,
    Forced,
}

pub(crate) struct Supervisor {
    keepers: Vec<Keeper>,
    mailboxes: Vec<Mailbox>,
    running: Vec<bool>,
    /// Whether the rank is in the launcher's process group, where the terminal's signals reach it directly.
    attached: bool,
    grace: Duration,
    notes: Option<PipeWriter>,
    phase: Phase,
    deadline: Option<Instant>,
    report: Report,
}

impl Supervisor {
    /// `notes` takes the launcher's own lines. A rank without a mailbox is never a bystander.
    pub(crate) fn new(
        keepers: Vec<Keeper>,
        mailboxes: Vec<Mailbox>,
        attached: bool,
        grace: Duration,
        notes: Option<PipeWriter>,
        deadline: Option<Instant>,
    ) -> Self {
        let (running, report) = (vec![true; keepers.len()], Report::default());
        Self { keepers, mailboxes, running, attached, grace, notes, phase: Phase::Running, deadline, report }
    }

    pub(crate) fn run(mut self, signals: Option<&Signals>) -> Report {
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
        let (status, forced) = (self.keepers[rank].status(), self.phase == Phase::Forced);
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
        if self.phase == Phase::Running {
            self.enter(Phase::Ending);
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
        (self.phase, self.deadline) = (phase, Instant::now().checked_add(self.grace));
    }

    fn signal_all(&self, number: c_int) {
        self.keepers.iter().for_each(|keeper| keeper.signal(number));
    }

    fn note(&self, text: impl fmt::Display) {
        // If nobody reads it any more, there is nowhere else to say it.
        let _ = self.notes.as_ref().map(|mut notes| notes.write_all(format!("{text}\n").as_bytes()));
    }
}
