//! One member's end of a group.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use ringlab_base::Result;
use ringlab_coll_net::seam::{Buffer, CollComm, DmaBuf, MemoryKind, Mr, Reduction, Region, Registrar, Request, Window};
use ringlab_fake_gpu::Pin;
use ringlab_fake_machine::{Call, Process};
use ringlab_fake_net::parts::{Held, Nic, Registrations};

use crate::calls::{CLOSE_COLL, IALLGATHER, IALLREDUCE, IFLUSH, IREDUCESCATTER, REGISTRATION, TEST};
use crate::plugin::{Seat, gone, reduces, traits};
use crate::switch::Order;

/// `NCCL_NET_MAX_REQUESTS`.
const REQUESTS_MAX: usize = 32;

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
    registrations: Registrations,
    collectives: BTreeMap<NonZeroUsize, Collective>,
    /// What each flush is of, and when it is done.
    flushes: BTreeMap<NonZeroUsize, (Region, Duration)>,
    started: u64,
    /// Until then a call is refused, and the one after that is not.
    retry_at: Option<Duration>,
}

impl Comm {
    pub(crate) fn new(held: Held, seat: Seat) -> Self {
        let registrations = Registrations::new(&held.nic, &REGISTRATION, "CollNet registration");
        let (collectives, flushes, started, retry_at) = Default::default();
        Self { held, seat, registrations, collectives, flushes, started, retry_at }
    }

    fn nic(&self) -> &Nic {
        &self.held.nic
    }

    fn find(&self, call: &Call, region: &Region) -> Result<Option<&Pin>> {
        self.registrations.find(call, region.buffer, region.mr)
    }

    fn read(&self, regions: &[Region]) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        for &Region { buffer, mr } in regions {
            // SAFETY: the caller has left it to the plugin until its request is done.
            unsafe { self.registrations.read(&TEST, buffer, mr, &mut data) }?;
        }
        Ok(data)
    }

    fn write(&self, regions: &[Region], mut data: &[u8]) -> Result<()> {
        regions.iter().try_for_each(|&Region { buffer, mr }| {
            let part = data.split_off(..buffer.bytes).expect("the sizes were checked at the start");
            // SAFETY: as above.
            unsafe { self.registrations.write(&TEST, buffer, mr, part) }
        })
    }

    fn start(&mut self, call: Call, order: Order, send: &[Region], recv: &[Region]) -> Result<Option<Request>> {
        self.nic().enter(&call)?;
        // The address of an empty share means nothing.
        let [send, recv]: [Vec<_>; 2] =
            [send, recv].map(|parts| parts.iter().copied().filter(|part| part.buffer.bytes > 0).collect());
        send.iter().chain(&recv).try_for_each(|region| self.find(&call, region).map(drop))?;
        self.check(&call, order, [&send, &recv].map(|parts| parts.iter().map(|part| part.buffer.bytes).sum()))?;
        if self.held.nic.refuses(&mut self.retry_at) {
            return Ok(None);
        }
        let (number, theirs) = (self.started, self.seat.switch.lock().meeting(self.started, order).order);
        let breach = format_args!("collective {number} is {order:?} here, and {theirs:?} on another member");
        self.nic().require(&call, theirs == order, breach)?;
        self.started += 1;
        let request = self.held.next_request();
        self.collectives.insert(request.0, Collective { call, number, order, send, recv, is_given: false });
        Ok(Some(request))
    }

    fn check(&self, call: &Call, order: Order, sizes: [usize; 2]) -> Result<()> {
        let (nic, members) = (self.nic(), self.seat.switch.lock().ranks.len());
        let own = |window: Window| window.piece(self.seat.member).len();
        let (expected, window, reduction) = match order {
            Order::AllReduce { bytes, reduction } => ([bytes; 2], None, Some(reduction)),
            Order::AllGather { window } => ([own(window), window.bytes], Some(window), None),
            Order::ReduceScatter { window, reduction } => ([window.bytes, own(window)], Some(window), Some(reduction)),
        };
        let (bytes, size) = (expected[0].max(expected[1]), reduction.map_or(1, |it| it.datatype.size_bytes()));
        let fits = window.is_none_or(|window| window.offset + window.bytes <= members * window.bytes_per_rank);
        let rules = [
            (window.is_none() || traits(nic).windows, "the plugin has no such call"),
            (reduction.is_none_or(|reduction| reduces(nic, reduction)), "the reduction is not supported"),
            (fits, "the window passes the end of the shares"),
            (sizes == expected, "the buffers do not have the sizes of the collective"),
            (bytes.is_multiple_of(size), "the size is no whole number of elements"),
            (bytes <= traits(nic).operation_bytes_max, "the size is above maxCollBytes"),
            (self.collectives.len() < REQUESTS_MAX, "too many requests are in flight"),
        ];
        rules.into_iter().try_for_each(|(holds, breach)| nic.require(call, holds, breach))
    }

    /// Sends the input of every collective that has been started.
    fn give(&mut self) -> Result<()> {
        for Collective { number, order, send, .. } in self.collectives.values().filter(|it| !it.is_given) {
            let input = self.read(send)?;
            self.seat.switch.lock().give(self.nic(), *number, *order, self.seat.member, input);
        }
        self.collectives.values_mut().for_each(|collective| collective.is_given = true);
        Ok(())
    }

    /// Writes a collective's result, if it has come.
    fn collect(&self, Collective { call, number, order, send, recv, .. }: &Collective) -> Result<bool> {
        let (nic, member, mut switch) = (self.nic(), self.seat.member, self.seat.switch.lock());
        if switch.has_lost(*number) {
            return Err(gone());
        }
        let meeting = switch.meeting(*number, *order);
        if meeting.due.get(member).is_none_or(|&time| nic.process.now() < time) {
            return Ok(false);
        }
        let is_intact = meeting.inputs[member] == Some(self.read(send)?);
        nic.require(call, is_intact, "the send buffer changed before the request was done")?;
        let mut result = match *order {
            Order::ReduceScatter { window, .. } => meeting.result[window.piece(member)].to_vec(),
            _ => meeting.result.clone(),
        };
        meeting.collected += 1;
        if meeting.collected == meeting.inputs.len() {
            switch.meetings.remove(number);
        }
        if !result.is_empty() && nic.process.must_corrupt(call) {
            Process::flip(&mut result);
        }
        self.write(recv, &result).map(|()| true)
    }
}

