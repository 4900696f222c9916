//! The sending end of a connection.

use std::io::IoSlice;

use ringlab_base::os::Stream;
use ringlab_base::{Error, ErrorKind, Result};

use super::queue::Queue;
use super::{HEADER_BYTES, attempt};
use crate::seam::{Comm, Completion, Part, Registrar, Request, SendComm};

/// The largest send, which the properties report as `max_p2p_bytes`.
const MESSAGE_BYTES_MAX: usize = 1 << 30;

pub(super) fn open(stream: Box<dyn Stream>) -> Box<dyn SendComm> {
    Box::new(Sender { queue: Queue::new(), writer: Writer { stream, sent_bytes: 0 } })
}

struct Sender {
    queue: Queue,
    writer: Writer,
}

struct Writer {
    stream: Box<dyn Stream>,
    /// How much of the current message has been sent, header included.
    sent_bytes: usize,
}

impl Writer {
    fn write(&mut self, payload: &[u8]) -> Result<Option<usize>> {
        let header = (payload.len() as u32).to_le_bytes();
        while self.sent_bytes < HEADER_BYTES + payload.len() {
            let header = &header[self.sent_bytes.min(HEADER_BYTES)..];
            let rest = &payload[self.sent_bytes.saturating_sub(HEADER_BYTES)..];
            match attempt("send", self.stream.send(&[IoSlice::new(header), IoSlice::new(rest)]))? {
                Some(bytes) => self.sent_bytes += bytes,
                None => return Ok(None),
            }
        }
        self.sent_bytes = 0;
        Ok(Some(payload.len()))
    }
}

impl Registrar for Sender {}

impl Comm for Sender {
    unsafe fn test(&mut self, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        self.queue.test(request, sizes, |buffer| match buffer.bytes {
            0 => self.writer.write(&[]),
            // SAFETY: the caller of `isend` keeps the buffer readable and unchanged while its request is pending.
            bytes => self.writer.write(unsafe { std::slice::from_raw_parts(buffer.pointer(), bytes) }),
        })
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl SendComm for Sender {
    unsafe fn isend(&mut self, part: Part, _completion: Completion) -> Result<Option<Request>> {
        if part.buffer.bytes > MESSAGE_BYTES_MAX {
            let cause = format!("a send of {} bytes is above the limit of {MESSAGE_BYTES_MAX}", part.buffer.bytes);
            return Err(Error::new(ErrorKind::Internal, cause));
        }
        Ok(self.queue.post(part.buffer))
    }
}
