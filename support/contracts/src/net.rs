//! The contract of the Net seam, as far as host memory shows it.
//!
//! A test makes a [`Subject`] and calls each of the [`RULES`] on it. [`Pair`] serves tests of a single provider too.

use std::collections::VecDeque;
use std::sync::Arc;

use ringlab_base::{Context, ErrorKind, Result};
use ringlab_net::seam::{
    Buffer, Comm, Completion, HANDLE_BYTES, InitConfig, ListenHandle, MemoryKind, Mr, Net, Part, Provider,
    REQUESTS_MAX, RecvComm, Request, SendComm,
};

/// A rule's name, and the check that panics if it is broken.
pub type Rule = (&'static str, fn(&Subject<'_>));

/// Every rule.
pub const RULES: &[Rule] = &[
    ("every device describes itself", every_device_describes_itself),
    ("a listener needs no sender", a_listener_needs_no_sender),
    ("messages keep their bytes and sizes", messages_keep_their_bytes_and_sizes),
    ("messages pair up in order", messages_pair_up_in_order),
    ("a later request may be tested first", a_later_request_may_be_tested_first),
    ("tags select within a receive", tags_select_within_a_receive),
    ("a send larger than its receive is an error", a_larger_send_is_an_error),
    ("what was sent outlives the sender", what_was_sent_outlives_the_sender),
    ("a closed receiver fails the sender", a_closed_receiver_fails_the_sender),
    ("a closed listener fails the sender", a_closed_listener_fails_the_sender),
    ("comms close with requests pending", comms_close_with_requests_pending),
];

const ARENA_BYTES: usize = 2 << 20;

/// A provider as the two ends of a connection see it.
pub struct Subject<'a> {
    /// The sender's provider and process.
    pub sender: (Arc<dyn Provider>, Context),
    /// The receiver's provider and process.
    pub receiver: (Arc<dyn Provider>, Context),
    /// Lets some time pass, and panics once too much has.
    pub wait: &'a dyn Fn(),
}

impl Subject<'_> {
    /// Calls `attempt` until it gives something.
    pub fn until<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        loop {
            match attempt()? {
                Some(value) => return Ok(value),
                None => (self.wait)(),
            }
        }
    }

    /// The sender's context and the receiver's.
    pub fn init(&self) -> [Box<dyn Net>; 2] {
        [&self.sender, &self.receiver]
            .map(|(provider, context)| provider.init(context, &InitConfig::default()).unwrap())
    }
}

/// A comm with some registered host memory.
pub struct End<C: ?Sized> {
    /// The comm.
    pub comm: Box<C>,
    /// The memory, which must not be resized.
    pub arena: Vec<u8>,
    /// The memory's registration.
    pub mr: Mr,
    net: Box<dyn Net>,
}

impl<C: Comm + ?Sized> End<C> {
    /// Registers an arena on a comm of this context.
    pub fn new(net: Box<dyn Net>, mut comm: Box<C>) -> Self {
        let mut arena = vec![0; ARENA_BYTES];
        // SAFETY: the arena is dropped after the comm.
        let mr = unsafe { comm.register(Buffer::of_mut(&mut arena), MemoryKind::Host) }.unwrap();
        Self { comm, arena, mr, net }
    }

    /// A piece of the arena.
    pub fn part(&mut self, offset: usize, bytes: usize, tag: i32) -> Part {
        Part { buffer: Buffer::of_mut(&mut self.arena[offset..][..bytes]), tag, mr: self.mr }
    }

    /// The sizes of a request's parts, if it is done.
    ///
    /// # Safety
    /// As [`Comm::test`].
    pub unsafe fn test(&mut self, request: Request, parts: usize) -> Result<Option<Vec<usize>>> {
        let mut sizes = vec![usize::MAX; parts];
        // SAFETY: the caller vouches for the request.
        Ok(unsafe { self.comm.test(request, Some(&mut sizes)) }?.then_some(sizes))
    }

