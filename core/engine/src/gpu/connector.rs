//! Making the ports of GPU connections. The receiver sends one message, which says how to reach it.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_control::{ConnectInfo, GpuSlots, PeerMessage};
use ringlab_fifo::Protocol;
use ringlab_gpu::{ConnectionId, Gpu, IpcHandle, ProcessResources, Settings, intra_node};
use ringlab_net::{GpuTransport, PendingPort, Setup, Traffic};

use super::queue::{GpuQueue, channel};

enum Stage {
    New,
    AwaitingConnectInfo,
    /// The sender has yet to map the segment, in which it says whether it could map the slots too.
    AwaitingSender(intra_node::PendingReceiver),
    /// Some plugins block in `accept`, so that is not called before the sender has come to `connect`.
    Listening(PendingPort),
    OverNet(PendingPort),
}

pub(super) struct Connector {
    pub(super) gpu: Gpu,
    settings: Settings,
    pub(super) transport: GpuTransport,
    resources: Arc<ProcessResources>,
    rank: usize,
    /// For each rank, whether a connection to it may lie in shared memory.
    shares_memory: Vec<bool>,
    /// For each rank, whether its GPU is near enough for the slots to be shared.
    maps_peers: Vec<bool>,
    /// For each rank, the size of the slots of sends and receives, where that is not the usual one.
    pub(super) p2p_slot_bytes: Vec<Option<usize>>,
    stages: BTreeMap<ConnectionId, Stage>,
    /// The hints of the current call. Each attempt to connect replaces them, so they wait until its connections stand.
    traffic: Option<Traffic>,
}

impl Connector {
    pub(super) fn new(
        gpu: Gpu,
        settings: Settings,
        transport: GpuTransport,
        resources: Arc<ProcessResources>,
        rank: usize,
        shares_memory: Vec<bool>,
        maps_peers: Vec<bool>,
    ) -> Self {
        let over_net = transport.p2p_slot_bytes();
        let p2p_slot_bytes = shares_memory.iter().map(|&is_near| over_net.filter(|_| !is_near)).collect();
        let (stages, traffic) = Default::default();
        Self { gpu, settings, transport, resources, rank, shares_memory, maps_peers, p2p_slot_bytes, stages, traffic }
    }

    /// Starts to make those of the connections that have no port.
    pub(super) fn connect(
        &mut self,
        queue: &GpuQueue,
        connections: impl Iterator<Item = ConnectionId>,
        traffic: Option<Traffic>,
    ) {
        for id in connections.filter(|&id| !queue.relay.is_connected(id)) {
            self.stages.entry(id).or_insert(if id.receives { Stage::New } else { Stage::AwaitingConnectInfo });
        }
        if !self.stages.is_empty() {
            self.publish(queue);
        }
        self.traffic = traffic;
        self.hint();
    }

    /// Moves every connection on, and says whether any moved.
    pub(super) fn poll(&mut self, queue: &GpuQueue) -> Result<bool> {
        let mut moved = false;
        for id in self.stages.keys().copied().collect::<Vec<_>>() {
            moved |= self.advance(queue, id)?;
        }
        if moved {
            self.publish(queue);
            self.hint();
        }
        Ok(moved)
    }

    /// What must not be freed while a stream waits. The process's resources may come to hold the result, so it must not
    /// hold them.
    pub(super) fn into_leftovers(self) -> impl Send {
        (self.stages, self.transport)
    }

    fn hint(&mut self) {
        if let Some(traffic) = self.traffic.take_if(|_| self.stages.is_empty()) {
            self.transport.hint(&traffic);
        }
    }

    fn publish(&self, queue: &GpuQueue) {
        queue.post(|pending| pending.connecting = self.stages.keys().copied().collect());
    }

