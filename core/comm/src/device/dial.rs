//! Making ports. The receiver offers its terms, and a sender of the same host answers whether it could map the slots.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::Protocol;
use ringlab_gpu::{Commons, Gpu, IpcHandle, Link, Settings, near};
use ringlab_net::{GpuTransport, PendingPort, Setup, Traffic};
use serde::{Deserialize, Serialize};

use super::Desk;
use crate::connections::Channel;
use crate::control::Offer;

#[derive(Serialize, Deserialize)]
enum Terms {
    Near { slot_bytes: usize, name: Option<u128>, handle: Option<Vec<u8>> },
    Net(Vec<u8>),
}

enum Stage {
    New,
    AwaitingTerms,
    AwaitingAnswer(near::Offered),
    /// Some plugins block in `accept`, so it is not called before the sender has come to `connect`.
    Listening(PendingPort),
    OverNet(PendingPort),
}

/// The channels on which a link that is being made hears from its peer.
pub(super) fn channels(Link { receives, is_p2p, .. }: Link) -> Vec<Channel> {
    if receives {
        vec![Channel::GpuAnswer { is_p2p }]
    } else {
        vec![Channel::GpuTerms { is_p2p }, Channel::GpuSegment { is_p2p }]
    }
}

pub(super) struct Dialler {
    pub(super) gpu: Gpu,
    settings: Settings,
    pub(super) transport: GpuTransport,
    commons: Arc<Commons>,
    rank: usize,
    /// By rank.
    shares_memory: Vec<bool>,
    /// By rank: whether its GPU is near enough for the slots to be shared.
    maps_peers: Vec<bool>,
    /// By rank, where sends and receives have slots of another size.
    pub(super) p2p_slot_bytes: Vec<Option<usize>>,
    stages: BTreeMap<Link, Stage>,
    /// The hints of the current call. Each attempt to connect replaces them, so they wait until its links stand.
    traffic: Option<Traffic>,
}

impl Dialler {
    pub(super) fn new(
        gpu: Gpu,
        settings: Settings,
        transport: GpuTransport,
        commons: Arc<Commons>,
        rank: usize,
        shares_memory: Vec<bool>,
        maps_peers: Vec<bool>,
    ) -> Self {
        let over_net = transport.p2p_slot_bytes();
        let p2p_slot_bytes = shares_memory.iter().map(|&is_near| over_net.filter(|_| !is_near)).collect();
        let (stages, traffic) = Default::default();
        Self { gpu, settings, transport, commons, rank, shares_memory, maps_peers, p2p_slot_bytes, stages, traffic }
    }

    /// Starts on those of the links that have no port.
    pub(super) fn dial(&mut self, desk: &Desk, links: impl Iterator<Item = Link>, traffic: Option<Traffic>) {
        for link in links.filter(|&link| !desk.relay.is_connected(link)) {
            self.stages.entry(link).or_insert(if link.receives { Stage::New } else { Stage::AwaitingTerms });
        }
        if !self.stages.is_empty() {
            self.publish(desk);
        }
        self.traffic = traffic;
        self.hint();
    }

    /// Moves every link on, and says whether any moved.
    pub(super) fn poll(&mut self, desk: &Desk) -> Result<bool> {
        let mut moved = false;
        for link in self.stages.keys().copied().collect::<Vec<_>>() {
            moved |= self.advance(desk, link)?;
        }
        if moved {
            self.publish(desk);
            self.hint();
        }
        Ok(moved)
    }

    /// What must not be freed while a stream waits. The commons may come to hold it, so it must not hold them.
    pub(super) fn into_remains(self) -> impl Send {
        (self.stages, self.transport)
    }

    fn hint(&mut self) {
        if let Some(traffic) = self.traffic.take_if(|_| self.stages.is_empty()) {
            self.transport.hint(&traffic);
        }
    }

    fn publish(&self, desk: &Desk) {
        desk.post(|mail| mail.dialling = self.stages.keys().copied().collect());
    }

