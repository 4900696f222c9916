//! The sender's proxy for host buffers.

use std::collections::VecDeque;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::{Outbound, STEPS};

use super::FifoMemory;
use crate::connection::Connection;
use crate::seam::{Completion, Request, SendComm};

/// Sends what a rank commits to its FIFO. Dropping it closes the connection, whatever is pending.
pub struct SendProxy {
    connection: Connection<dyn SendComm>,
    memory: FifoMemory,
    outbound: Outbound,
    requests: VecDeque<Request>,
    is_refused: bool,
}

impl SendProxy {
    pub(super) fn new(connection: Connection<dyn SendComm>, memory: FifoMemory, outbound: Outbound) -> Self {
        Self { connection, memory, outbound, requests: VecDeque::with_capacity(STEPS), is_refused: false }
    }

    /// Posts and completes what it can, and returns whether anything moved. After an error, only close the proxy.
    pub fn progress(&mut self) -> Result<bool> {
        let posted = self.post().map_err(|error| self.connection.setup.blame("net.isend", error))?;
        let completed = self.complete().map_err(|error| self.connection.setup.blame("net.test", error))?;
        Ok(posted || completed)
    }

    /// Whether everything that was committed before the last [`Self::progress`] has been sent.
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && !self.is_refused
    }

    /// Releases every resource, even after a failure, and returns the first failure.
    pub fn close(mut self) -> Result<()> {
        self.connection.release()
    }

    fn post(&mut self) -> Result<bool> {
        let before = self.requests.len();
        while let Some(span) = self.outbound.next_ready().map_err(|error| Error::new(ErrorKind::Internal, error))? {
            let part = self.memory.part(span);
            // SAFETY: the span is registered, and the producer leaves it alone until it is released.
            let request = unsafe { self.connection.comm().isend(part, Completion::Required) }?;
            self.is_refused = request.is_none();
            let Some(request) = request else { break };
            self.requests.push_back(request);
            self.outbound.advance();
        }
        Ok(self.requests.len() != before)
    }

    fn complete(&mut self) -> Result<bool> {
        let before = self.requests.len();
        while let Some(&request) = self.requests.front()
            // SAFETY: a request leaves the queue as soon as it is done.
            && unsafe { self.connection.comm().test(request, None) }?
        {
            self.requests.pop_front();
            self.outbound.release();
        }
        Ok(self.requests.len() != before)
    }
}
