//! Running streams: in virtual time between the polls of a task, or in real time on a thread.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ringlab_fake_machine::Process;

use crate::stream::Command;
use crate::world::{Answer, Space};
use crate::{FakeGpu, Refusal, StreamId};

/// A command takes between these, and a nanosecond more for each `BYTES_PER_NS`.
const QUICKEST: Duration = Duration::from_micros(1);
const SLOWEST: Duration = Duration::from_micros(20);
const BYTES_PER_NS: usize = 100;
/// How often a thread looks at words that the host may have written.
const LOOK_INTERVAL: Duration = Duration::from_micros(50);
/// With a thread, a call that has blocked this long is taken to be deadlocked. It is above `RINGLAB_TIMEOUT`'s default.
const BLOCK_MAX: Duration = Duration::from_secs(660);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    VirtualTime,
    AtOnce,
}

/// A thread that runs one process's streams as fast as it can, until this is dropped.
pub struct Engine {
    gpu: FakeGpu,
    thread: Option<JoinHandle<()>>,
}

impl FakeGpu {
    /// Runs the work that is due, starts what can start, and asks for the process to be run when that is due.
    ///
    /// The host's writes to words are plain stores, so this must follow any code that may have made one.
    pub fn advance(&self) {
        let space = &mut *self.space();
        self.run(space, if space.has_engine { Pace::AtOnce } else { Pace::VirtualTime });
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
        self.space().has_engine = true;
        let gpu = self.clone();
        let thread = thread::spawn(move || {
            while gpu.space().has_engine {
                gpu.settle();
                thread::sleep(LOOK_INTERVAL);
            }
        });
        Engine { gpu: self.clone(), thread: Some(thread) }
    }

    /// Blocks the caller. In virtual time nothing else runs meanwhile, so a stream that waits for the host never ends.
    pub(crate) fn block_until(&self, purpose: impl Display, is_over: impl Fn(&Space) -> bool) -> Answer<()> {
        let mut since = None;
        loop {
            let mut space = self.space();
            if !is_over(&space) {
                self.run(&mut space, Pace::AtOnce);
            }
            if is_over(&space) {
                return Ok(());
            }
            if !space.has_engine || since.get_or_insert_with(Instant::now).elapsed() > BLOCK_MAX {
                let message = format_args!("{purpose} blocks for ever: a stream waits for a word that nobody writes");
                return Err(self.misuse(Refusal::Deadlock, message));
            }
            drop(space);
            thread::sleep(LOOK_INTERVAL);
        }
    }

    fn run(&self, space: &mut Space, pace: Pace) {
        loop {
            let busy = space.queues.iter().filter(|(_, queue)| !queue.commands.is_empty());
            let busy: Vec<StreamId> = busy.map(|(&id, _)| id).collect();
            if busy.into_iter().filter(|&stream| self.step(space, stream, pace)).count() == 0 {
                return;
            }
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
            Command::Copy { to, from, corrupt } => to.write(&damaged(from.to_vec(), corrupt)),
            Command::Fill(to, byte) => to.write(&vec![byte; to.bytes]),
            Command::WaitWord(word, value) => self.saw_flag(&word, value),
            Command::WriteWord(word, value) => word.word().store(value, Release),
            Command::Reduce { launch, .. } if launch.is_called_off() => {}
            Command::Reduce { launch, corrupt } => {
                let value = damaged(launch.value(), corrupt);
                launch.targets.iter().for_each(|target| target.write(&value));
            }
            Command::WaitFor(_) => {}
        }
    }
}

/// The bytes that a command moves, unless it cannot start yet.
fn cost(space: &Space, command: &Command) -> Option<usize> {
    match command {
        Command::Copy { to, .. } | Command::Fill(to, _) => Some(to.bytes),
        Command::Reduce { launch, .. } => Some(launch.targets[0].bytes),
        Command::WriteWord(..) => Some(0),
        Command::WaitWord(word, value) => (word.word().load(Acquire) >= *value).then_some(0),
        Command::WaitFor(position) => space.has_reached(*position).then_some(0),
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.gpu.space().has_engine = false;
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join).filter(|_| !thread::panicking()) {
            std::panic::resume_unwind(panic);
        }
    }
}
