//! One call of the C API, from its entry to its return.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ringlab_base::{Error, ErrorKind, Reason, Result};
use ringlab_findings::{Finding, Function, Kind, Notice, Waiter};

use crate::process::{checks, print, report};
use crate::thread::Thread;
use crate::watched::Watched;
use crate::{Place, Site, cut, order, python, watcher};

/// With a seed, one operation in so many is held up, for at most this long.
const SEEDED_DELAY: (u32, Duration) = (4, Duration::from_millis(2));

/// The call that the current thread is in.
#[derive(Clone, Copy)]
pub struct Call(pub(crate) &'static Thread);

/// One end of a send and its receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Transfer {
    /// The other end, as the communicator numbers it.
    pub peer: usize,
    /// Whether this end sends.
    pub is_send: bool,
}

/// An operation's arguments, in the words of a scenario.
pub struct Operation {
    /// The kind of operation.
    pub name: &'static str,
    /// The count.
    pub count: usize,
    /// The data type.
    pub datatype: &'static str,
    /// The reduction, if it has one.
    pub op: Option<&'static str>,
    /// The root or the peer, if it has one.
    pub peer: Option<usize>,
    /// Whether the caller waits for it.
    pub is_blocking: bool,
    /// Whether it is a send or a receive that matches by tag.
    pub is_tagged: bool,
}

/// An operation whose beginning the launcher has heard of.
pub struct Record(u64);

impl Record {
    /// Tells the launcher that the operation has ended. See [`Notice::Ended`].
    pub(crate) fn end(self, has_failed: bool, is_wait: bool) {
        Notice::Ended { id: self.0, time: now(), has_failed, is_wait }.send();
    }
}

fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_nanos() as u64
}

impl Call {
    /// The call that this thread is in, or was in last.
    #[inline]
    pub fn current() -> Self {
        Self(Thread::own())
    }

    /// Begins a call, which [`Self::end`] must follow.
    #[inline]
    pub fn begin(function: Function, site: Site) -> Self {
        let thread = Thread::own();
        thread.current.set(Place { site, function, turn: 0 }.label());
        thread.calls.store(thread.calls.load(Relaxed) + 1, Relaxed);
        thread.is_in_call.store(true, Relaxed);
        Self(thread)
    }

    /// Begins to wait for an earlier call. The next such wait counts as the same one, so a caller may wait in slices.
    pub fn resume(place: Place, is_blocked: bool) -> Self {
        let thread = Thread::own();
        thread.current.set(place.label());
        thread.is_in_call.store(true, Relaxed);
        thread.is_blocked.store(is_blocked, Relaxed);
        Self(thread)
    }

    /// Takes the line from Python, if the program is in Python. The caller must hold no lock.
    #[inline]
    pub fn locate(self) {
        let place = self.place();
        if place.function.joins() {
            python::import_hook();
        }
        let is_worth_it = place.function.waits_for_members() || place.function.joins();
        if let Some(site) = (is_worth_it && checks()).then(python::own_site).flatten() {
            self.0.current.set(Place { site, ..place }.label());
        }
    }

    /// Counts the call and applies the launcher's faults. After an error the call must do nothing else.
    #[inline]
    pub fn apply_faults(self) -> Result<()> {
        let function = self.place().function;
        if self.0.process.counts_calls && !self.0.is_quiet.load(Relaxed) {
            self.count(function)?;
        }
        if function.joins() {
            watcher::start(self.0.process);
        }
        self.0.is_blocked.store(function.waits_for_members(), Relaxed);
        Ok(())
    }

    #[cold]
    fn count(self, function: Function) -> Result<()> {
        let Some(call) = function.call() else { return Ok(()) };
        cut::count(&self.0.process.settings, call.name());
        self.0.process.faults().enter(call).map_err(|injected| {
            Error::new(
                ErrorKind::from_code(injected.status).unwrap_or(ErrorKind::System),
                "an injected fault failed it",
            )
        })
    }

    /// Ends the call.
    #[inline]
    pub fn end(self, has_failed: bool) {
        self.0.is_in_call.store(false, Relaxed);
        self.0.is_blocked.store(false, Relaxed);
        if self.0.has_records.load(Relaxed) && self.0.open_group().is_none() {
            self.end_records(has_failed);
        }
    }

    #[cold]
    fn end_records(self, has_failed: bool) {
        self.0.has_records.store(false, Relaxed);
        let (records, grouped) = {
            let local = &mut *self.0.local.lock();
            (std::mem::take(&mut local.records), std::mem::take(&mut local.grouped))
        };
        records.into_iter().for_each(|record| record.end(has_failed, false));
        crate::fake_gpu::end_group(grouped, has_failed);
    }

    /// Where the call was made.
    #[inline]
    pub fn place(self) -> Place {
        self.0.current.place()
    }

    /// Says whether this thread's later calls are ringlab's own, so that no fault counts them. Gives the earlier setting.
    pub fn set_quiet(self, is_quiet: bool) -> bool {
        self.0.is_quiet.swap(is_quiet, Relaxed)
    }

    /// Notes that the call has opened the thread's outermost group.
    #[inline]
    pub fn open_group(self) {
        let site = checks().then(python::own_site).flatten().unwrap_or(self.place().site);
        self.0.group.set(Place { site, ..self.place() }.label());
    }

    /// Notes that the call has closed the thread's outermost group.
    #[inline]
    pub fn close_group(self) {
        self.0.group.set(Default::default());
    }

