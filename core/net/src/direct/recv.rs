//! The receiving port. A step is posted, received, flushed and shown to the stream, and ends when that has drained it.
//!
//! The port's word counts the steps that it has shown. The stream's is `2n + 1` once step `n` may be received into a
//! user's buffer, and `2n + 2` once it is done with step `n`.

use std::sync::Arc;

use ringlab_base::log::Subsystem;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::STEPS;
use ringlab_gpu::{DeviceAddress, Port, SlotAccess};

use super::Common;
use super::end::End;
use super::flush::Flush;
use super::header::{HEADER_BYTES, Header};
use super::home::Home;
use crate::gdr::Hdp;
use crate::link::Link;
use crate::seam::{Completion, RecvComm, Request};
use crate::{Path, Setup, params};

pub(super) fn open(link: Link<dyn RecvComm>, home: &Home, common: &Arc<Common>) -> Result<Box<dyn Port>> {
    let nic = &link.transport.devices[link.setup.device];
    let is_grouped = nic.max_recvs > 1 && home.gpu.context().enabled(&params::SHARED_COMMS);
    let (hdp, end) = (home.hdp(Hdp::of_receiver)?, End::new(link, home, common)?);
    let flush = Flush::choose(&end)?;
    let (Setup { rank, peer, device, .. }, net, slots) = (&end.setup, &end.transport.name, end.home.path());
    let method = flush.name();
    let text = format_args!("NET: rank {rank} receives from rank {peer} via {net}/{device} with {slots} and {method}");
    end.transport.context.log().info(Subsystem::Net, text);
    let (width, flights) = (if is_grouped { 2 } else { 1 }, Default::default());
    Ok(Box::new(Receiver { end, flush, hdp, width, flights, posted: 0, received: 0, shown: 0 }))
}

struct Receiver {
    end: End<dyn RecvComm>,
    flush: Flush,
    hdp: Hdp,
    /// How many of a step's two messages one request receives.
    width: usize,
    flights: [Flight; STEPS],
    /// Counts messages.
    posted: u64,
    /// Counts messages.
    received: u64,
    /// Counts steps.
    shown: u64,
}

/// The requests of a step that has started.
#[derive(Default)]
struct Flight {
    /// By the first message of each.
    receives: [Option<Request>; 2],
    sizes: [usize; 2],
    flush: Option<Request>,
}

/// The step that a message belongs to, and its place in it.
fn locate(message: u64) -> (u64, usize) {
    (message / 2, message as usize % 2)
}

impl Receiver {
    fn flight(&mut self, number: u64) -> &mut Flight {
        &mut self.flights[number as usize % STEPS]
    }

    fn retire(&mut self) -> Result<()> {
        while self.end.ended < self.shown.min(self.end.reached() / 2) {
            for request in std::mem::take(self.flight(self.end.ended)).receives.into_iter().flatten() {
                // SAFETY: the receive was done, and has just been forgotten.
                self.end.call("net.irecvConsumed", |comm| unsafe { comm.irecv_consumed(self.width, request) })?;
            }
            self.end.end_step();
        }
        Ok(())
    }