    fn advance(&mut self, queue: &GpuQueue, id: ConnectionId) -> Result<bool> {
        let take =
            || queue.pending.lock().arrived.extract_if(.., |(its, _)| *its == id).next().map(|(_, message)| message);
        let port = match self.stages.get_mut(&id).expect("the connection is being made") {
            Stage::New => return self.listen(queue, id).map(|stage| self.stages.insert(id, stage).is_some()),
            Stage::AwaitingConnectInfo => match take() {
                None => return Ok(false),
                Some(PeerMessage::ConnectInfo(_, ConnectInfo::Net(handle))) => {
                    let pending = self.transport.connect(&self.setup(id), handle)?;
                    self.stages.insert(id, Stage::OverNet(pending));
                    queue.post(|pending| pending.to_send.push((id.peer, PeerMessage::Connecting(channel(id)))));
                    // The peer may now block until this end has called `connect`, so nothing comes between.
                    return self.advance(queue, id).map(|_| true);
                }
                Some(PeerMessage::ConnectInfo(
                    _,
                    ConnectInfo::Shm { segment: Some(segment), gpu_slots: Some(slots) },
                )) => {
                    let handle = slots.ipc_handle.and_then(|handle| handle.try_into().ok()).map(IpcHandle);
                    let info = intra_node::SlotsInfo { slot_bytes: slots.slot_bytes, name: slots.name, handle };
                    intra_node::connect(
                        &self.gpu,
                        &self.resources,
                        &self.settings_for(id.peer),
                        id.peer,
                        &*segment,
                        &info,
                    )?
                }
                Some(_) => {
                    return Err(Error::new(
                        ErrorKind::Remote,
                        format_args!("the offer of rank {} is damaged", id.peer),
                    ));
                }
            },
            Stage::AwaitingSender(receiver) => match receiver.poll(&self.resources)? {
                Some(port) => port,
                None => return Ok(false),
            },
            stage @ Stage::Listening(_) => {
                let Some(_) = take() else { return Ok(false) };
                let Stage::Listening(pending) = std::mem::replace(stage, Stage::New) else { unreachable!() };
                *stage = Stage::OverNet(pending);
                return Ok(true);
            }
            Stage::OverNet(pending) => match pending.poll()? {
                Some(port) => port,
                None => return Ok(false),
            },
        };
        queue.relay.connect(id, port);
        Ok(self.stages.remove(&id).is_some())
    }

    /// Opens a receiving end, and tells the sender how to reach it.
    fn listen(&self, queue: &GpuQueue, id: ConnectionId) -> Result<Stage> {
        let (peer, context) = (id.peer, self.gpu.context());
        let segment = self.shares_memory[peer].then(|| context.os().memory.create_segment(intra_node::segment_bytes()));
        let warn =
            |error: &_| context.log().warn(format_args!("no shared memory for rank {peer}'s GPU buffers: {error}"));
        let (stage, info) = match segment.and_then(|segment| segment.inspect_err(warn).ok()) {
            Some(segment) => {
                let (receiver, intra_node::SlotsInfo { slot_bytes, name, handle }) =
                    intra_node::listen(&self.gpu, &self.resources, &self.settings_for(peer), peer, &*segment)?;
                let slots = GpuSlots { slot_bytes, name, ipc_handle: handle.map(|handle| handle.0.into()) };
                (Stage::AwaitingSender(receiver), ConnectInfo::Shm { segment: Some(segment), gpu_slots: Some(slots) })
            }
            None => {
                let (pending, handle) = self.transport.listen(&self.setup(id))?;
                (Stage::Listening(pending), ConnectInfo::Net(handle))
            }
        };
        queue.post(|pending| pending.to_send.push((peer, PeerMessage::ConnectInfo(channel(id), info))));
        Ok(stage)
    }

    fn settings_for(&self, peer: usize) -> Settings {
        let mut settings = self.settings;
        settings.maps_peers &= self.maps_peers[peer];
        settings
    }

    fn setup(&self, id: ConnectionId) -> Setup {
        let slot_bytes = self.p2p_slot_bytes[id.peer].filter(|_| id.is_p2p).unwrap_or(self.settings.slot_bytes);
        let mut setup = Setup::new(self.rank, id.peer, Protocol::Simple, slot_bytes);
        (setup.is_p2p, setup.ranks) = (id.is_p2p, Some(self.shares_memory.len()));
        setup
    }
}
