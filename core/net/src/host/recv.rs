//! The receiver's progress.

use std::collections::VecDeque;

use ringlab_base::Result;
use ringlab_fifo::{Inbound, STEPS};

use super::Block;
use crate::link::Link;
use crate::seam::{Completion, RecvComm, Request};

/// Receives into a rank's FIFO. Dropping it closes the connection, whatever is pending.
pub struct RecvProxy {
    link: Link<dyn RecvComm>,
    block: Block,
    inbound: Inbound,
    requests: VecDeque<Request>,
    /// Receives that are done, and whose slots have not been used again.
    published: VecDeque<Request>,
    unposted: usize,
}

impl RecvProxy {
    pub(super) fn new(link: Link<dyn RecvComm>, block: Block, inbound: Inbound) -> Self {
        let [requests, published] = [(); 2].map(|()| VecDeque::with_capacity(STEPS));
        Self { link, block, inbound, requests, published, unposted: 0 }
    }

    /// Says that so many more messages will come. Receives are posted only for those.
    pub fn expect(&mut self, steps: usize) {
        self.unposted += steps;
    }

    /// Does all that can be done now, and says whether that was anything. After an error, only close it.
    pub fn progress(&mut self) -> Result<bool> {
        let posted = self.post().map_err(|error| self.link.setup.blame("net.irecv", error))?;
        let completed = self.complete().map_err(|error| self.link.setup.blame("net.test", error))?;
        Ok(posted || completed)
    }

    /// Whether every expected message has reached the FIFO.
    pub fn is_idle(&self) -> bool {
        self.unposted == 0 && self.requests.is_empty()
    }

    /// Releases everything, whatever fails, and gives the first failure.
    pub fn close(mut self) -> Result<()> {
        self.link.release()
    }

    fn post(&mut self) -> Result<bool> {
        let before = self.unposted;
        while self.unposted != 0
            && let Some(span) = self.inbound.next_free()
        {
            if self.published.len() + self.requests.len() == STEPS {
                let consumed = self.published.pop_front().expect("a free slot is not being received into");
                // SAFETY: the receive was done, and leaves the queue here.
                unsafe { self.link.comm().irecv_consumed(1, consumed) }?;
            }
            let part = self.block.part(span);
            // SAFETY: the span is registered, and the consumer leaves it alone until it is published.
            let Some(request) = unsafe { self.link.comm().irecv(&[part], Completion::Required) }? else { break };
            self.requests.push_back(request);
            self.inbound.advance();
            self.unposted -= 1;
        }
        Ok(self.unposted != before)
    }

    fn complete(&mut self) -> Result<bool> {
        let (before, mut sizes) = (self.requests.len(), [0]);
        while let Some(&request) = self.requests.front()
            // SAFETY: a request leaves the queue as soon as it is done, and has one part.
            && unsafe { self.link.comm().test(request, Some(&mut sizes)) }?
        {
            self.published.extend(self.requests.pop_front());
            // NCCL never checks the size, so some plugins leave it unwritten.
            let [bytes] = std::mem::take(&mut sizes);
            self.inbound.publish(if bytes == 0 { self.inbound.stated_bytes() } else { bytes });
        }
        Ok(self.requests.len() != before)
    }
}
