//! One-sided communication: an [`Endpoint`] on a communicator of its own.
//!
//! That communicator is split from the program's, so that a target is served while the program's is inside a call.

mod links;
mod pass;
mod registration;

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use ringlab_base::{Error, Result, task};
use ringlab_control::AbortFlag;
use ringlab_control::deadline::rest;
use ringlab_rma::{Blocked, Call, Label, Op, Queue, Streams, Target, Ticket, View, WindowId};

use self::pass::State;
pub use self::registration::{OneSidedOptions, RegisteredWindow, WindowMemory};
use crate::BoxFuture;
use crate::errors::invalid;

/// Hears of the failure before any stream goes on, and whether calls were under way.
pub type OneSidedFailureHook = Box<dyn Fn(&Error, bool) + Send + Sync>;

/// A call that has not come further for some time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastingWait {
    /// For how long.
    pub time: Duration,
    /// The call's place.
    pub label: Label,
    /// The ranks that the rank's calls wait for.
    pub awaited: Vec<usize>,
}

/// What a driver with threads tells a monitor, and asks it. No method is called under a lock.
pub trait WaitObserver: Send + Sync {
    /// Is called first, by the thread that serves the peers.
    fn begin_thread(&self);
    /// Is told now and then of the wait that has lasted, if there is one.
    fn note_wait(&self, wait: Option<&LastingWait>);
    /// Describes the process, if none of its threads can go on unless a rank of the communicator does something.
    fn blocked(&self) -> Option<Blocked>;
}

/// One rank's windows and one-sided calls. Any thread may use it.
///
/// Its driver polls [`Self::serve`] again and again for as long as it lives. After any error but a refused argument,
/// every call fails with the same error.
pub struct OneSided {
    /// There is none after the end.
    state: Mutex<Option<State>>,
    streams: Mutex<Option<Streams>>,
    is_holding_chosen: bool,
    abort: AbortFlag,
    failure: OnceLock<Error>,
    failure_hook: OneSidedFailureHook,
    /// How many callers are making passes themselves.
    callers: AtomicUsize,
    is_contended: AtomicBool,
    /// Whether a call has not ended, and whether no stream waits for such a call.
    has_calls: AtomicBool,
    has_host_calls: AtomicBool,
}

impl OneSided {
    /// The failure, if there has been one.
    #[inline]
    pub fn status(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Whether a call has not ended.
    pub fn has_calls(&self) -> bool {
        self.has_calls.load(Acquire)
    }

    /// Whether a call that no stream waits for has not ended.
    pub fn has_host_calls(&self) -> bool {
        self.has_host_calls.load(Acquire)
    }

    /// Runs the first operations of a call on the host for as long as they need no wait. Gives how many that were, and
    /// what the last has fetched.
    ///
    /// # Safety
    /// The local buffers are valid.
    #[inline]
    pub unsafe fn run_now(&self, ops: &[Op]) -> (usize, u64) {
        let is_sound = self.failure.get().is_none() && !self.abort.is_raised();
        let mut state = self.state.try_lock().filter(|_| is_sound);
        let Some(state) = state.as_mut().and_then(|state| state.as_mut()) else { return (0, 0) };
        // SAFETY: the contracts are the same.
        ops.iter()
            .map_while(|op| unsafe { state.endpoint.run_now(op) })
            .fold((0, 0), |(done, _), value| (done + 1, value))
    }

    /// Starts a call. Gives its ticket, unless its stream waits for it.
    ///
    /// # Safety
    /// Its local buffers are valid until their operations are complete. Its stream, if it has one, is of the rank's GPU.
    pub unsafe fn submit(&self, mut call: Call) -> BoxFuture<'_, Result<Option<Ticket>>> {
        Box::pin(async move {
            let state = self.lock_sound().await?;
            call.ops.iter().try_for_each(|op| state.endpoint.check(op))?;
            let Queue::Stream(stream) = call.queue else {
                // SAFETY: the contracts are the same.
                return Ok(Some(unsafe { self.push(state, call, None) }));
            };
            let copy = call.ops.first().and_then(|op| state.endpoint.stream_destination(op));
            drop(state);
            let mut streams = self.streams_with_room(stream).await?;
            // SAFETY: the caller vouches for the stream and the source, and a window's mapping outlives the calls on it.
            let turn = unsafe {
                let copied = match copy.map(|to| (to, call.ops.remove(0))) {
                    Some((to, Op::Put { from, bytes, .. })) => streams.copy(stream, to, from, bytes),
                    _ => Ok(()),
                };
                copied.and_then(|()| streams.turn(stream))
            };
            let turn = match turn {
                Ok(turn) => turn,
                Err(error) => return Err(self.fail(error).await),
            };
            let is_held = turn.holds_stream();
            // SAFETY: the contracts are the same.
            Ok(Some(unsafe { self.push(self.lock_sound().await?, call, Some(turn)) }).filter(|_| !is_held))
        })
    }