    /// Deregisters, closes and finalises.
    pub fn close(mut self) {
        // SAFETY: the registration is live, and nothing is tested again.
        unsafe { self.comm.deregister(self.mr) }.unwrap();
        self.comm.close().unwrap();
        self.net.finalize().unwrap();
    }
}

impl End<dyn SendComm> {
    /// Tries to send a piece of the arena.
    pub fn send(&mut self, offset: usize, bytes: usize, tag: i32) -> Result<Option<Request>> {
        let part = self.part(offset, bytes, tag);
        // SAFETY: the arena is registered, and outlives the comm.
        unsafe { self.comm.isend(part, Completion::Required) }
    }
}

impl End<dyn RecvComm> {
    /// Tries to receive into pieces of the arena, each an offset, a size and a tag.
    pub fn receive(&mut self, pieces: &[(usize, usize, i32)]) -> Result<Option<Request>> {
        let parts: Vec<_> = pieces.iter().map(|&(offset, bytes, tag)| self.part(offset, bytes, tag)).collect();
        // SAFETY: the arena is registered, and outlives the comm.
        unsafe { self.comm.irecv(&parts, Completion::Required) }
    }
}

/// Both ends of a connection.
pub struct Pair {
    /// The sending end.
    pub sender: End<dyn SendComm>,
    /// The receiving end.
    pub receiver: End<dyn RecvComm>,
}

impl Pair {
    /// Connects on one thread, through a copy of the handle, and closes the listener.
    pub fn connect(subject: &Subject<'_>) -> Self {
        let [sending, receiving] = subject.init();
        let mut handle = [0; HANDLE_BYTES];
        let mut listener = receiving.listen(0, &mut handle).unwrap();
        let (mut copy, mut sender, mut receiver) = (handle, None, None);
        handle.fill(0);
        let connected = subject.until(|| {
            if sender.is_none() {
                sender = sending.connect(0, &mut copy, None)?;
            }
            if receiver.is_none() {
                receiver = listener.accept(None)?;
            }
            Ok(sender.as_ref().and(receiver.as_ref()).map(drop))
        });
        connected.unwrap();
        listener.close().unwrap();
        Self { sender: End::new(sending, sender.unwrap()), receiver: End::new(receiving, receiver.unwrap()) }
    }

    /// Moves the messages into receives of `room` bytes, with as many in flight as fit, testing only the oldest.
    pub fn exchange(&mut self, subject: &Subject<'_>, messages: &[Vec<u8>], room: usize) -> Result<Vec<Vec<u8>>> {
        let stride = messages.iter().map(Vec::len).fold(room.max(1), usize::max);
        let depth = REQUESTS_MAX.min(ARENA_BYTES / stride);
        let offset = |index: usize| index % depth * stride;
        let (mut sends, mut receives) = (VecDeque::new(), VecDeque::new());
        let (mut sent, mut received) = (0, Vec::new());
        subject.until(|| {
            while let Some(message) = messages.get(sent + sends.len()).filter(|_| sends.len() < depth) {
                let at = offset(sent + sends.len());
                self.sender.arena[at..][..message.len()].copy_from_slice(message);
                let Some(request) = self.sender.send(at, message.len(), 0)? else { break };
                sends.push_back(request);
            }
            while receives.len() < depth.min(messages.len() - received.len()) {
                let piece = (offset(received.len() + receives.len()), room, 0);
                let Some(request) = self.receiver.receive(&[piece])? else { break };
                receives.push_back(request);
            }
            while let Some(&request) = sends.front()
                // SAFETY: a request leaves its queue once it is done.
                && let Some(sizes) = unsafe { self.sender.test(request, 1) }?
            {
                assert_eq!(sizes, [messages[sent].len()], "the size of send {sent}");
                sends.pop_front();
                sent += 1;
            }
            while let Some(&request) = receives.front()
                // SAFETY: as above.
                && let Some(sizes) = unsafe { self.receiver.test(request, 1) }?
            {
                receives.pop_front();
                received.push(self.receiver.arena[offset(received.len())..][..sizes[0]].to_vec());
            }
            Ok((sent == messages.len() && received.len() == sent).then_some(()))
        })?;
        Ok(received)
    }

