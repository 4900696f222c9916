//! The sending port. The stream's word counts the steps that it has filled, and the port's word counts the steps sent.

use std::collections::VecDeque;
use std::sync::Arc;

use ringlab_base::Result;
use ringlab_base::log::Subsystem;
use ringlab_fifo::STEPS;
use ringlab_gpu::{DeviceAddress, Port, SlotAccess};

use super::GpuResources;
use super::end::End;
use super::header::Header;
use super::router::SlotLocation;
use crate::Setup;
use crate::connection::Connection;
use crate::gdr::Hdp;
use crate::seam::{Completion, Request, SendComm};

pub(super) fn open(
    connection: Connection<dyn SendComm>,
    location: &SlotLocation,
    resources: &Arc<GpuResources>,
) -> Result<Box<dyn Port>> {
    let (hdp, end) = (location.hdp(Hdp::of_sender)?, End::new(connection, location, resources)?);
    let (Setup { rank, peer, device, .. }, net, slots) = (&end.setup, &end.transport.name, end.location.path());
    let text = format_args!("NET: rank {rank} sends to rank {peer} via {net}/{device} with {slots}");
    end.transport.context.log().info(Subsystem::Net, text);
    Ok(Box::new(Sender { end, hdp, filled: 0, posted: 0, requests: VecDeque::with_capacity(2 * STEPS) }))
}

struct Sender {
    end: End<dyn SendComm>,
    hdp: Hdp,
    /// How many steps the stream had filled at the last flush of the host data path.
    filled: u64,
    /// How many messages have been posted. A step has two messages.
    posted: u64,
    requests: VecDeque<Request>,
}

impl Sender {
    fn post(&mut self) -> Result<bool> {
        let (before, filled) = (self.posted, self.end.reached());
        if std::mem::replace(&mut self.filled, filled) != filled {
            self.end.flush_host_data_path(&self.hdp);
        }
        while let number = self.posted / 2
            && number < filled
            && self.end.may_start(number)
        {
            let step = self.end.step(number);
            let (header, mut part) = (step.header, step.payload);
            if self.posted.is_multiple_of(2) {
                // SAFETY: the earlier step that used this header entry has ended.
                unsafe { self.end.headers.write(number, header) };
                part = self.end.headers.part(number);
            }
            // SAFETY: the part is registered, and nothing writes it until the step has ended.
            let request = self.end.call("net.isend", |comm| unsafe { comm.isend(part, Completion::Required) })?;
            let Some(request) = request else { break };
            self.requests.push_back(request);
            self.posted += 1;
        }
        Ok(self.posted != before)
    }

    fn complete(&mut self) -> Result<bool> {
        let before = self.requests.len();
        while let Some(&request) = self.requests.front()
            // SAFETY: a request leaves the queue as soon as it is done.
            && self.end.call("net.test", |comm| unsafe { comm.test(request, None) })?
        {
            self.requests.pop_front();
            if (self.posted - self.requests.len() as u64).is_multiple_of(2) {
                self.end.end_step();
                self.end.signal.set(self.end.ended);
            }
        }
        Ok(self.requests.len() != before)
    }
}

impl Port for Sender {
    fn capacity_bytes(&self) -> usize {
        self.end.setup.capacity_bytes
    }

    fn plan(&mut self, tag: [u64; 2], bytes: usize, user: Option<DeviceAddress>) -> Result<SlotAccess> {
        let count = self.end.planned() + 1;
        let step = self.end.plan(Header { tag, bytes }, user, bytes)?;
        let (address, is_in_place) = (DeviceAddress(step.payload.buffer.address as u64), step.user.is_some());
        let slot_is_free = count.checked_sub(STEPS as u64).filter(|&needed| needed > self.end.ended && !is_in_place);
        Ok(SlotAccess {
            address,
            announce: None,
            waits: [slot_is_free.map(|needed| self.end.signal.at(needed)), None],
            done: self.end.mark(count),
            settle: is_in_place.then(|| self.end.signal.at(count)),
        })
    }

    fn progress(&mut self) -> Result<bool> {
        if self.end.is_aborted {
            return Ok(false);
        }
        let posted = self.post()?;
        Ok(self.complete()? || posted)
    }

    fn is_idle(&self) -> bool {
        self.end.is_idle()
    }

    fn awaits_peer(&self) -> bool {
        !self.end.is_idle() && self.end.reached() > self.end.ended
    }

    /// The comm is closed before the stream is released. Otherwise the stream could overwrite slots that the provider
    /// is still sending, and garbage could reach the peer.
    fn abort(&mut self) {
        self.end.stop();
        self.end.signal.release();
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.abort();
    }
}
