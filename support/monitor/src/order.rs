//! Logs the order of a thread's operations, for the launcher to compare with the other ranks'.
//!
//! Collectives of one communicator are in one order on all ranks, so of a run of them only the first and the last count.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ringlab_findings::{Notice, Step, Waiter};

use crate::thread::Thread;
use crate::watched::Watched;
use crate::{Place, Transfer};

/// A process's steps beyond this many are not logged. Programs repeat their order long before that.
pub(crate) const STEPS_MAX: usize = 20_000;
/// How many steps go in one datagram.
const BATCH: usize = 32;

#[derive(Default)]
pub(crate) struct Log {
    steps: Vec<Entry>,
    /// The communicator of the last step, and the step's number if it was a collective.
    last: Option<(Arc<Watched>, u64)>,
    /// The text of each place that has been read, by its communicator's id and its site.
    places: BTreeMap<(u64, crate::Site), String>,
}

struct Entry {
    comm: Arc<Watched>,
    place: Place,
    transfer: Option<Transfer>,
    nth: u64,
}

/// Logs an operation that is not in the thread's history yet. `nth` is its number, if it is a collective.
#[cold]
pub(crate) fn log(thread: &Thread, comm: &Arc<Watched>, place: Place, transfer: Option<Transfer>, nth: u64) {
    let _ = thread.process.order_budget.fetch_update(Relaxed, Relaxed, |budget| budget.checked_sub(1));
    let nth = transfer.map_or(nth, |transfer| comm.count_transfer(transfer));
    let log = &mut thread.local.lock().order;
    if let Some(((last, logged), (place, id, nth))) = log.last.take().zip(thread.history().next())
        && id == last.id
        && nth > logged
    {
        log.steps.push(Entry { comm: last, place, transfer: None, nth });
    }
    // The transfers of a group run beside each other, so they have no order.
    if transfer.is_none() || thread.open_group().is_none() {
        log.steps.push(Entry { comm: comm.clone(), place, transfer, nth });
    }
    log.last = transfer.is_none().then(|| (comm.clone(), nth));
    if log.steps.len() >= BATCH {
        log.send(thread);
    }
}

impl Log {
    /// Sends what is left. A lone collective has no order to compare, and its line is not worth looking up.
    pub(crate) fn flush(&mut self, thread: &Thread) {
        if self.steps.len() > 1 || !self.places.is_empty() {
            self.send(thread);
        }
    }

    fn send(&mut self, thread: &Thread) {
        let describe = |Entry { comm, place, transfer, nth }: Entry| {
            let identity = comm.identity()?;
            let text = self.places.entry((comm.id, place.site)).or_insert_with(|| comm.describe(place)).clone();
            let ends = transfer.map(|Transfer { peer, is_send }| match is_send {
                true => (identity.rank, peer),
                false => (peer, identity.rank),
            });
            Some(Step { waiter: Waiter { rank: identity.job_rank(), place: text }, comm: identity.number, ends, nth })
        };
        let steps: Vec<_> = self.steps.drain(..).filter_map(describe).collect();
        if !steps.is_empty() {
            Notice::Order(thread.id.load(Relaxed).cast_unsigned(), steps).send();
        }
    }
}