    /// Closes both ends.
    pub fn close(self) {
        self.sender.close();
        self.receiver.close();
    }
}

/// Bytes that differ from place to place, and from seed to seed.
pub fn pattern(seed: usize, bytes: usize) -> Vec<u8> {
    (0..bytes).map(|index| ((index + 1) * (2 * seed + 7) + index / 251) as u8).collect()
}

/// Posts a send and sees it through, while the receiver does nothing.
fn send_alone(subject: &Subject<'_>, sender: &mut End<dyn SendComm>, at: usize, bytes: usize, tag: i32) -> Result<()> {
    let request = subject.until(|| sender.send(at, bytes, tag))?;
    // SAFETY: the request is tested until it is done.
    subject.until(|| Ok(unsafe { sender.comm.test(request, None) }?.then_some(())))
}

fn finish(subject: &Subject<'_>, end: &mut End<dyn RecvComm>, request: Request, parts: usize) -> Result<Vec<usize>> {
    // SAFETY: the request is tested until it is done.
    subject.until(|| unsafe { end.test(request, parts) })
}

fn every_device_describes_itself(subject: &Subject<'_>) {
    for net in subject.init() {
        assert!(net.devices().unwrap() >= 1);
        for device in 0..net.devices().unwrap() {
            let properties = net.properties(device).unwrap();
            assert!(!properties.name.is_empty() && properties.memory.host, "{properties:?}");
            assert!(
                properties.speed_mbps > 0 && properties.max_comms > 0 && properties.max_recvs > 0,
                "{properties:?}"
            );
            assert!((1..=1 << 40).contains(&properties.max_p2p_bytes), "{properties:?}");
            assert_eq!(properties.members, [device as i32]);
        }
        net.finalize().unwrap();
    }
}

fn a_listener_needs_no_sender(subject: &Subject<'_>) {
    let [sending, receiving] = subject.init();
    let mut listener = receiving.listen(0, &mut [0; HANDLE_BYTES]).unwrap();
    for _ in 0..3 {
        assert!(listener.accept(None).unwrap().is_none());
    }
    listener.close().unwrap();
    sending.finalize().and(receiving.finalize()).unwrap();
}

fn messages_keep_their_bytes_and_sizes(subject: &Subject<'_>) {
    let mut pair = Pair::connect(subject);
    let sizes = [0, 1, 0, 0, 3, 4, 5, 4096, 8187, 8188, 8189, 8192, 65_537, 1 << 20, 2];
    let messages: Vec<_> = sizes.into_iter().enumerate().map(|(seed, bytes)| pattern(seed, bytes)).collect();
    assert!(pair.exchange(subject, &messages, 1 << 20).unwrap() == messages);
    assert_eq!(pair.exchange(subject, &[Vec::new()], 0).unwrap(), [[0; 0]]);
    pair.close();
}

fn messages_pair_up_in_order(subject: &Subject<'_>) {
    let mut pair = Pair::connect(subject);
    let messages: Vec<_> = (0..5 * REQUESTS_MAX).map(|index| pattern(index, index * 37 % 1001)).collect();
    assert!(pair.exchange(subject, &messages, 1000).unwrap() == messages);
    pair.close();
}

fn a_later_request_may_be_tested_first(subject: &Subject<'_>) {
    let Pair { mut sender, mut receiver } = Pair::connect(subject);
    sender.arena[..5].copy_from_slice(b"abcde");
    let receives = [0, 8].map(|at| subject.until(|| receiver.receive(&[(at, 8, 0)])).unwrap());
    let sends = [(0, 2), (2, 3)].map(|(at, bytes)| subject.until(|| sender.send(at, bytes, 0)).unwrap());
    for (index, bytes) in [(1, 3), (0, 2)] {
        // SAFETY: each request is tested until it is done.
        assert_eq!(subject.until(|| unsafe { sender.test(sends[index], 1) }).unwrap(), [bytes]);
    }
    for (index, bytes) in [(1, 3), (0, 2)] {
        assert_eq!(finish(subject, &mut receiver, receives[index], 1).unwrap(), [bytes]);
    }
    assert_eq!(&receiver.arena[..12], b"ab\0\0\0\0\0\0cde\0");
    Pair { sender, receiver }.close();
}

