//! A plugin's access to the lab: fault injection, misuse reports, random choices and time.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_fake_machine::description::network::NetTraits;
use ringlab_fake_machine::{Call, Lab, Process, Status};
use ringlab_net::seam::{Buffer, Completion, MemorySupport};

/// One in this many latencies may be as long as the machine allows. The others are shorter by the same factor.
const LATENCY_TAIL_FACTOR: u32 = 50;

/// The environment in which a fake plugin runs: its process, and the settings of that process's machine.
#[derive(Clone)]
pub struct PluginEnv {
    /// The process that the plugin serves.
    pub process: Process,
    /// The call that `FAKE_NET_IGNORE` names, which then does nothing.
    ignored: Option<Arc<str>>,
}

impl PluginEnv {
    /// The environment of a process that has not initialised the plugin.
    pub fn new(process: &Process) -> Self {
        Self { process: process.clone(), ignored: None }
    }

    /// Counts the plugin's `init`, given as `call`, and returns the environment for the new context.
    pub fn init(&self, context: &Context, call: &Call) -> Result<Self> {
        let ignored = context.os().environment.variable("FAKE_NET_IGNORE").map(Arc::from);
        self.enter(call).map(|()| Self { ignored, ..self.clone() })
    }

    /// The machine's settings for the net plugin.
    pub fn traits(&self) -> &NetTraits {
        &self.process.machine().network.net
    }

    /// The kinds of memory that the plugin can register.
    pub fn memory(&self) -> MemorySupport {
        let device = self.traits().gpu_memory && self.process.machine().software.peer_memory;
        MemorySupport { host: true, device, dma_buf: self.traits().dma_buf }
    }

    /// Counts a call, and fails it if the plan says so.
    pub fn enter(&self, call: &Call) -> Result<()> {
        self.process.enter(call).map_err(|injected| {
            let kind = ErrorKind::from_code(injected.status).unwrap_or(ErrorKind::Internal);
            Error::new(kind, format_args!("{} failed with an injected fault", call.name()))
        })
    }

    /// Whether `FAKE_NET_IGNORE` names this call.
    pub fn ignores(&self, call: &Call) -> bool {
        self.ignored.as_deref() == Some(call.name())
    }

    /// Records a breach of the contract, and returns the error for it.
    pub fn misuse(&self, call: &Call, breach: impl Display) -> Error {
        let message = format!("{}: {breach}", call.name());
        self.process.misuse(&message);
        Error::new(ErrorKind::Internal, message)
    }

    /// Records a breach of the contract and returns an error, unless `holds` is true.
    pub fn require(&self, call: &Call, holds: bool, breach: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.misuse(call, breach)) }
    }

    /// Returns `fixed` if the machine sets it, and otherwise a choice made by the seed.
    pub fn choose(&self, fixed: Option<bool>) -> bool {
        fixed.unwrap_or_else(|| self.process.one_in(2))
    }

    /// Schedules `rank` to run after one random latency, and returns that time.
    pub fn wake_soon(&self, rank: usize) -> Duration {
        let longest = Duration::from_micros(self.traits().latency_us_max.into());
        let longest =
            if self.process.one_in(LATENCY_TAIL_FACTOR.into()) { longest } else { longest / LATENCY_TAIL_FACTOR };
        let time = self.process.past_cuts(rank, self.process.soon(longest / LATENCY_TAIL_FACTOR, longest));
        self.process.lab().wake(rank, time);
        time
    }

    /// Whether to say "try again". A refusal lasts until `retry_at`, and the call after that is never refused.
    pub fn refuses(&self, retry_at: &mut Option<Duration>) -> bool {
        let odds = self.traits().refusal_odds;
        *retry_at = match *retry_at {
            Some(time) => (self.process.now() < time).then_some(time),
            None => (odds != 0 && self.process.one_in(odds.into())).then(|| self.wake_soon(self.process.rank())),
        };
        retry_at.is_some()
    }

    /// Notes the buffer that an `iflush` names, for [`last_flush`].
    pub fn note_flush(&self, buffer: Buffer) {
        self.process.lab().shared::<LastFlushes>().0.lock().insert(self.process.rank(), buffer);
    }

    /// Counts a request whose caller does not rely on `test`, for [`waived_completions`].
    pub(crate) fn note_completion(&self, completion: Completion) {
        if completion == Completion::Optional {
            self.process.lab().shared::<WaivedCompletions>().0.fetch_add(1, Relaxed);
        }
    }

    /// Whether this rank can see that another has closed its end, or has crashed. It cannot while a link between them is cut.
    pub(crate) fn sees_gone(&self, rank: usize, has_closed: bool) -> bool {
        let is_gone = has_closed || self.process.lab().process(rank).status() == Status::Crashed;
        let mended_at = || self.process.past_cuts(rank, Duration::ZERO);
        let is_hidden = is_gone && self.process.now() < mended_at();
        if is_hidden {
            self.process.wake_at(mended_at());
        }
        is_gone && !is_hidden
    }
}

pub(crate) fn gone(what: &str) -> Error {
    Error::new(ErrorKind::Remote, format_args!("the {what} is gone"))
}

#[derive(Default)]
struct LastFlushes(Mutex<BTreeMap<usize, Buffer>>);

/// The buffer that the process last named in an `iflush`, of the net or the CollNet plugin.
pub fn last_flush(process: &Process) -> Option<Buffer> {
    process.lab().shared::<LastFlushes>().0.lock().get(&process.rank()).copied()
}

#[derive(Default)]
struct WaivedCompletions(AtomicU64);

/// How many sends and receives of the lab were allowed to finish before their data has arrived. The fake never does so.
pub fn waived_completions(lab: &Lab) -> u64 {
    lab.shared::<WaivedCompletions>().0.load(Relaxed)
}
