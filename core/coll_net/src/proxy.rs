//! A head's progress: it gives filled slots to the provider, and results to the rank.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_gpu::{Gpu, Port};
use ringlab_schedule::{Collective, Step};

use crate::device::{self, DevicePool};
use crate::pool::{HostPool, RECV, Ring, SEND};
use crate::route::{Piece, Pieces};
use crate::seam::{Buffer, Region, Request, Window};
use crate::user::{Loan, Registry};
use crate::{Group, Registration, Route, SLOTS};

/// One head's end of the network. Clones are the same proxy, and dropping the last closes it, whatever is pending.
#[derive(Clone)]
pub struct Proxy(pub(crate) Arc<Mutex<State>>);

pub(crate) struct State {
    /// It goes before the pools, which the provider may touch until then.
    pub(crate) group: Group,
    host: HostPool,
    pub(crate) device: Option<DevicePool>,
    /// Whether the current collective uses the device's pool.
    is_on_device: bool,
    pieces: Peekable<Pieces>,
    flights: VecDeque<Flight>,
    /// Whether the provider said "try again" to the next piece.
    is_refused: bool,
    registry: Registry,
    /// For each collective that a stream has planned and that has not started.
    loans: VecDeque<Option<Loan>>,
    /// The current collective's buffers, if it does without the slots.
    loan: Option<Loan>,
}

struct Flight {
    request: Request,
    piece: Piece,
    /// Where the piece's whole chunk is received.
    destination: Region,
    /// Whether the piece itself is done, and the request is its flush.
    is_flush: bool,
}

impl Proxy {
    /// Makes and registers the pool for host buffers.
    pub fn new(mut group: Group, slot_bytes: usize) -> Result<Self> {
        // SAFETY: the state drops the group first.
        let host = unsafe { HostPool::new(&mut group, slot_bytes) }?;
        group.session.log(format_args!("joined its group as member {}", group.member));
        let pieces: Pieces = Box::new(std::iter::empty());
        let state = State {
            group,
            host,
            device: None,
            is_on_device: false,
            pieces: pieces.peekable(),
            flights: VecDeque::with_capacity(SLOTS),
            is_refused: false,
            registry: Registry::default(),
            loans: VecDeque::new(),
            loan: None,
        };
        Ok(Self(Arc::new(Mutex::new(state))))
    }

    /// Makes and registers the pool for GPU buffers, and gives the port that sends and the one that receives.
    ///
    /// The ports only pace the stream: it is still [`Self::progress`] that moves the data. After an error, only close it.
    ///
    /// # Panics
    /// If it has made that pool before.
    pub fn ports(&self, gpu: &Gpu, slot_bytes: usize) -> Result<[Box<dyn Port>; 2]> {
        let state = &mut *self.0.lock();
        assert!(state.device.is_none(), "a proxy has one pair of ports");
        let pool = state.device.insert(DevicePool::new(gpu, slot_bytes)?);
        // SAFETY: the state drops the group first.
        unsafe { pool.allocate(&mut state.group) }?;
        Ok(device::ports(self, slot_bytes))
    }

    /// Lets the provider use a GPU buffer in place. `None` means that it goes through the pool as before.
    ///
    /// # Safety
    /// It is memory of the ports' GPU, and is not freed until the registration has gone and its collectives have run.
    pub unsafe fn register(&self, buffer: Buffer) -> Option<Registration> {
        let State { group, device, registry, .. } = &mut *self.0.lock();
        // SAFETY: the contracts are the same.
        let outcome = unsafe { device.as_ref()?.register(group, buffer) };
        let refusal = |error: &_| group.session.log(format_args!("a registered buffer goes through the pool: {error}"));
        Some(Registration::new(self, registry.add(outcome.inspect_err(refusal).ok()??)))
    }

