//! The receiving end of a connection.

use ringlab_base::log::Subsystem;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_control::Channel;
use ringlab_control::{ConnectInfo, PeerMessage};
use ringlab_control::{Control, Peers, Wait};
use ringlab_fifo::{Consumer, Corrupt, Message, Protocol};
use ringlab_net::{Accepting, RecvProxy};

use super::{CallError, Transports};
use crate::settings::Protocols;

pub(crate) struct RecvConnection {
    peer: usize,
    channel: Channel,
    stage: Stage,
    /// Messages that were announced before there was a proxy to tell.
    expected: usize,
    /// Whether messages have been announced that a proxy may still have to fetch.
    is_fetching: bool,
    pub(crate) transfers: super::TransferOrder,
}

#[repr(u8)]
enum Stage {
    New,
    /// Some plugins block in `accept`, so it is not called until the flag says that the sender has come to `connect`.
    Accepting(Accepting, bool),
    Shm(Consumer),
    Net(Consumer, Box<RecvProxy>),
}

impl RecvConnection {
    pub(super) fn new(peer: usize, channel: Channel) -> Self {
        Self {
            peer,
            channel,
            stage: Stage::New,
            expected: 0,
            is_fetching: false,
            transfers: super::TransferOrder::default(),
        }
    }

    /// Announces so many more messages. A proxy posts receives only for those.
    #[inline]
    pub(crate) fn expect(&mut self, messages: usize) {
        self.is_fetching = true;
        match &mut self.stage {
            Stage::New | Stage::Accepting(..) => self.expected += messages,
            Stage::Shm(_) => {}
            Stage::Net(_, proxy) => proxy.expect(messages),
        }
    }

    /// Says that the next message should have so many bytes, just before a look for it.
    #[inline]
    pub(crate) fn prefetch(&self, protocols: Protocols, bytes: usize) {
        if let (Protocol::Simple, Stage::Shm(consumer)) = (protocols.for_bytes(bytes), &self.stage) {
            consumer.prefetch(bytes);
        }
    }

    /// Looks whether a message has come.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Result<bool, CallError> {
        let peer = self.peer;
        self.consumer().map_or(Ok(false), |consumer| consumer.poll().map_err(|corrupt| damaged(peer, corrupt)))
    }

    /// The message that [`Self::poll`] has found.
    #[inline(always)]
    pub(crate) fn message(&mut self) -> Message<'_> {
        self.consumer().and_then(|consumer| consumer.current()).expect("a message has come")
    }

    /// Gives back the slot of that message.
    #[inline]
    pub(crate) fn release(&mut self) {
        self.consumer().into_iter().for_each(Consumer::release);
    }

    /// The wait of a step that found no message here.
    pub(crate) fn wait(&self) -> Wait {
        Wait { peer: self.peer, may_lag: !self.is_shm() }
    }

    pub(super) fn is_shm(&self) -> bool {
        matches!(self.stage, Stage::Shm(_))
    }

    pub(super) fn awaits_sender(&self) -> bool {
        matches!(self.stage, Stage::Accepting(_, false))
    }

    /// Whether the connection stands. Messages that are still to come are a step's to wait for.
    pub(super) fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::Shm(_) | Stage::Net(..))
    }

    /// Whether a poll could do anything.
    pub(super) fn is_busy(&self) -> bool {
        self.is_fetching || !self.is_idle()
    }

    pub(super) fn progress(&mut self, transports: &Transports, control: &mut Control) -> Result<bool, CallError> {
        let peer = self.peer;
        let broken = |error| CallError::Connection { peer, error };
        self.stage = match &mut self.stage {
            Stage::New => {
                let (stage, info) = self.open(transports, &control.peers).map_err(CallError::Own)?;
                control.post(peer, PeerMessage::ConnectInfo(self.channel, info));
                stage
            }
            Stage::Accepting(_, is_connecting @ false) => {
                let is_ours = |message: &_| matches!(*message, PeerMessage::Connecting(its) if its == self.channel);
                *is_connecting = control.take(peer, &is_ours).is_some();
                return Ok(*is_connecting);
            }
            Stage::Accepting(accepting, true) => match accepting.poll().map_err(broken)? {
                None => return Ok(false),
                Some((consumer, mut proxy)) => {
                    proxy.expect(self.expected);
                    Stage::Net(consumer, Box::new(proxy))
                }
            },
            Stage::Shm(_) => return Ok(false),
            Stage::Net(_, proxy) => {
                let moved = proxy.progress().map_err(broken)?;
                self.is_fetching = !proxy.is_idle();
                return Ok(moved);
            }
        };
        Ok(true)
    }

    pub(super) fn close(self) -> Result<()> {
        match self.stage {
            Stage::Net(_, proxy) => proxy.close(),
            _ => Ok(()),
        }
    }

    #[inline]
    fn consumer(&mut self) -> Option<&mut Consumer> {
        match &mut self.stage {
            Stage::Shm(consumer) | Stage::Net(consumer, _) => Some(consumer),
            Stage::New | Stage::Accepting(..) => None,
        }
    }

    fn open(&self, transports: &Transports, peers: &Peers) -> Result<(Stage, ConnectInfo)> {
        let (log, rank, peer, channel) = (transports.context.log(), peers.rank, self.peer, self.channel);
        let kind = if channel.is_p2p { "PointToPoint" } else { "Collective" };
        if peers.shares_memory_with(peer) {
            match open_shm(transports) {
                Ok(opened) => {
                    log.info(Subsystem::Init, format_args!("{kind} channel: rank {peer} -> rank {rank} via SHM"));
                    return Ok(opened);
                }
                Err(error) => {
                    log.warn(format_args!("rank {rank}: {error}; receiving from rank {peer} over the network"))
                }
            }
        }
        let (accepting, handle) = transports.network.listen(peers, peer, channel)?;
        let net = transports.network.name();
        log.info(Subsystem::Init, format_args!("{kind} channel: rank {peer} -> rank {rank} via NET/{net}"));
        Ok((Stage::Accepting(accepting, false), ConnectInfo::Net(handle)))
    }
}

#[cold]
fn damaged(peer: usize, corrupt: Corrupt) -> CallError {
    let error = Error::new(ErrorKind::Remote, format_args!("a message from rank {peer} is damaged: {corrupt}"));
    CallError::Connection { peer, error }
}

fn open_shm(transports: &Transports) -> Result<(Stage, ConnectInfo)> {
    let layout = transports.settings.layout;
    let bytes = layout.total_bytes();
    let segment = transports.context.os().memory.create_segment(bytes);
    let segment =
        segment.map_err(|error| Error::system(format_args!("creating {bytes} bytes of shared memory"), error))?;
    Ok((
        Stage::Shm(Consumer::try_new(transports.map(segment.as_ref())?, layout).map_err(super::no_room)?),
        ConnectInfo::Shm { segment: Some(segment), gpu_slots: None },
    ))
}
