//! The FIFOs between this rank and its peers: in shared memory within a host, and behind the NET proxy between hosts.
//!
//! A connection is made when a call first needs it. The receiver chooses the transport, and offers the sender its half.

mod inlet;
mod outlet;

use std::sync::Arc;

use ringlab_base::os::{Mapping, Segment};
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_fifo::Region;
use serde::{Deserialize, Serialize};

pub(crate) use inlet::Inlet;
pub(crate) use outlet::Outlet;

use crate::control::{Control, Wait};
use crate::network::Network;
use crate::settings::Settings;
use crate::signature::Disagreement;

/// Collectives and point-to-point transfers have FIFOs of their own, so that neither can get in the other's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Channel {
    Collective,
    PointToPoint,
    /// The rest carry no data. They name what ranks tell each other while they make ports for GPU buffers.
    GpuTerms {
        is_p2p: bool,
    },
    GpuSegment {
        is_p2p: bool,
    },
    GpuAnswer {
        is_p2p: bool,
    },
    /// And how often the barriers of a rank's kernels have signalled the peer.
    GpuSignals,
    /// Where the ranks of a shrink meet.
    Shrink,
    /// A sender says that it has come to `connect`.
    Dialling {
        is_p2p: bool,
    },
}

impl Channel {
    /// Where the sender on this channel says that it has come to `connect`.
    fn dialling(self) -> Self {
        Self::Dialling { is_p2p: self == Self::PointToPoint }
    }
}

/// Why a call cannot go on.
pub(crate) enum Trouble {
    /// This rank's own failure.
    Own(Error),
    /// A connection failed, which is what a peer's death or failure looks like until the control plane says more.
    Connection {
        peer: usize,
        error: Error,
    },
    Disagreement(Disagreement),
}

/// Keeps the point-to-point transfers of one connection in order, and numbers them.
#[derive(Default)]
pub(crate) struct Turns {
    pub(crate) started: u32,
    pub(crate) finished: u32,
}

impl Turns {
    #[inline]
    pub(crate) fn is_next(&self, turn: u32) -> bool {
        self.finished.wrapping_add(1) == turn
    }
}

/// What it takes to make a connection.
struct Workshop {
    context: Context,
    settings: Settings,
    network: Network,
}

impl Workshop {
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
    /// By [`key`]. Declared before the workshop, so that they close before its network does.
    outlets: Vec<Option<Box<Outlet>>>,
    inlets: Vec<Option<Box<Inlet>>>,
    /// The keys of those that need polling: any but a finished one in shared memory.
    polled_outlets: Vec<usize>,
    polled_inlets: Vec<usize>,
    workshop: Workshop,
}

fn no_room(error: std::collections::TryReserveError) -> Error {
    Error::system("making a connection", error)
}

fn key(peer: usize, channel: Channel) -> usize {
    peer * 2 + usize::from(channel == Channel::PointToPoint)
}

#[cold]
fn enlist<T>(polled: &mut Vec<usize>, peer: usize, channel: Channel, new: fn(usize, Channel) -> T) -> Box<T> {
    polled.push(key(peer, channel));
    Box::new(new(peer, channel))
}

impl Connections {
    pub(crate) fn new(context: &Context, settings: Settings, network: Network, ranks: usize) -> Self {
        Self {
            outlets: std::iter::repeat_with(|| None).take(ranks * 2).collect(),
            inlets: std::iter::repeat_with(|| None).take(ranks * 2).collect(),
            polled_outlets: Vec::new(),
            polled_inlets: Vec::new(),
            workshop: Workshop { context: context.clone(), settings, network },
        }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.workshop.context
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.workshop.settings
    }

    pub(crate) fn network(&self) -> &Network {
        &self.workshop.network
    }

    pub(crate) fn net_name(&self) -> &str {
        self.workshop.network.name()
    }

    /// The connection to `peer`, which starts to be made if it is new.
    #[inline]
    pub(crate) fn outlet(&mut self, peer: usize, channel: Channel) -> &mut Outlet {
        let make = || enlist(&mut self.polled_outlets, peer, channel, Outlet::new);
        self.outlets[key(peer, channel)].get_or_insert_with(make)
    }

    /// The connection from `peer`, which starts to be made if it is new.
    #[inline]
    pub(crate) fn inlet(&mut self, peer: usize, channel: Channel) -> &mut Inlet {
        let make = || enlist(&mut self.polled_inlets, peer, channel, Inlet::new);
        self.inlets[key(peer, channel)].get_or_insert_with(make)
    }

    /// The two ends of a step, among those that have been asked for before.
    #[inline]
    pub(crate) fn ends(
        &mut self,
        from: Option<usize>,
        to: Option<usize>,
        channel: Channel,
    ) -> (Option<&mut Inlet>, Option<&mut Outlet>) {
        (
            from.and_then(|peer| self.inlets[key(peer, channel)].as_deref_mut()),
            to.and_then(|peer| self.outlets[key(peer, channel)].as_deref_mut()),
        )
    }

    /// Moves new connections and proxies on, says whether anything moved, and notes whom they still wait for.
    #[inline]
    pub(crate) fn progress(&mut self, control: &mut Control, waits: &mut Vec<Wait>) -> Result<bool, Trouble> {
        if self.are_all_in_memory() { Ok(false) } else { self.poll(control, waits) }
    }

    /// If so, none needs to be polled, nor to be told what to expect.
    #[inline]
    pub(crate) fn are_all_in_memory(&self) -> bool {
        self.polled_outlets.is_empty() && self.polled_inlets.is_empty()
    }

    #[inline(never)]
    fn poll(&mut self, control: &mut Control, waits: &mut Vec<Wait>) -> Result<bool, Trouble> {
        let (mut moved, mut has_settled) = (false, false);
        // Sends go first: a peer may be waiting for them, and nobody but this rank waits for its receives.
        for &key in &self.polled_outlets {
            let outlet = self.outlets[key].as_mut().expect("a polled outlet exists");
            if outlet.is_busy() {
                moved |= outlet.progress(&self.workshop, control)?;
                has_settled |= outlet.is_in_memory();
                waits.extend(outlet.is_busy().then(|| outlet.wait()));
            }
        }
        for &key in &self.polled_inlets {
            let inlet = self.inlets[key].as_mut().expect("a polled inlet exists");
            if inlet.is_busy() {
                moved |= inlet.progress(&self.workshop, control)?;
                has_settled |= inlet.is_in_memory();
                waits.extend((!inlet.is_idle()).then(|| inlet.wait()));
            }
        }
        if has_settled {
            self.polled_outlets.retain(|&key| self.outlets[key].as_ref().is_some_and(|outlet| !outlet.is_in_memory()));
            self.polled_inlets.retain(|&key| self.inlets[key].as_ref().is_some_and(|inlet| !inlet.is_in_memory()));
        }
        Ok(moved)
    }

    /// Whether an end waits for word from the other, which comes over the control plane.
    pub(crate) fn is_connecting(&self) -> bool {
        self.polled_outlets.iter().filter_map(|&key| self.outlets[key].as_ref()).any(|outlet| outlet.awaits_offer())
            || self.polled_inlets.iter().filter_map(|&key| self.inlets[key].as_ref()).any(|inlet| inlet.awaits_sender())
    }

    /// Releases everything, whatever fails, and gives the first failure.
    pub(crate) fn close(self) -> Result<()> {
        let outlets = self.outlets.into_iter().flatten().map(|outlet| outlet.close());
        let inlets = self.inlets.into_iter().flatten().map(|inlet| inlet.close());
        outlets.chain(inlets).fold(Ok(()), Result::and).and(self.workshop.network.close())
    }
}