    /// Notes that the call makes an operation, and gives its place. It `returns_early` if it may run after the call has returned.
    #[inline]
    pub fn operation(self, comm: &Arc<Watched>, transfer: Option<Transfer>, returns_early: bool) -> Place {
        let (thread, nth) = (self.0, if transfer.is_none() { comm.count_collective() } else { 0 });
        let place = Place { turn: if returns_early { thread.process.serial() } else { 0 }, ..self.place() };
        let continues_a_run = nth != 0 && thread.history().next().is_some_and(|(_, id, nth)| id == comm.id && nth != 0);
        if !continues_a_run && thread.process.order_budget.load(Relaxed) > 0 && comm.orders(transfer) {
            order::log(thread, comm, place, transfer, nth);
        }
        if !comm.is_ringlabs {
            thread.remember(place, comm.id, nth);
        }
        comm.last.set(place.label());
        if let Some(seed) = thread.process.settings.seed {
            delay(seed ^ comm.job_rank().unwrap_or(0).rotate_right(16) as u64, thread.calls.load(Relaxed));
        }
        place
    }

    /// Tells the launcher of an operation, if it wants to know. The result must be ended, or be given to [`Self::keep`].
    #[inline]
    pub fn record(self, comm: &Watched, operation: impl FnOnce() -> Operation) -> Option<Record> {
        (self.0.process.settings.records && !self.0.is_quiet.load(Relaxed)).then(|| self.send(comm, operation()))?
    }

    #[cold]
    fn send(self, comm: &Watched, operation: Operation) -> Option<Record> {
        let (identity, place) = (comm.identity()?, self.place());
        let id = self.0.process.id.wrapping_add(self.0.process.serial());
        let first_of_group = || self.0.local.lock().records.first().map_or(id, |first| first.0);
        let call = ringlab_findings::Call {
            id,
            group: self.0.open_group().map(|_| first_of_group()),
            rank: identity.job_rank(),
            comm: identity.number,
            function: place.name().to_owned(),
            site: place.site.to_string(),
            operation: operation.name.to_owned(),
            count: operation.count,
            datatype: operation.datatype.to_owned(),
            op: operation.op.map(str::to_owned),
            peer: operation.peer,
            is_blocking: operation.is_blocking,
            is_tagged: operation.is_tagged,
            time: now(),
        };
        Notice::Begun(call).send();
        Some(Record(id))
    }

    /// Has an operation end with the call, or with its group.
    #[inline]
    pub fn keep(self, record: Option<Record>) {
        if let Some(record) = record {
            self.0.local.lock().records.push(record);
            self.0.has_records.store(true, Relaxed);
        }
    }

    /// Sends the launcher what it has yet to hear of the order of this thread's operations.
    pub fn flush(self) {
        self.0.local.lock().order.flush(self.0);
    }

    /// Reports that the call does what NCCL refuses or leaves undefined.
    #[cold]
    pub fn misuse(self, comm: Option<&Watched>, what: impl Display) {
        if checks() && !self.0.is_quiet.load(Relaxed) && comm.is_none_or(|comm| comm.is_new_misuse(self.place())) {
            let rank = comm.and_then(Watched::job_rank).unwrap_or_else(|| self.0.rank());
            let place = comm.map_or_else(|| self.place().to_string(), |comm| comm.describe(self.place()));
            report(Finding::new(Kind::Misuse, [rank], format_args!("rank {rank} {place}: {what}")));
        }
    }

    /// Reports an error that the program is being given, if it is a finding. `comm` is the communicator that has failed.
    #[cold]
    pub fn failed(self, comm: Option<&Watched>, error: &Error) {
        let Some(blame) = error.blame() else { return };
        let last = self.0.last_comm();
        let Some(comm) = comm.or(last.as_deref()).filter(|_| !self.place().function.joins()) else {
            return announce(
                self.0,
                blame.reason,
                error.cause(),
                &blame.ranks,
                self.0.rank(),
                self.place().to_string(),
            );
        };
        if !comm.has_announced.swap(true, Relaxed) {
            let is_own = self.place().function.is_operation() || comm.last.place().site.0 == 0;
            let place = comm.describe(if is_own { self.place() } else { comm.last.place() });
            let rank = comm.job_rank().unwrap_or_else(|| self.0.rank());
            announce(self.0, blame.reason, &comm.renumber(error.cause()), &blame.ranks, rank, place);
        }
    }
}

fn announce(thread: &Thread, reason: Reason, cause: &str, blamed: &[usize], rank: usize, place: String) {
    let ranks = blamed.iter().copied();
    // The monitor has reported a deadlock that it found itself.
    if reason == Reason::Deadlock && cause.starts_with("deadlock: ") {
        return;
    }
    if reason == Reason::Mismatch {
        thread.process.keep(&Finding::new(Kind::Mismatch, ranks, format_args!("{cause}; rank {rank} is {place}")));
        Notice::Mismatch { cause: cause.to_owned(), blamed: blamed.to_vec(), waiter: Waiter { rank, place } }.send();
    } else if reason.is_timeout() {
        if reason == Reason::Deadlock && thread.process.has_launcher {
            report(Finding::new(Kind::Deadlock, ranks, cause.trim_start_matches("deadlock, ")));
        }
        let lines = watcher::position(thread.process, false);
        if thread.process.has_launcher {
            Notice::Position(std::process::id(), lines).send();
            Notice::TimedOut.send();
        } else {
            lines.into_iter().for_each(|(_, line)| print(line));
        }
    }
}

#[cold]
fn delay(seed: u64, call: u64) {
    let mut random = fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ call);
    if random.u32(..SEEDED_DELAY.0) == 0 {
        std::thread::sleep(SEEDED_DELAY.1.mul_f64(random.f64()));
    }
}