fn tags_select_within_a_receive(subject: &Subject<'_>) {
    let Pair { mut sender, mut receiver } = Pair::connect(subject);
    let parts = receiver.net.properties(0).unwrap().max_recvs as usize;
    let pieces: Vec<_> = (0..parts).map(|part| (part * 64, 64, part as i32)).collect();
    let request = subject.until(|| receiver.receive(&pieces)).unwrap();
    for &(at, _, tag) in pieces.iter().rev() {
        sender.arena[at] = tag as u8 + 1;
        send_alone(subject, &mut sender, at, tag as usize + 1, tag).unwrap();
    }
    assert_eq!(finish(subject, &mut receiver, request, parts).unwrap(), Vec::from_iter(1..=parts));
    assert_eq!(receiver.arena[..parts * 64], sender.arena[..parts * 64]);
    Pair { sender, receiver }.close();
}

fn a_larger_send_is_an_error(subject: &Subject<'_>) {
    let mut pair = Pair::connect(subject);
    let error = pair.exchange(subject, &[vec![9; 101]], 100).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidUsage);
    assert_eq!(error.cause(), "a message of 101 bytes came for a receive of 100 bytes");
    assert_eq!(pair.receiver.arena[100], 0);
    pair.close();
}

fn what_was_sent_outlives_the_sender(subject: &Subject<'_>) {
    let Pair { mut sender, mut receiver } = Pair::connect(subject);
    let receives = [0, 8].map(|at| subject.until(|| receiver.receive(&[(at, 8, 0)])).unwrap());
    sender.arena[..4].copy_from_slice(b"last");
    send_alone(subject, &mut sender, 0, 4, 0).unwrap();
    sender.close();
    assert_eq!(finish(subject, &mut receiver, receives[0], 1).unwrap(), [4]);
    assert_eq!(&receiver.arena[..4], b"last");
    assert_eq!(finish(subject, &mut receiver, receives[1], 1).unwrap_err().kind(), ErrorKind::Remote);
    receiver.close();
}

/// A network may take some messages before it learns that nobody wants them.
fn send_until_it_fails(subject: &Subject<'_>, sender: &mut End<dyn SendComm>) -> ErrorKind {
    subject.until(|| send_alone(subject, sender, 0, 1000, 0).map(|()| None::<()>)).unwrap_err().kind()
}

fn a_closed_receiver_fails_the_sender(subject: &Subject<'_>) {
    let Pair { mut sender, receiver } = Pair::connect(subject);
    receiver.close();
    assert_eq!(send_until_it_fails(subject, &mut sender), ErrorKind::Remote);
    sender.close();
}

fn a_closed_listener_fails_the_sender(subject: &Subject<'_>) {
    let [sending, receiving] = subject.init();
    let mut handle: ListenHandle = [0; HANDLE_BYTES];
    let listener = receiving.listen(0, &mut handle).unwrap();
    let early = sending.connect(0, &mut handle, None).unwrap();
    listener.close().and(receiving.finalize()).unwrap();
    match early.map_or_else(|| subject.until(|| sending.connect(0, &mut handle, None)), Ok) {
        Ok(comm) => {
            let mut sender = End::new(sending, comm);
            assert_eq!(send_until_it_fails(subject, &mut sender), ErrorKind::Remote);
            sender.close();
        }
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::Remote);
            sending.finalize().unwrap();
        }
    }
}

fn comms_close_with_requests_pending(subject: &Subject<'_>) {
    let mut pair = Pair::connect(subject);
    let pending: Vec<_> = (0..REQUESTS_MAX)
        .map(|index| subject.until(|| pair.receiver.receive(&[(index * 64, 64, 0)])).unwrap())
        .collect();
    subject.until(|| pair.sender.send(0, 64, 0)).unwrap();
    // SAFETY: the request is pending.
    assert_eq!(unsafe { pair.receiver.test(pending[1], 1) }.unwrap(), None);
    pair.close();
}