    /// A stream's steps for a collective with this input and output. Collectives then start in the same order.
    ///
    /// If the provider can use both buffers in place, the stream only says that it has come so far, and waits.
    pub fn plan(&self, route: &Route<'_>, buffers: [Buffer; 2], slot_bytes: usize) -> Vec<Step> {
        let state = &mut *self.0.lock();
        let loan = state.registry.lend(buffers).filter(|_| route.only_copies() && !state.is_aborted());
        if state.loans.push_back_mut(loan).is_none() {
            return route.steps(slot_bytes);
        }
        state.group.session.log("a collective uses registered buffers in place");
        let network = Some(route.layout.network());
        vec![Step { send: network, ..Step::default() }, Step { recv: network, ..Step::default() }]
    }

    /// Starts on a collective's calls, once all ranks are known to agree on it and the proxy is idle.
    ///
    /// The rank runs the route's steps in rounds of the pool's slot size. One `on_device` comes after [`Self::ports`].
    pub fn start(&self, route: &Route<'_>, on_device: bool) {
        let state = &mut *self.0.lock();
        (state.is_on_device, state.loan) = (on_device, state.loans.pop_front_if(|_| on_device).flatten());
        state.pieces = route.pieces(state.rings()[SEND].slot_bytes).peekable();
    }

    /// Does all that can be done now, and says whether that was anything. After an error, only close it.
    pub fn progress(&self) -> Result<bool> {
        let state = &mut *self.0.lock();
        if state.is_aborted() {
            return Ok(false);
        }
        state.device.iter_mut().for_each(DevicePool::listen);
        Ok(state.issue()? | state.complete()?)
    }

    /// Whether every call of the collective is done.
    pub fn is_idle(&self) -> bool {
        let state = &mut *self.0.lock();
        state.flights.is_empty() && state.pieces.peek().is_none()
    }

    /// Whether it waits for the provider, and so for the other members.
    pub fn awaits_network(&self) -> bool {
        let state = self.0.lock();
        state.is_refused || !state.flights.is_empty()
    }

    /// The host slot for the next message to the network, if it is free. It is the rank's until [`Self::commit`].
    pub fn vacant(&self) -> Option<Buffer> {
        let ring = self.0.lock().host.rings[SEND];
        (ring.by_rank < ring.finished + SLOTS as u64).then(|| ring.slot(ring.by_rank))
    }

    /// Hands on the slot from [`Self::vacant`].
    pub fn commit(&self) {
        self.0.lock().host.rings[SEND].by_rank += 1;
    }

    /// The host slot with the next message from the network, if it has come. It is the rank's until [`Self::release`].
    pub fn arrived(&self) -> Option<Buffer> {
        let ring = self.0.lock().host.rings[RECV];
        (ring.by_rank < ring.finished).then(|| ring.slot(ring.by_rank))
    }

    /// Gives back the slot from [`Self::arrived`].
    pub fn release(&self) {
        self.0.lock().host.rings[RECV].by_rank += 1;
    }

    /// Deregisters the pools and leaves the group, whatever fails, and gives the first failure. The memory stays for as
    /// long as a port does.
    pub fn close(self) -> Result<()> {
        self.0.lock().group.release()
    }
}

impl State {
    pub(crate) fn withdraw(&mut self, number: u64) -> Result<()> {
        self.registry.withdraw(number);
        self.registry.sweep(&mut self.group)
    }

    /// After an abort, users may free the buffers of collectives that will never end.
    pub(crate) fn end_loans(&mut self) {
        (self.loan, self.loans) = Default::default();
        let outcome = self.registry.sweep(&mut self.group);
        self.group.session.warn_if_failed(outcome);
    }

    fn is_aborted(&self) -> bool {
        self.device.as_ref().is_some_and(|pool| pool.is_aborted)
    }

    fn rings(&mut self) -> &mut [Ring; 2] {
        self.device.as_mut().filter(|_| self.is_on_device).map_or(&mut self.host.rings, |pool| &mut pool.rings)
    }

    /// Which of the two rings a piece takes a slot of.
    fn slots_of(&self, piece: &Piece) -> [bool; 2] {
        piece.uses(self.group.member).map(|is_used| is_used && self.loan.is_none())
    }

