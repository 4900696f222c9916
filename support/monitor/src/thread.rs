//! What each thread of the program is doing in the library, and what it did last.
//!
//! Only the thread itself writes, with plain stores, and a reader may see a mix of two calls. That can garble a line of a
//! report, but no verdict rests on it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use parking_lot::Mutex;
use ringlab_base::fork_depth;
use ringlab_engine::Label;
use ringlab_findings::{Finding, Kind};

use crate::call::Record;
use crate::fake_gpu::GroupedCall;
use crate::process::{Process, rank, report};
use crate::watched::Watched;
use crate::{Place, order, tasks};

/// How many of a thread's last operations are kept.
const HISTORY: usize = 4;

#[derive(Default)]
pub(crate) struct AtomicLabel([AtomicU64; 2]);

impl AtomicLabel {
    #[inline]
    pub(crate) fn set(&self, [site, rest]: Label) {
        self.0[0].store(site, Relaxed);
        self.0[1].store(rest, Relaxed);
    }

    /// Only the thread that sets the label gets a whole one.
    #[inline]
    pub(crate) fn place(&self) -> Place {
        Place::of([self.0[0].load(Relaxed), self.0[1].load(Relaxed)])
    }
}

/// One operation of a thread's history.
#[derive(Default)]
struct Entry {
    label: AtomicLabel,
    comm: AtomicU64,
    nth: AtomicU64,
}

pub(crate) struct Thread {
    pub(crate) process: &'static Process,
    /// The system's id of the thread, or 0 once it has ended and its place is free.
    pub(crate) id: AtomicI32,
    /// How many calls the thread has begun.
    pub(crate) calls: AtomicU64,
    pub(crate) is_in_call: AtomicBool,
    /// Whether the thread cannot go on until other ranks do.
    pub(crate) is_blocked: AtomicBool,
    /// Whether the thread's calls are ringlab's own, and not the program's.
    pub(crate) is_quiet: AtomicBool,
    /// Whether `local` holds something that the end of the call must see to.
    pub(crate) has_records: AtomicBool,
    pub(crate) current: AtomicLabel,
    /// The `ncclGroupStart` of the open group. Its site is 0 if there is none.
    pub(crate) group: AtomicLabel,
    operations: AtomicU64,
    history: [Entry; HISTORY],
    pub(crate) local: Mutex<Local>,
}

/// What only the slower checks need.
#[derive(Default)]
pub(crate) struct Local {
    pub(crate) order: order::Log,
    /// The operations whose end the launcher has yet to hear of.
    pub(crate) records: Vec<Record>,
    /// The operations of the open group that are for the fake GPU.
    pub(crate) grouped: Vec<GroupedCall>,
    /// The communicator of the last operation on GPU buffers, if that was in no group.
    pub(crate) last_ungrouped: Option<Arc<Watched>>,
}

/// An operation that a thread has made: its place, the id of its communicator, and its number there if it is a collective.
pub(crate) type Past = (Place, u64, u64);

thread_local! {
    static OWN: Cell<Option<&'static Thread>> = const { Cell::new(None) };
    static END: End = const { End };
}

impl Thread {
    #[inline]
    pub(crate) fn own() -> &'static Self {
        OWN.get().filter(|thread| thread.process.fork_depth == fork_depth()).unwrap_or_else(Self::register)
    }

    #[cold]
    fn register() -> &'static Self {
        let (process, id) = (Process::get(), rustix::thread::gettid().as_raw_nonzero().get());
        let mut threads = process.threads.lock();
        let thread = threads.iter().find(|thread| thread.id.load(Relaxed) == 0).copied().unwrap_or_else(|| {
            threads.push(Box::leak(Box::new(Self::new(process))));
            threads[threads.len() - 1]
        });
        thread.id.store(id, Relaxed);
        thread.operations.store(0, Relaxed);
        thread.is_quiet.store(tasks::is_ringlabs(id), Relaxed);
        OWN.set(Some(thread));
        // In an exit handler the thread's values are gone, and its place is never freed.
        let _ = END.try_with(|_| ());
        thread
    }

    fn new(process: &'static Process) -> Self {
        let (id, calls, is_in_call, is_blocked, is_quiet, has_records) = Default::default();
        let (current, group, operations, history, local) = Default::default();
        Self {
            process,
            id,
            calls,
            is_in_call,
            is_blocked,
            is_quiet,
            has_records,
            current,
            group,
            operations,
            history,
            local,
        }
    }

    #[inline]
    pub(crate) fn remember(&self, place: Place, comm: u64, nth: u64) {
        let count = self.operations.load(Relaxed);
        let entry = &self.history[count as usize % HISTORY];
        entry.label.set(place.label());
        entry.comm.store(comm, Relaxed);
        entry.nth.store(nth, Relaxed);
        self.operations.store(count + 1, Relaxed);
    }

    /// The last operations, the newest first.
    #[inline]
    pub(crate) fn history(&self) -> impl Iterator<Item = Past> {
        let entries = (0..self.operations.load(Relaxed)).rev().take(HISTORY);
        let entries = entries.map(|count| &self.history[count as usize % HISTORY]);
        entries.map(|entry| (entry.label.place(), entry.comm.load(Relaxed), entry.nth.load(Relaxed)))
    }

    #[inline]
    pub(crate) fn open_group(&self) -> Option<Place> {
        Some(self.group.place()).filter(|place| place.site.0 != 0)
    }

    /// The rank that the thread last acted as.
    pub(crate) fn rank(&self) -> usize {
        self.last_comm().and_then(|comm| comm.job_rank()).unwrap_or_else(rank)
    }

    pub(crate) fn last_comm(&self) -> Option<Arc<Watched>> {
        let (_, id, _) = self.history().next()?;
        self.process.live_comms().into_iter().find(|comm| comm.id == id)
    }
}

/// Is dropped when its thread ends, or calls `exit`.
struct End;

impl Drop for End {
    fn drop(&mut self) {
        let Some(thread) = OWN.take().filter(|thread| thread.process.fork_depth == fork_depth()) else { return };
        if let Some(start) = thread.open_group() {
            let (rank, site) = (thread.rank(), start.site);
            let text = "and never closed it, so none of its calls ran: each ncclGroupStart needs its ncclGroupEnd";
            report(Finding::new(Kind::Unfinished, [rank], format_args!("rank {rank} opened a group at {site} {text}")));
        }
        std::mem::take(&mut *thread.local.lock()).order.flush(thread);
        thread.group.set(Label::default());
        thread.id.store(0, Relaxed);
    }
}
