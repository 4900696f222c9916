//! One run of one scenario under one seed.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use ringlab_base::{ErrorKind, Result};
use ringlab_comm::polled::Member;
use ringlab_fake_base::{Executor, FakeOs};
use ringlab_fake_machine::{Lab, Process};
use ringlab_input::Invalid;

use crate::check::{Checker, judge};
use crate::perfetto::Timeline;
use crate::rank::{Program, Rank, World};
use crate::{Outcome, Report, Scenario, platform};

/// A run counts as spinning if no rank ends a call within this many polls, plus an allowance for the size of the
/// cluster and of the data.
const QUIET_POLLS: u64 = 500_000;
const QUIET_POLLS_PER_PAIR: u64 = 256;
/// The smallest slot of a FIFO holds 64 bytes, and may cost several polls.
const BYTES_PER_POLL: u64 = 8;
const POLLS_PER_OBSERVATION: u64 = 1024;
/// The log is cut off after this much.
const LOG_BYTES_MAX: usize = 64 << 20;

/// One run of a scenario, on one thread. The same scenario and seed always give the same [`Report`].
pub struct Simulation<'a> {
    scenario: &'a Scenario,
    seed: u64,
    trace: bool,
    logged_rank: Option<usize>,
    program: Option<Box<Program<'a>>>,
    observer: Option<&'a dyn Fn(u64, Duration)>,
}

impl<'a> Simulation<'a> {
    /// A run that has not started.
    pub fn new(scenario: &'a Scenario, seed: u64) -> Self {
        Self { scenario, seed, trace: false, logged_rank: None, program: None, observer: None }
    }

    /// Also records [`Report::trace`].
    #[must_use]
    pub fn with_trace(self) -> Self {
        Self { trace: true, ..self }
    }

    /// Also records the activities of one rank.
    #[doc(hidden)]
    #[must_use]
    pub fn logging(self, rank: usize) -> Self {
        Self { logged_rank: Some(rank), ..self }
    }

    /// Has each rank run the caller's own code on its communicator, after the scenario's steps.
    ///
    /// The program's errors, leaks, hangs and panics are judged like the core's. The program must check its own data,
    /// with assertions.
    #[must_use]
    pub fn with_program(self, program: impl AsyncFn(&mut Member, &Process) -> Result<()> + 'static) -> Self {
        let program = Rc::new(program);
        let boxed: Box<Program<'a>> = Box::new(move |member, process| {
            let program = program.clone();
            Box::pin(async move { program(member, process).await })
        });
        Self { program: Some(boxed), ..self }
    }

    /// Now and then tells `observer` how many calls the ranks have ended, and the virtual time.
    #[must_use]
    pub fn observed_by(self, observer: &'a dyn Fn(u64, Duration)) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Runs the simulation. This fails if [`Scenario::check`] refuses the scenario, or a topology file cannot be read.
    pub fn run(self) -> Result<Report, Invalid> {
        let Self { scenario, seed, .. } = self;
        let (ranks, requirements) = (scenario.ranks(), scenario.requirements()?);
        let lab = Lab::new(scenario.machine.clone(), seed);
        scenario.faults.iter().chain(&scenario.optional_faults).for_each(|&fault| lab.plan(fault));
        if self.trace {
            lab.record_events();
        }
        let files = platform::user_files(scenario)?;
        let boot = |rank| platform::boot(scenario, &files, &lab.spawn(rank / scenario.machine.gpu_count()));
        let systems: Vec<_> = (0..ranks).map(boot).collect();
        let world = World::new(scenario, self.program.as_deref(), Checker::new(&lab, ranks, self.trace), seed);
        self.logged_rank.into_iter().for_each(|rank| world.checker.log_activities(rank));
        let mut run = Run {
            lab: &lab,
            executor: Executor::new(&lab),
            report: Report { seed, ranks, nodes: scenario.nodes, ..Report::default() },
            timeline: self.trace.then(Timeline::default),
            observer: self.observer,
        };
        for os in &systems {
            run.executor.spawn(os.process(), Rank::new(&world, os.clone()).run());
        }

        let share = QUIET_POLLS_PER_PAIR * ranks as u64 + requirements.buffer_bytes / BYTES_PER_POLL;
        let quiet_polls_max = share.saturating_mul(ranks as u64).saturating_add(QUIET_POLLS);
        let ending = catch_unwind(AssertUnwindSafe(|| run.drive(&world.checker, &systems, quiet_polls_max)));
        let cut_short =
            ending.unwrap_or_else(|panic| Some((Outcome::Panic, format!("a panic: {}", panic_message(&*panic)))));

        let Run { executor, mut report, timeline, .. } = run;
        judge(&world.checker, scenario, cut_short, &mut report);
        (report.trace_hash, report.time) = (lab.trace_hash(), lab.now());
        report.calls = (0..ranks).map(|rank| lab.calls(rank)).collect();
        report.paths.extend(
            BTreeSet::from_iter(report.calls.iter().flat_map(BTreeMap::keys)).into_iter().map(|&call| call.to_owned()),
        );
        report.trace = timeline.map(|timeline| timeline.render(scenario, &world.checker.take_spans()));
        // Dropping the state that a panic left behind may panic again. A second panic adds no information.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(executor)));
        if report.outcome.is_ok() && report.calls_checked == 0 && is_refused_anyway(scenario, &report)? {
            report.outcome = Outcome::Error;
            report.findings.push("init refuses these settings even with nothing injected".to_owned());
        }
        Ok(report)
    }
}

