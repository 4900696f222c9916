//! What a `ncclComm_t` stands for.

mod memory;
mod table;
mod windows;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_comm::{Communicator, DataType, DeviceComm, Operation, Progress, Registration, Result, Scalar, UniqueId};
use ringlab_monitor::{Call, Watched};

pub(crate) use self::memory::SymmetricHeap;
pub(crate) use self::windows::Window;
use self::windows::Windows;
use crate::arguments::{datatype, invalid, misuse};
use crate::background::Background;
use crate::config::Options;
use crate::handle::Handle;
use crate::memory_reserve;
use crate::misuse::Usage;

/// How often a destroy looks whether other threads' calls have returned.
const DESTROY_POLL: Duration = Duration::from_micros(200);

/// Registered buffers, with their addresses. Only GPU buffers that the network can use in place have anything to hold.
pub(crate) type Registrations = Mutex<BTreeMap<Handle, (usize, Option<Registration>)>>;

/// A pre-multiplied sum that a program has created.
#[derive(Clone, Copy)]
pub(crate) struct Operator {
    pub(crate) datatype: DataType,
    pub(crate) factor: Factor,
}

/// The scalar of a pre-multiplied sum.
#[derive(Clone, Copy)]
pub(crate) enum Factor {
    Value(Scalar),
    /// The address from which each collective reads the scalar.
    At(usize),
}

/// Which calls a communicator takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum State {
    Active,
    Suspended,
    Revoked,
    Finalized,
}

/// A communicator, and what the C API adds to it.
pub(crate) struct Comm {
    pub(crate) core: Communicator,
    pub(crate) watched: Arc<Watched>,
    pub(crate) usage: Usage,
    pub(crate) background: Background,
    pub(crate) options: Options,
    pub(crate) device: c_int,
    pub(crate) operators: Mutex<BTreeMap<c_int, Operator>>,
    pub(crate) registrations: Registrations,
    pub(crate) windows: Windows,
    /// The symmetric heap, if the communicator is that of `ringlab.shmem`.
    pub(crate) heap: Mutex<Option<SymmetricHeap>>,
    /// The id from `ncclCommGetUniqueId` that no grow has used yet.
    pub(crate) grow_id: Mutex<Option<UniqueId>>,
    pub(crate) device_comms: Mutex<Vec<DeviceComm>>,
    pub(crate) failure_logged: AtomicBool,
    /// How many calls have been logged.
    pub(crate) op_count: AtomicU64,
    is_fnuz: bool,
    state: AtomicU8,
}

impl Comm {
    pub(crate) fn new(core: Communicator, watched: Arc<Watched>, options: Options, device: c_int) -> Arc<Self> {
        core.set_observer(watched.clone());
        Arc::new(Self {
            core,
            usage: Usage::new(options.gpu.is_some()),
            watched,
            background: Background::default(),
            is_fnuz: options.gpu.as_ref().is_some_and(|gpu| gpu.info().has_fnuz_float8()),
            options,
            device,
            operators: Mutex::default(),
            registrations: Mutex::default(),
            windows: Arc::default(),
            heap: Mutex::default(),
            grow_id: Mutex::default(),
            device_comms: Mutex::default(),
            failure_logged: AtomicBool::new(false),
            op_count: AtomicU64::new(0),
            state: AtomicU8::new(State::Active as u8),
        })
    }

    /// This rank's number and the number of ranks.
    pub(crate) fn identity(&self) -> Result<(usize, usize)> {
        match self.core.identity() {
            Some(identity) => Ok(identity),
            None => {
                self.core.status().and_then(|_| Err(invalid("the split that makes this communicator has not ended")))
            }
        }
    }

    /// The communicator's failure, or that of one of its device communicators, or else whether it has work in the background.
    pub(crate) fn status(&self) -> Result<Progress> {
        if self.state() == State::Revoked {
            return Ok(Progress::Idle);
        }
        let progress = self.core.status()?;
        self.device_comms.lock().iter().try_for_each(DeviceComm::status).map(|()| progress)
    }

    #[inline]
    pub(crate) fn state(&self) -> State {
        [State::Active, State::Suspended, State::Revoked, State::Finalized]
            [usize::from(self.state.load(Ordering::Relaxed))]
    }

    /// Goes to the state `next` if the communicator is in one of the states `from`, and says whether it was.
    pub(crate) fn enter(&self, next: State, from: &[State]) -> bool {
        let change =
            |&from: &State| self.state.compare_exchange(from as u8, next as u8, Ordering::Relaxed, Ordering::Relaxed);
        from.iter().any(|from| change(from).is_ok())
    }

