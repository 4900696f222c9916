//! A thread's group: the calls between the outermost `ncclGroupStart` and its `ncclGroupEnd`.
//!
//! Operations wait in the engine's group until the end. Init, split, shrink and grow start at once, in the background, and the end waits for them.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use ringlab_comm::{Communicator, Error, Operation, Progress, Result, rma};
use ringlab_monitor::Call;

use crate::arguments::misuse;
use crate::bias::{self, GroupedBias};
use crate::comm::{Comm, State};
use crate::handle::Handle;
use crate::misuse::check_group;
use crate::window::{self, Api, NewWindow};

/// What an open group has put off. It holds handles and not communicators, so that it keeps none from being destroyed.
#[derive(Default)]
pub(crate) struct Group {
    depth: usize,
    /// The first call that was refused. With one, none of the operations runs.
    refusal: Option<Error>,
    /// The operations, under the numbers of their handles.
    pub(crate) operations: ringlab_comm::Group,
    /// The biases of some of those.
    pub(crate) biases: Vec<GroupedBias>,
    pub(crate) windows: Vec<NewWindow>,
    /// The one-sided calls, with their communicators.
    pub(crate) one_sided: Vec<(Handle, rma::Call)>,
    /// Communicators that are being made.
    pub(crate) started: Vec<Handle>,
    /// Communicators that have work in the background, such as a split, which the end waits for.
    pub(crate) parents: Vec<Handle>,
    /// Communicators that have been suspended or resumed, and still have to meet their peers.
    pub(crate) suspended_or_resumed: Vec<Handle>,
    pub(crate) to_finalize: Vec<Handle>,
    pub(crate) to_destroy: Vec<Handle>,
}

thread_local! {
    /// The open group has no destructor, so that groups still work in exit handlers.
    static OPEN: ManuallyDrop<RefCell<Option<Box<Group>>>> = const { ManuallyDrop::new(RefCell::new(None)) };
    static SPARE: Cell<Option<Box<Group>>> = const { Cell::new(None) };
}

#[inline]
pub(crate) fn is_open() -> bool {
    OPEN.with(|open| open.borrow().is_some())
}

/// Changes the open group, if there is one.
#[inline(always)]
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

/// Adds a call to the open group. If there is none, the call is a group of its own.
pub(crate) fn add(call: impl FnOnce(&mut Group)) -> Result<Progress> {
    if is_open() {
        with_open(call);
        return Ok(Progress::Idle);
    }
    let mut group = Group::default();
    call(&mut group);
    group.finish()
}

pub(crate) fn start() {
    let spare = || SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    if !is_open() {
        Call::current().open_group();
    }
    OPEN.with(|open| open.borrow_mut().get_or_insert_with(spare).depth += 1);
}

pub(crate) fn end() -> Result<Progress> {
    with_open(|group| group.depth -= 1).ok_or_else(|| misuse("no group is open on this thread"))?;
    let Some(mut group) = OPEN.with(|open| open.borrow_mut().take_if(|group| group.depth == 0)) else {
        return Ok(Progress::Idle);
    };
    Call::current().close_group();
    let result = group.finish();
    let _ = SPARE.try_with(|spare| spare.set(Some(group)));
    result
}

impl Group {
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
            None if self.biases.is_empty() && self.windows.is_empty() && self.one_sided.is_empty() => self.run(),
            None => self.run_with_others(),
        };
        self.operations.clear();
        self.biases.clear();
        self.windows.clear();
        self.one_sided.clear();
        for handle in self.started.drain(..).chain(self.parents.drain(..)) {
            result = both(result, handle.comm().and_then(|comm| comm.settle()));
        }
        result =
            both(result, suspend_or_resume(&std::mem::take(&mut self.suspended_or_resumed)).map(|()| Progress::Idle));
        for handle in self.to_finalize.drain(..) {
            result = both(result, handle.comm().and_then(|comm| comm.finalize()));
        }
        for handle in self.to_destroy.drain(..) {
            result = both(result, handle.retire().and_then(Comm::destroy).map(|()| Progress::Idle));
        }
        result
    }

    /// Starts the windows and the one-sided calls, runs the operations beside them, and adds the biases.
    #[cold]
    #[allow(clippy::undocumented_unsafe_blocks, reason = "each call's caller vouched for its stream and buffers")]
    fn run_with_others(&mut self) -> Result<Progress> {
        let biases = unsafe { bias::read_all(std::mem::take(&mut self.biases), &self.operations) }?;
        self.parents
            .extend(self.windows.iter().map(|window| window.comm).chain(self.one_sided.iter().map(|call| call.0)));
        self.parents.dedup();
        unsafe { window::start_all(std::mem::take(&mut self.windows)) }?;
        for (handle, call) in self.one_sided.drain(..) {
            let comm = handle.comm()?;
            unsafe { comm.core.start_one_sided(|| window::settings(&comm, Api::Nccl), call) }?;
        }
        let progress = if self.operations.keys().next().is_some() { self.run()? } else { Progress::Idle };
        unsafe { bias::add_all(biases, progress) }.map(|()| progress)
    }

    #[allow(clippy::undocumented_unsafe_blocks, reason = "each operation's caller vouched for its stream and buffers")]
    fn run(&mut self) -> Result<Progress> {
        let handles = || self.operations.keys().map(Handle);
        let has_init = !self.started.is_empty();
        if let Some(((operations, stream), handle)) =
            self.operations.as_one_launch().zip(handles().next()).filter(|_| !has_init)
        {
            let comm = handle.comm()?;
            comm.usage.launching(&comm.watched, || unsafe { comm.core.launch(operations, stream) })?;
            comm.check_launch(true);
            return Ok(Progress::Idle);
        }
        let comms: Vec<Arc<Comm>> = handles().map(Handle::comm).collect::<Result<_>>()?;
        check_group(has_init, comms.iter().map(|comm| comm.options.blocking));
        let cores: Vec<_> = comms.iter().map(|comm| &comm.core).collect();
        let progress = unsafe { Communicator::run_group(&mut self.operations, &cores) }?;
        comms.iter().for_each(|comm| comm.check_launch(true));
        comms.iter().filter(|comm| !comm.options.blocking).for_each(|comm| _ = comm.usage.give(progress));
        Ok(progress)
    }
}

/// Holds a barrier on each communicator, all at once, and then frees the memory of those that are suspended.
pub(crate) fn suspend_or_resume(handles: &[Handle]) -> Result<()> {
    let comms = handles.iter().map(|handle| handle.comm()).collect::<Result<Vec<_>>>()?;
    comms.iter().for_each(|comm| comm.core.submit(vec![Operation::barrier()]));
    comms.iter().map(|comm| comm.core.wait()).fold(Ok(()), Result::and)?;
    comms.iter().filter(|comm| comm.state() == State::Suspended).try_for_each(|comm| comm.core.release_gpu_memory())
}

fn both(first: Result<Progress>, second: Result<Progress>) -> Result<Progress> {
    let (first, second) = (first?, second?);
    Ok(if first == Progress::Idle { second } else { first })
}
