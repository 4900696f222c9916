//! Finds accesses to memory that nothing puts in order, with a vector clock for each stream. This module only computes.
//!
//! The result does not depend on when the work runs. All threads of the host count as one, so whatever one of them has waited
//! for is behind them all.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use ringlab_findings::GpuStream;

/// Older accesses that the host has never waited for are forgotten.
const ACCESSES_MAX: usize = 1024;

/// For each stream, how many of its steps lie before some point.
#[derive(Clone, Default)]
struct Clock(BTreeMap<GpuStream, u64>);

impl Clock {
    fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|(&stream, &steps)| {
            _ = self.0.entry(stream).and_modify(|own| *own = steps.max(*own)).or_insert(steps)
        });
    }

    fn covers(&self, (stream, step): (GpuStream, u64)) -> bool {
        self.0.get(&stream).is_some_and(|&steps| steps >= step)
    }
}

/// One use of some memory.
#[derive(Clone)]
pub struct Access<T> {
    /// The addresses.
    pub range: Range<u64>,
    /// Whether the memory is written or freed.
    pub is_write: bool,
    /// What uses the memory.
    pub user: T,
}

impl<T> Access<T> {
    /// Whether the two accesses must be in some order.
    pub fn conflicts(&self, other: &Self) -> bool {
        (self.is_write || other.is_write) && self.range.start < other.range.end && other.range.start < self.range.end
    }
}

/// The order of all work on one process's streams.
pub struct Order<T> {
    streams: BTreeMap<GpuStream, Clock>,
    events: BTreeMap<u64, Clock>,
    /// The calls of one communicator run in order, whatever their streams.
    comms: BTreeMap<u64, Clock>,
    host: Clock,
    /// Streams that wait for words, and so may be behind anything.
    unknown: BTreeSet<GpuStream>,
    /// The accesses that the host has not waited for, each with its stream and step.
    accesses: VecDeque<(Access<T>, (GpuStream, u64))>,
}

impl<T: Clone> Default for Order<T> {
    fn default() -> Self {
        let (streams, events, comms, host, unknown, accesses) = Default::default();
        Self { streams, events, comms, host, unknown, accesses }
    }
}

impl<T: Clone> Order<T> {
    /// All that lies before the next work of a stream.
    fn before(&self, stream: GpuStream) -> Clock {
        let is_before = |other: &GpuStream| match (stream.number, other.number) {
            _ if self.unknown.contains(&stream) || *other == stream => true,
            _ if other.gpu != stream.gpu => false,
            (0, _) => other.is_blocking,
            (_, number) => stream.is_blocking && number == 0,
        };
        let mut clock = self.host.clone();
        self.streams.iter().filter(|(other, _)| is_before(other)).for_each(|(_, other)| clock.join(other));
        clock
    }

    /// Adds work that runs on all these streams and communicators at once. Gives each of its accesses that races with an
    /// earlier one, after that one.
    pub fn add(&mut self, streams: &[GpuStream], comms: &[u64], accesses: Vec<Access<T>>) -> Vec<[Access<T>; 2]> {
        let Some(&first) = streams.first() else { return Vec::new() };
        let mut clock = Clock::default();
        streams.iter().for_each(|&stream| clock.join(&self.before(stream)));
        comms.iter().filter_map(|comm| self.comms.get(comm)).for_each(|comm| clock.join(comm));
        let unordered: Vec<_> = self.accesses.iter().filter(|(_, step)| !clock.covers(*step)).collect();
        let race =
            |later: &Access<T>| Some([unordered.iter().rfind(|it| it.0.conflicts(later))?.0.clone(), later.clone()]);
        let mut races: Vec<_> = accesses.iter().filter_map(race).collect();
        // A call in place reads and writes the same memory.
        races.dedup_by(|[_, one], [_, other]| one.range == other.range);

        let step = *clock.0.entry(first).and_modify(|steps| *steps += 1).or_insert(1);
        self.streams.extend(streams.iter().map(|&stream| (stream, clock.clone())));
        self.comms.extend(comms.iter().map(|&comm| (comm, clock.clone())));
        self.accesses.extend(accesses.into_iter().map(|access| (access, (first, step))));
        self.accesses.drain(..self.accesses.len().saturating_sub(ACCESSES_MAX));
        races
    }

    /// Records an event on a stream.
    pub fn record(&mut self, stream: GpuStream, event: u64) {
        self.events.insert(event, self.before(stream));
    }

    /// Puts a stream's later work behind an event.
    pub fn wait_event(&mut self, stream: GpuStream, event: u64) {
        self.events.get(&event).inspect(|event| self.streams.entry(stream).or_default().join(event));
    }

    /// Notes that a stream waits for a word.
    pub fn wait_word(&mut self, stream: GpuStream) {
        self.unknown.insert(stream);
    }

    /// Notes that the host has seen a stream run all its work.
    pub fn stream_done(&mut self, stream: GpuStream) {
        self.host_saw(&self.before(stream));
    }

    /// Notes that the host has seen an event happen.
    pub fn event_done(&mut self, event: u64) {
        self.host_saw(&self.events.get(&event).cloned().unwrap_or_default());
    }

    /// Notes that the host has waited for all streams of a GPU.
    pub fn gpu_done(&mut self, gpu: usize) {
        let streams: Vec<_> = self.streams.keys().copied().filter(|stream| stream.gpu == gpu).collect();
        streams.into_iter().for_each(|stream| self.stream_done(stream));
    }

    /// Notes that the host has waited for all calls of a communicator.
    pub fn comm_done(&mut self, comm: u64) {
        let clock = self.comms.remove(&comm).unwrap_or_default();
        self.host_saw(&clock);
    }

    fn host_saw(&mut self, clock: &Clock) {
        self.host.join(clock);
        let Self { host, accesses, events, .. } = self;
        accesses.retain(|(_, step)| !host.covers(*step));
        events.retain(|_, event| event.0.iter().any(|(&stream, &step)| !host.covers((stream, step))));
    }
}
