//! A thread's group: the calls between the outermost `ncclGroupStart` and its `ncclGroupEnd`.
//!
//! Operations wait here until the end. Init and split start at once, in the background, and the end waits for them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use ringlab_base::bytes::reserve;
use ringlab_comm::{Communicator, Error, Operation, Progress, Result};

use crate::api::suspension;
use crate::arguments::misuse;
use crate::comm::Comm;
use crate::handle::Handle;
use crate::streams::{self, Part};

/// It holds handles and not communicators, so that an open group keeps none from being destroyed.
#[derive(Default)]
pub(crate) struct Group {
    depth: usize,
    /// The first call that was refused. With one, none of the operations runs.
    refusal: Option<Error>,
    /// The operations of each communicator. Batches are emptied and used again, so a warm group allocates nothing.
    batches: Vec<Batch>,
    /// The batch of each operation, in the order of the calls.
    order: Vec<usize>,
    /// Communicators that are being made.
    pub(crate) started: Vec<Handle>,
    /// Communicators that are being split.
    pub(crate) parents: Vec<Handle>,
    /// Those that have been suspended or resumed.
    pub(crate) to_meet: Vec<Handle>,
    pub(crate) to_finalize: Vec<Handle>,
    pub(crate) to_destroy: Vec<Handle>,
}

struct Batch {
    handle: Handle,
    operations: Vec<Operation<'static>>,
    /// The operations' streams, each once.
    streams: Vec<usize>,
}

thread_local! {
    /// It has no destructor, so that groups still work in exit handlers.
    static OPEN: ManuallyDrop<RefCell<Option<Box<Group>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    static SPARE: Cell<Option<Box<Group>>> = const { Cell::new(None) };
}

#[inline]
pub(crate) fn is_open() -> bool {
    OPEN.with(|open| open.borrow().is_some())
}

/// Changes the open group, if there is one.
pub(crate) fn with_open<T>(change: impl FnOnce(&mut Group) -> T) -> Option<T> {
    OPEN.with(|open| open.borrow_mut().as_deref_mut().map(change))
}

/// Runs a call that may be part of a group. Its refusal is also the group's.
#[inline]
pub(crate) fn member<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    call().inspect_err(|error| {
        with_open(|group| {
            group.refusal.get_or_insert_with(|| error.clone());
        });
    })
}

pub(crate) fn start() {
    let spare = || SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    OPEN.with(|open| open.borrow_mut().get_or_insert_with(spare).depth += 1);
}

pub(crate) fn end() -> Result<Progress> {
    with_open(|group| group.depth -= 1).ok_or_else(|| misuse("no group is open on this thread"))?;
    let Some(mut group) = OPEN.with(|open| open.borrow_mut().take_if(|group| group.depth == 0)) else {
        return Ok(Progress::Idle);
    };
    let result = group.finish();
    let _ = SPARE.try_with(|spare| spare.set(Some(group)));
    result
}

impl Group {
    /// Whether one of its operations writes any of these addresses.
    pub(crate) fn writes(&self, addresses: &std::ops::Range<usize>) -> bool {
        let writes = |batch: &Batch, comm: &crate::comm::Comm| {
            batch.operations.iter().any(|it| comm.core.would_write(it, addresses))
        };
        self.batches.iter().any(|batch| batch.handle.comm().is_ok_and(|comm| writes(batch, &comm)))
    }

    #[inline]
    pub(crate) fn push(&mut self, handle: Handle, operation: Operation<'static>, stream: usize) -> Result<()> {
        // The batches in use come first.
        let index = self.batches.iter().position(|batch| batch.handle == handle || batch.operations.is_empty());
        let index = index.unwrap_or(self.batches.len());
        if index == self.batches.len() {
            self.batches.push(Batch { handle, operations: Vec::new(), streams: Vec::new() });
        }
        let batch = &mut self.batches[index];
        reserve(&mut batch.operations, 1, "a group").and_then(|()| reserve(&mut self.order, 1, "a group"))?;
        batch.handle = handle;
        if !batch.streams.contains(&stream) {
            batch.streams.push(stream);
        }
        batch.operations.push(operation);
        self.order.push(index);
        Ok(())
    }

