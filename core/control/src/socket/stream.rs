//! One authenticated connection that carries messages.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};

use ringlab_base::os::{Address, Descriptor, Segment, Sockets, Stream, Watch};

use super::handshake::{Credentials, Handshake};
use crate::message::Message;

const LENGTH_BYTES: usize = size_of::<u32>();
/// Several times the list of peers of the largest communicator.
const MESSAGE_BYTES_MAX: usize = 16_777_216;
const READ_BYTES: usize = 4096;

/// What [`Close::Closed`] says if all that the other side sent has been read.
pub(crate) const END_OF_STREAM: &str = "its connection closed";

/// Why a socket is over.
#[derive(Debug)]
pub(crate) enum Close {
    /// The other side went away, in this way.
    Closed(String),
    /// Nothing listens at the other side.
    Refused,
    /// The other side does not hold the secret.
    Unauthenticated,
    /// The other side holds the secret, but what it sent is no message.
    Garbled,
    /// A call failed for a reason of our own.
    Broken(io::Error),
}

impl Close {
    /// The end that an error means, or `None` if the call may be tried again.
    fn of(error: io::Error) -> Option<Self> {
        use ErrorKind::*;
        match error.kind() {
            WouldBlock | Interrupted => None,
            ConnectionRefused => Some(Self::Refused),
            ConnectionReset | ConnectionAborted | BrokenPipe | NotConnected | TimedOut | HostUnreachable
            | NetworkUnreachable => Some(Self::Closed(error.kind().to_string())),
            _ => Some(Self::Broken(error)),
        }
    }
}

impl std::fmt::Display for Close {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Closed(how) => f.write_str(how),
            Self::Refused => ErrorKind::ConnectionRefused.fmt(f),
            Self::Unauthenticated | Self::Garbled => f.write_str("what came over it makes no sense"),
            Self::Broken(error) => error.fmt(f),
        }
    }
}

/// A message on its way out.
pub(crate) struct Frame {
    bytes: Vec<u8>,
    sent: usize,
    segment: Option<Box<dyn Segment>>,
}

impl Frame {
    pub(crate) fn new(message: &Message, segment: Option<Box<dyn Segment>>) -> Self {
        let mut bytes = postcard::to_extend(message, vec![0; LENGTH_BYTES]).expect("every message can be encoded");
        let length = (bytes.len() - LENGTH_BYTES) as u32;
        bytes[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes());
        Self { bytes, sent: 0, segment }
    }

    fn raw(bytes: Vec<u8>) -> Self {
        Self { bytes, sent: 0, segment: None }
    }

    /// The same message for another socket, without encoding it again.
    pub(crate) fn copy(&self) -> Self {
        Self::raw(self.bytes.clone())
    }
}

pub(crate) struct Socket {
    stream: Box<dyn Stream>,
    /// The stream's, which is asked for at every service.
    descriptor: Descriptor,
    handshake: Option<Handshake>,
    inbox: Vec<u8>,
    outbox: VecDeque<Frame>,
    /// Messages that wait for the other side to prove itself.
    held: Vec<Frame>,
    end: Option<Close>,
}

impl Socket {
    /// `Ok(None)` means that the listener is too busy just now.
    pub(crate) fn dial(
        sockets: &dyn Sockets,
        address: &Address,
        credentials: &mut Credentials,
    ) -> Result<Option<Self>, Close> {
        let stream = match sockets.connect(address) {
            Ok(stream) => stream,
            Err(error) => return Close::of(error).map_or(Ok(None), Err),
        };
        let (handshake, opening) = credentials.dial();
        let mut socket = Self::new(stream, handshake);
        socket.outbox.push_back(Frame::raw(opening));
        socket.flush();
        Ok(Some(socket))
    }

    pub(crate) fn accepted(stream: Box<dyn Stream>, credentials: &mut Credentials) -> Self {
        Self::new(stream, credentials.accept())
    }

    fn new(stream: Box<dyn Stream>, handshake: Handshake) -> Self {
        Self {
            descriptor: stream.descriptor(),
            stream,
            handshake: Some(handshake),
            inbox: Vec::new(),
            outbox: VecDeque::new(),
            held: Vec::new(),
            end: None,
        }
    }

