//! Running streams: in virtual time between the polls of a task, or in real time on a thread.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ringlab_fake_machine::Process;

use crate::work::{Command, Comparison};
use crate::world::{Answer, Space};
use crate::{FakeGpu, Refusal, StreamId};

/// A command takes between these, and a nanosecond more for each `BYTES_PER_NS`.
const QUICKEST: Duration = Duration::from_micros(1);
const SLOWEST: Duration = Duration::from_micros(20);
const BYTES_PER_NS: usize = 100;
/// A thread looks at words that the host may have written this often at first, and at last.
const LOOK_INTERVALS: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(2));
/// With a thread, a call that has blocked this long is taken to be deadlocked. It is above `RINGLAB_TIMEOUT`'s default.
const BLOCK_MAX: Duration = Duration::from_secs(660);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    VirtualTime,
    AtOnce,
}

/// Every engine reads this while it works. It is the standard lock, which a forked child can release.
static WORKING: RwLock<()> = RwLock::new(());

/// A thread that runs one process's streams as fast as it can, until this is dropped.
pub struct Engine {
    gpu: FakeGpu,
    thread: Option<JoinHandle<()>>,
}

impl Engine {
    /// Waits until no engine holds a lock of the fakes, and keeps it so while the result lives. A fork needs that: the
    /// child has no such thread, and would find its locks taken for ever.
    pub fn hold_all() -> RwLockWriteGuard<'static, ()> {
        WORKING.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl FakeGpu {
    /// Runs the work that is due, starts what can start, and asks for the process to be run when that is due.
    ///
    /// The host's writes to words are plain stores, so this must follow any code that may have made one.
    pub fn advance(&self) {
        let space = &mut *self.space();
        self.run(space, if space.engine.is_some() { Pace::AtOnce } else { Pace::VirtualTime });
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

    /// Runs all that can run, taking no time. Streams that wait for a word stay where they are.
    pub fn settle(&self) {
        self.run(&mut self.space(), Pace::AtOnce);
    }

    /// Runs the streams in real time, for a program with threads of its own. Calls that block then really do.
    pub fn start_engine(&self) -> Engine {
        let (gpu, mut space) = (self.clone(), self.space());
        let thread = thread::spawn(move || gpu.run_in_real_time());
        space.engine = Some(thread.thread().clone());
        Engine { gpu: self.clone(), thread: Some(thread) }
    }

    /// Sleeps while no stream has work.
    fn run_in_real_time(&self) {
        let mut since = Instant::now();
        loop {
            let (working, mut space) = (WORKING.read(), self.space());
            if space.engine.is_none() {
                return;
            }
            if self.run(&mut space, Pace::AtOnce) {
                since = Instant::now();
            }
            let is_idle = space.queues.values().all(|queue| queue.commands.is_empty());
            drop((space, working));
            if is_idle {
                thread::park();
                since = Instant::now();
            } else {
                thread::park_timeout(look_interval(since.elapsed()));
            }
        }
    }

    /// Blocks the caller. In virtual time nothing else runs meanwhile, so a stream that waits for the host never ends.
    pub(crate) fn block_until(&self, purpose: impl Display, is_over: impl Fn(&Space) -> bool) -> Answer<()> {
        let mut since = None;
        loop {
            let mut space = self.space();
            if !is_over(&space) && self.run(&mut space, Pace::AtOnce) {
                since = None;
            }
            if is_over(&space) {
                return Ok(());
            }
            let waited = space.engine.as_ref().map(|_| since.get_or_insert_with(Instant::now).elapsed());
            let Some(waited) = waited.filter(|&waited| waited <= BLOCK_MAX) else {
                let message = format_args!("{purpose} blocks for ever: a stream waits for a word that nobody writes");
                return Err(self.misuse(Refusal::Deadlock, message));
            };
            drop(space);
            thread::sleep(look_interval(waited));
        }
    }

    /// Says whether anything ran.
    fn run(&self, space: &mut Space, pace: Pace) -> bool {
        let mut has_run = false;
        loop {
            let busy = space.queues.iter().filter(|(_, queue)| !queue.commands.is_empty());
            let busy: Vec<StreamId> = busy.map(|(&id, _)| id).collect();
            if busy.into_iter().filter(|&stream| self.step(space, stream, pace)).count() == 0 {
                return has_run;
            }
            has_run = true;
        }
    }

    /// Runs a stream's first command if it is time, and says whether it did.
    fn step(&self, space: &mut Space, stream: StreamId, pace: Pace) -> bool {
        let Some(bytes) = space.queues[&stream].commands.front().and_then(|first| cost(space, first)) else {
            return false;
        };
        let queue = space.queues.get_mut(&stream).expect("the stream was there just now");
        if pace == Pace::VirtualTime {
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
            Command::Reduce { launch, .. } if launch.is_called_off() => {}
            Command::Reduce { launch, corrupt } => {
                let value = damaged(launch.value(), corrupt);
                launch.targets.iter().for_each(|target| target.write(&value));
            }
            Command::WaitFor(_) | Command::WaitBits { .. } | Command::WaitFlag(_) => {}
        }
    }
}

/// Grows with the wait, so that a long one costs little and a short one ends promptly.
fn look_interval(waited: Duration) -> Duration {
    (waited / 8).clamp(LOOK_INTERVALS.0, LOOK_INTERVALS.1)
}

/// The bytes that a command moves, unless it cannot start yet.
fn cost(space: &Space, command: &Command) -> Option<usize> {
    match command {
        Command::Copy { to, .. } | Command::Fill(to, _) => Some(to.bytes),
        Command::Reduce { launch, .. } => Some(launch.targets[0].bytes),
        Command::WriteWord(..) | Command::Call(_) => Some(0),
        Command::WaitFlag(flag) => flag.load(Acquire).then_some(0),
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
        Command::WaitFor(position) => space.has_reached(*position).then_some(0),
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.gpu.space().engine.take().iter().for_each(thread::Thread::unpark);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join).filter(|_| !thread::panicking()) {
            std::panic::resume_unwind(panic);
        }
    }
}