    fn issue(&mut self) -> Result<bool> {
        let before = self.flights.len();
        while self.flights.len() < SLOTS
            && let Some(piece) = self.pieces.peek().cloned()
        {
            let (slots, [send, recv]) = (self.slots_of(&piece), *self.rings());
            let awaits_input = (slots[SEND] || self.loan.is_some()) && send.issued == send.by_rank;
            if awaits_input || (slots[RECV] && recv.issued == recv.by_rank + SLOTS as u64) {
                break;
            }
            let chunks = self.chunks_of(&piece);
            let request = self.call(&piece, chunks)?;
            self.is_refused = request.is_none();
            let Some(request) = request else { break };
            for (ring, is_used) in self.rings().iter_mut().zip(slots) {
                ring.issued += u64::from(is_used && piece.ends_chunk());
            }
            self.pieces.next();
            self.flights.push_back(Flight { request, piece, destination: chunks[RECV], is_flush: false });
        }
        Ok(self.flights.len() != before)
    }

    /// Where the next piece's chunk is sent from, and received. A member whose share lies outside the window still makes
    /// the call, with an empty part of its pool.
    fn chunks_of(&mut self, piece: &Piece) -> [Region; 2] {
        let (uses, rings) = (piece.uses(self.group.member), *self.rings());
        [SEND, RECV].map(|way| match (&self.loan, uses[way]) {
            (_, false) => part(rings[way].next(), 0, 0),
            (None, true) => part(rings[way].next(), 0, piece.chunk_bytes),
            (Some(loan), true) => part(loan.regions[way], piece.offsets[way], piece.chunk_bytes),
        })
    }

    fn call(&mut self, piece: &Piece, chunks: [Region; 2]) -> Result<Option<Request>> {
        let (start, bytes) = (piece.range.start, piece.range.len());
        let [send, recv] = chunks.map(|chunk| if chunk.buffer.bytes == 0 { chunk } else { part(chunk, start, bytes) });
        let offset = piece.owner.unwrap_or_default() * piece.chunk_bytes + start;
        let window = Window { bytes_per_rank: piece.chunk_bytes, offset, bytes };
        self.device.iter().filter(|_| self.is_on_device).for_each(DevicePool::before_send);
        let comm = self.group.comm()?;
        // SAFETY: both parts are registered, and the rank leaves them alone until their messages are finished.
        unsafe {
            match piece.collective {
                Collective::AllGather => comm.iallgather(send, &[recv], window),
                Collective::ReduceScatter => comm.ireducescatter(&[send], recv, window, piece.reduction),
                _ => comm.iallreduce(send, recv, piece.reduction),
            }
        }
    }

    fn complete(&mut self) -> Result<bool> {
        let mut moved = false;
        while let Some(flight) = self.flights.front()
            // SAFETY: a request leaves the queue as soon as it is done.
            && unsafe { self.group.comm()?.test(flight.request) }?
        {
            moved = true;
            if let Some(flight) = self.flights.pop_front().filter(|flight| flight.piece.ends_chunk()) {
                self.finish(flight)?;
            }
        }
        Ok(moved)
    }

    /// Gives a chunk to the rank, unless it has to be flushed first.
    fn finish(&mut self, flight: Flight) -> Result<()> {
        let is_due = self.is_on_device && flight.destination.buffer.bytes > 0 && !flight.is_flush;
        if let Some(pool) = self.device.as_ref().filter(|_| is_due)
            && let Some(request) = pool.flush(&mut self.group, flight.destination)?
        {
            self.flights.push_front(Flight { request, is_flush: true, ..flight });
            return Ok(());
        }
        let slots = self.slots_of(&flight.piece);
        self.rings().iter_mut().zip(slots).for_each(|(ring, is_used)| ring.finished += u64::from(is_used));
        if self.flights.is_empty() && self.pieces.peek().is_none() && self.loan.take().is_some() {
            // The whole collective was one empty message each way.
            self.rings()
                .iter_mut()
                .for_each(|ring| (ring.issued, ring.finished) = (ring.issued + 1, ring.finished + 1));
            self.registry.sweep(&mut self.group)?;
        }
        self.device.iter().for_each(DevicePool::tell);
        Ok(())
    }
}

fn part(whole: Region, offset: usize, bytes: usize) -> Region {
    Region { buffer: Buffer { address: whole.buffer.address + offset, bytes }, ..whole }
}