    fn advance(&mut self, desk: &Desk, link: Link) -> Result<bool> {
        let Link { peer, is_p2p, .. } = link;
        let take = |channel| desk.mail.lock().arrived.remove(&(peer, channel));
        let port = match self.stages.get_mut(&link).expect("the link is being made") {
            Stage::New => return self.offer(desk, link).map(|stage| self.stages.insert(link, stage).is_some()),
            Stage::AwaitingTerms => {
                let Some(Offer::Handle(bytes)) = take(Channel::GpuTerms { is_p2p }) else { return Ok(false) };
                match (postcard::from_bytes(&bytes), take(Channel::GpuSegment { is_p2p })) {
                    (Ok(Terms::Net(handle)), _) => {
                        let pending = self.transport.connect(&self.setup(link), handle)?;
                        self.stages.insert(link, Stage::OverNet(pending));
                        desk.post(|mail| {
                            mail.to_send.push((peer, Channel::GpuAnswer { is_p2p }, Offer::Handle(Vec::new())))
                        });
                        // The peer may now block until this end has called `connect`, so nothing comes between.
                        return self.advance(desk, link).map(|_| true);
                    }
                    (Ok(Terms::Near { slot_bytes, name, handle }), Some(Offer::Segment(segment))) => {
                        let handle = handle.and_then(|handle| handle.try_into().ok()).map(IpcHandle);
                        let offer = near::Offer { slot_bytes, name, handle };
                        let port =
                            near::accept(&self.gpu, &self.commons, &self.settings_for(peer), peer, &*segment, &offer)?;
                        let answer = Offer::Handle(vec![port.shares_slots().into()]);
                        desk.post(|mail| mail.to_send.push((peer, Channel::GpuAnswer { is_p2p }, answer)));
                        port
                    }
                    _ => {
                        return Err(Error::new(ErrorKind::Remote, format_args!("the offer of rank {peer} is damaged")));
                    }
                }
            }
            stage @ Stage::AwaitingAnswer(_) => {
                let Some(Offer::Handle(answer)) = take(Channel::GpuAnswer { is_p2p }) else { return Ok(false) };
                let Stage::AwaitingAnswer(offered) = std::mem::replace(stage, Stage::New) else { unreachable!() };
                offered.finish(answer == [1], &self.commons)?
            }
            stage @ Stage::Listening(_) => {
                let Some(_) = take(Channel::GpuAnswer { is_p2p }) else { return Ok(false) };
                let Stage::Listening(pending) = std::mem::replace(stage, Stage::New) else { unreachable!() };
                *stage = Stage::OverNet(pending);
                return Ok(true);
            }
            Stage::OverNet(pending) => match pending.poll()? {
                Some(port) => port,
                None => return Ok(false),
            },
        };
        desk.relay.connect(link, port);
        Ok(self.stages.remove(&link).is_some())
    }

    fn offer(&self, desk: &Desk, link: Link) -> Result<Stage> {
        let (Link { peer, is_p2p, .. }, context) = (link, self.gpu.context());
        let segment = self.shares_memory[peer].then(|| context.os().memory.create_segment(near::segment_bytes()));
        let warn =
            |error: &_| context.log().warn(format_args!("no shared memory for rank {peer}'s GPU buffers: {error}"));
        let (stage, terms) = match segment.and_then(|segment| segment.inspect_err(warn).ok()) {
            Some(segment) => {
                let (offered, offer) =
                    near::offer(&self.gpu, &self.commons, &self.settings_for(peer), peer, &*segment)?;
                desk.post(|mail| mail.to_send.push((peer, Channel::GpuSegment { is_p2p }, Offer::Segment(segment))));
                let near::Offer { slot_bytes, name, handle } = offer;
                (
                    Stage::AwaitingAnswer(offered),
                    Terms::Near { slot_bytes, name, handle: handle.map(|handle| handle.0.into()) },
                )
            }
            None => {
                let (pending, handle) = self.transport.listen(&self.setup(link))?;
                (Stage::Listening(pending), Terms::Net(handle))
            }
        };
        let terms = Offer::Handle(postcard::to_allocvec(&terms).expect("terms can be written"));
        desk.post(|mail| mail.to_send.push((peer, Channel::GpuTerms { is_p2p }, terms)));
        Ok(stage)
    }

    fn settings_for(&self, peer: usize) -> Settings {
        let mut settings = self.settings;
        settings.maps_peers &= self.maps_peers[peer];
        settings
    }

    fn setup(&self, link: Link) -> Setup {
        let slot_bytes = self.p2p_slot_bytes[link.peer].filter(|_| link.is_p2p).unwrap_or(self.settings.slot_bytes);
        let mut setup = Setup::new(self.rank, link.peer, Protocol::Simple, slot_bytes);
        (setup.is_p2p, setup.ranks) = (link.is_p2p, Some(self.shares_memory.len()));
        setup
    }
}
