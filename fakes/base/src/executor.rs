//! Runs the tasks of many processes on one thread, in the order that the lab's seed decides.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use ringlab_base::task::Motion;
use ringlab_fake_machine::{Lab, Process, Status};

use crate::memory::SharedMemoryPeers;

const STEPS_MAX: u64 = 2_000_000;
const DELAY_SHORTEST: Duration = Duration::from_nanos(200);
const DELAY_USUAL_MAX: Duration = Duration::from_micros(10);
/// One time in [`PREEMPTION_ODDS`], a process loses its core for up to this long.
const DELAY_PREEMPTED_MAX: Duration = Duration::from_micros(500);
const PREEMPTION_ODDS: u64 = 32;

type Task<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// Why [`Executor::run`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Every task of a running process has ended.
    Finished,
    /// Some tasks have not ended, and nothing will ever wake them.
    Stalled,
    /// Some tasks have not ended after two million steps.
    Spinning,
}

/// Where a task leaves its result.
pub struct Output<T>(Rc<RefCell<Option<T>>>);

impl<T> Output<T> {
    /// Takes the result, if the task has ended and the result has not been taken yet.
    pub fn take(&self) -> Option<T> {
        self.0.take()
    }
}

/// A deterministic scheduler.
///
/// Running a process means polling each of its tasks once. A process runs when a fake or its own alarm asks for it. If
/// a task wakes its waker (see [`ringlab_base::task`]) or ends, the process runs again soon, and so do all processes
/// that share memory with it. The tasks of a crashed process are dropped at once, and those of a hung process are never
/// polled again.
pub struct Executor<'a> {
    lab: Lab,
    memory_peers: Arc<SharedMemoryPeers>,
    tasks: Vec<Vec<Task<'a>>>,
    frozen: Vec<Task<'a>>,
    unfinished: usize,
    motion: Motion,
}

impl<'a> Executor<'a> {
    /// An executor with no tasks.
    pub fn new(lab: &Lab) -> Self {
        let (tasks, frozen) = Default::default();
        Self { lab: lab.clone(), memory_peers: lab.shared(), tasks, frozen, unfinished: 0, motion: Motion::default() }
    }

    /// Gives a process one more task, which starts soon.
    pub fn spawn<T: 'a>(&mut self, process: &Process, task: impl Future<Output = T> + 'a) -> Output<T> {
        let output = Rc::new(RefCell::new(None));
        let slot = output.clone();
        self.add(process, Box::pin(async move { drop(slot.replace(Some(task.await))) }));
        Output(output)
    }

    /// Freezes or kills a process from outside.
    pub fn stop(&mut self, process: &Process, status: Status) {
        process.stop(status);
        self.retire_if_stopped(process);
    }

    /// Whether every task of a running process has ended.
    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// Runs until every task has ended, or the run has stalled or is spinning.
    pub fn run(&mut self) -> Stop {
        self.run_until(|| false)
    }

    /// Like [`Executor::run`], but also counts as finished once `done` holds, which is asked between steps.
    pub fn run_until(&mut self, mut done: impl FnMut() -> bool) -> Stop {
        (0..self.tasks.len()).for_each(|rank| self.retire_if_stopped(&self.lab.process(rank)));
        for _ in 0..STEPS_MAX {
            if self.is_finished() || done() {
                return Stop::Finished;
            }
            if self.step().is_none() {
                return Stop::Stalled;
            }
        }
        Stop::Spinning
    }

    /// Moves the clock on, runs one process and gives its rank. `None` means that nothing will ever happen again.
    pub fn step(&mut self) -> Option<usize> {
        let process = self.lab.process(self.lab.next_to_run()?);
        let Some(tasks) = self.tasks.get_mut(process.rank()) else { return Some(process.rank()) };
        let before = tasks.len();
        let ((), moved) = self.motion.watch(|context| {
            tasks.retain_mut(|task| process.status() != Status::Running || task.as_mut().poll(context).is_pending());
        });
        let ended = before - tasks.len();
        self.unfinished -= ended;
        if moved || ended > 0 {
            process.set_alarm(soon(&process));
            self.memory_peers.visit(process.rank(), |rank| self.lab.process(rank).set_alarm(soon(&process)));
        }
        self.retire_if_stopped(&process);
        Some(process.rank())
    }

    fn add(&mut self, process: &Process, task: Task<'a>) {
        self.tasks.resize_with(self.tasks.len().max(process.rank() + 1), Vec::new);
        self.tasks[process.rank()].push(task);
        self.unfinished += 1;
        process.wake_at(soon(process));
    }

    fn retire_if_stopped(&mut self, process: &Process) {
        let status = process.status();
        let Some(tasks) = self.tasks.get_mut(process.rank()).filter(|_| status != Status::Running) else { return };
        self.unfinished -= tasks.len();
        if status == Status::Hung {
            self.frozen.append(tasks);
        }
        tasks.clear();
    }
}

fn soon(process: &Process) -> Duration {
    process.soon(DELAY_SHORTEST, if process.one_in(PREEMPTION_ODDS) { DELAY_PREEMPTED_MAX } else { DELAY_USUAL_MAX })
}

/// Runs one task to its end, with no other.
///
/// # Panics
/// If it never ends.
#[track_caller]
pub fn block_on<T>(process: &Process, task: impl Future<Output = T>) -> T {
    let mut executor = Executor::new(process.lab());
    let output = executor.spawn(process, task);
    let stop = executor.run();
    let Some(value) = output.take() else {
        panic!("the task of rank {} never ended: {stop:?}, with the process {:?}", process.rank(), process.status())
    };
    value
}

/// Waits for a span of virtual time, from the first poll.
pub async fn sleep(process: &Process, span: Duration) {
    let end = process.now() + span;
    poll_fn(|_| {
        if process.now() >= end {
            return Poll::Ready(());
        }
        process.set_alarm(end);
        Poll::Pending
    })
    .await;
}
