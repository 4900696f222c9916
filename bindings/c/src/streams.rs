//! Putting groups on their callers' streams, where a group has several, or several groups have one.
//!
//! A stream runs in order, so two ranks on one stream would each wait for the other. Then each takes a detour over a
//! stream of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use ringlab_comm::{Communicator, Operation, Result};
use ringlab_gpu::{DeviceIndex, Gpu, OwnedStream, Stream};

use crate::api::Id;
use crate::comm::Comm;

/// The null stream and `cudaStreamLegacy`, which all threads share.
const DEFAULT_STREAM_LAST: usize = 1;

/// The ranks of one communicator that this process has on one GPU. Its splits count as the same.
#[derive(Clone, Default)]
pub(crate) struct Company(Arc<Ranks>);

type Ranks = Mutex<BTreeSet<usize>>;

impl Company {
    pub(crate) fn join(id: &Id, gpu: Option<&Gpu>, rank: usize) -> Self {
        static ALL: Mutex<BTreeMap<(Id, DeviceIndex), Weak<Ranks>>> = Mutex::new(BTreeMap::new());
        let Some(gpu) = gpu else { return Self::default() };
        let mut all = ALL.lock();
        all.retain(|_, ranks| ranks.strong_count() != 0);
        let known = all.entry((*id, gpu.index())).or_default();
        let ranks = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&ranks);
        ranks.lock().insert(rank);
        Self(ranks)
    }

    /// Whether another rank may be putting work on this stream, from a thread of its own.
    pub(crate) fn shares(&self, stream: usize) -> bool {
        stream <= DEFAULT_STREAM_LAST && self.0.lock().len() > 1
    }
}

/// A rank's own stream, which is made when it is first needed.
#[derive(Default)]
pub(crate) struct Detour(OnceLock<OwnedStream>);

impl Detour {
    fn on(&self, gpu: &Gpu) -> Result<Stream> {
        match self.0.get() {
            Some(made) => Ok(made.stream()),
            None => gpu.create_stream().map(|new| self.0.get_or_init(|| new).stream()),
        }
    }
}

/// One communicator's operations.
pub(crate) struct Part<'a> {
    pub(crate) comm: &'a Comm,
    pub(crate) operations: &'a [Operation<'a>],
    /// The operations' streams, of which there is at least one.
    pub(crate) streams: &'a [usize],
}

impl Part<'_> {
    /// Whether some of these have the same stream on the same GPU.
    fn collides(&self, all: &[Self]) -> bool {
        let device = |part: &Self| part.comm.options.gpu.as_ref().map(Gpu::index);
        all.iter().filter(|other| device(other) == device(self) && other.streams[0] == self.streams[0]).count() > 1
    }

    /// The stream that it runs on, unless its buffers are the host's.
    fn stream(&self, all: &[Self]) -> Result<Option<(&Gpu, Stream)>> {
        let (Self { comm, operations, .. }, raw) = (self, self.streams[0]);
        let Some(gpu) = comm.options.gpu.as_ref().filter(|_| comm.core.takes_stream(operations, raw)) else {
            return Ok(None);
        };
        let is_taken = self.collides(all) || comm.options.company.shares(raw);
        Ok(Some((gpu, if is_taken { comm.detour.on(gpu)? } else { Stream { device: gpu.index(), raw } })))
    }

    fn others(&self, own: Stream) -> impl Iterator<Item = Stream> {
        self.streams.iter().filter(move |&&raw| raw != own.raw).map(move |&raw| Stream { raw, ..own })
    }
}

/// Runs all parts at once. Each starts after the work on all its streams, and their later work starts after it.
///
/// # Safety
/// As for [`Communicator::launch`], for each part with each of its streams.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the caller vouches for the streams and the buffers")]
pub(crate) unsafe fn launch(parts: &[Part<'_>]) -> Result<()> {
    let chosen = parts.iter().map(|part| part.stream(parts)).collect::<Result<Vec<_>>>()?;
    let on_streams = || parts.iter().zip(&chosen).filter_map(|(part, chosen)| Some((part, (*chosen)?)));
    for (part, (gpu, own)) in on_streams() {
        part.others(own).try_for_each(|other| unsafe { follow(gpu, own, other) })?;
    }
    let groups = parts.iter().zip(&chosen).map(|(part, chosen)| {
        (&part.comm.core, part.operations, chosen.map_or(part.streams[0], |(_, stream)| stream.raw))
    });
    unsafe { Communicator::launch_together(&groups.collect::<Vec<_>>()) }?;
    for (part, (gpu, own)) in on_streams() {
        if part.streams.iter().any(|&raw| part.comm.options.company.shares(raw)) {
            // A wait on that stream would hold up the other rank, so the caller waits instead.
            unsafe { gpu.runtime().synchronize(own) }.and_then(|()| part.comm.core.status())?;
        } else {
            part.others(own).try_for_each(|other| unsafe { follow(gpu, other, own) })?;
        }
    }
    Ok(())
}

/// Holds a stream's later work until `first` has run all that it holds now.
///
/// # Safety
/// Both are streams of the GPU.
unsafe fn follow(gpu: &Gpu, stream: Stream, first: Stream) -> Result<()> {
    let (runtime, event) = (gpu.runtime(), gpu.create_event()?);
    // SAFETY: the caller vouches for the streams, and a wait outlives its event.
    unsafe { runtime.record(first, event.handle()).and_then(|()| runtime.wait_event(stream, event.handle())) }
}
