//! One rank's side of one-sided communication.

mod direct;
mod initiator;
mod lane;
mod peer;
mod sync;
mod target;
mod waits;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_gpu::Gpu;

pub use self::lane::{Call, Queue, Ticket};
use self::lane::{Lane, Pending};
use self::peer::Peer;
use crate::checks::Checks;
use crate::deadlock::Search;
use crate::memory::Memory;
use crate::message::{Arrival, Message, Reply, SyncKey};
use crate::window::{DEREGISTERED_BYTES, Windows};
use crate::{Atomic, Comparison, Completion, Monitor, Op, Target, Turn, Update, View, Window, WindowId, invalid};

/// Each counter of NCCL's signals has a cache line to itself.
const COUNTER_BYTES: usize = 64;

/// How an endpoint behaves.
#[derive(Clone)]
pub struct Options {
    /// How many signals NCCL's calls can tell apart.
    pub signals: usize,
    /// With a seed, transfers land late and races are found, by the rules of OpenSHMEM.
    pub checks: Option<u64>,
    /// Who hears of findings.
    pub monitor: Arc<dyn Monitor>,
}

impl Options {
    /// The size of each rank's part of [`WindowId::SIGNALS`].
    pub fn signal_bytes(&self, ranks: usize) -> usize {
        self.signals * ranks * COUNTER_BYTES + DEREGISTERED_BYTES
    }
}

/// Why an endpoint cannot go on.
#[derive(Debug)]
pub enum Failure {
    /// This rank's own failure.
    Own(Error),
    /// A peer has sent what no sound rank would, or has used a window that is gone.
    Peer(usize, Error),
    /// A peer has come to a sync with another call. The text names both sides.
    Mismatch(usize, String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

/// What a pass has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Motion {
    /// It has served a peer.
    pub has_served: bool,
    /// One of this rank's own calls has come further.
    pub has_advanced: bool,
}

/// One rank's windows and calls. After a [`Failure`], or a pass that was dropped midway, only [`Self::halt`] it.
pub struct Endpoint {
    context: Context,
    rank: usize,
    /// Each rank's number in the job, by which texts name it.
    job_ranks: Vec<usize>,
    options: Options,
    /// The calls that have not ended. They come first, so that their streams go on before any memory is freed.
    lanes: Vec<Lane>,
    peers: BTreeMap<usize, Peer>,
    inbox: VecDeque<(usize, Message)>,
    replies: BTreeMap<u64, Reply>,
    requests: u64,
    arrivals: BTreeMap<SyncKey, BTreeMap<usize, Arrival>>,
    /// How many syncs each team has begun, on the host and on streams.
    syncs: BTreeMap<(u64, bool), u64>,
    /// How many signals have been waited for, by the position of their counter.
    consumed: Vec<u64>,
    /// How many operations have ended, and how many writes of peers have landed.
    steps: u64,
    landings: u64,
    checks: Option<Checks>,
    search: Search,
    windows: Windows,
    /// Windows that streams may still be copying to.
    retired: Vec<Window>,
    memory: Memory,
}

impl Endpoint {
    /// An endpoint with no window. The first that is added must be [`WindowId::SIGNALS`].
    pub fn new(
        context: &Context,
        gpu: Option<&Gpu>,
        rank: usize,
        job_ranks: Vec<usize>,
        options: Options,
    ) -> Result<Self> {
        let (lanes, peers, inbox, replies, arrivals, syncs, search, retired) = Default::default();
        Ok(Self {
            context: context.clone(),
            rank,
            lanes,
            peers,
            inbox,
            replies,
            requests: 0,
            arrivals,
            syncs,
            consumed: vec![0; options.signals * job_ranks.len()],
            steps: 0,
            landings: 0,
            checks: options.checks.map(|seed| Checks::new(rank, job_ranks.len(), seed)),
            search,
            windows: Windows::new(rank),
            retired,
            memory: Memory::new(gpu)?,
            job_ranks,
            options,
        })
    }

    /// Adds a window. All ranks add theirs in one order, and meet before they use them.
    ///
    /// # Safety
    /// Each view is valid for its size until the window has been removed. The first window has [`Options::signal_bytes`].
    pub unsafe fn add_window(&mut self, window: Window) -> WindowId {
        self.windows.add(window)
    }

    /// Forgets a window. Gives the windows that may be dropped now, which can wait for the GPU.
    pub fn remove_window(&mut self, id: WindowId) -> Vec<Window> {
        self.retired.extend(self.windows.remove(id));
        if self.is_idle() { std::mem::take(&mut self.retired) } else { Vec::new() }
    }

    /// Refuses a range that is not within its rank's part of the window. Gives its place in this process, if it has one.
    pub fn view(&self, at: Target, bytes: usize) -> Result<Option<View>> {
        self.windows.view(at, bytes)
    }

    /// Refuses an operation that names a rank, a signal or bytes which are not there.
    pub fn check(&self, op: &Op) -> Result<()> {
        let view = match *op {
            Op::Put { to: at, bytes, .. } | Op::Get { from: at, bytes, .. } | Op::Zero { at, bytes } => {
                self.windows.view(at, bytes)
            }
            Op::Atomic { at, atomic, .. } => self.windows.word(at, atomic.bytes()),
            Op::Wait { at, .. } => self.windows.word(at, Atomic::LOAD.bytes()),
            Op::Signal { peer, index } | Op::WaitSignal { peer, index, .. } => self.counter(peer, index).map(|_| None),
            Op::Fence | Op::Quiet { .. } | Op::Sync { .. } => Ok(None),
        };
        view.map(drop)
    }

