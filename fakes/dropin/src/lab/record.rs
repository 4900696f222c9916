//! A lab's journal, which is kept in memory: its clock, its calls, what is held, and what went wrong.

use std::any::Any;
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::fmt::{self, Display};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::{Condvar, MappedMutexGuard, Mutex, MutexGuard};
use ringlab_amdsmi::sys::Handle;
use ringlab_fake_machine::{Call, Entry, Journal, Misuse, Resource};
use ringlab_input::Span;
use ringlab_net::seam::Buffer;

use super::flushes::Unflushed;

/// Later calls are counted, and not listed.
const TRACE_MAX: usize = 100_000;
/// Later misuses are dropped.
const MISUSES_MAX: usize = 1000;
const ARGUMENTS_MAX: usize = 12;
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(10);
/// The calls after which a stream may be waiting for the host, so that a copy runs later than it is asked for.
const STREAM_WAITS: [&str; 4] =
    ["hipStreamWaitValue32", "hipStreamWaitValue64", "hipLaunchHostFunc", "hipStreamAddCallback"];

/// One use of a call.
#[derive(Clone, Copy)]
pub(super) struct Use(&'static str, u64);

impl Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.0, self.1)
    }
}

#[derive(Clone, Copy)]
enum Value {
    Signed(i64),
    Unsigned(u64),
    Address(usize),
}

