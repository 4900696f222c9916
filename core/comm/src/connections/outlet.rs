//! The sending end of a connection.

use ringlab_base::Result;
use ringlab_fifo::{Producer, Slot};
use ringlab_net::{Connecting, SendProxy};

use super::{Channel, Trouble, Workshop};
use crate::control::{Control, Offer, Wait};
use crate::settings::Protocols;

pub(crate) struct Outlet {
    peer: usize,
    channel: Channel,
    stage: Stage,
    pub(crate) turns: super::Turns,
}

enum Stage {
    AwaitingOffer,
    Connecting(Connecting),
    InMemory(Producer),
    OverNet(Producer, Box<SendProxy>),
}

impl Outlet {
    pub(super) fn new(peer: usize, channel: Channel) -> Self {
        Self { peer, channel, stage: Stage::AwaitingOffer, turns: super::Turns::default() }
    }

    /// Room for a message, once the connection stands and has a free slot.
    #[inline]
    pub(crate) fn reserve(&mut self, protocols: Protocols, bytes: usize) -> Option<Slot<'_>> {
        match &mut self.stage {
            Stage::InMemory(producer) => producer.reserve(protocols.for_bytes(bytes), bytes),
            Stage::OverNet(producer, _) => {
                let only_protocol = producer.layout().protocols().next()?;
                producer.reserve(only_protocol, bytes)
            }
            Stage::AwaitingOffer | Stage::Connecting(_) => None,
        }
    }

    /// The wait of a step that found no room here.
    pub(crate) fn wait(&self) -> Wait {
        Wait { peer: self.peer, may_lag: matches!(self.stage, Stage::Connecting(_) | Stage::OverNet(..)) }
    }

    pub(super) fn is_in_memory(&self) -> bool {
        matches!(self.stage, Stage::InMemory(_))
    }

    pub(super) fn awaits_offer(&self) -> bool {
        matches!(self.stage, Stage::AwaitingOffer)
    }

    pub(super) fn is_idle(&self) -> bool {
        match &self.stage {
            Stage::AwaitingOffer | Stage::Connecting(_) => false,
            Stage::InMemory(_) => true,
            Stage::OverNet(_, proxy) => proxy.is_idle(),
        }
    }

    pub(super) fn progress(&mut self, workshop: &Workshop, control: &mut Control) -> Result<bool, Trouble> {
        let (peer, channel) = (self.peer, self.channel);
        let broken = |error| Trouble::Connection { peer, error };
        self.stage = match &mut self.stage {
            Stage::AwaitingOffer => match control.take_offer(peer, channel) {
                None => return Ok(false),
                Some(Offer::Segment(segment)) => {
                    let region = workshop.map(segment.as_ref()).map_err(Trouble::Own)?;
                    Stage::InMemory(Producer::new(region, workshop.settings.layout))
                }
                Some(Offer::Handle(handle)) => Stage::Connecting(
                    workshop.network.connect(&control.roster, peer, channel, &handle).map_err(broken)?,
                ),
            },
            Stage::Connecting(connecting) => match connecting.poll().map_err(broken)? {
                None => return Ok(false),
                Some((producer, proxy)) => Stage::OverNet(producer, Box::new(proxy)),
            },
            Stage::InMemory(_) => return Ok(false),
            Stage::OverNet(_, proxy) => return proxy.progress().map_err(broken),
        };
        Ok(true)
    }

    pub(super) fn close(self) -> Result<()> {
        match self.stage {
            Stage::OverNet(_, proxy) => proxy.close(),
            _ => Ok(()),
        }
    }
}