    fn post(&mut self) -> Result<()> {
        while let (number, first) = locate(self.posted)
            && self.end.may_start(number)
            && self.end.reached() >= self.end.step(number).opens_at
        {
            let (header, step) = (self.end.headers.part(number), self.end.step(number));
            let (parts, has_payload) = ([header, step.payload], step.header.bytes != 0 && first + self.width == 2);
            if let (Flush::Flag(_, flag), true) = (&self.flush, has_payload) {
                // SAFETY: the flag is registered until the port is stopped.
                self.end.call("net.irecv", |comm| unsafe { comm.flag_next_receive(*flag, number + 1) })?;
            }
            let parts = &parts[first..][..self.width];
            // SAFETY: the parts are registered, and nothing else touches them until the step is shown.
            let request = self.end.call("net.irecv", |comm| unsafe { comm.irecv(parts, Completion::Required) })?;
            if request.is_none() {
                break;
            }
            self.flight(number).receives[first] = request;
            self.posted += self.width as u64;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        while self.received < self.posted {
            let (number, first) = locate(self.received);
            let Flight { receives, sizes, .. } = &mut self.flights[number as usize % STEPS];
            let request = receives[first].expect("a posted message has its request");
            let sizes = Some(&mut sizes[first..][..self.width]);
            // SAFETY: the request has `width` parts, and is not tested again once it is done.
            if !self.end.call("net.test", |comm| unsafe { comm.test(request, sizes) })? {
                break;
            }
            self.received += self.width as u64;
            if self.received.is_multiple_of(2) {
                self.check(number).map_err(|error| self.end.setup.blame("receiving a step", error))?;
                self.flight(number).flush = self.start_flush(number)?;
            }
        }
        Ok(())
    }

    fn check(&mut self, number: u64) -> Result<()> {
        let (sizes, planned) = (self.flight(number).sizes, self.end.step(number).header);
        // SAFETY: the header's receive is done.
        let (sent, Setup { rank, peer, .. }) = (unsafe { self.end.headers.read(number) }, &self.end.setup);
        // NCCL never checks the sizes, so some plugins leave them unwritten.
        if sizes != [HEADER_BYTES, sent.bytes] && sizes != [0; 2] {
            let cause =
                format!("step {number} from rank {peer} is damaged: {sent} came as messages of {sizes:?} bytes");
            return Err(Error::new(ErrorKind::System, cause));
        }
        if sent != planned {
            let cause = format!("rank {peer} sent {sent}, but rank {rank} expects {planned}");
            return Err(Error::new(ErrorKind::InvalidUsage, cause));
        }
        if self.width == 2 {
            self.end.transport.take(Path::GroupedReceive);
        }
        Ok(())
    }

    fn start_flush(&mut self, number: u64) -> Result<Option<Request>> {
        let step = self.end.step(number);
        let mut part = step.payload;
        part.buffer.bytes = step.header.bytes;
        let (transport, gpu) = (&self.end.transport, &self.end.home.gpu);
        match &self.flush {
            _ if part.buffer.bytes == 0 => {}
            Flush::None => {}
            Flush::Flag(..) => transport.take(Path::FlushFlag),
            Flush::Read(word) => {
                self.end.flush_host_data_path(&self.hdp);
                // SAFETY: the word is mapped memory of that GPU.
                unsafe { gpu.runtime().flush_by_read(word.host()) }
                    .map_err(|error| self.end.setup.blame("flushing", error))?;
                transport.take(Path::GdrcopyFlush);
            }
            Flush::Provider => {
                self.end.flush_host_data_path(&self.hdp);
                transport.take(Path::ProviderFlush);
                // SAFETY: the part is registered.
                return self.end.call("net.iflush", |comm| unsafe { comm.iflush(&[part]) });
            }
        }
        Ok(None)
    }

    fn show(&mut self) -> Result<()> {
        while self.shown < self.received / 2 {
            if let Some(request) = self.flight(self.shown).flush
                // SAFETY: the request has one part, and is not tested again once it is done.
                && !self.end.call("net.test", |comm| unsafe { comm.test(request, None) })?
            {
                break;
            }
            // Once the stream is through, its user may deregister the buffer and free it.
            self.end.step(self.shown).user = None;
            self.shown += 1;
            self.end.signal.set(self.shown);
        }
        Ok(())
    }

    fn release_stream(&self) {
        self.end.signal.release();
        if let Flush::Flag(flag, _) = &self.flush {
            flag.release();
        }
    }

    fn counts(&self) -> [u64; 4] {
        [self.posted, self.received, self.shown, self.end.ended]
    }
}

impl Port for Receiver {
    fn capacity_bytes(&self) -> usize {
        self.end.setup.capacity_bytes
    }

    fn plan(&mut self, tag: [u64; 2], bytes: usize, user: Option<DeviceAddress>) -> Result<SlotAccess> {
        let number = self.end.planned();
        let last = (!self.end.is_idle()).then(|| self.end.step(number - 1));
        // A step that goes on with the operation and the buffer of the last can be received as early as that one.
        let opened = last.filter(|last| last.opens_at != 0 && last.header.tag == tag).and_then(|last| {
            let end = last.payload.buffer.address + last.header.bytes;
            (user == Some(DeviceAddress(end as u64))).then_some(last.opens_at)
        });
        let step = self.end.plan(Header { tag, bytes }, user, self.end.setup.capacity_bytes)?;
        if step.user.is_some() {
            step.opens_at = opened.unwrap_or(2 * number + 1);
        }
        let (address, opens_at) = (DeviceAddress(step.payload.buffer.address as u64), step.opens_at);
        let flag = match &self.flush {
            Flush::Flag(flag, _) if bytes != 0 => Some(flag.at(number + 1)),
            _ => None,
        };
        Ok(SlotAccess {
            address,
            announce: (opens_at == 2 * number + 1).then(|| self.end.mark(opens_at)),
            waits: [Some(self.end.signal.at(number + 1)), flag],
            done: self.end.mark(2 * number + 2),
            settle: None,
        })
    }

    fn progress(&mut self) -> Result<bool> {
        if self.end.is_aborted {
            return Ok(false);
        }
        let before = self.counts();
        self.retire()?;
        self.post()?;
        self.receive()?;
        self.show()?;
        Ok(self.counts() != before)
    }

    fn is_idle(&self) -> bool {
        self.end.is_idle()
    }

    fn awaits_peer(&self) -> bool {
        self.received / 2 < self.end.planned()
    }

    /// The stream is released first, as closing may free GPU memory and so wait for it. It is released again, as the
    /// NIC may have overwritten the flag meanwhile.
    fn abort(&mut self) {
        self.release_stream();
        self.end.stop();
        self.release_stream();
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.abort();
    }
}