    /// Waits until a call has ended and its messages have left, and gives what it has fetched.
    pub fn wait<'a>(&'a self, ticket: &'a Ticket) -> BoxFuture<'a, Result<u64>> {
        Box::pin(self.pass_until(|state| ticket.result().filter(|_| !state.is_sending)))
    }

    /// Waits for every call that no stream waits for, or with `of_streams` for all.
    pub fn drain(&self, of_streams: bool) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.pass_until(move |State { endpoint, is_sending, .. }| {
            (!is_sending && !endpoint.has_host_calls() && (endpoint.is_idle() || !of_streams)).then_some(())
        }))
    }

    /// Makes one pass, unless a caller is making them, and says whether anything moved. After a failure it only answers
    /// the other ranks.
    pub fn serve(&self) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async move {
            if self.callers.load(Relaxed) > 0 {
                return Ok(false);
            }
            let mut state = self.lock().await?;
            let news = state.service();
            self.pass(&mut state).await.map(|moved| moved || news)
        })
    }

    /// The place of a range of a window in this process, if it has one.
    pub fn view(&self, at: Target, bytes: usize) -> BoxFuture<'_, Result<Option<View>>> {
        Box::pin(async move { self.lock().await?.endpoint.view(at, bytes) })
    }

    /// Forgets a window. No other rank takes part.
    pub fn deregister(&self, window: WindowId) -> BoxFuture<'_, ()> {
        // Unmapping may wait for the GPU, so it comes after the lock has gone.
        Box::pin(async move { drop(self.lock().await.map(|mut state| state.endpoint.remove_window(window))) })
    }

    /// The wait that has lasted, if there is one, and whether a peer wants this rank to [look](Self::look) at itself.
    pub fn lasting_wait(&self) -> BoxFuture<'_, Result<(Option<LastingWait>, bool)>> {
        Box::pin(async move {
            self.lock_sound().await.map(|state| (state.lasting_wait(), state.endpoint.is_asked_to_look()))
        })
    }

    /// Takes a step in the search for a deadlock. If one is found, the next pass fails.
    pub fn look(&self, blocked: Option<Blocked>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move { self.lock_sound().await.map(|mut state| state.look(blocked)) })
    }

    /// Fails for a reason from outside, unless there has been a failure. Gives the first failure.
    pub fn fail(&self, error: Error) -> BoxFuture<'_, Error> {
        Box::pin(async move {
            let mut state = match self.lock_sound().await {
                Ok(state) => state,
                Err(first) => return first,
            };
            let error = state.member.control.fail(error);
            self.halt(&mut state, error)
        })
    }

    /// Tells the peers that this rank will serve them no more. With the abort flag raised, it ends the calls too.
    pub fn revoke(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let Ok(mut state) = self.lock().await else { return };
            let _ = self.pass(&mut state).await;
            state.member.revoke();
        })
    }

    /// Ends every call, leaves and releases everything. The result is that of releasing.
    pub fn close(&self, is_aborted: bool) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let Some(State { member, mut endpoint, .. }) = self.lock_any(&self.state).await.take() else {
                return Ok(());
            };
            endpoint.halt();
            let left = match is_aborted {
                true => {
                    member.abort().await;
                    Ok(())
                }
                false => member.destroy().await,
            };
            drop(self.lock_any(&self.streams).await.take());
            left
        })
    }

    unsafe fn push(
        &self,
        mut state: MappedMutexGuard<'_, State>,
        call: Call,
        turn: Option<ringlab_rma::Turn>,
    ) -> Ticket {
        // SAFETY: the caller vouches for the call.
        let ticket = unsafe { state.endpoint.submit(call, turn) };
        self.show_calls(&state);
        ticket
    }

    async fn streams_with_room(&self, stream: usize) -> Result<MappedMutexGuard<'_, Streams>> {
        loop {
            let streams = MutexGuard::try_map(self.lock_any(&self.streams).await, Option::as_mut);
            let streams = streams.map_err(|_| invalid("the call has a stream, but the communicator has no GPU"))?;
            // SAFETY: the caller of `submit` vouches for the stream.
            if unsafe { streams.has_room(stream) }? {
                return Ok(streams);
            }
            drop(streams);
            task::pause().await;
        }
    }

    async fn pass_until<T>(&self, result: impl Fn(&State) -> Option<T>) -> Result<T> {
        let _caller = Caller::new(&self.callers);
        loop {
            let mut state = self.lock().await?;
            let moved = self.pass(&mut state).await?;
            let result = result(&state);
            drop(state);
            match result {
                Some(result) => {
                    task::moved().await;
                    return Ok(result);
                }
                None => rest(moved).await,
            }
        }
    }

    async fn pass(&self, state: &mut State) -> Result<bool> {
        self.status()?;
        let moved = state.pass().await.map_err(|error| self.halt(state, error))?;
        self.show_calls(state);
        // Whoever has found the lock taken must be polled again. That is no work done: a thread that went on serving flat out
        // because of it would keep the next caller from the lock too.
        if self.is_contended.load(Relaxed) && self.is_contended.swap(false, Relaxed) {
            task::moved().await;
        }
        Ok(moved)
    }

    fn halt(&self, state: &mut State, error: Error) -> Error {
        let first = self.failure.get_or_init(|| {
            let has_calls = !state.endpoint.is_idle();
            let error =
                if has_calls { state.member.report(pass::NAME, error) } else { error.on_rank(state.member.rank()) };
            (self.failure_hook)(&error, has_calls);
            error
        });
        state.member.control.end_call();
        state.endpoint.halt();
        self.show_calls(state);
        first.clone()
    }

    fn show_calls(&self, state: &State) {
        self.has_calls.store(!state.endpoint.is_idle(), Release);
        self.has_host_calls.store(state.endpoint.has_host_calls(), Release);
    }

    async fn lock_sound(&self) -> Result<MappedMutexGuard<'_, State>> {
        let state = self.lock().await?;
        self.status().map(|()| state)
    }

    async fn lock(&self) -> Result<MappedMutexGuard<'_, State>> {
        let state = MutexGuard::try_map(self.lock_any(&self.state).await, Option::as_mut);
        state.map_err(|_| self.status().err().unwrap_or_else(AbortFlag::error))
    }

    async fn lock_any<'a, T>(&self, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
        loop {
            if let Some(guard) = mutex.try_lock() {
                return guard;
            }
            self.is_contended.store(true, Relaxed);
            task::pause().await;
        }
    }
}

/// Counts a caller for as long as it makes passes.
struct Caller<'a>(&'a AtomicUsize);

impl<'a> Caller<'a> {
    fn new(callers: &'a AtomicUsize) -> Self {
        callers.fetch_add(1, Relaxed);
        Self(callers)
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
