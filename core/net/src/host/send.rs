//! The sender's progress.

use std::collections::VecDeque;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::{Outbound, STEPS};

use super::Block;
use crate::link::Link;
use crate::seam::{Completion, Request, SendComm};

/// Sends what a rank commits to its FIFO. Dropping it closes the connection, whatever is pending.
pub struct SendProxy {
    link: Link<dyn SendComm>,
    block: Block,
    outbound: Outbound,
    requests: VecDeque<Request>,
    is_refused: bool,
}

impl SendProxy {
    pub(super) fn new(link: Link<dyn SendComm>, block: Block, outbound: Outbound) -> Self {
        Self { link, block, outbound, requests: VecDeque::with_capacity(STEPS), is_refused: false }
    }

    /// Does all that can be done now, and says whether that was anything. After an error, only close it.
    pub fn progress(&mut self) -> Result<bool> {
        let posted = self.post().map_err(|error| self.link.setup.blame("net.isend", error))?;
        let completed = self.complete().map_err(|error| self.link.setup.blame("net.test", error))?;
        Ok(posted || completed)
    }

    /// Whether everything that was committed before the last [`Self::progress`] has left.
    pub fn is_idle(&self) -> bool {
        self.requests.is_empty() && !self.is_refused
    }

    /// Releases everything, whatever fails, and gives the first failure.
    pub fn close(mut self) -> Result<()> {
        self.link.release()
    }

    fn post(&mut self) -> Result<bool> {
        let before = self.requests.len();
        while let Some(span) = self.outbound.next_ready().map_err(|error| Error::new(ErrorKind::Internal, error))? {
            let part = self.block.part(span);
            // SAFETY: the span is registered, and the producer leaves it alone until it is released.
            let request = unsafe { self.link.comm().isend(part, Completion::Required) }?;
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
            && unsafe { self.link.comm().test(request, None) }?
        {
            self.requests.pop_front();
            self.outbound.release();
        }
        Ok(self.requests.len() != before)
    }
}
