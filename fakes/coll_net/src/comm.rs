//! The CollNet comm of one member of a group.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use ringlab_base::Result;
use ringlab_coll_net::seam::{Buffer, CollComm, DmaBuf, MemoryKind, Mr, Reduction, Region, Registrar, Request, Window};
use ringlab_fake_gpu::Pin;
use ringlab_fake_machine::{Call, Process};
use ringlab_fake_net::parts::{PluginEnv, PluginObject, Registrations, Role};

use crate::calls::{CLOSE_COLL, IALLGATHER, IALLREDUCE, IFLUSH, IREDUCESCATTER, REGISTRATION, TEST};
use crate::plugin::{Membership, gone, reduces, traits};
use crate::switch::CollectiveArgs;

/// `NCCL_NET_MAX_REQUESTS`.
const REQUESTS_MAX: usize = 32;

struct Collective {
    call: Call,
    number: u64,
    args: CollectiveArgs,
    send: Vec<Region>,
    recv: Vec<Region>,
    is_submitted: bool,
}

pub(crate) struct Comm {
    object: PluginObject,
    membership: Membership,
    registrations: Registrations,
    collectives: BTreeMap<NonZeroUsize, Collective>,
    /// The region and the completion time of each pending flush.
    flushes: BTreeMap<NonZeroUsize, (Region, Duration)>,
    started: u64,
    /// Calls are refused until this time. The first call after it is accepted.
    retry_at: Option<Duration>,
}

impl Comm {
    pub(crate) fn new(object: PluginObject, membership: Membership) -> Self {
        let registrations = Registrations::new(&object.env, &REGISTRATION, "CollNet registration");
        let (collectives, flushes, started, retry_at) = Default::default();
        Self { object, membership, registrations, collectives, flushes, started, retry_at }
    }

    fn env(&self) -> &PluginEnv {
        &self.object.env
    }

    fn find(&self, call: &Call, region: &Region) -> Result<Option<&Pin>> {
        self.registrations.find(call, region.buffer, region.mr)
    }

