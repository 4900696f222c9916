//! The receiving end of a connection.

use std::ops::Range;

use ringlab_base::os::Stream;
use ringlab_base::{Error, ErrorKind, Result};

use super::queue::Queue;
use super::{HEADER_BYTES, attempt};
use crate::seam::{Comm, Completion, Part, RecvComm, Registrar, Request};

/// A header is read with what follows it, up to this many bytes: copying them costs less than a second system call.
const AHEAD_BYTES: usize = 8192;

pub(super) fn open(stream: Box<dyn Stream>) -> Box<dyn RecvComm> {
    let reader = Reader { stream, ahead: vec![0; AHEAD_BYTES], unread: 0..0, missing: None };
    Box::new(Receiver { queue: Queue::new(), reader })
}

struct Receiver {
    queue: Queue,
    reader: Reader,
}

struct Reader {
    stream: Box<dyn Stream>,
    ahead: Vec<u8>,
    unread: Range<usize>,
    /// The part of the current message that has not arrived, once its header has arrived.
    missing: Option<Range<usize>>,
}

impl Reader {
    fn read(&mut self, destination: &mut [u8]) -> Result<Option<usize>> {
        if self.missing.is_none() {
            self.missing = self.start(destination)?;
        }
        let Some(missing) = &mut self.missing else { return Ok(None) };
        while missing.start < missing.end {
            let Some(bytes) = receive(&mut *self.stream, &mut destination[missing.clone()])? else { return Ok(None) };
            missing.start += bytes;
        }
        Ok(self.missing.take().map(|message| message.end))
    }

    /// Reads a header, and delivers as much of its payload as came with it.
    fn start(&mut self, destination: &mut [u8]) -> Result<Option<Range<usize>>> {
        loop {
            if let Some((header, arrived)) = self.ahead[self.unread.clone()].split_first_chunk::<HEADER_BYTES>() {
                let bytes = u32::from_le_bytes(*header) as usize;
                if bytes > destination.len() {
                    let cause = format!("a message of {bytes} bytes came for a receive of {} bytes", destination.len());
                    return Err(Error::new(ErrorKind::InvalidUsage, cause));
                }
                let copied = arrived.len().min(bytes);
                destination[..copied].copy_from_slice(&arrived[..copied]);
                self.unread.start += HEADER_BYTES + copied;
                return Ok(Some(copied..bytes));
            }
            self.ahead.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
            let Some(bytes) = receive(&mut *self.stream, &mut self.ahead[self.unread.end..])? else { return Ok(None) };
            self.unread.end += bytes;
        }
    }
}

fn receive(stream: &mut dyn Stream, destination: &mut [u8]) -> Result<Option<usize>> {
    match attempt("recv", stream.recv(destination))? {
        Some(0) => Err(Error::new(ErrorKind::Remote, "the sender closed the connection")),
        bytes => Ok(bytes),
    }
}

impl Registrar for Receiver {}

impl Comm for Receiver {
    unsafe fn test(&mut self, request: Request, sizes: Option<&mut [usize]>) -> Result<bool> {
        self.queue.test(request, sizes, |buffer| match buffer.bytes {
            0 => self.reader.read(&mut []),
            // SAFETY: the caller of `irecv` leaves the buffer to the provider while its request is pending.
            bytes => self.reader.read(unsafe { std::slice::from_raw_parts_mut(buffer.pointer(), bytes) }),
        })
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl RecvComm for Receiver {
    unsafe fn irecv(&mut self, parts: &[Part], _completion: Completion) -> Result<Option<Request>> {
        let [part] = parts else {
            return Err(Error::new(ErrorKind::Internal, format!("Socket receives 1 buffer, not {}", parts.len())));
        };
        Ok(self.queue.post(part.buffer))
    }

    unsafe fn iflush(&mut self, _parts: &[Part]) -> Result<Option<Request>> {
        Err(Error::new(ErrorKind::Internal, "Socket moves only host memory, which needs no flush"))
    }
}
