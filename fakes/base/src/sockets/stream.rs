//! One end of a connection.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::Arc;

use ringlab_base::os::{Descriptor, Segment, Stream};
use ringlab_fake_machine::{Call, Process};

use super::Kernel;
use super::network::Path;
use crate::calls;
use crate::handle::{Handle, errno};
use crate::memory::{FakeSegment, Pages, pages_of};

/// One in this many sends and receives moves fewer bytes than it could.
const SHORT_ODDS: u64 = 8;

pub(super) struct FakeStream {
    kernel: Kernel,
    handle: Handle,
    descriptor: Descriptor,
    segments: VecDeque<FakeSegment>,
}

impl FakeStream {
    pub(super) fn new(kernel: Kernel, handle: Handle, descriptor: Descriptor) -> Self {
        Self { kernel, handle, descriptor, segments: VecDeque::new() }
    }

    fn maybe_shorten(&self, bytes: usize) -> usize {
        if bytes < 2 || !self.kernel.process.one_in(SHORT_ODDS) {
            return bytes;
        }
        self.kernel.retry_soon();
        self.kernel.process.random(1..bytes as u64) as usize
    }

    fn transmit(&self, call: &Call, parts: &[IoSlice<'_>], segment: Option<Arc<Pages>>) -> io::Result<usize> {
        let Kernel { process, network, .. } = &self.kernel;
        self.kernel.enter(call)?;
        let (mut network, now) = (network.lock(), process.now());
        let end = network.end(self.descriptor);
        if end.has_hung_up(now) {
            return Err(errno(end.error.take().unwrap_or(libc::EPIPE)));
        }
        let offered: usize = parts.iter().map(|part| part.len()).sum();
        let count = match network.room(self.descriptor, now) {
            0 => return Err(errno(libc::EAGAIN)),
            room => self.maybe_shorten(offered.min(room)),
        };
        let end = network.end(self.descriptor);
        end.wants_room |= count < offered;
        // Bytes for a closed peer are dropped silently until the hang-up reaches this end.
        let Some(peer) = end.peer.filter(|_| count > 0) else { return Ok(count) };
        let mut bytes = Vec::with_capacity(count);
        parts.iter().for_each(|part| bytes.extend_from_slice(&part[..part.len().min(count - bytes.len())]));
        if process.must_corrupt(call) {
            Process::flip(&mut bytes);
        }
        let peer = network.end(peer);
        let arrival = peer.incoming.after_last(process.past_cuts(peer.rank, peer.path.arrival(process)));
        peer.incoming.push(&bytes, segment, arrival);
        process.lab().wake(peer.rank, arrival);
        Ok(count)
    }
}

impl Stream for FakeStream {
    fn send(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.transmit(&calls::SEND, parts, None)
    }

    fn send_with_segment(&mut self, bytes: &[u8], segment: &dyn Segment) -> io::Result<usize> {
        if self.kernel.network.lock().end(self.descriptor).path != Path::Local {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "only a local connection carries segments"));
        }
        self.transmit(&calls::SENDMSG, &[IoSlice::new(bytes)], Some(pages_of(&self.kernel.process, segment)?))
    }

    fn recv(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Kernel { process, network, .. } = &self.kernel;
        self.kernel.enter(&calls::RECV)?;
        if buffer.is_empty() {
            process.misuse("received into an empty buffer, which cannot be told from the end of the stream");
        }
        let (mut network, now) = (network.lock(), process.now());
        let end = network.end(self.descriptor);
        let count = match end.incoming.readable(now, buffer.len()) {
            0 if end.has_hung_up(now) => return end.error.take().map_or(Ok(0), |code| Err(errno(code))),
            0 => return Err(errno(libc::EAGAIN)),
            readable => self.maybe_shorten(readable),
        };
        let received = &mut buffer[..count];
        if let Some(pages) = end.incoming.pop(received) {
            self.segments.push_back(FakeSegment::new(process, pages));
            self.kernel.retry_soon();
        }
        if process.must_corrupt(&calls::RECV) {
            Process::flip(received);
        }
        let peer = end.peer;
        if let Some(sender) = peer.map(|peer| network.end(peer)).filter(|sender| sender.wants_room) {
            sender.wants_room = false;
            process.lab().wake(sender.rank, sender.path.arrival(process));
        }
        Ok(count)
    }

    fn take_segment(&mut self) -> Option<Box<dyn Segment>> {
        Some(Box::new(self.segments.pop_front()?))
    }

    fn descriptor(&self) -> Descriptor {
        self.descriptor
    }
}

impl Drop for FakeStream {
    fn drop(&mut self) {
        if self.handle.release() {
            self.kernel.network.lock().close(&self.kernel.process, self.descriptor);
        }
    }
}
