//! Running streams: in virtual time between the polls of a task, or in real time on a thread.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ringlab_fake_machine::Process;
use ringlab_findings::GpuEvent;

use crate::observer::tell;
use crate::state::{DriverResult, ProcessState};
use crate::work::{Command, Comparison};
use crate::{FakeGpu, Refusal, StreamId};

/// A command takes between `QUICKEST` and `SLOWEST`, plus a nanosecond for each `BYTES_PER_NS` bytes.
const QUICKEST: Duration = Duration::from_micros(1);
const SLOWEST: Duration = Duration::from_micros(20);
const BYTES_PER_NS: usize = 100;
/// The shortest and the longest interval at which a thread polls words that the host may have written.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(2));
/// In real time, a call that has blocked this long counts as deadlocked. This exceeds the default `RINGLAB_TIMEOUT`.
const BLOCK_MAX: Duration = Duration::from_secs(660);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timing {
    VirtualTime,
    Immediate,
}

/// Every engine holds a read lock on this while it works. It is the standard library's lock, because a forked child can
/// release that one.
static WORKING: RwLock<()> = RwLock::new(());

/// A thread that runs one process's streams as fast as it can, until this is dropped.
pub struct Engine {
    gpu: FakeGpu,
    thread: Option<JoinHandle<()>>,
}

