//! A head's proxy, which passes filled slots to the provider and results to the rank.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_gpu::{Gpu, Port};
use ringlab_schedule::{Collective, Step};

use crate::device::{self, DevicePool};
use crate::pool::{HostPool, RECV, Ring, SEND};
use crate::registry::{Registry, UserBuffers};
use crate::route::{ProviderCall, ProviderCalls};
use crate::seam::{Buffer, Region, Request, Window};
use crate::{Group, Registration, Route, SLOTS};

/// One head's end of the network. Clones are the same proxy, and dropping the last closes it, whatever is pending.
#[derive(Clone)]
pub struct Proxy(pub(crate) Arc<Mutex<State>>);

pub(crate) struct State {
    /// The group is dropped before the pools, because the provider may touch the pools until the group is closed.
    pub(crate) group: Group,
    host: HostPool,
    pub(crate) device: Option<DevicePool>,
    /// Whether the current collective uses the device's pool.
    is_on_device: bool,
    calls: Peekable<ProviderCalls>,
    pending: VecDeque<PendingCall>,
    /// Whether the provider said "try again" to the next call.
    is_refused: bool,
    registry: Registry,
    /// The user buffers, if any, of each collective that a stream has planned and that has not started.
    planned_buffers: VecDeque<Option<UserBuffers>>,
    /// The current collective's user buffers, if the provider uses them in place of the slots.
    user_buffers: Option<UserBuffers>,
}

struct PendingCall {
    request: Request,
    call: ProviderCall,
    /// Where the whole chunk that the call belongs to is received.
    destination: Region,
    /// Whether the call itself is done, and the request is the flush that follows it.
    is_flush: bool,
}

impl Proxy {
    /// Makes and registers the pool for host buffers.
    pub fn new(mut group: Group, slot_bytes: usize) -> Result<Self> {
        // SAFETY: the state drops the group first.
        let host = unsafe { HostPool::new(&mut group, slot_bytes) }?;
        group.session.log(format_args!("joined its group as member {}", group.member));
        let calls: ProviderCalls = Box::new(std::iter::empty());
        let state = State {
            group,
            host,
            device: None,
            is_on_device: false,
            calls: calls.peekable(),
            pending: VecDeque::with_capacity(SLOTS),
            is_refused: false,
            registry: Registry::default(),
            planned_buffers: VecDeque::new(),
            user_buffers: None,
        };
        Ok(Self(Arc::new(Mutex::new(state))))
    }

    /// Makes and registers the pool for GPU buffers, and gives the port that sends and the one that receives.
    ///
    /// The ports only pace the stream: it is still [`Self::progress`] that moves the data. After an error, only close
    /// the proxy.
    ///
    /// # Panics
    /// If the pool for GPU buffers has already been made.
    pub fn ports(&self, gpu: &Gpu, slot_bytes: usize) -> Result<[Box<dyn Port>; 2]> {
        let state = &mut *self.0.lock();
        assert!(state.device.is_none(), "a proxy has one pair of ports");
        let pool = state.device.insert(DevicePool::new(gpu, slot_bytes)?);
        // SAFETY: the state drops the group first.
        unsafe { pool.allocate(&mut state.group) }?;
        Ok(device::ports(self, slot_bytes))
    }

    /// Lets the provider use a GPU buffer in place. `None` means that the buffer is still staged through the pool.
    ///
    /// # Safety
    /// The buffer is memory of the ports' GPU. It is not freed until the registration has been dropped and the
    /// collectives that use it have run.
    pub unsafe fn register(&self, buffer: Buffer) -> Option<Registration> {
        let State { group, device, registry, .. } = &mut *self.0.lock();
        // SAFETY: the callee's contract is the same as this function's.
        let outcome = unsafe { device.as_ref()?.register(group, buffer) };
        let refusal = |error: &_| group.session.log(format_args!("a registered buffer goes through the pool: {error}"));
        Some(Registration::new(self, registry.add(outcome.inspect_err(refusal).ok()??)))
    }

