//! The receiver's proxy for host buffers.

use std::collections::VecDeque;

use ringlab_base::Result;
use ringlab_fifo::{Inbound, STEPS};

use super::FifoMemory;
use crate::connection::Connection;
use crate::seam::{Completion, RecvComm, Request};

/// Receives into a rank's FIFO. Dropping it closes the connection, whatever is pending.
pub struct RecvProxy {
    connection: Connection<dyn RecvComm>,
    memory: FifoMemory,
    inbound: Inbound,
    requests: VecDeque<Request>,
    /// Receives that are done, and whose slots have not been used again.
    published: VecDeque<Request>,
    unposted: usize,
}

impl RecvProxy {
    pub(super) fn new(connection: Connection<dyn RecvComm>, memory: FifoMemory, inbound: Inbound) -> Self {
        let [requests, published] = [(); 2].map(|()| VecDeque::with_capacity(STEPS));
        Self { connection, memory, inbound, requests, published, unposted: 0 }
    }

    /// Announces `steps` more messages. Receives are posted only for announced messages.
    pub fn expect(&mut self, steps: usize) {
        self.unposted += steps;
    }

    /// Posts and completes what it can, and returns whether anything moved. After an error, only close the proxy.
    pub fn progress(&mut self) -> Result<bool> {
        let posted = self.post().map_err(|error| self.connection.setup.blame("net.irecv", error))?;
        let completed = self.complete().map_err(|error| self.connection.setup.blame("net.test", error))?;
        Ok(posted || completed)
    }

    /// Whether every expected message has reached the FIFO.
    pub fn is_idle(&self) -> bool {
        self.unposted == 0 && self.requests.is_empty()
    }

    /// Releases every resource, even after a failure, and returns the first failure.
    pub fn close(mut self) -> Result<()> {
        self.connection.release()
    }

    fn post(&mut self) -> Result<bool> {
        let before = self.unposted;
        while self.unposted != 0
            && let Some(span) = self.inbound.next_free()
        {
            if self.published.len() + self.requests.len() == STEPS {
                let consumed = self.published.pop_front().expect("a free slot is not being received into");
                // SAFETY: the receive was done, and leaves the queue here.
                unsafe { self.connection.comm().irecv_consumed(1, consumed) }?;
            }
            let part = self.memory.part(span);
            // SAFETY: the span is registered, and the consumer leaves it alone until it is published.
            let Some(request) = unsafe { self.connection.comm().irecv(&[part], Completion::Required) }? else { break };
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
            && unsafe { self.connection.comm().test(request, Some(&mut sizes)) }?
        {
            self.published.extend(self.requests.pop_front());
            // NCCL never checks the size, so some plugins leave it unwritten.
            let [bytes] = std::mem::take(&mut sizes);
            self.inbound.publish(if bytes == 0 { self.inbound.stated_bytes() } else { bytes });
        }
        Ok(self.requests.len() != before)
    }
}