    /// Does all that was put off and leaves the group empty. The first error wins.
    fn finish(&mut self) -> Result<Progress> {
        let mut result = match self.refusal.take() {
            Some(refusal) => {
                // Their other ranks may have been among the refused calls, and would never come. To abort a split
                // is to abort its parent, so a split goes on in the background.
                let spares_them = !std::mem::take(&mut self.parents).is_empty();
                let started = self.started.drain(..).filter(|_| !spares_them).filter_map(|handle| handle.comm().ok());
                started.for_each(|comm| comm.core.abort());
                Err(refusal)
            }
            None => self.run(),
        };
        self.order.clear();
        for batch in &mut self.batches {
            batch.operations.clear();
            batch.streams.clear();
        }
        for handle in self.started.drain(..).chain(self.parents.drain(..)) {
            result = both(result, handle.comm().and_then(|comm| comm.settle()));
        }
        result = both(result, suspension::meet(&std::mem::take(&mut self.to_meet)).map(|()| Progress::Idle));
        for handle in self.to_finalize.drain(..) {
            result = both(result, handle.comm().and_then(|comm| comm.finalize()));
        }
        for handle in self.to_destroy.drain(..) {
            result = both(result, handle.retire().and_then(Comm::destroy).map(|()| Progress::Idle));
        }
        result
    }

    #[allow(clippy::undocumented_unsafe_blocks, reason = "each operation's caller vouched for its stream and buffers")]
    fn run(&mut self) -> Result<Progress> {
        let used = self.batches.partition_point(|batch| !batch.operations.is_empty());
        let batches = &mut self.batches[..used];
        if let [only] = batches
            && let [stream] = only.streams[..]
            && let comm = only.handle.comm()?
            && comm.options.blocking
        {
            return unsafe { comm.run(&only.operations, stream) }.map(|()| Progress::Idle);
        }
        let comms: Vec<Arc<Comm>> = batches.iter().map(|batch| batch.handle.comm()).collect::<Result<_>>()?;
        let rounds = rounds(&comms, batches, &self.order)?;
        if rounds.iter().any(|&round| round > 0) {
            return unsafe { run_in_rounds(&comms, batches, &self.order, &rounds) }.map(|()| Progress::Idle);
        }
        let (mut result, mut here) = (Ok(Progress::Idle), Vec::new());
        for (comm, batch) in comms.iter().zip(batches) {
            match batch.streams[..] {
                [stream] if !comm.options.blocking => {
                    result = both(result, unsafe { comm.submit(std::mem::take(&mut batch.operations), stream) });
                }
                _ => here.push(Part { comm, operations: &batch.operations, streams: &batch.streams }),
            }
        }
        both(result, unsafe { streams::launch(&here) }.map(|()| Progress::Idle))
    }
}

/// The round of each operation, in the order of the calls.
fn rounds(comms: &[Arc<Comm>], batches: &[Batch], order: &[usize]) -> Result<Vec<usize>> {
    let mut rests: Vec<_> = batches.iter().map(|batch| batch.operations.iter()).collect();
    let calls = order.iter().filter_map(|&index| Some((&comms[index].core, rests[index].next()?)));
    Communicator::rounds(&calls.collect::<Vec<_>>())
}

/// Runs a group in which calls wait for those of other communicators. It blocks, whatever the communicators are.
///
/// # Safety
/// As for [`streams::launch`].
unsafe fn run_in_rounds(comms: &[Arc<Comm>], batches: &mut [Batch], order: &[usize], rounds: &[usize]) -> Result<()> {
    let mut rests: Vec<_> = batches.iter_mut().map(|batch| std::mem::take(&mut batch.operations).into_iter()).collect();
    let mut parts = BTreeMap::<usize, BTreeMap<usize, Vec<_>>>::new();
    for (&index, &round) in order.iter().zip(rounds) {
        parts.entry(round).or_default().entry(index).or_default().extend(rests[index].next());
    }
    parts.values().try_for_each(|round| {
        let round = round.iter().map(|(&index, operations)| Part {
            comm: &comms[index],
            operations,
            streams: &batches[index].streams,
        });
        // SAFETY: the contracts are the same.
        unsafe { streams::launch(&round.collect::<Vec<_>>()) }
    })
}

fn both(first: Result<Progress>, second: Result<Progress>) -> Result<Progress> {
    let (first, second) = (first?, second?);
    Ok(if first == Progress::Idle { second } else { first })
}