    /// Starts a call, which waits for its `turn` if it has one. Its operations must have been [checked](Self::check).
    ///
    /// # Safety
    /// Each local buffer is valid until its operation is complete.
    pub unsafe fn submit(&mut self, call: Call, turn: Option<Turn>) -> Ticket {
        let is_on_stream = matches!(call.queue, Queue::Stream(_));
        let is_transfer = matches!(call.ops.first(), Some(Op::Put { .. } | Op::Get { .. }));
        let checks = self.checks.as_mut().filter(|_| is_on_stream && is_transfer);
        let start = checks.and_then(|it| it.delay.pause(call.label)).map(|pause| self.context.os().clock.now() + pause);
        let ops = call.ops.into_iter().map(|op| self.resolve(op, is_on_stream)).collect();
        let pending = Pending::new(ops, call.label, call.has_other_sync, turn, start);
        let ticket = pending.ticket.clone();
        match self.lanes.iter_mut().find(|lane| lane.queue == call.queue && call.queue != Queue::Alone) {
            Some(lane) => lane.calls.push_back(pending),
            None => self.lanes.push(Lane { queue: call.queue, calls: [pending].into() }),
        }
        ticket
    }

    /// Takes a message of a peer.
    pub fn deliver(&mut self, peer: usize, bytes: &[u8]) -> Result<(), Failure> {
        let message = postcard::from_bytes(bytes).map_err(|_| damaged(peer))?;
        self.peers.entry(peer).or_default().received += 1;
        self.inbox.push_back((peer, message));
        Ok(())
    }

    /// The messages that wait to go to each peer, oldest first. The driver removes those that it has sent.
    pub fn outboxes(&mut self) -> impl Iterator<Item = (usize, &mut VecDeque<Vec<u8>>)> {
        self.peers.iter_mut().map(|(&rank, peer)| (rank, &mut peer.outbox)).filter(|(_, outbox)| !outbox.is_empty())
    }

    /// Serves the peers, and takes each call as far as it goes. It pauses only for a copy on the GPU.
    pub async fn progress(&mut self) -> Result<Motion, Failure> {
        let mut motion = Motion { has_served: self.release_overdue(), has_advanced: false };
        loop {
            while let Some((peer, message)) = self.inbox.pop_front() {
                self.serve(peer, message).await?;
                motion.has_served = true;
            }
            for index in 0..self.lanes.len() {
                motion.has_advanced |= self.advance(index).await?;
            }
            self.lanes.retain(|lane| !lane.calls.is_empty());
            // The inbox also takes what the rank sends to itself.
            if self.inbox.is_empty() {
                self.checks.iter().filter_map(|it| it.delay.due()).for_each(|due| self.context.os().clock.wake_at(due));
                return Ok(motion);
            }
        }
    }

    /// Whether every call has ended.
    pub fn is_idle(&self) -> bool {
        self.lanes.is_empty()
    }

    /// Whether a call that no stream waits for has yet to end.
    pub fn has_host_calls(&self) -> bool {
        self.lanes.iter().flat_map(|lane| &lane.calls).any(|call| !call.turn.as_ref().is_some_and(Turn::holds_stream))
    }

    /// Gives up every call, and lets the streams go on.
    pub fn halt(&mut self) {
        self.lanes.clear();
    }

    /// Settles what depends on the order of the calls: which signal a wait is for, and which sync is which.
    fn resolve(&mut self, op: Op, is_on_stream: bool) -> (Op, Option<SyncKey>) {
        let key = if let Op::Sync { team, .. } = &op {
            let number = *self.syncs.entry((team.key, is_on_stream)).and_modify(|count| *count += 1).or_default();
            Some(SyncKey { team: team.key, is_on_stream, number })
        } else {
            None
        };
        let plain = self.without_signals(&op);
        self.consume(&op);
        (plain.unwrap_or(op), key)
    }

    /// The operation on a counter that a signal, or a wait for signals, stands for.
    #[inline]
    fn without_signals(&self, op: &Op) -> Option<Op> {
        let at = |rank, counter: usize| Target { rank, window: WindowId::SIGNALS, offset: counter * COUNTER_BYTES };
        Some(match *op {
            Op::Signal { peer, index } => Op::Atomic {
                at: at(peer, self.counter(self.rank, index).ok()?),
                atomic: Atomic { update: Update::Add(1), is_wide: true, fetches: false },
                completion: Completion::Local,
            },
            Op::WaitSignal { peer, index, count } => {
                let counter = self.counter(peer, index).ok()?;
                let value = self.consumed[counter] + count;
                Op::Wait { at: at(self.rank, counter), comparison: Comparison::AtLeast, value, sender: Some(peer) }
            }
            _ => return None,
        })
    }

    #[inline]
    fn consume(&mut self, op: &Op) {
        if let Op::WaitSignal { peer, index, count } = *op
            && let Ok(counter) = self.counter(peer, index)
        {
            self.consumed[counter] += count;
        }
    }

    /// The position of the counter of a sender's signals.
    #[inline]
    fn counter(&self, sender: usize, index: usize) -> Result<usize> {
        match (self.job_ranks.len(), self.options.signals) {
            (ranks, _) if sender >= ranks => {
                Err(invalid(format_args!("rank {sender} does not exist among {ranks} ranks")))
            }
            (_, signals) if index >= signals => {
                Err(invalid(format_args!("there is no signal {index} among {signals}")))
            }
            (ranks, _) => Ok(index * ranks + sender),
        }
    }
}

fn damaged(peer: usize) -> Failure {
    Failure::Peer(peer, Error::new(ErrorKind::Remote, format_args!("a one-sided message from rank {peer} is damaged")))
}
