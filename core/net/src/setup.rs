//! What one end of a connection is told, and what the receiver tells the sender.

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::Protocol;
use serde::{Deserialize, Serialize};

use crate::seam::HANDLE_BYTES;

/// What a receiver gives its sender, out of band: under 256 bytes.
pub type Handle = Vec<u8>;

/// One end of a one-way connection. Both ends must agree on the protocol and the capacity.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setup {
    /// This rank.
    pub rank: usize,
    /// The rank at the other end.
    pub peer: usize,
    /// The provider's device that this end uses. The default is 0.
    pub device: usize,
    /// The protocol of every message. GPU buffers ignore it.
    pub protocol: Protocol,
    /// The most payload bytes in one message.
    pub capacity_bytes: usize,
    /// Whether it serves only send and receive, and no collective. The default is no.
    pub is_p2p: bool,
    /// How many ranks the communicator has, for hints. The default is unknown.
    pub ranks: Option<usize>,
}

impl Setup {
    /// A connection between `rank`, which is this one, and `peer`.
    pub fn new(rank: usize, peer: usize, protocol: Protocol, capacity_bytes: usize) -> Self {
        Self { rank, peer, device: 0, protocol, capacity_bytes, is_p2p: false, ranks: None }
    }

    /// Says whom and what an error concerns. A remote one is blamed on the peer by name.
    pub(crate) fn blame(&self, operation: &str, error: Error) -> Error {
        let error = match error.kind() {
            ErrorKind::Remote => {
                Error::new(ErrorKind::Remote, format!("lost the connection to rank {}: {}", self.peer, error.cause()))
            }
            _ => error,
        };
        error.during(operation).on_rank(self.rank).with_peer(self.peer)
    }

    /// What both ends must agree on.
    pub(crate) fn terms(&self, cargo: Cargo, provider: &str) -> String {
        let slots = match cargo {
            Cargo::Host => self.protocol.name(),
            Cargo::Gpu => "GPU",
        };
        format!("{slots} slots of {} bytes over {provider}", self.capacity_bytes)
    }
}

/// The buffers that a connection serves.
#[derive(Clone, Copy)]
pub(crate) enum Cargo {
    Host,
    Gpu,
}

/// What a [`Handle`] holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) terms: String,
    pub(crate) device: usize,
    /// The provider's handle, in pieces that are short enough for serde.
    pub(crate) handle: [[u8; 32]; HANDLE_BYTES / 32],
}

impl Offer {
    pub(crate) fn write(&self) -> Handle {
        postcard::to_allocvec(self).expect("an offer can be written")
    }

    pub(crate) fn read(setup: &Setup, bytes: &[u8]) -> Result<Self> {
        let damaged =
            |_| Error::new(ErrorKind::Internal, format_args!("the handle from rank {} is damaged", setup.peer));
        postcard::from_bytes(bytes).map_err(damaged).map_err(|error| setup.blame("net.connect", error))
    }
}