impl Registrar for Comm {
    unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind) -> Result<Mr> {
        self.registrations.add(buffer, kind, None)
    }

    unsafe fn register_dma_buf(&mut self, buffer: Buffer, kind: MemoryKind, export: DmaBuf) -> Result<Mr> {
        self.registrations.add(buffer, kind, Some(export))
    }

    unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        self.registrations.remove(mr)
    }
}

impl CollComm for Comm {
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
        let nic = self.nic();
        nic.enter(&IFLUSH)?;
        if nic.ignores(&IFLUSH) {
            return Ok(None);
        }
        let pin = self.find(&IFLUSH, &region)?;
        if pin.is_none() || (nic.traits().refusal_odds != 0 && nic.process.one_in(4)) {
            pin.into_iter().for_each(Pin::flush);
            return Ok(None);
        }
        let (due, request) = (nic.wake_soon(nic.process.rank()), self.held.next_request());
        self.flushes.insert(request.0, (region, due));
        Ok(Some(request))
    }

    unsafe fn test(&mut self, request: Request) -> Result<bool> {
        self.nic().enter(&TEST)?;
        self.give()?;
        if let Some(&(region, due)) = self.flushes.get(&request.0) {
            if self.nic().process.now() < due {
                return Ok(false);
            }
            self.flushes.remove(&request.0);
            self.find(&TEST, &region)?.into_iter().for_each(Pin::flush);
            return Ok(true);
        }
        let unknown = || self.nic().misuse(&TEST, "the request is not pending on this comm");
        let is_done = self.collect(self.collectives.get(&request.0).ok_or_else(unknown)?)?;
        Ok(is_done && self.collectives.remove(&request.0).is_some())
    }

    /// A registration that is left stays in the ledger, as a leak.
    fn close(mut self: Box<Self>) -> Result<()> {
        self.held.close(&CLOSE_COLL)
    }
}