    fn read(&self, regions: &[Region]) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        for &Region { buffer, mr } in regions {
            // SAFETY: the caller has handed the buffer to the plugin until the request is done.
            unsafe { self.registrations.read(&TEST, buffer, mr, &mut data) }?;
        }
        Ok(data)
    }

    fn write(&self, regions: &[Region], mut data: &[u8]) -> Result<()> {
        regions.iter().try_for_each(|&Region { buffer, mr }| {
            let part = data.split_off(..buffer.bytes).expect("the sizes were checked at the start");
            // SAFETY: the caller has handed the buffer to the plugin until the request is done, and `part` fits.
            unsafe { self.registrations.write(&TEST, buffer, mr, part) }
        })
    }

    fn start(&mut self, call: Call, args: CollectiveArgs, send: &[Region], recv: &[Region]) -> Result<Option<Request>> {
        self.env().enter(&call)?;
        // Empty regions are dropped, because their addresses mean nothing.
        let [send, recv]: [Vec<_>; 2] =
            [send, recv].map(|parts| parts.iter().copied().filter(|part| part.buffer.bytes > 0).collect());
        send.iter().try_for_each(|part| self.registrations.start_send(&call, part.buffer, part.mr).map(drop))?;
        recv.iter().try_for_each(|region| self.find(&call, region).map(drop))?;
        self.check(&call, args, [&send, &recv].map(|parts| parts.iter().map(|part| part.buffer.bytes).sum()))?;
        if self.object.env.refuses(&mut self.retry_at) {
            return Ok(None);
        }
        let (number, theirs) = (self.started, self.membership.switch.lock().collective(self.started, args).args);
        let breach = format_args!("collective {number} is {args:?} here, and {theirs:?} on another member");
        self.env().require(&call, theirs == args, breach)?;
        self.started += 1;
        let request = self.object.next_request();
        for (role, regions) in [(Role::Send, &send), (Role::Receive, &recv)] {
            for &Region { buffer, mr } in regions {
                // SAFETY: the caller hands the buffers to the plugin until the request is done.
                unsafe { self.registrations.post(&call, request, role, buffer, mr) }?;
            }
        }
        self.collectives.insert(request.0, Collective { call, number, args, send, recv, is_submitted: false });
        Ok(Some(request))
    }

    fn check(&self, call: &Call, args: CollectiveArgs, sizes: [usize; 2]) -> Result<()> {
        let (env, members) = (self.env(), self.membership.switch.lock().ranks.len());
        let own = |window: Window| window.piece(self.membership.member).len();
        let (expected, window, reduction) = match args {
            CollectiveArgs::AllReduce { bytes, reduction } => ([bytes; 2], None, Some(reduction)),
            CollectiveArgs::AllGather { window } => ([own(window), window.bytes], Some(window), None),
            CollectiveArgs::ReduceScatter { window, reduction } => {
                ([window.bytes, own(window)], Some(window), Some(reduction))
            }
        };
        let (bytes, size) = (expected[0].max(expected[1]), reduction.map_or(1, |it| it.datatype.size_bytes()));
        let fits = window.is_none_or(|window| window.offset + window.bytes <= members * window.bytes_per_rank);
        let rules = [
            (window.is_none() || traits(env).windows, "the plugin has no such call"),
            (reduction.is_none_or(|reduction| reduces(env, reduction)), "the reduction is not supported"),
            (fits, "the window passes the end of the shares"),
            (sizes == expected, "the buffers do not have the sizes of the collective"),
            (bytes.is_multiple_of(size), "the size is no whole number of elements"),
            (bytes <= traits(env).operation_bytes_max, "the size is above maxCollBytes"),
            (self.collectives.len() < REQUESTS_MAX, "too many requests are in flight"),
        ];
        rules.into_iter().try_for_each(|(holds, breach)| env.require(call, holds, breach))
    }

    /// `test`.
    fn poll(&mut self, request: Request) -> Result<bool> {
        self.env().enter(&TEST)?;
        self.registrations.notice_flushes();
        self.submit_input()?;
        if let Some(&(region, due)) = self.flushes.get(&request.0) {
            if self.env().process.now() < due {
                return Ok(false);
            }
            self.flushes.remove(&request.0);
            self.find(&TEST, &region)?.into_iter().for_each(Pin::flush);
            return Ok(true);
        }
        let unknown = || self.env().misuse(&TEST, "the request is not pending on this comm");
        let is_done = self.collect(request, self.collectives.get(&request.0).ok_or_else(unknown)?)?;
        Ok(is_done && self.collectives.remove(&request.0).is_some())
    }

    /// Sends the input of every collective that has been started.
    fn submit_input(&mut self) -> Result<()> {
        for (&request, Collective { number, args, send, .. }) in self.collectives.iter().filter(|it| !it.1.is_submitted)
        {
            // SAFETY: the request is pending.
            unsafe { self.registrations.check_posted(&TEST, Request(request)) }?;
            let input = self.read(send)?;
            self.membership.switch.lock().submit_input(self.env(), *number, *args, self.membership.member, input);
        }
        self.collectives.values_mut().for_each(|collective| collective.is_submitted = true);
        Ok(())
    }

    /// Writes a collective's result to the receive buffers, if the result has arrived.
    fn collect(
        &self,
        request: Request,
        Collective { call, number, args, send, recv, .. }: &Collective,
    ) -> Result<bool> {
        let (env, member, mut switch) = (self.env(), self.membership.member, self.membership.switch.lock());
        if switch.has_lost(*number) {
            return Err(gone());
        }
        let collective = switch.collective(*number, *args);
        if collective.due.get(member).is_none_or(|&time| env.process.now() < time) {
            return Ok(false);
        }
        // The result may go where the input was, so the buffers are checked for the last time before it is written.
        // SAFETY: the request is pending.
        unsafe { self.registrations.after_test(&TEST, request, Ok(true)) }?;
        let is_intact = collective.inputs[member] == Some(self.read(send)?);
        env.require(call, is_intact, "the send buffer changed before the request was done")?;
        let mut result = match *args {
            CollectiveArgs::ReduceScatter { window, .. } => collective.result[window.piece(member)].to_vec(),
            _ => collective.result.clone(),
        };
        collective.collected += 1;
        if collective.collected == collective.inputs.len() {
            switch.collectives.remove(number);
        }
        if !result.is_empty() && env.process.must_corrupt(call) {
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
        self.start(IALLREDUCE, CollectiveArgs::AllReduce { bytes: send.buffer.bytes, reduction }, &[send], &[recv])
    }

    unsafe fn iallgather(&mut self, send: Region, recv: &[Region], window: Window) -> Result<Option<Request>> {
        self.start(IALLGATHER, CollectiveArgs::AllGather { window }, &[send], recv)
    }

    unsafe fn ireducescatter(
        &mut self,
        send: &[Region],
        recv: Region,
        window: Window,
        reduction: Reduction,
    ) -> Result<Option<Request>> {
        self.start(IREDUCESCATTER, CollectiveArgs::ReduceScatter { window, reduction }, send, &[recv])
    }

    unsafe fn iflush(&mut self, region: Region) -> Result<Option<Request>> {
        let env = self.env();
        env.enter(&IFLUSH)?;
        if env.ignores(&IFLUSH) {
            return Ok(None);
        }
        let pin = self.find(&IFLUSH, &region)?;
        env.note_flush(region.buffer);
        if pin.is_none() || (env.traits().refusal_odds != 0 && env.process.one_in(4)) {
            pin.into_iter().for_each(Pin::flush);
            return Ok(None);
        }
        let (due, request) = (env.wake_soon(env.process.rank()), self.object.next_request());
        self.flushes.insert(request.0, (region, due));
        Ok(Some(request))
    }

    unsafe fn test(&mut self, request: Request) -> Result<bool> {
        let outcome = self.poll(request);
        // SAFETY: the caller leaves a request's buffers to the plugin until this call says that it is done.
        unsafe { self.registrations.after_test(&TEST, request, outcome) }
    }

    /// Closes the comm. Any remaining registration stays in the ledger, as a leak.
    fn close(mut self: Box<Self>) -> Result<()> {
        self.object.close(&CLOSE_COLL)
    }
}
