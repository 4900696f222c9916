//! The sending end of a connection.

use std::sync::Arc;

use ringlab_base::Result;
use ringlab_base::os::Clock;
use ringlab_control::{Channel, ConnectInfo, PeerMessage};
use ringlab_control::{Control, Wait};
use ringlab_fifo::{Producer, Protocol, Slot, SlotCopier, Tag};
use ringlab_net::{Connecting, SendProxy};

use super::{CallError, Transports};
use crate::settings::Protocols;

pub(crate) struct SendConnection {
    peer: usize,
    channel: Channel,
    stage: Stage,
    /// Whether a poll could do anything.
    is_busy: bool,
    pub(crate) transfers: super::TransferOrder,
}

#[repr(u8)]
enum Stage {
    AwaitingConnectInfo,
    Connecting(Connecting),
    Shm(Producer, SlotCopier, Arc<dyn Clock>),
    Net(Producer, Protocol, Box<SendProxy>),
}

impl SendConnection {
    pub(super) fn new(peer: usize, channel: Channel) -> Self {
        Self {
            peer,
            channel,
            stage: Stage::AwaitingConnectInfo,
            is_busy: true,
            transfers: super::TransferOrder::default(),
        }
    }

    /// Whether the connection stands and has a free slot.
    #[inline(always)]
    pub(crate) fn has_room(&mut self) -> bool {
        match &mut self.stage {
            Stage::Shm(producer, ..) | Stage::Net(producer, ..) => producer.has_room(),
            Stage::AwaitingConnectInfo | Stage::Connecting(_) => false,
        }
    }

    /// Sends a copy of `payload`. There must be room.
    #[inline(never)]
    pub(crate) fn send(&mut self, protocols: Protocols, tag: Tag, payload: &[u8]) {
        let Stage::Shm(producer, filler, clock) = &mut self.stage else {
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
            Stage::Shm(producer, ..) => reserve(producer, protocols.for_bytes(bytes), bytes),
            Stage::Net(producer, protocol, _) => {
                self.is_busy = true;
                reserve(producer, *protocol, bytes)
            }
            Stage::AwaitingConnectInfo | Stage::Connecting(_) => unreachable!("a connection with room stands"),
        };
        make(&mut slot);
        slot.commit(tag);
    }

    /// The wait of a step that found no room here.
    pub(crate) fn wait(&self) -> Wait {
        Wait { peer: self.peer, may_lag: matches!(self.stage, Stage::Connecting(_) | Stage::Net(..)) }
    }

    pub(super) fn is_shm(&self) -> bool {
        matches!(self.stage, Stage::Shm(..))
    }

    pub(super) fn awaits_connect_info(&self) -> bool {
        matches!(self.stage, Stage::AwaitingConnectInfo)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(super) fn progress(&mut self, transports: &Transports, control: &mut Control) -> Result<bool, CallError> {
        let (peer, channel) = (self.peer, self.channel);
        let broken = |error| CallError::Connection { peer, error };
        self.stage = match &mut self.stage {
            Stage::AwaitingConnectInfo => match take_connect_info(control, peer, channel) {
                None => return Ok(false),
                Some(ConnectInfo::Shm { segment, .. }) => {
                    let segment = segment.expect("a message that is taken has its segment");
                    let region = transports.map(segment.as_ref()).map_err(CallError::Own)?;
                    let clock = transports.context.os().clock.clone();
                    let producer = Producer::try_new(region, transports.settings.layout).map_err(super::no_room);
                    Stage::Shm(producer.map_err(CallError::Own)?, SlotCopier::default(), clock)
                }
                Some(ConnectInfo::Net(handle)) => {
                    let connecting =
                        transports.network.connect(&control.peers, peer, channel, &handle).map_err(broken)?;
                    self.stage = Stage::Connecting(connecting);
                    control.post(peer, PeerMessage::Connecting(channel));
                    // The peer may now block until this end has called `connect`, so nothing comes between.
                    return self.progress(transports, control).map(|_| true);
                }
            },
            Stage::Connecting(connecting) => match connecting.poll().map_err(broken)? {
                None => return Ok(false),
                Some((producer, proxy)) => Stage::Net(producer, transports.settings.net_protocol, Box::new(proxy)),
            },
            Stage::Shm(..) => return Ok(false),
            Stage::Net(.., proxy) => {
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
            Stage::Net(.., proxy) => proxy.close(),
            _ => Ok(()),
        }
    }
}

fn take_connect_info(control: &mut Control, peer: usize, channel: Channel) -> Option<ConnectInfo> {
    match control.take(peer, &|message| matches!(message, PeerMessage::ConnectInfo(its, _) if *its == channel))? {
        PeerMessage::ConnectInfo(_, info) => Some(info),
        _ => None,
    }
}

#[inline(always)]
fn reserve(producer: &mut Producer, protocol: Protocol, bytes: usize) -> Slot<'_> {
    producer.reserve(protocol, bytes).expect("the caller has made sure of room")
}
