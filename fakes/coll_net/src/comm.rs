//! One member's end of a group.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use ringlab_base::Result;
use ringlab_coll_net::seam::{Buffer, CollComm, DmaBuf, MemoryKind, Mr, Reduction, Region, Request, Window};
use ringlab_fake_gpu::{Dma, Pin};
use ringlab_fake_machine::{Call, Process, Resource};
use ringlab_gpu::DeviceAddress;

use crate::calls::{
    CLOSE_COLL, Caller, DEREG_MR, IALLGATHER, IALLREDUCE, IFLUSH, IREDUCESCATTER, REG_MR, REG_MR_DMA_BUF, TEST,
};
use crate::plugin::{Held, Seat, gone};
use crate::switch::Order;

/// `NCCL_NET_MAX_REQUESTS`.
const REQUESTS_MAX: usize = 32;

struct Registration {
    region: Region,
    pin: Option<Pin>,
    resource: Resource,
}

struct Collective {
    call: Call,
    number: u64,
    order: Order,
    send: Vec<Region>,
    recv: Vec<Region>,
    is_given: bool,
}

pub(crate) struct Comm {
    held: Held,
    seat: Seat,
    gives_null_handles: bool,
    registrations: Vec<Registration>,
    collectives: BTreeMap<NonZeroUsize, Collective>,
    /// What each flush is of, and when it is done.
    flushes: BTreeMap<NonZeroUsize, (Region, Duration)>,
    started: u64,
    request_last: NonZeroUsize,
    /// Until then a call is refused, and the one after that is not.
    retry_at: Option<Duration>,
}

impl Comm {
    pub(crate) fn new(held: Held, seat: Seat) -> Self {
        let gives_null_handles = held.caller.nic().null_handles.unwrap_or_else(|| held.caller.0.one_in(2));
        let request_last = NonZeroUsize::MIN.saturating_add((held.number() as usize) << 32);
        let (registrations, collectives, flushes, started, retry_at) = Default::default();
        Self { held, seat, gives_null_handles, registrations, collectives, flushes, started, request_last, retry_at }
    }

    fn caller(&self) -> &Caller {
        &self.held.caller
    }

    fn add(&mut self, call: &Call, buffer: Buffer, kind: MemoryKind, export: Option<DmaBuf>) -> Result<Mr> {
        let caller = self.caller();
        caller.enter(call)?;
        let (dma, address, memory) = (Dma::new(&caller.0), on_gpu(buffer), caller.memory());
        let pin = match (kind, export) {
            (MemoryKind::Host, None) if !dma.is_device(address) => Ok(None),
            (MemoryKind::Device, None) if memory.device => dma.pin(address, buffer.bytes).map(Some),
            (MemoryKind::Device, Some(export)) if memory.dma_buf => {
                dma.pin_dmabuf(export.descriptor, export.offset, address, buffer.bytes).map(Some)
            }
            _ => Err("the memory is not of a kind that was named and is offered".to_owned()),
        };
        let (pin, resource) = (pin.map_err(|why| caller.breach(call, why))?, caller.0.acquire("CollNet registration"));
        // Null handles cannot be told apart, which matters only where one is deregistered before the rest.
        let is_null = if pin.is_some() { caller.nic().null_handles == Some(true) } else { self.gives_null_handles };
        let mr = if is_null { Mr::NULL } else { Mr(resource.serial() as usize) };
        self.registrations.push(Registration { region: Region { buffer, mr }, pin, resource });
        Ok(mr)
    }

    /// Checks that a region is registered, and gives the way to it if it is GPU memory.
    fn find(&self, call: &Call, region: &Region) -> Result<Option<&Pin>> {
        let covers = |own: &&Registration| own.region.mr == region.mr && own.region.buffer.contains(region.buffer);
        let unknown = || self.caller().breach(call, "the buffer is not registered on this comm under that handle");
        Ok(self.registrations.iter().find(covers).ok_or_else(unknown)?.pin.as_ref())
    }

