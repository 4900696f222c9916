//! The settings for one end of a connection, and the connect info that the receiver passes to the sender.

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::Protocol;
use serde::{Deserialize, Serialize};

use crate::seam::HANDLE_BYTES;

/// The encoded connect info that a receiver passes to its sender out of band. It is under 256 bytes long.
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
    /// Whether the connection serves only send and receive, and no collective. The default is no.
    pub is_p2p: bool,
    /// How many ranks the communicator has, for hints. The default is unknown.
    pub ranks: Option<usize>,
}

impl Setup {
    /// A connection between `rank`, which is this one, and `peer`.
    pub fn new(rank: usize, peer: usize, protocol: Protocol, capacity_bytes: usize) -> Self {
        Self { rank, peer, device: 0, protocol, capacity_bytes, is_p2p: false, ranks: None }
    }

    /// Adds the operation, the rank and the peer to an error. The message of a remote error also names the peer.
    pub(crate) fn blame(&self, operation: &str, error: Error) -> Error {
        let error = match error.kind() {
            ErrorKind::Remote => {
                Error::new(ErrorKind::Remote, format!("lost the connection to rank {}: {}", self.peer, error.cause()))
            }
            _ => error,
        };
        error.during(operation).on_rank(self.rank).with_peer(self.peer)
    }

    /// Describes the slots and the provider. Both ends of a connection must give the same description.
    pub(crate) fn slot_format(&self, buffer_kind: BufferKind, provider: &str) -> String {
        let slots = match buffer_kind {
            BufferKind::Host => self.protocol.name(),
            BufferKind::Gpu => "GPU",
        };
        format!("{slots} slots of {} bytes over {provider}", self.capacity_bytes)
    }
}

/// The kind of buffers that a connection serves.
#[derive(Clone, Copy)]
pub(crate) enum BufferKind {
    Host,
    Gpu,
}

/// The decoded contents of a [`Handle`].
#[derive(Serialize, Deserialize)]
pub(crate) struct ConnectInfo {
    pub(crate) slot_format: String,
    pub(crate) device: usize,
    /// The provider's handle, in pieces that are short enough for serde.
    pub(crate) handle: [[u8; 32]; HANDLE_BYTES / 32],
}

impl ConnectInfo {
    pub(crate) fn encode(&self) -> Handle {
        postcard::to_allocvec(self).expect("connect info can be encoded")
    }

    pub(crate) fn decode(setup: &Setup, bytes: &[u8]) -> Result<Self> {
        let damaged =
            |_| Error::new(ErrorKind::Internal, format_args!("the handle from rank {} is damaged", setup.peer));
        postcard::from_bytes(bytes).map_err(damaged).map_err(|error| setup.blame("net.connect", error))
    }
}
