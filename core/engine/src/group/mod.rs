//! A group: the calls between `ncclGroupStart` and `ncclGroupEnd`, on any communicators and streams.

mod rounds;

use std::collections::BTreeMap;
use std::ops::Range;

use ringlab_base::bytes::reserve;
use ringlab_base::{Result, task};

use crate::BoxFuture;
use crate::launch::{DataPath, Driver, Part, launch};
use crate::operation::{Operation, stages};

/// Whether a communicator that has not failed has work in the background.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The communicator has no such work.
    Idle,
    /// Init, a split or operations are still going on.
    InProgress,
}

/// Operations that wait to be run together. A group that is cleared and used again allocates nothing to hold them.
///
/// It knows each communicator by a key that the caller chooses, and so keeps none alive.
#[derive(Default)]
pub struct Group {
    /// The batches in use come first.
    batches: Vec<Batch>,
    /// The batch of each operation, in the order of the calls.
    order: Vec<usize>,
}

/// The operations of one communicator.
#[derive(Default)]
struct Batch {
    key: usize,
    is_blocking: bool,
    operations: Vec<Operation<'static>>,
    /// The operations' streams, each once.
    streams: Vec<usize>,
}

impl Group {
    /// Adds an operation of the communicator with this key. Unless that `is_blocking`, its work may be left to its driver.
    #[inline]
    pub fn push(&mut self, key: usize, is_blocking: bool, operation: Operation<'static>, stream: usize) -> Result<()> {
        let index = self.batches.iter().position(|batch| batch.key == key || batch.operations.is_empty());
        let index = index.unwrap_or(self.batches.len());
        if index == self.batches.len() {
            self.batches.push(Batch::default());
        }
        let batch = &mut self.batches[index];
        reserve(&mut batch.operations, 1, "a group").and_then(|()| reserve(&mut self.order, 1, "a group"))?;
        (batch.key, batch.is_blocking) = (key, is_blocking);
        if !batch.streams.contains(&stream) {
            batch.streams.push(stream);
        }
        batch.operations.push(operation);
        self.order.push(index);
        Ok(())
    }

    /// The keys of the communicators that have operations here, in the order that [`Self::run`] takes their drivers.
    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = usize> {
        self.used().iter().map(|batch| batch.key)
    }

    /// The operations and their stream, if to run the group is to launch those on one communicator.
    #[inline]
    pub fn as_one_launch(&self) -> Option<(&[Operation<'static>], usize)> {
        match self.used() {
            [Batch { is_blocking: true, operations, streams, .. }] if streams.len() == 1 => {
                Some((operations, streams[0]))
            }
            _ => None,
        }
    }

    /// Whether one of the operations that have been [checked](Operation::checked) writes any of these addresses.
    pub fn writes(&self, addresses: &Range<usize>) -> bool {
        let mut ops = self.used().iter().flat_map(|batch| &batch.operations).filter_map(Operation::checked_op);
        ops.any(|op| stages::writes(op, addresses))
    }

    /// How many of the operations that have been [checked](Operation::checked) read or write any of these addresses.
    pub fn users(&self, addresses: &Range<usize>) -> usize {
        let ops = self.used().iter().flat_map(|batch| &batch.operations).filter_map(Operation::checked_op);
        ops.filter(|op| stages::touches(op, addresses)).count()
    }

    /// Runs the operations, with a driver for each of [`Self::keys`]. The group must be cleared afterwards.
    ///
    /// All communicators run at once, except that a call waits for an earlier one whose buffer it uses. A communicator
    /// that does not block is left to its driver, unless the group must order it with another, has several streams on it, or
    /// has another on its stream.
    ///
    /// # Safety
    /// As for [`launch`], for each operation with its stream.
    pub unsafe fn run<'a>(&'a mut self, drivers: &'a [&'a dyn Driver]) -> BoxFuture<'a, Result<Progress>> {
        Box::pin(async move {
            let (rounds, mut result) = (self.take_rounds(drivers)?, Ok(Progress::Idle));
            let is_one_round = rounds.len() == 1;
            let mut earlier = Vec::new();
            for round in rounds.into_values() {
                let mut here = Vec::new();
                for ((_, index), operations) in round {
                    match (drivers[index], &self.batches[index]) {
                        (driver, Batch { is_blocking: false, streams, .. })
                            if is_one_round
                                && streams.len() == 1
                                && !self.shares_stream(index, &operations, drivers) =>
                        {
                            // SAFETY: the contracts are the same.
                            result = result
                                .and(unsafe { driver.submit(operations, streams[0]) })
                                .map(|()| Progress::InProgress);
                        }
                        (driver, batch) => here.push((driver, operations, &batch.streams)),
                    }
                }
                while !here.iter().all(|(driver, ..)| driver.is_idle()) {
                    task::pause().await;
                }
                let parts = here.iter().map(|&(driver, ref operations, streams)| Part { driver, operations, streams });
                // SAFETY: the contracts are the same.
                let launched = unsafe { launch(&parts.collect::<Vec<_>>()).await };
                result = Ok(result.and_then(|progress| launched.map(|()| progress))?);
                if !is_one_round {
                    let now: Vec<_> = here.iter().filter_map(|(driver, ..)| driver.launcher()).collect();
                    now.iter().for_each(|own| earlier.iter().for_each(|&other| own.depend_on(other)));
                    earlier.extend(now);
                }
            }
            result
        })
    }

    /// Whether a batch would go on a stream that another uses too. Their drivers would enqueue them in any order, and ranks
    /// with different orders would wait for each other.
    fn shares_stream(&self, index: usize, operations: &[Operation<'_>], drivers: &[&dyn Driver]) -> bool {
        let (Some(launcher), streams) = (drivers[index].launcher(), &self.batches[index].streams) else { return false };
        let uses_it = |(driver, batch): &(&&dyn Driver, &Batch)| {
            driver
                .launcher()
                .is_some_and(|its| batch.streams.iter().any(|&raw| its.stream(raw) == launcher.stream(streams[0])))
        };
        drivers.iter().zip(&self.batches).filter(uses_it).count() > 1
            && launcher.data_path(operations, streams).is_ok_and(|path| path == DataPath::Stream)
    }

    /// Forgets the operations.
    #[inline]
    pub fn clear(&mut self) {
        self.order.clear();
        for batch in &mut self.batches {
            batch.operations.clear();
            batch.streams.clear();
        }
    }

    #[inline]
    fn used(&self) -> &[Batch] {
        &self.batches[..self.batches.partition_point(|batch| !batch.operations.is_empty())]
    }

    /// Takes the operations out, by round and then by their batch's key and position. Taking members in the order of
    /// their keys keeps two threads from blocking each other.
    fn take_rounds(&mut self, drivers: &[&dyn Driver]) -> Result<BTreeMap<usize, Round>> {
        let mut rests: Vec<_> = self.batches.iter_mut().map(|batch| (batch.key, batch.operations.drain(..))).collect();
        let next = |&index: &usize| Some(((rests[index].0, index), rests[index].1.next()?));
        let calls: Vec<_> = self.order.iter().filter_map(next).collect();
        let described: Vec<_> =
            calls.iter().map(|((_, index), operation)| (drivers[*index].launcher(), operation)).collect();
        let mut all = BTreeMap::<usize, Round>::new();
        for (round, (batch, operation)) in rounds::rounds(&described)?.into_iter().zip(calls) {
            all.entry(round).or_default().entry(batch).or_default().push(operation);
        }
        Ok(all)
    }
}

type Round = BTreeMap<(usize, usize), Vec<Operation<'static>>>;