/// Whether an invalid-usage error that was attributed to a fault, or to one rank's settings, also occurs without them.
fn is_refused_anyway(scenario: &Scenario, report: &Report) -> Result<bool, Invalid> {
    let (machine, environment) = (scenario.machine.clone(), scenario.environment.clone());
    let bare = Scenario { network: scenario.network, environment, ..Scenario::new(machine, scenario.nodes) };
    let is_refused = report.errors.iter().any(|error| error.kind == ErrorKind::InvalidUsage);
    Ok(is_refused && !Simulation::new(&bare, report.seed).run()?.outcome.is_ok())
}

struct Run<'a> {
    lab: &'a Lab,
    executor: Executor<'a>,
    report: Report,
    timeline: Option<Timeline>,
    observer: Option<&'a dyn Fn(u64, Duration)>,
}

impl Run<'_> {
    /// Runs until every rank has finished, or returns the reason why some never will.
    fn drive(&mut self, checker: &Checker, systems: &[FakeOs], quiet_polls_max: u64) -> Option<(Outcome, String)> {
        let (mut progress, mut quiet_polls) = (0, 0);
        while !self.executor.is_finished() {
            let Some(rank) = self.executor.step() else {
                return Some((Outcome::Hang, "ranks are waiting, and nothing will ever wake them".to_owned()));
            };
            self.record(&systems[rank]);
            quiet_polls = if progress == checker.progress() { quiet_polls + 1 } else { 0 };
            progress = checker.progress();
            if quiet_polls > quiet_polls_max {
                return Some((Outcome::Hang, format!("ranks are spinning: no call ended in {quiet_polls_max} polls")));
            }
            if let Some(observer) = self.observer.filter(|_| self.report.polls.is_multiple_of(POLLS_PER_OBSERVATION)) {
                observer(progress, self.lab.now());
            }
        }
        None
    }

    fn record(&mut self, os: &FakeOs) {
        let Report { polls, log, .. } = &mut self.report;
        *polls += 1;
        self.lab.mix_into_trace(os.process().rank() as u64);
        if let Some(timeline) = &mut self.timeline {
            timeline.add(self.lab.take_events());
        }
        for line in os.take_diagnostics().lines() {
            if log.len() < LOG_BYTES_MAX {
                writeln!(log, "[{:.6}] {line}", self.lab.now().as_secs_f64()).expect("a string takes any text");
            }
        }
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied()).unwrap_or("with no message")
}