    /// Plans a stream's steps for a collective with this input and output. Collectives must start in the order of
    /// planning.
    ///
    /// If the provider can use both buffers in place, the stream only signals that it has reached the collective, and
    /// then waits.
    pub fn plan(&self, route: &Route<'_>, buffers: [Buffer; 2], slot_bytes: usize) -> Vec<Step> {
        let state = &mut *self.0.lock();
        let user_buffers = state.registry.acquire(buffers).filter(|_| route.only_copies() && !state.is_aborted());
        if state.planned_buffers.push_back_mut(user_buffers).is_none() {
            return route.steps(slot_bytes);
        }
        state.group.session.log("a collective uses registered buffers in place");
        let network = Some(route.layout.network());
        vec![Step { send: network, ..Step::default() }, Step { recv: network, ..Step::default() }]
    }

    /// Starts on a collective's calls, once all ranks are known to agree on it and the proxy is idle.
    ///
    /// The rank runs the route's steps in rounds of the pool's slot size. `on_device` may be true only after
    /// [`Self::ports`].
    pub fn start(&self, route: &Route<'_>, on_device: bool) {
        let state = &mut *self.0.lock();
        (state.is_on_device, state.user_buffers) =
            (on_device, state.planned_buffers.pop_front_if(|_| on_device).flatten());
        state.calls = route.calls(state.rings()[SEND].slot_bytes).peekable();
    }

    /// Issues and completes what it can, and returns whether anything moved. After an error, only close the proxy.
    pub fn progress(&self) -> Result<bool> {
        let state = &mut *self.0.lock();
        if state.is_aborted() {
            return Ok(false);
        }
        state.device.iter_mut().for_each(DevicePool::load_stream_counters);
        Ok(state.issue()? | state.complete()?)
    }

    /// Whether every call of the collective is done.
    pub fn is_idle(&self) -> bool {
        let state = &mut *self.0.lock();
        state.pending.is_empty() && state.calls.peek().is_none()
    }

    /// Whether the proxy waits for the provider, and so for the other members.
    pub fn awaits_network(&self) -> bool {
        let state = self.0.lock();
        state.is_refused || !state.pending.is_empty()
    }

    /// The host slot for the next message to the network, if it is free. The rank owns the slot until [`Self::commit`].
    pub fn free_send_slot(&self) -> Option<Buffer> {
        let ring = self.0.lock().host.rings[SEND];
        (ring.by_rank < ring.finished + SLOTS as u64).then(|| ring.slot(ring.by_rank))
    }

    /// Passes the slot from [`Self::free_send_slot`] to the proxy.
    pub fn commit(&self) {
        self.0.lock().host.rings[SEND].by_rank += 1;
    }

    /// The host slot with the next message from the network, if that message has arrived. The rank owns the slot until
    /// [`Self::release`].
    pub fn arrived(&self) -> Option<Buffer> {
        let ring = self.0.lock().host.rings[RECV];
        (ring.by_rank < ring.finished).then(|| ring.slot(ring.by_rank))
    }

    /// Gives back the slot from [`Self::arrived`].
    pub fn release(&self) {
        self.0.lock().host.rings[RECV].by_rank += 1;
    }

    /// Deregisters the pools and leaves the group, even after a failure, and returns the first failure. The memory
    /// stays allocated for as long as a port exists.
    pub fn close(self) -> Result<()> {
        self.0.lock().group.release()
    }
}

impl State {
    pub(crate) fn withdraw(&mut self, number: u64) -> Result<()> {
        self.registry.withdraw(number);
        self.registry.deregister_unused(&mut self.group)
    }

    /// Releases all user buffers, because after an abort users may free the buffers of collectives that will never end.
    pub(crate) fn release_user_buffers(&mut self) {
        (self.user_buffers, self.planned_buffers) = Default::default();
        let outcome = self.registry.deregister_unused(&mut self.group);
        self.group.session.warn_if_failed(outcome);
    }

    fn is_aborted(&self) -> bool {
        self.device.as_ref().is_some_and(|pool| pool.is_aborted)
    }

    fn rings(&mut self) -> &mut [Ring; 2] {
        self.device.as_mut().filter(|_| self.is_on_device).map_or(&mut self.host.rings, |pool| &mut pool.rings)
    }

    /// Whether a call takes a slot of the send ring, and of the receive ring.
    fn slots_of(&self, call: &ProviderCall) -> [bool; 2] {
        call.uses(self.group.member).map(|is_used| is_used && self.user_buffers.is_none())
    }

