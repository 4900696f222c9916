//! The FIFOs between this rank and its peers: in shared memory within a host, and behind the NET proxy between hosts.
//!
//! A connection is made when a call first needs it. The receiver chooses the transport, and sends the sender its half.

mod recv;
mod send;

use std::sync::Arc;

use ringlab_base::os::{Mapping, Segment};
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_control::Channel;
use ringlab_control::{Control, Wait};
use ringlab_fifo::Region;

pub(crate) use recv::RecvConnection;
pub(crate) use send::SendConnection;

use crate::network::Network;
use crate::settings::Settings;
use crate::signature::Disagreement;

/// Why a call cannot go on.
pub(crate) enum CallError {
    /// This rank's own failure.
    Own(Error),
    /// A connection failed, which is what a peer's death or failure looks like until the control plane says more.
    Connection { peer: usize, error: Error },
    /// A peer's message belongs to another call than this rank's.
    Disagreement(Disagreement),
}

/// Keeps the point-to-point transfers of one connection in order, and numbers them.
#[derive(Default)]
pub(crate) struct TransferOrder {
    pub(crate) started: u32,
    pub(crate) finished: u32,
}

impl TransferOrder {
    #[inline]
    pub(crate) fn is_next(&self, turn: u32) -> bool {
        self.finished.wrapping_add(1) == turn
    }
}

/// What it takes to make a connection.
struct Transports {
    context: Context,
    settings: Settings,
    network: Network,
}

impl Transports {
    fn map(&self, segment: &dyn Segment) -> Result<Region> {
        let needed = self.settings.layout.total_bytes();
        let mapped = self.context.os().memory.map(segment);
        let mapping: Arc<dyn Mapping> = mapped.map_err(|error| {
            let attempt = format!("mapping {needed} bytes of shared memory (NCCL_SHM_DISABLE=1 does without)");
            Error::system(attempt, error)
        })?;
        let bytes = mapping.bytes();
        if bytes.len() < needed {
            return Err(Error::new(
                ErrorKind::Internal,
                format_args!("a FIFO of {needed} bytes has only {}", bytes.len()),
            ));
        }
        // SAFETY: the mapping is kept alive with the region. Its segment was made, zeroed, for this one FIFO, and is
        // mapped once by the consumer's rank and once by the producer's.
        Ok(unsafe { Region::new(bytes.cast(), bytes.len(), mapping) })
    }
}

pub(crate) struct Connections {
    /// By [`key`]. Declared before the transports, so that they close before the network does.
    send_connections: Vec<Option<Box<SendConnection>>>,
    recv_connections: Vec<Option<Box<RecvConnection>>>,
    /// The keys of the connections that need polling: all but the finished ones in shared memory.
    polled_sends: Vec<usize>,
    polled_recvs: Vec<usize>,
    transports: Transports,
}

fn no_room(error: std::collections::TryReserveError) -> Error {
    Error::system("making a connection", error)
}

fn key(peer: usize, channel: Channel) -> usize {
    peer * 2 + usize::from(channel.is_p2p)
}

#[cold]
fn start_connection<T>(polled: &mut Vec<usize>, peer: usize, channel: Channel, new: fn(usize, Channel) -> T) -> Box<T> {
    polled.push(key(peer, channel));
    Box::new(new(peer, channel))
}

impl Connections {
    pub(crate) fn new(context: &Context, settings: Settings, network: Network, ranks: usize) -> Self {
        Self {
            send_connections: std::iter::repeat_with(|| None).take(ranks * 2).collect(),
            recv_connections: std::iter::repeat_with(|| None).take(ranks * 2).collect(),
            polled_sends: Vec::new(),
            polled_recvs: Vec::new(),
            transports: Transports { context: context.clone(), settings, network },
        }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.transports.context
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.transports.settings
    }

    pub(crate) fn network(&self) -> &Network {
        &self.transports.network
    }

    pub(crate) fn net_name(&self) -> &str {
        self.transports.network.name()
    }

    /// How many sends to a peer have been started, and how many receives from it.
    pub(crate) fn transfers_started(&self, peer: usize) -> (u32, u32) {
        let key = key(peer, Channel::P2P);
        (
            self.send_connections[key].as_ref().map_or(0, |connection| connection.transfers.started),
            self.recv_connections[key].as_ref().map_or(0, |connection| connection.transfers.started),
        )
    }

