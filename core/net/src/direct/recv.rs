//! The receiving port. A step is posted, received, flushed and published to the stream. It ends when the stream has
//! drained it.
//!
//! The port's word counts the published steps. The stream's word is `2n + 1` once step `n` may be received into a user
//! buffer, and `2n + 2` once the stream is done with step `n`.

use std::sync::Arc;

use ringlab_base::log::Subsystem;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::STEPS;
use ringlab_gpu::{DeviceAddress, Port, SlotAccess};

use super::GpuResources;
use super::end::End;
use super::flush::Flush;
use super::header::{HEADER_BYTES, Header};
use super::router::SlotLocation;
use crate::connection::Connection;
use crate::gdr::Hdp;
use crate::seam::{Completion, RecvComm, Request};
use crate::{Path, Setup, params};

pub(super) fn open(
    mut connection: Connection<dyn RecvComm>,
    location: &SlotLocation,
    resources: &Arc<GpuResources>,
) -> Result<Box<dyn Port>> {
    let nic = &connection.transport.devices[connection.setup.device];
    let is_grouped = nic.max_recvs > 1 && location.gpu.context().enabled(&params::SHARED_COMMS);
    let writes_flags = connection.comm().writes_flags();
    let (hdp, end) = (location.hdp(Hdp::of_receiver)?, End::new(connection, location, resources)?);
    let flush = Flush::choose(&end, writes_flags)?;
    let (Setup { rank, peer, device, .. }, net, slots) = (&end.setup, &end.transport.name, end.location.path());
    let method = flush.name();
    let text = format_args!("NET: rank {rank} receives from rank {peer} via {net}/{device} with {slots} and {method}");
    end.transport.context.log().info(Subsystem::Net, text);
    let (parts_per_request, requests) = (if is_grouped { 2 } else { 1 }, Default::default());
    Ok(Box::new(Receiver { end, flush, hdp, parts_per_request, requests, posted: 0, received: 0, published: 0 }))
}

struct Receiver {
    end: End<dyn RecvComm>,
    flush: Flush,
    hdp: Hdp,
    /// How many of a step's two messages one request receives.
    parts_per_request: usize,
    requests: [StepRequests; STEPS],
    /// How many messages have had their receive posted. A step has two messages.
    posted: u64,
    /// How many messages have been received.
    received: u64,
    /// How many steps have been published to the stream.
    published: u64,
}

/// The requests of a step that has started.
#[derive(Default)]
struct StepRequests {
    /// The receive requests, each at the index of its first message.
    receives: [Option<Request>; 2],
    sizes: [usize; 2],
    flush: Option<Request>,
}

/// The step that a message belongs to, and the message's index in that step.
fn locate(message: u64) -> (u64, usize) {
    (message / 2, message as usize % 2)
}

impl Receiver {
    fn requests_of(&mut self, number: u64) -> &mut StepRequests {
        &mut self.requests[number as usize % STEPS]
    }

