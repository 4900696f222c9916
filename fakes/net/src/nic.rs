//! One process's way to the lab: faults, misuse, chance and time.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_fake_machine::description::network::NetTraits;
use ringlab_fake_machine::{Call, Process, Status};
use ringlab_net::seam::MemorySupport;

/// One latency in so many may be as long as the machine allows. The others are this many times shorter.
const TAIL: u32 = 50;

/// The NICs, as one process sees them.
#[derive(Clone)]
pub struct Nic {
    /// That process.
    pub process: Process,
    /// The name of a call that is to be as good as never made.
    ignored: Option<Arc<str>>,
}

impl Nic {
    /// The NICs of a process that has not started the plugin.
    pub fn new(process: &Process) -> Self {
        Self { process: process.clone(), ignored: None }
    }

    /// The same for a context of the plugin, whose `init` this call is.
    pub fn init(&self, context: &Context, call: &Call) -> Result<Self> {
        let ignored = context.os().environment.variable("FAKE_NET_IGNORE").map(Arc::from);
        self.enter(call).map(|()| Self { ignored, ..self.clone() })
    }

    /// How they behave.
    pub fn traits(&self) -> &NetTraits {
        &self.process.machine().network.net
    }

    /// What they can register.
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

    /// Books a breach of the contract, and gives the error for it.
    pub fn misuse(&self, call: &Call, breach: impl Display) -> Error {
        let message = format!("{}: {breach}", call.name());
        self.process.misuse(&message);
        Error::new(ErrorKind::Internal, message)
    }

    /// Unless a rule of the contract holds, books its breach and gives the error for it.
    pub fn require(&self, call: &Call, holds: bool, breach: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.misuse(call, breach)) }
    }

    /// A trait that the machine fixes, or else the seed.
    pub fn choose(&self, fixed: Option<bool>) -> bool {
        fixed.unwrap_or_else(|| self.process.one_in(2))
    }

    /// A moment one latency from now, at which `rank` is run.
    pub fn wake_soon(&self, rank: usize) -> Duration {
        let longest = Duration::from_micros(self.traits().latency_us_max.into());
        let longest = if self.process.one_in(TAIL.into()) { longest } else { longest / TAIL };
        let time = self.process.soon(longest / TAIL, longest);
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

    pub(crate) fn has_crashed(&self, rank: usize) -> bool {
        self.process.lab().process(rank).status() == Status::Crashed
    }
}

pub(crate) fn gone(what: &str) -> Error {
    Error::new(ErrorKind::Remote, format_args!("the {what} is gone"))
}