    /// Whether the other side has proved that it holds the secret.
    pub(crate) fn is_authenticated(&self) -> bool {
        self.handshake.is_none()
    }

    /// Whether all that was sent has been handed to the system, or never will be.
    pub(crate) fn is_flushed(&self) -> bool {
        self.end.is_some() || (self.outbox.is_empty() && self.held.is_empty())
    }

    /// Whether [`Self::receive`] has an end to report, which no poll would announce.
    pub(crate) fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub(crate) fn watch(&self) -> Watch {
        Watch::new(self.descriptor, !self.outbox.is_empty())
    }

    pub(crate) fn send(&mut self, message: &Message) {
        self.send_frame(Frame::new(message, None));
    }

    pub(crate) fn send_frame(&mut self, frame: Frame) {
        if self.is_authenticated() {
            self.outbox.push_back(frame);
            self.flush();
        } else {
            self.held.push(frame);
        }
    }

    /// Moves what can be moved, both ways, and says whether that was anything. A ready socket may yet give nothing.
    pub(crate) fn progress(&mut self) -> bool {
        let mut moved = self.flush();
        // Read even after a failed send: the other side's last words may say why it went.
        let mut buffer = [0; READ_BYTES];
        let end = loop {
            let wanted = self.handshake.as_ref().map_or(READ_BYTES, |stage| stage.bytes_expected() - self.inbox.len());
            match self.stream.recv(&mut buffer[..wanted]) {
                Ok(0) => break Some(Close::Closed(END_OF_STREAM.to_owned())),
                Ok(count) => self.inbox.extend_from_slice(&buffer[..count]),
                Err(error) => break Close::of(error),
            }
            moved = true;
            if !self.advance_handshake() {
                break Some(Close::Unauthenticated);
            }
        };
        self.end = self.end.take().or(end);
        moved || self.has_ended()
    }

    /// The next message that has come in. After the last comes the end, once.
    pub(crate) fn receive(&mut self) -> Result<Option<Message>, Close> {
        if let Some((length, rest)) = self.inbox.split_first_chunk().filter(|_| self.is_authenticated()) {
            let length = u32::from_le_bytes(*length) as usize;
            if length > MESSAGE_BYTES_MAX {
                return Err(Close::Garbled);
            }
            if let Some(body) = rest.get(..length) {
                let message = postcard::from_bytes(body).map_err(|_| Close::Garbled)?;
                self.inbox.drain(..LENGTH_BYTES + length);
                return Ok(Some(message));
            }
        }
        self.end.take().map_or(Ok(None), Err)
    }

    /// The segment that came with the oldest message that has one.
    pub(crate) fn take_segment(&mut self) -> Option<Box<dyn Segment>> {
        self.stream.take_segment()
    }

    /// Takes the handshake a step further if its next part is complete. False if the other side lacks the secret.
    fn advance_handshake(&mut self) -> bool {
        let Some(stage) = self.handshake.as_ref().filter(|stage| stage.bytes_expected() == self.inbox.len()) else {
            return true;
        };
        let Some(advance) = stage.advance(&self.inbox) else { return false };
        self.inbox.clear();
        self.handshake = advance.next;
        self.outbox.extend((!advance.reply.is_empty()).then(|| Frame::raw(advance.reply)));
        if self.is_authenticated() {
            self.outbox.extend(self.held.drain(..));
        }
        self.flush();
        true
    }

    /// Says whether any byte left.
    fn flush(&mut self) -> bool {
        let mut moved = false;
        while self.end.is_none()
            && let Some(frame) = self.outbox.front_mut()
        {
            let rest = &frame.bytes[frame.sent..];
            let sent = match &frame.segment {
                Some(segment) => self.stream.send_with_segment(rest, segment.as_ref()),
                None => self.stream.send(&[IoSlice::new(rest)]),
            };
            match sent {
                Ok(count) if count == rest.len() => drop(self.outbox.pop_front()),
                Ok(count) => (frame.sent, frame.segment) = (frame.sent + count, None),
                Err(error) => {
                    self.end = Close::of(error);
                    break;
                }
            }
            moved = true;
        }
        moved
    }
}