    fn retire(&mut self) -> Result<()> {
        while self.end.ended < self.published.min(self.end.reached() / 2) {
            for request in std::mem::take(self.requests_of(self.end.ended)).receives.into_iter().flatten() {
                // SAFETY: the receive is done, and has just been removed from `requests`.
                self.end.call("net.irecvConsumed", |comm| unsafe {
                    comm.irecv_consumed(self.parts_per_request, request)
                })?;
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
            let (parts, has_payload) =
                ([header, step.payload], step.header.bytes != 0 && first + self.parts_per_request == 2);
            if let (Flush::Flag(_, flag), true) = (&self.flush, has_payload) {
                // SAFETY: the flag is registered until the port is stopped.
                self.end.call("net.irecv", |comm| unsafe { comm.flag_next_receive(*flag, number + 1) })?;
            }
            let parts = &parts[first..][..self.parts_per_request];
            // SAFETY: the parts are registered, and nothing else touches them until the step is published.
            let request = self.end.call("net.irecv", |comm| unsafe { comm.irecv(parts, Completion::Required) })?;
            if request.is_none() {
                break;
            }
            self.requests_of(number).receives[first] = request;
            self.posted += self.parts_per_request as u64;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        while self.received < self.posted {
            let (number, first) = locate(self.received);
            let StepRequests { receives, sizes, .. } = &mut self.requests[number as usize % STEPS];
            let request = receives[first].expect("a posted message has its request");
            let sizes = Some(&mut sizes[first..][..self.parts_per_request]);
            // SAFETY: the request has `parts_per_request` parts, and is not tested again once it is done.
            if !self.end.call("net.test", |comm| unsafe { comm.test(request, sizes) })? {
                break;
            }
            self.received += self.parts_per_request as u64;
            if self.received.is_multiple_of(2) {
                self.check(number).map_err(|error| self.end.setup.blame("receiving a step", error))?;
                self.requests_of(number).flush = self.start_flush(number)?;
            }
        }
        Ok(())
    }

    fn check(&mut self, number: u64) -> Result<()> {
        let (sizes, planned) = (self.requests_of(number).sizes, self.end.step(number).header);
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
        if self.parts_per_request == 2 {
            self.end.transport.record_path(Path::GroupedReceive);
        }
        Ok(())
    }

    fn start_flush(&mut self, number: u64) -> Result<Option<Request>> {
        let step = self.end.step(number);
        let mut part = step.payload;
        part.buffer.bytes = step.header.bytes;
        let (transport, gpu) = (&self.end.transport, &self.end.location.gpu);
        match &self.flush {
            _ if part.buffer.bytes == 0 => {}
            Flush::None => {}
            Flush::Flag(..) => transport.record_path(Path::FlushFlag),
            Flush::Read(word) => {
                self.end.flush_host_data_path(&self.hdp);
                // SAFETY: the word is mapped memory of the receiving GPU.
                unsafe { gpu.runtime().flush_by_read(word.host()) }
                    .map_err(|error| self.end.setup.blame("flushing", error))?;
                transport.record_path(Path::GdrcopyFlush);
            }
            Flush::Provider => {
                self.end.flush_host_data_path(&self.hdp);
                transport.record_path(Path::ProviderFlush);
                // SAFETY: the part is registered.
                return self.end.call("net.iflush", |comm| unsafe { comm.iflush(&[part]) });
            }
        }
        Ok(None)
    }

    fn publish(&mut self) -> Result<()> {
        while self.published < self.received / 2 {
            if let Some(request) = self.requests_of(self.published).flush
                // SAFETY: the request has one part, and is not tested again once it is done.
                && !self.end.call("net.test", |comm| unsafe { comm.test(request, None) })?
            {
                break;
            }
            // The record is released first, because the user may deregister and free the buffer once the stream
            // finishes.
            self.end.step(self.published).user = None;
            self.published += 1;
            self.end.signal.set(self.published);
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
        [self.posted, self.received, self.published, self.end.ended]
    }
}

impl Port for Receiver {
    fn capacity_bytes(&self) -> usize {
        self.end.setup.capacity_bytes
    }

    fn plan(&mut self, tag: [u64; 2], bytes: usize, user: Option<DeviceAddress>) -> Result<SlotAccess> {
        let number = self.end.planned();
        let last = (!self.end.is_idle()).then(|| self.end.step(number - 1));
        // A step that continues the previous step's operation and buffer can be posted as early as the previous step.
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
        self.publish()?;
        Ok(self.counts() != before)
    }

    fn is_idle(&self) -> bool {
        self.end.is_idle()
    }

    fn awaits_peer(&self) -> bool {
        self.received / 2 < self.end.planned()
    }

    /// The stream is released first, because closing may free GPU memory, which waits for the stream. The stream is
    /// released again afterwards, because the NIC may have overwritten the flag meanwhile.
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
