//! The receiving end of a connection.

use ringlab_base::log::Subsystem;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::{Consumer, Corrupt, Message, Protocol};
use ringlab_net::{Accepting, RecvProxy};

use super::{Channel, Trouble, Workshop};
use crate::control::{Control, Offer, Wait};
use crate::roster::Roster;
use crate::settings::Protocols;

pub(crate) struct Inlet {
    peer: usize,
    channel: Channel,
    stage: Stage,
    /// Messages that were announced before there was a proxy to tell.
    expected: usize,
    /// Whether messages have been announced that a proxy may still have to fetch.
    is_fetching: bool,
    pub(crate) turns: super::Turns,
}

#[repr(u8)]
enum Stage {
    New,
    /// Some plugins block in `accept`, so it is not called until the flag says that the sender has come to `connect`.
    Accepting(Accepting, bool),
    InMemory(Consumer),
    OverNet(Consumer, Box<RecvProxy>),
}

impl Inlet {
    pub(super) fn new(peer: usize, channel: Channel) -> Self {
        Self { peer, channel, stage: Stage::New, expected: 0, is_fetching: false, turns: super::Turns::default() }
    }

    /// Announces so many more messages. A proxy posts receives only for those.
    #[inline]
    pub(crate) fn expect(&mut self, messages: usize) {
        self.is_fetching = true;
        match &mut self.stage {
            Stage::New | Stage::Accepting(..) => self.expected += messages,
            Stage::InMemory(_) => {}
            Stage::OverNet(_, proxy) => proxy.expect(messages),
        }
    }

    /// Says that the next message should have so many bytes, just before a look for it.
    #[inline]
    pub(crate) fn anticipate(&self, protocols: Protocols, bytes: usize) {
        if let (Protocol::Simple, Stage::InMemory(consumer)) = (protocols.for_bytes(bytes), &self.stage) {
            consumer.anticipate(bytes);
        }
    }

    /// Looks whether a message has come.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Result<bool, Trouble> {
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
        Wait { peer: self.peer, may_lag: !self.is_in_memory() }
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.stage, Stage::InMemory(_))
    }

    pub(super) fn awaits_sender(&self) -> bool {
        matches!(self.stage, Stage::Accepting(_, false))
    }

    /// Whether the connection stands. Messages that are still to come are a step's to wait for.
    pub(super) fn is_idle(&self) -> bool {
        matches!(self.stage, Stage::InMemory(_) | Stage::OverNet(..))
    }

    /// Whether a poll could do anything.
    pub(super) fn is_busy(&self) -> bool {
        self.is_fetching || !self.is_idle()
    }

    pub(super) fn progress(&mut self, workshop: &Workshop, control: &mut Control) -> Result<bool, Trouble> {
        let peer = self.peer;
        let broken = |error| Trouble::Connection { peer, error };
        self.stage = match &mut self.stage {
            Stage::New => {
                let (stage, offer) = self.open(workshop, &control.roster).map_err(Trouble::Own)?;
                control.offer(peer, self.channel, offer);
                stage
            }
            Stage::Accepting(_, is_dialled @ false) => {
                *is_dialled = control.take_offer(peer, self.channel.dialling()).is_some();
                return Ok(*is_dialled);
            }
            Stage::Accepting(accepting, true) => match accepting.poll().map_err(broken)? {
                None => return Ok(false),
                Some((consumer, mut proxy)) => {
                    proxy.expect(self.expected);
                    Stage::OverNet(consumer, Box::new(proxy))
                }
            },
            Stage::InMemory(_) => return Ok(false),
            Stage::OverNet(_, proxy) => {
                let moved = proxy.progress().map_err(broken)?;
                self.is_fetching = !proxy.is_idle();
                return Ok(moved);
            }
        };
        Ok(true)
    }

    pub(super) fn close(self) -> Result<()> {
        match self.stage {
            Stage::OverNet(_, proxy) => proxy.close(),
            _ => Ok(()),
        }
    }

    #[inline]
    fn consumer(&mut self) -> Option<&mut Consumer> {
        match &mut self.stage {
            Stage::InMemory(consumer) | Stage::OverNet(consumer, _) => Some(consumer),
            Stage::New | Stage::Accepting(..) => None,
        }
    }

    fn open(&self, workshop: &Workshop, roster: &Roster) -> Result<(Stage, Offer)> {
        let (log, rank, peer, channel) = (workshop.context.log(), roster.rank, self.peer, self.channel);
        if roster.shares_memory_with(peer) {
            match open_in_memory(workshop) {
                Ok(opened) => {
                    log.info(Subsystem::Init, format_args!("{channel:?} channel: rank {peer} -> rank {rank} via SHM"));
                    return Ok(opened);
                }
                Err(error) => {
                    log.warn(format_args!("rank {rank}: {error}; receiving from rank {peer} over the network"))
                }
            }
        }
        let (accepting, handle) = workshop.network.listen(roster, peer, channel)?;
        let net = workshop.network.name();
        log.info(Subsystem::Init, format_args!("{channel:?} channel: rank {peer} -> rank {rank} via NET/{net}"));
        Ok((Stage::Accepting(accepting, false), Offer::Handle(handle)))
    }
}

#[cold]
fn damaged(peer: usize, corrupt: Corrupt) -> Trouble {
    let error = Error::new(ErrorKind::Remote, format_args!("a message from rank {peer} is damaged: {corrupt}"));
    Trouble::Connection { peer, error }
}

fn open_in_memory(workshop: &Workshop) -> Result<(Stage, Offer)> {
    let layout = workshop.settings.layout;
    let bytes = layout.total_bytes();
    let segment = workshop.context.os().memory.create_segment(bytes);
    let segment =
        segment.map_err(|error| Error::system(format_args!("creating {bytes} bytes of shared memory"), error))?;
    Ok((
        Stage::InMemory(Consumer::try_new(workshop.map(segment.as_ref())?, layout).map_err(super::no_room)?),
        Offer::Segment(segment),
    ))
}