    fn issue(&mut self) -> Result<bool> {
        let before = self.pending.len();
        while self.pending.len() < SLOTS
            && let Some(call) = self.calls.peek().cloned()
        {
            let (slots, [send, recv]) = (self.slots_of(&call), *self.rings());
            let awaits_input = (slots[SEND] || self.user_buffers.is_some()) && send.issued == send.by_rank;
            if awaits_input || (slots[RECV] && recv.issued == recv.by_rank + SLOTS as u64) {
                break;
            }
            let chunks = self.chunks_of(&call);
            let request = self.post(&call, chunks)?;
            self.is_refused = request.is_none();
            let Some(request) = request else { break };
            for (ring, is_used) in self.rings().iter_mut().zip(slots) {
                ring.issued += u64::from(is_used && call.ends_chunk());
            }
            self.calls.next();
            self.pending.push_back(PendingCall { request, call, destination: chunks[RECV], is_flush: false });
        }
        Ok(self.pending.len() != before)
    }

    /// The regions that the next call's chunk is sent from and received into. A member whose share lies outside the
    /// window still makes the call, with an empty part of its pool.
    fn chunks_of(&mut self, call: &ProviderCall) -> [Region; 2] {
        let (uses, rings) = (call.uses(self.group.member), *self.rings());
        [SEND, RECV].map(|direction| match (&self.user_buffers, uses[direction]) {
            (_, false) => part(rings[direction].next(), 0, 0),
            (None, true) => part(rings[direction].next(), 0, call.chunk_bytes),
            (Some(user_buffers), true) => {
                part(user_buffers.regions[direction], call.offsets[direction], call.chunk_bytes)
            }
        })
    }

    fn post(&mut self, call: &ProviderCall, chunks: [Region; 2]) -> Result<Option<Request>> {
        let (start, bytes) = (call.range.start, call.range.len());
        let [send, recv] = chunks.map(|chunk| if chunk.buffer.bytes == 0 { chunk } else { part(chunk, start, bytes) });
        let offset = call.owner.unwrap_or_default() * call.chunk_bytes + start;
        let window = Window { bytes_per_rank: call.chunk_bytes, offset, bytes };
        self.device.iter().filter(|_| self.is_on_device).for_each(DevicePool::before_send);
        let comm = self.group.comm()?;
        // SAFETY: both parts are registered, and the rank leaves them alone until their messages are finished.
        unsafe {
            match call.collective {
                Collective::AllGather => comm.iallgather(send, &[recv], window),
                Collective::ReduceScatter => comm.ireducescatter(&[send], recv, window, call.reduction),
                _ => comm.iallreduce(send, recv, call.reduction),
            }
        }
    }

    fn complete(&mut self) -> Result<bool> {
        let mut moved = false;
        while let Some(posted) = self.pending.front()
            // SAFETY: a request leaves the queue as soon as it is done.
            && unsafe { self.group.comm()?.test(posted.request) }?
        {
            moved = true;
            if let Some(posted) = self.pending.pop_front().filter(|posted| posted.call.ends_chunk()) {
                self.finish(posted)?;
            }
        }
        Ok(moved)
    }

    /// Passes a finished chunk to the rank, unless the chunk must be flushed first.
    fn finish(&mut self, posted: PendingCall) -> Result<()> {
        let may_need_flush = self.is_on_device && posted.destination.buffer.bytes > 0 && !posted.is_flush;
        if let Some(pool) = self.device.as_ref().filter(|_| may_need_flush)
            && let Some(request) = pool.flush(&mut self.group, posted.destination)?
        {
            self.pending.push_front(PendingCall { request, is_flush: true, ..posted });
            return Ok(());
        }
        let slots = self.slots_of(&posted.call);
        self.rings().iter_mut().zip(slots).for_each(|(ring, is_used)| ring.finished += u64::from(is_used));
        if self.pending.is_empty() && self.calls.peek().is_none() && self.user_buffers.take().is_some() {
            // With user buffers, the stream sees the whole collective as one empty message in each direction.
            self.rings()
                .iter_mut()
                .for_each(|ring| (ring.issued, ring.finished) = (ring.issued + 1, ring.finished + 1));
            self.registry.deregister_unused(&mut self.group)?;
        }
        self.device.iter().for_each(DevicePool::store_proxy_counters);
        Ok(())
    }
}

fn part(whole: Region, offset: usize, bytes: usize) -> Region {
    Region { buffer: Buffer { address: whole.buffer.address + offset, bytes }, ..whole }
}
