//! The requests of one comm. They finish in the order of posting, and may be tested in any order.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use ringlab_base::{Error, ErrorKind, Result};

use crate::seam::{Buffer, REQUESTS_MAX, Request};

pub(super) struct Queue {
    /// A finished request's buffer is cut to the size of its message.
    requests: VecDeque<(Request, Buffer)>,
    finished: usize,
    next: NonZeroUsize,
    /// After a failure the stream is out of step, so every unfinished request fails alike.
    failure: Option<Error>,
}

impl Queue {
    pub(super) fn new() -> Self {
        Self { requests: VecDeque::with_capacity(REQUESTS_MAX), finished: 0, next: NonZeroUsize::MIN, failure: None }
    }

    pub(super) fn post(&mut self, buffer: Buffer) -> Option<Request> {
        (self.requests.len() < REQUESTS_MAX).then(|| {
            let request = Request(self.next);
            self.next = self.next.saturating_add(1);
            self.requests.push_back((request, buffer));
            request
        })
    }

    /// Advances the requests up to `request`. `work` transfers a message, and returns its size once the message is
    /// complete.
    pub(super) fn test(
        &mut self,
        request: Request,
        sizes: Option<&mut [usize]>,
        mut work: impl FnMut(Buffer) -> Result<Option<usize>>,
    ) -> Result<bool> {
        let position = self.requests.iter().position(|(posted, _)| *posted == request);
        let position = position.ok_or_else(|| Error::new(ErrorKind::Internal, "the request is not pending"))?;
        while self.finished <= position {
            self.failure.clone().map_or(Ok(()), Err)?;
            let buffer = &mut self.requests[self.finished].1;
            let moved = work(*buffer).inspect_err(|error| self.failure = Some(error.clone()))?;
            let Some(bytes) = moved else { return Ok(false) };
            buffer.bytes = bytes;
            self.finished += 1;
        }
        if let Some(sizes) = sizes {
            sizes[0] = self.requests[position].1.bytes;
        }
        self.requests.remove(position);
        self.finished -= 1;
        Ok(true)
    }
}