    fn read(&self, regions: &[Region]) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        for region @ Region { buffer, .. } in regions {
            let start = data.len();
            data.resize(start + buffer.bytes, 0);
            match self.find(&TEST, region)? {
                Some(pin) => pin.read(on_gpu(*buffer), &mut data[start..]),
                // SAFETY: it is registered host memory, which the caller has left to the plugin.
                None => unsafe { buffer.pointer().copy_to(data[start..].as_mut_ptr(), buffer.bytes) },
            }
        }
        Ok(data)
    }

    fn write(&self, regions: &[Region], mut data: &[u8]) -> Result<()> {
        for region @ Region { buffer, .. } in regions {
            let part = data.split_off(..buffer.bytes).expect("the sizes were checked at the start");
            match self.find(&TEST, region)? {
                Some(pin) => pin.write(on_gpu(*buffer), part),
                // SAFETY: it is registered host memory, which the caller has left to the plugin.
                None => unsafe { buffer.pointer().copy_from(part.as_ptr(), part.len()) },
            }
        }
        Ok(())
    }

    fn start(&mut self, call: Call, order: Order, send: &[Region], recv: &[Region]) -> Result<Option<Request>> {
        self.caller().enter(&call)?;
        // The address of an empty share means nothing.
        let [send, recv]: [Vec<_>; 2] =
            [send, recv].map(|parts| parts.iter().copied().filter(|part| part.buffer.bytes > 0).collect());
        send.iter().chain(&recv).try_for_each(|region| self.find(&call, region).map(drop))?;
        self.check(&call, order, [&send, &recv].map(|parts| parts.iter().map(|part| part.buffer.bytes).sum()))?;
        if self.refuses() {
            return Ok(None);
        }
        let (number, theirs) = (self.started, self.seat.switch.lock().meeting(self.started, order).order);
        let breach = format_args!("collective {number} is {order:?} here, and {theirs:?} on another member");
        self.caller().require(&call, theirs == order, breach)?;
        self.started += 1;
        let request = self.next_request();
        self.collectives.insert(request.0, Collective { call, number, order, send, recv, is_given: false });
        Ok(Some(request))
    }

    fn check(&self, call: &Call, order: Order, sizes: [usize; 2]) -> Result<()> {
        let (caller, members) = (self.caller(), self.seat.switch.lock().ranks.len());
        let own = |window: Window| window.piece(self.seat.member).len();
        let (expected, window, reduction) = match order {
            Order::AllReduce { bytes, reduction } => ([bytes; 2], None, Some(reduction)),
            Order::AllGather { window } => ([own(window), window.bytes], Some(window), None),
            Order::ReduceScatter { window, reduction } => ([window.bytes, own(window)], Some(window), Some(reduction)),
        };
        let (bytes, size) = (expected[0].max(expected[1]), reduction.map_or(1, |it| it.datatype.size_bytes()));
        let fits = window.is_none_or(|window| window.offset + window.bytes <= members * window.bytes_per_rank);
        let rules = [
            (window.is_none() || caller.traits().windows, "the plugin has no such call"),
            (reduction.is_none_or(|reduction| caller.reduces(reduction)), "the reduction is not supported"),
            (fits, "the window passes the end of the shares"),
            (sizes == expected, "the buffers do not have the sizes of the collective"),
            (bytes.is_multiple_of(size), "the size is no whole number of elements"),
            (bytes <= caller.traits().operation_bytes_max, "the size is above maxCollBytes"),
            (self.collectives.len() < REQUESTS_MAX, "too many requests are in flight"),
        ];
        rules.into_iter().try_for_each(|(holds, breach)| caller.require(call, holds, breach))
    }

    fn refuses(&mut self) -> bool {
        let (caller, odds) = (&self.held.caller, self.held.caller.nic().refusal_odds);
        self.retry_at = match self.retry_at {
            Some(time) => Some(time).filter(|&time| caller.0.now() < time),
            None => (odds != 0 && caller.0.one_in(odds.into())).then(|| caller.wake_soon(caller.0.rank())),
        };
        self.retry_at.is_some()
    }

    fn next_request(&mut self) -> Request {
        self.request_last = self.request_last.saturating_add(1);
        Request(self.request_last)
    }

    /// Sends the input of every collective that has been started.
    fn give(&mut self) -> Result<()> {
        for Collective { number, order, send, .. } in self.collectives.values().filter(|it| !it.is_given) {
            let input = self.read(send)?;
            self.seat.switch.lock().give(self.caller(), *number, *order, self.seat.member, input);
        }
        self.collectives.values_mut().for_each(|collective| collective.is_given = true);
        Ok(())
    }

    /// Writes a collective's result, if it has come.
    fn collect(&self, Collective { call, number, order, send, recv, .. }: &Collective) -> Result<bool> {
        let (caller, member, mut switch) = (self.caller(), self.seat.member, self.seat.switch.lock());
        if switch.has_lost(*number) {
            return Err(gone());
        }
        let meeting = switch.meeting(*number, *order);
        if meeting.due.get(member).is_none_or(|&time| caller.0.now() < time) {
            return Ok(false);
        }
        let is_intact = meeting.inputs[member] == Some(self.read(send)?);
        caller.require(call, is_intact, "the send buffer changed before the request was done")?;
        let mut result = match *order {
            Order::ReduceScatter { window, .. } => meeting.result[window.piece(member)].to_vec(),
            _ => meeting.result.clone(),
        };
        meeting.collected += 1;
        if meeting.collected == meeting.inputs.len() {
            switch.meetings.remove(number);
        }
        if !result.is_empty() && caller.0.must_corrupt(call) {
            Process::flip(&mut result);
        }
        self.write(recv, &result).map(|()| true)
    }
}