    /// Refuses new work that the communicator cannot take.
    #[inline]
    pub(crate) fn check_open(&self) -> Result<()> {
        self.check_ready();
        if self.state() == State::Active { memory_reserve::check() } else { Err(misuse(self.describe_state())) }
    }

    /// Reports a use before the program has seen the last call end.
    #[inline]
    pub(crate) fn check_ready(&self) {
        self.usage.check_ready(&self.watched);
    }

    /// Reports what was wrong with the buffers of the group that has just been launched.
    #[inline]
    pub(crate) fn check_launch(&self, is_grouped: bool) {
        if self.options.gpu.is_some() {
            crate::misuse::check_launch(&self.watched, self.core.last_placement(), is_grouped);
        }
    }

    /// Refuses a split or a shrink that the communicator cannot take.
    pub(crate) fn check_parent(&self) -> Result<()> {
        if self.state() == State::Revoked { Ok(()) } else { self.check_open() }
    }

    pub(crate) fn describe_state(&self) -> &'static str {
        match self.state() {
            State::Active => "the communicator is not suspended",
            State::Suspended => "the communicator is suspended",
            State::Revoked => "the communicator has been revoked",
            State::Finalized => "the communicator has been finalized",
        }
    }

    /// A `ncclDataType_t`, as this rank's GPU means it.
    #[inline]
    pub(crate) fn datatype(&self, code: c_int) -> Result<DataType> {
        datatype(code, self.is_fnuz)
    }

    /// Checks an operation that is to run later, while its caller is still there to be told of a refusal.
    #[inline]
    pub(crate) fn check(&self, operation: &mut Operation<'static>) -> Result<()> {
        self.core.identity().map_or(Ok(()), |(rank, ranks)| operation.check(rank, ranks))
    }

    /// Waits for the work in the background if this communicator blocks.
    pub(crate) fn settle(&self) -> Result<Progress> {
        if self.options.blocking {
            self.core.wait_one_sided().map(|()| Progress::Idle)
        } else {
            self.core.status().map(|progress| self.usage.give(progress))
        }
    }

    pub(crate) fn finalize(&self) -> Result<Progress> {
        self.check_ready();
        self.end_as(State::Finalized)?;
        self.watched.note_drained();
        if self.has_finished_unharmed() { Ok(Progress::Idle) } else { self.settle() }
    }

    /// Whether the communicator has been finalized, and no call of it was lost to a rank that has left.
    pub(crate) fn has_finished_unharmed(&self) -> bool {
        self.state() == State::Finalized && self.core.is_only_deserted()
    }

    pub(crate) fn revoke(&self) -> Result<()> {
        self.end_as(State::Revoked)?;
        self.watched.void_totals();
        self.device_comms.lock().iter().for_each(DeviceComm::interrupt);
        self.watched.note_drained();
        self.core.revoke()
    }

    fn end_as(&self, last: State) -> Result<()> {
        let has_ended = self.enter(last, &[State::Active, State::Suspended]);
        has_ended.then_some(()).ok_or_else(|| invalid(format_args!("{} already", self.describe_state())))
    }

    /// Ends every call, and releases everything.
    pub(crate) fn abort(&self) {
        let device_comms = std::mem::take(&mut *self.device_comms.lock());
        // Freeing waits for the whole GPU, so every kernel and stream is released before anything is freed.
        device_comms.iter().for_each(DeviceComm::interrupt);
        self.deregister_all();
        self.watched.void_totals();
        self.core.abort();
        leave(&self.watched);
    }

    /// The network must forget the buffers before it closes.
    fn deregister_all(&self) {
        self.registrations.lock().clear();
        self.windows.lock().clear();
    }

    /// Destroys the communicator once every other thread's call on it has returned.
    pub(crate) fn destroy(mut self: Arc<Self>) -> Result<()> {
        self.check_ready();
        self.watched.flush_posts();
        loop {
            match Arc::try_unwrap(self) {
                Ok(comm) => {
                    comm.device_comms.lock().iter().for_each(DeviceComm::interrupt);
                    comm.deregister_all();
                    let destroyed =
                        comm.core.destroy().inspect_err(|error| Call::current().failed(Some(&comm.watched), error));
                    if destroyed.is_err() {
                        comm.watched.void_totals();
                    }
                    leave(&comm.watched);
                    return destroyed;
                }
                Err(shared) => self = shared,
            }
            std::thread::sleep(DESTROY_POLL);
        }
    }
}

/// Tells the monitor that a communicator has ended, and all its calls with it.
fn leave(watched: &Watched) {
    watched.note_drained();
    watched.end();
    Call::current().flush();
}