    /// The connection to `peer`, which starts to be made if it is new.
    #[inline]
    pub(crate) fn outgoing(&mut self, peer: usize, channel: Channel) -> &mut SendConnection {
        let make = || start_connection(&mut self.polled_sends, peer, channel, SendConnection::new);
        self.send_connections[key(peer, channel)].get_or_insert_with(make)
    }

    /// The connection from `peer`, which starts to be made if it is new.
    #[inline]
    pub(crate) fn incoming(&mut self, peer: usize, channel: Channel) -> &mut RecvConnection {
        let make = || start_connection(&mut self.polled_recvs, peer, channel, RecvConnection::new);
        self.recv_connections[key(peer, channel)].get_or_insert_with(make)
    }

    /// The two connections of a step, which must have been asked for before.
    #[inline]
    pub(crate) fn ends(
        &mut self,
        from: Option<usize>,
        to: Option<usize>,
        channel: Channel,
    ) -> (Option<&mut RecvConnection>, Option<&mut SendConnection>) {
        (
            from.and_then(|peer| self.recv_connections[key(peer, channel)].as_deref_mut()),
            to.and_then(|peer| self.send_connections[key(peer, channel)].as_deref_mut()),
        )
    }

    /// Moves new connections and proxies on, says whether anything moved, and notes whom they still wait for.
    #[inline]
    pub(crate) fn progress(&mut self, control: &mut Control, waits: &mut Vec<Wait>) -> Result<bool, CallError> {
        if self.are_all_shm() { Ok(false) } else { self.poll(control, waits) }
    }

    /// Whether every connection stands and lies in shared memory. Then none needs polling, nor to be told what to expect.
    #[inline]
    pub(crate) fn are_all_shm(&self) -> bool {
        self.polled_sends.is_empty() && self.polled_recvs.is_empty()
    }

    #[inline(never)]
    fn poll(&mut self, control: &mut Control, waits: &mut Vec<Wait>) -> Result<bool, CallError> {
        let (mut moved, mut has_settled) = (false, false);
        // Sends go first: a peer may be waiting for them, and nobody but this rank waits for its receives.
        for &key in &self.polled_sends {
            let outgoing = self.send_connections[key].as_mut().expect("a polled outgoing exists");
            if outgoing.is_busy() {
                moved |= outgoing.progress(&self.transports, control)?;
                has_settled |= outgoing.is_shm();
                waits.extend(outgoing.is_busy().then(|| outgoing.wait()));
            }
        }
        for &key in &self.polled_recvs {
            let incoming = self.recv_connections[key].as_mut().expect("a polled incoming exists");
            if incoming.is_busy() {
                moved |= incoming.progress(&self.transports, control)?;
                has_settled |= incoming.is_shm();
                waits.extend((!incoming.is_idle()).then(|| incoming.wait()));
            }
        }
        if has_settled {
            self.polled_sends
                .retain(|&key| self.send_connections[key].as_ref().is_some_and(|outgoing| !outgoing.is_shm()));
            self.polled_recvs
                .retain(|&key| self.recv_connections[key].as_ref().is_some_and(|incoming| !incoming.is_shm()));
        }
        Ok(moved)
    }

    /// Whether an end waits for word from the other, which comes over the control plane.
    pub(crate) fn is_connecting(&self) -> bool {
        self.polled_sends
            .iter()
            .filter_map(|&key| self.send_connections[key].as_ref())
            .any(|outgoing| outgoing.awaits_connect_info())
            || self
                .polled_recvs
                .iter()
                .filter_map(|&key| self.recv_connections[key].as_ref())
                .any(|incoming| incoming.awaits_sender())
    }

    /// Releases everything, whatever fails, and gives the first failure.
    pub(crate) fn close(self) -> Result<()> {
        let send_connections = self.send_connections.into_iter().flatten().map(|outgoing| outgoing.close());
        let recv_connections = self.recv_connections.into_iter().flatten().map(|incoming| incoming.close());
        send_connections.chain(recv_connections).fold(Ok(()), Result::and).and(self.transports.network.close())
    }
}