impl CollComm for Comm {
    unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        self.add(&REG_MR, buffer, kind, None)
    }

    unsafe fn register_dma_buf(&mut self, buffer: Buffer, kind: MemoryKind, dma_buf: DmaBuf) -> Result<Mr> {
        self.add(&REG_MR_DMA_BUF, buffer, kind, Some(dma_buf))
    }

    unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        let outcome = self.caller().enter(&DEREG_MR);
        let position = self.registrations.iter().rposition(|own| own.region.mr == mr);
        let position =
            position.ok_or_else(|| self.caller().breach(&DEREG_MR, "the handle is not live on this comm"))?;
        self.held.caller.0.release(self.registrations.remove(position).resource);
        outcome
    }

    unsafe fn iallreduce(&mut self, send: Region, recv: Region, reduction: Reduction) -> Result<Option<Request>> {
        self.start(IALLREDUCE, Order::AllReduce { bytes: send.buffer.bytes, reduction }, &[send], &[recv])
    }

    unsafe fn iallgather(&mut self, send: Region, recv: &[Region], window: Window) -> Result<Option<Request>> {
        self.start(IALLGATHER, Order::AllGather { window }, &[send], recv)
    }

    unsafe fn ireducescatter(
        &mut self,
        send: &[Region],
        recv: Region,
        window: Window,
        reduction: Reduction,
    ) -> Result<Option<Request>> {
        self.start(IREDUCESCATTER, Order::ReduceScatter { window, reduction }, send, &[recv])
    }

    unsafe fn iflush(&mut self, region: Region) -> Result<Option<Request>> {
        let caller = self.caller();
        caller.enter(&IFLUSH)?;
        let pin = self.find(&IFLUSH, &region)?;
        if pin.is_none() || (caller.nic().refusal_odds != 0 && caller.0.one_in(4)) {
            pin.into_iter().for_each(Pin::flush);
            return Ok(None);
        }
        let (due, request) = (caller.wake_soon(caller.0.rank()), self.next_request());
        self.flushes.insert(request.0, (region, due));
        Ok(Some(request))
    }

    unsafe fn test(&mut self, request: Request) -> Result<bool> {
        self.caller().enter(&TEST)?;
        self.give()?;
        if let Some(&(region, due)) = self.flushes.get(&request.0) {
            if self.caller().0.now() < due {
                return Ok(false);
            }
            self.flushes.remove(&request.0);
            self.find(&TEST, &region)?.into_iter().for_each(Pin::flush);
            return Ok(true);
        }
        let unknown = || self.caller().breach(&TEST, "the request is not pending on this comm");
        let is_done = self.collect(self.collectives.get(&request.0).ok_or_else(unknown)?)?;
        Ok(is_done && self.collectives.remove(&request.0).is_some())
    }

    /// A registration that is left stays in the ledger, as a leak.
    fn close(self: Box<Self>) -> Result<()> {
        self.held.close(&CLOSE_COLL)
    }
}

fn on_gpu(buffer: Buffer) -> DeviceAddress {
    DeviceAddress(buffer.address as u64)
}