type Argument = (&'static str, Value);

type Arguments = [Option<Argument>; ARGUMENTS_MAX];

thread_local! {
    /// The call that this thread has shown the arguments of, and has not entered yet. It owns no memory, so that it can
    /// still be used while the thread ends.
    static SHOWN: Cell<Option<(&'static str, Arguments)>> = const { Cell::new(None) };
    static LATEST: Cell<Option<Use>> = const { Cell::new(None) };
}

/// A moment in a record. The default is its start.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    serial: u64,
    misuse_count: usize,
}

#[derive(Default)]
pub(super) struct Record {
    state: Mutex<State>,
    closed: Condvar,
    clock_ns: AtomicU64,
}

#[derive(Default)]
struct State {
    counts: BTreeMap<&'static str, u64>,
    trace: Vec<(Use, Vec<Argument>)>,
    held: BTreeMap<Resource, Entry>,
    serial_last: u64,
    /// Each misuse with its kind and the call in which it was seen.
    misuses: Vec<(&'static str, Option<Use>, String)>,
    /// The positions in the plan of the faults that have fired.
    fired: BTreeSet<usize>,
    fire_count: u64,
    unflushed: Unflushed,
    timeout: Option<Duration>,
    is_closed: bool,
}

impl State {
    /// Records something wrong, unless it has been recorded for an earlier use of the same call.
    fn note(&mut self, kind: &'static str, message: &str) {
        let (during, name) = (LATEST.get(), |used: Option<Use>| used.map(|used| used.0));
        let message = during.and_then(|used| message.strip_prefix(used.0)?.strip_prefix(": ")).unwrap_or(message);
        let is_known = self.misuses.iter().any(|(_, used, own)| own == message && name(*used) == name(during));
        if !is_known && self.misuses.len() < MISUSES_MAX {
            self.misuses.push((kind, during, message.to_owned()));
        }
    }

    /// Checks a HIP call against the deliveries that have not been flushed.
    fn check_flushes(&mut self, call: &str, arguments: &[Argument]) {
        let argument = |name| match arguments.iter().find(|(own, _)| *own == name)?.1 {
            Value::Address(number) => Some(number),
            Value::Unsigned(number) => Some(number as usize),
            Value::Signed(_) => None,
        };
        if call.starts_with("hipFree") {
            argument("address").inspect(|&address| self.unflushed.free(address));
        } else if call.starts_with("hipMemcpy")
            && let Some((address, bytes)) = argument("from").zip(argument("bytes"))
            && !STREAM_WAITS.iter().any(|wait| self.counts.contains_key(wait))
            && let Some(breach) = self.unflushed.missed_by(Buffer { address, bytes })
        {
            self.note("misuse", &breach);
        }
    }
}

impl Record {
    /// This thread's latest call.
    pub(super) fn latest() -> Option<Use> {
        LATEST.get()
    }

    /// Whether this thread has shown the arguments of a call, and has not entered that call.
    pub(super) fn has_uncounted_call() -> bool {
        SHOWN.get().is_some()
    }

    pub(super) fn uses(&self, call: &str) -> u64 {
        self.state.lock().counts.get(call).copied().unwrap_or(0)
    }

    pub(super) fn counts(&self) -> BTreeMap<&'static str, u64> {
        self.state.lock().counts.clone()
    }

    pub(super) fn has_fired(&self, position: usize) -> bool {
        self.state.lock().fired.contains(&position)
    }

    pub(super) fn fire_count(&self) -> u64 {
        self.state.lock().fire_count
    }

    /// The calls in order, each with its arguments.
    pub(super) fn trace(&self) -> Vec<String> {
        let state = self.state.lock();
        let argument = |&(name, value): &Argument| match value {
            Value::Signed(number) => format!(" {name}={number}"),
            Value::Unsigned(number) => format!(" {name}={number}"),
            Value::Address(address) => format!(" {name}={address:#x}"),
        };
        let line = |(used, all): &(Use, Vec<_>)| format!("{used}{}", all.iter().map(argument).collect::<String>());
        let unlisted = state.counts.values().sum::<u64>() - state.trace.len() as u64;
        state.trace.iter().map(line).chain((unlisted > 0).then(|| format!("and {unlisted} more calls"))).collect()
    }

    /// What is held now, oldest first.
    pub(super) fn held(&self) -> Vec<String> {
        self.state.lock().held.values().map(describe).collect()
    }

    pub(super) fn mark(&self) -> Mark {
        let state = self.state.lock();
        Mark { serial: state.serial_last, misuse_count: state.misuses.len() }
    }

    /// Describes and forgets the misuses since `mark`, and what has been acquired since then and is still held.
    pub(super) fn take_findings(&self, mark: Mark) -> Vec<String> {
        let state = &mut *self.state.lock();
        let misuses = state.misuses.drain(mark.misuse_count..).map(|(kind, during, message)| match during {
            Some(used) => format!("{kind}: {used}: {message}"),
            None => format!("{kind}: {message}"),
        });
        // HIP keeps ROCr running until the process ends, so an unreleased `hsa_init` leaks nothing beside HIP.
        let has_hip = state.counts.keys().any(|call| call.starts_with("hip"));
        let held = state.held.extract_if(.., |resource, _| resource.serial() > mark.serial).map(|(_, entry)| entry);
        let leaks = held.filter(|entry| !has_hip || entry.origin.is_none_or(|(call, _)| call != "hsa_init"));
        misuses.chain(leaks.map(|entry| format!("leak: {} was never released", describe(&entry)))).collect()
    }

    pub(super) fn note_hang(&self, message: &str) {
        self.state.lock().note("hang", message);
    }

    pub(super) fn unflushed(&self) -> MappedMutexGuard<'_, Unflushed> {
        MutexGuard::map(self.state.lock(), |state| &mut state.unflushed)
    }

    /// How long, in real time, something may wait before it counts as a hang.
    pub(super) fn timeout(&self) -> Duration {
        self.state.lock().timeout.unwrap_or(TIMEOUT_DEFAULT)
    }

    pub(super) fn set_timeout(&self, timeout: Duration) {
        self.state.lock().timeout = Some(timeout);
    }

    /// Moves the clock on to `time`, unless it is past that.
    pub(super) fn advance_to(&self, time: Duration) {
        self.clock_ns.fetch_max(time.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    /// Lets go of the threads that `hang` faults hold.
    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.closed.notify_all();
    }
}

fn describe(Entry { kind, origin, .. }: &Entry) -> String {
    origin.map_or_else(|| (*kind).to_owned(), |(call, nth)| format!("{kind} from {}", Use(call, nth)))
}

/// The value of a number, a handle or an address. Other pointers only say where a result goes.
fn value(argument: &dyn Any) -> Option<Value> {
    macro_rules! first_of {
        ($($type:ty => $make:expr),+) => { None$(.or_else(|| argument.downcast_ref::<$type>().copied().map($make)))+ };
    }
    first_of!(
        i32 => |number| Value::Signed(number.into()),
        usize => |number| Value::Unsigned(number as u64),
        u64 => Value::Unsigned,
        u32 => |number| Value::Unsigned(number.into()),
        u16 => |number| Value::Unsigned(number.into()),
        u8 => |number| Value::Unsigned(number.into()),
        *mut c_void => |pointer| Value::Address(pointer.addr()),
        *const c_void => |pointer| Value::Address(pointer.addr()),
        Handle => |handle| Value::Address(handle.0)
    )
}

impl Journal for Record {
    fn arguments(&self, call: &'static str, arguments: &[(&'static str, &dyn Any)]) {
        let mut values = arguments.iter().filter_map(|&(name, argument)| Some((name, value(argument)?)));
        SHOWN.set(Some((call, std::array::from_fn(|_| values.next()))));
    }

    fn count(&self, call: &Call) -> u64 {
        let (name, state) = (call.name(), &mut *self.state.lock());
        let shown = SHOWN.take().filter(|(shown, _)| *shown == name);
        let arguments: Vec<_> = shown.into_iter().flat_map(|(_, arguments)| arguments).flatten().collect();
        let nth = *state.counts.entry(name).and_modify(|count| *count += 1).or_insert(1);
        LATEST.set(Some(Use(name, nth)));
        state.check_flushes(name, &arguments);
        if state.trace.len() < TRACE_MAX {
            state.trace.push((Use(name, nth), arguments));
        }
        nth
    }

    fn fired(&self, position: usize) {
        let state = &mut *self.state.lock();
        state.fired.insert(position);
        state.fire_count += 1;
    }

    fn acquired(&self, resource: Resource, entry: &Entry) {
        let state = &mut *self.state.lock();
        state.held.insert(resource, entry.clone());
        state.serial_last = resource.serial();
    }

    fn released(&self, resource: Resource) {
        self.state.lock().held.remove(&resource);
    }

    fn misuse(&self, misuse: &Misuse) {
        self.state.lock().note("misuse", &misuse.message);
    }

    fn unmodelled(&self, what: &str) {
        self.state.lock().note("not modelled", what);
    }

    fn hang(&self) {
        let (timeout, mut state) = (self.timeout(), self.state.lock());
        if self.closed.wait_while_for(&mut state, |state| !state.is_closed, timeout).timed_out() {
            state.note("hang", &format!("a fault held the call for {}, and the lab was not closed", Span(timeout)));
        }
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.clock_ns.load(Relaxed))
    }
}
