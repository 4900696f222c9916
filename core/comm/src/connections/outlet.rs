//! The sending end of a connection.

use std::sync::Arc;

use ringlab_base::Result;
use ringlab_base::os::Clock;
use ringlab_fifo::{Filler, Producer, Protocol, Slot, Tag};
use ringlab_net::{Connecting, SendProxy};

use super::{Channel, Trouble, Workshop};
use crate::control::{Control, Offer, Wait};
use crate::settings::Protocols;

pub(crate) struct Outlet {
    peer: usize,
    channel: Channel,
    stage: Stage,
    /// Whether a poll could do anything.
    is_busy: bool,
    pub(crate) turns: super::Turns,
}

#[repr(u8)]
enum Stage {
    AwaitingOffer,
    Connecting(Connecting),
    InMemory(Producer, Filler, Arc<dyn Clock>),
    OverNet(Producer, Protocol, Box<SendProxy>),
}

impl Outlet {
    pub(super) fn new(peer: usize, channel: Channel) -> Self {
        Self { peer, channel, stage: Stage::AwaitingOffer, is_busy: true, turns: super::Turns::default() }
    }

    /// Whether the connection stands and has a free slot.
    #[inline(always)]
    pub(crate) fn has_room(&mut self) -> bool {
        match &mut self.stage {
            Stage::InMemory(producer, ..) | Stage::OverNet(producer, ..) => producer.has_room(),
            Stage::AwaitingOffer | Stage::Connecting(_) => false,
        }
    }

    /// Sends a copy of `payload`. There must be room.
    #[inline(never)]
    pub(crate) fn send(&mut self, protocols: Protocols, tag: Tag, payload: &[u8]) {
        let Stage::InMemory(producer, filler, clock) = &mut self.stage else {
            return self.send_made(protocols, tag, payload.len(), |slot| slot.copy_from_slice(payload));
        };
        let mut send_by = {
            #[inline(always)]
            |protocol| {
                let mut slot = reserve(producer, protocol, payload.len());
                filler.fill(&mut slot, payload, || clock.now());
                slot.commit(tag);
            }
        };
        // Naming LL compiles its code with its constants.
        match protocols.for_bytes(payload.len()) {
            Protocol::Ll => send_by(Protocol::Ll),
            other => send_by(other),
        }
    }

    /// Sends the `bytes` that `make` writes. There must be room.
    #[inline(never)]
    pub(crate) fn send_made(&mut self, protocols: Protocols, tag: Tag, bytes: usize, make: impl FnOnce(&mut [u8])) {
        let mut slot = match &mut self.stage {
            Stage::InMemory(producer, ..) => reserve(producer, protocols.for_bytes(bytes), bytes),
            Stage::OverNet(producer, protocol, _) => {
                self.is_busy = true;
                reserve(producer, *protocol, bytes)
            }
            Stage::AwaitingOffer | Stage::Connecting(_) => unreachable!("a connection with room stands"),
        };
        make(&mut slot);
        slot.commit(tag);
    }

    /// The wait of a step that found no room here.
    pub(crate) fn wait(&self) -> Wait {
        Wait { peer: self.peer, may_lag: matches!(self.stage, Stage::Connecting(_) | Stage::OverNet(..)) }
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.stage, Stage::InMemory(..))
    }

    pub(super) fn awaits_offer(&self) -> bool {
        matches!(self.stage, Stage::AwaitingOffer)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(super) fn progress(&mut self, workshop: &Workshop, control: &mut Control) -> Result<bool, Trouble> {
        let (peer, channel) = (self.peer, self.channel);
        let broken = |error| Trouble::Connection { peer, error };
        self.stage = match &mut self.stage {
            Stage::AwaitingOffer => match control.take_offer(peer, channel) {
                None => return Ok(false),
                Some(Offer::Segment(segment)) => {
                    let region = workshop.map(segment.as_ref()).map_err(Trouble::Own)?;
                    let clock = workshop.context.os().clock.clone();
                    let producer = Producer::try_new(region, workshop.settings.layout).map_err(super::no_room);
                    Stage::InMemory(producer.map_err(Trouble::Own)?, Filler::default(), clock)
                }
                Some(Offer::Handle(handle)) => {
                    let connecting =
                        workshop.network.connect(&control.roster, peer, channel, &handle).map_err(broken)?;
                    self.stage = Stage::Connecting(connecting);
                    control.offer(peer, channel.dialling(), Offer::Handle(Vec::new()));
                    // The peer may now block until this end has called `connect`, so nothing comes between.
                    return self.progress(workshop, control).map(|_| true);
                }
            },
            Stage::Connecting(connecting) => match connecting.poll().map_err(broken)? {
                None => return Ok(false),
                Some((producer, proxy)) => Stage::OverNet(producer, workshop.settings.net_protocol, Box::new(proxy)),
            },
            Stage::InMemory(..) => return Ok(false),
            Stage::OverNet(.., proxy) => {
                let moved = proxy.progress().map_err(broken)?;
                self.is_busy = !proxy.is_idle();
                return Ok(moved);
            }
        };
        self.is_busy = matches!(self.stage, Stage::Connecting(_));
        Ok(true)
    }

    pub(super) fn close(self) -> Result<()> {
        match self.stage {
            Stage::OverNet(.., proxy) => proxy.close(),
            _ => Ok(()),
        }
    }
}

#[inline(always)]
fn reserve(producer: &mut Producer, protocol: Protocol, bytes: usize) -> Slot<'_> {
    producer.reserve(protocol, bytes).expect("the caller has made sure of room")
}
