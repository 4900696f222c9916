//! The ranges of one process.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CStr;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use ringlab_fake_machine::{Call, Process, Resource};
use ringlab_roctx::Roctx;

const FAILED: i32 = -1;

/// Opens a nested range.
pub const RANGE_PUSH: Call = Call::new("roctxRangePushA", &[], FAILED);
/// Closes the innermost nested range.
pub const RANGE_POP: Call = Call::new("roctxRangePop", &[], FAILED);
/// Opens a range that any thread can close.
pub const RANGE_START: Call = Call::new("roctxRangeStartA", &[], FAILED);
/// Closes a range by its id.
pub const RANGE_STOP: Call = Call::new("roctxRangeStop", &[], FAILED);
/// Marks a moment.
pub const MARK: Call = Call::new("roctxMarkA", &[], FAILED);
/// Every call that can be failed.
pub const CALLS: &[Call] = &[RANGE_PUSH, RANGE_POP, RANGE_START, RANGE_STOP, MARK];

/// Something that a profiler would show.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Record {
    /// A range with this message began.
    Begin(String),
    /// The range with this message ended.
    End(String),
    /// A moment was marked.
    Mark(String),
}

/// ROCTx for one process. Clones share their state.
#[derive(Clone)]
pub struct FakeRoctx {
    pub(crate) process: Process,
    state: Arc<Mutex<State>>,
}

type Open = (String, Resource);

#[derive(Default)]
struct State {
    stacks: HashMap<ThreadId, Vec<Open>>,
    started: BTreeMap<u64, Open>,
    records: Vec<Record>,
    is_forgetful: bool,
}

impl State {
    fn record(&mut self, record: Record) {
        self.records.extend((!self.is_forgetful).then_some(record));
    }
}

impl FakeRoctx {
    /// Creates the fake, with no range open.
    pub fn new(process: &Process) -> Self {
        Self { process: process.clone(), state: Arc::default() }
    }

    /// Creates a fake that keeps no records, for a program that may run for a long time.
    pub fn forgetful(process: &Process) -> Self {
        let fake = Self::new(process);
        fake.state.lock().is_forgetful = true;
        fake
    }

    /// Returns and forgets the records since this method was last called, in order.
    pub fn take_records(&self) -> Vec<Record> {
        std::mem::take(&mut self.state.lock().records)
    }

    /// The records so far, in order.
    pub fn records(&self) -> Vec<Record> {
        self.state.lock().records.clone()
    }

    /// `roctxMarkA`.
    pub fn mark(&self, message: &CStr) {
        if self.process.enter(&MARK).is_ok() {
            self.state.lock().record(Record::Mark(message.to_string_lossy().into_owned()));
        }
    }

    /// `roctxRangeStartA`: the range's id, or 0 on failure.
    pub fn range_start(&self, message: &CStr) -> u64 {
        self.process.enter(&RANGE_START).map_or(0, |()| {
            let state = &mut *self.state.lock();
            let open = self.begin(state, message);
            let id = open.1.serial();
            state.started.insert(id, open);
            id
        })
    }

    /// `roctxRangeStop`. It returns nothing, so a failure cannot show.
    pub fn range_stop(&self, id: u64) {
        let _ = self.process.enter(&RANGE_STOP);
        let state = &mut *self.state.lock();
        let open = state.started.remove(&id);
        self.end(state, open);
    }

    fn begin(&self, state: &mut State, message: &CStr) -> Open {
        let message = message.to_string_lossy().into_owned();
        state.record(Record::Begin(message.clone()));
        (message, self.process.acquire("ROCTx range"))
    }

    fn end(&self, state: &mut State, open: Option<Open>) {
        let Some((message, resource)) = open else {
            return self.process.misuse("closed a ROCTx range that is not open");
        };
        self.process.release(resource);
        state.record(Record::End(message));
    }
}

impl Roctx for FakeRoctx {
    fn range_push(&self, message: &CStr) -> i32 {
        if self.process.enter(&RANGE_PUSH).is_err() {
            return FAILED;
        }
        let state = &mut *self.state.lock();
        let open = self.begin(state, message);
        let stack = state.stacks.entry(thread::current().id()).or_default();
        stack.push(open);
        stack.len() as i32 - 1
    }

    fn range_pop(&self) -> i32 {
        let entered = self.process.enter(&RANGE_POP);
        let state = &mut *self.state.lock();
        let stack = state.stacks.entry(thread::current().id()).or_default();
        let (level, open) = (stack.len() as i32 - 1, stack.pop());
        self.end(state, open);
        entered.map_or(FAILED, |()| level)
    }
}