impl Engine {
    /// Pauses all engines, at a point where they hold no lock of the fakes, until the guard is dropped. A fork needs
    /// this: the child has no engine thread, so a lock that an engine held would never be released.
    pub fn hold_all() -> RwLockWriteGuard<'static, ()> {
        WORKING.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FakeGpu {
    /// Runs the commands that are due, starts those that can start, and schedules the process for when they end.
    ///
    /// The host writes stream words with plain stores, so call this after any code that may have written one.
    pub fn advance(&self) {
        let state = &mut *self.state();
        self.run(state, if state.engine.is_some() { Timing::Immediate } else { Timing::VirtualTime });
    }

    /// Runs a task of this process, with its streams advancing before and after each poll.
    pub async fn drive<T>(&self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
        poll_fn(|context| {
            self.advance();
            let polled = task.as_mut().poll(context);
            self.advance();
            polled
        })
        .await
    }

    /// Runs every command that can run, without taking virtual time. Streams that wait for a word stay blocked.
    pub fn settle(&self) {
        self.run(&mut self.state(), Timing::Immediate);
    }

    /// Starts a thread that runs the streams in real time, for a program with threads of its own. Blocking calls then
    /// really block.
    pub fn start_engine(&self) -> Engine {
        let (gpu, mut state) = (self.clone(), self.state());
        let thread = thread::Builder::new().name("ringlab-gpu".to_owned()).spawn(move || gpu.run_in_real_time());
        let thread = thread.expect("a thread can be started");
        state.engine = Some(thread.thread().clone());
        Engine { gpu: self.clone(), thread: Some(thread) }
    }

    /// The engine thread's loop. It sleeps while no stream has work.
    fn run_in_real_time(&self) {
        let mut since = Instant::now();
        loop {
            let (working, mut state) = (WORKING.read(), self.state());
            if state.engine.is_none() {
                return;
            }
            if self.run(&mut state, Timing::Immediate) {
                since = Instant::now();
            }
            let is_idle = state.queues.values().all(|queue| queue.commands.is_empty());
            drop((state, working));
            if is_idle {
                thread::park();
                since = Instant::now();
            } else {
                thread::park_timeout(poll_interval(since.elapsed()));
            }
        }
    }

    /// Blocks the caller. In virtual time nothing else runs meanwhile, so a stream that waits for the host never ends.
    pub(crate) fn block_until(
        &self,
        purpose: impl Display,
        is_over: impl Fn(&ProcessState) -> bool,
    ) -> DriverResult<()> {
        if is_over(&self.state()) {
            return Ok(());
        }
        tell(GpuEvent::Blocked(true));
        let waited = self.run_until(purpose, is_over);
        tell(GpuEvent::Blocked(false));
        waited
    }

    fn run_until(&self, purpose: impl Display, is_over: impl Fn(&ProcessState) -> bool) -> DriverResult<()> {
        let mut since = None;
        loop {
            let mut state = self.state();
            if !is_over(&state) && self.run(&mut state, Timing::Immediate) {
                since = None;
            }
            if is_over(&state) {
                return Ok(());
            }
            let waited = state.engine.as_ref().map(|_| since.get_or_insert_with(Instant::now).elapsed());
            let Some(waited) = waited.filter(|&waited| waited <= BLOCK_MAX) else {
                let message = format_args!("{purpose} blocks for ever: a stream waits for a word that nobody writes");
                return Err(self.misuse(Refusal::Deadlock, message));
            };
            drop(state);
            thread::sleep(poll_interval(waited));
        }
    }

    /// Runs commands until no stream can advance, and returns whether any command ran.
    fn run(&self, state: &mut ProcessState, timing: Timing) -> bool {
        // The values of a frozen or dead process are dropped in the end, and that must not set its streams going.
        if self.process.status() != ringlab_fake_machine::Status::Running {
            return false;
        }
        let mut has_run = false;
        loop {
            let busy = state.queues.iter().filter(|(_, queue)| !queue.commands.is_empty());
            let busy: Vec<StreamId> = busy.map(|(&id, _)| id).collect();
            if busy.into_iter().filter(|&stream| self.step(state, stream, timing)).count() == 0 {
                return has_run;
            }
            has_run = true;
        }
    }

    /// Runs a stream's first command if it is time, and says whether it did.
    fn step(&self, state: &mut ProcessState, stream: StreamId, timing: Timing) -> bool {
        let Some(bytes) = state.queues[&stream].commands.front().and_then(|first| cost(state, first)) else {
            return false;
        };
        let queue = state.queues.get_mut(&stream).expect("the stream was there just now");
        if timing == Timing::VirtualTime {
            let due = *queue.due.get_or_insert_with(|| {
                let due = self.process.soon(QUICKEST, SLOWEST) + Duration::from_nanos((bytes / BYTES_PER_NS) as u64);
                self.process.wake_at(due);
                due
            });
            if self.process.now() < due {
                return false;
            }
        }
        queue.due = None;
        queue.run_count += 1;
        self.execute(queue.commands.pop_front().expect("the command was there just now"));
        true
    }

    fn execute(&self, command: Command) {
        let damaged = |mut data: Vec<u8>, corrupt| {
            if corrupt {
                Process::flip(&mut data);
            }
            data
        };
        match command {
            Command::Copy { to, from, corrupt: true } => to.write(&damaged(from.to_vec(), true)),
            // SAFETY: both spans are inside their blocks, and have one length.
            Command::Copy { to, from, .. } => unsafe { to.as_ptr().copy_from(from.as_ptr(), to.bytes) },
            Command::Fill(to, pattern) => to.fill(pattern),
            Command::Call(call) => call(),
            Command::WaitWord(word, value) => self.saw_flag(&word, value),
            Command::WriteWord(word, value) => word.word().store(value, Release),
            Command::Reduce { launch, .. } if launch.is_cancelled() => {}
            Command::Reduce { launch, corrupt } => {
                let value = damaged(launch.value(), corrupt);
                launch.targets.iter().for_each(|target| target.write(&value));
            }
            Command::WaitFor(_) | Command::WaitBits { .. } | Command::WaitUntil(_) => {}
        }
    }
}

/// The polling interval grows with the wait, so that a long wait costs little and a short wait ends promptly.
fn poll_interval(waited: Duration) -> Duration {
    (waited / 8).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1)
}

/// Returns how many bytes a command moves, or `None` if the command cannot start yet.
fn cost(state: &ProcessState, command: &Command) -> Option<usize> {
    match command {
        Command::Copy { to, .. } | Command::Fill(to, _) => Some(to.bytes),
        Command::Reduce { launch, .. } => Some(launch.targets[0].bytes),
        Command::WriteWord(..) | Command::Call(_) => Some(0),
        Command::WaitUntil(is_over) => is_over().then_some(0),
        Command::WaitBits { word, mask, comparison, value } => {
            let bits = mask & word.load();
            let is_met = match comparison {
                Comparison::AtLeast => bits >= *value,
                Comparison::Equal => bits == *value,
                Comparison::And => bits & value != 0,
                Comparison::Nor => !(bits | value) & mask != 0,
            };
            is_met.then_some(0)
        }
        Command::WaitWord(word, value) => (word.word().load(Acquire) >= *value).then_some(0),
        Command::WaitFor(position) => state.has_reached(*position).then_some(0),
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.gpu.state().engine.take().iter().for_each(thread::Thread::unpark);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join).filter(|_| !thread::panicking()) {
            std::panic::resume_unwind(panic);
        }
    }
}
