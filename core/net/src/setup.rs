//! What one end of a connection is told, and what the receiver tells the sender.

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::{Layout, Protocol};
use serde::{Deserialize, Serialize};

use crate::seam::ListenHandle;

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
    /// The protocol of every message.
    pub protocol: Protocol,
    /// The most payload bytes in one message.
    pub capacity_bytes: usize,
    /// Whether it serves only send and receive, and no collective. The default is no.
    pub is_p2p: bool,
}

impl Setup {
    /// A connection between `rank`, which is this one, and `peer`.
    pub fn new(rank: usize, peer: usize, protocol: Protocol, capacity_bytes: usize) -> Self {
        Self { rank, peer, device: 0, protocol, capacity_bytes, is_p2p: false }
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout::single(self.protocol, self.capacity_bytes)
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

    fn terms(&self, provider: &str) -> String {
        format!("{} slots of {} bytes over {provider}", self.protocol, self.capacity_bytes)
    }
}

/// What a [`Handle`] holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Offer {
    terms: String,
    handle: Vec<u8>,
}

impl Offer {
    pub(crate) fn write(setup: &Setup, provider: &str, handle: &ListenHandle) -> Handle {
        let offer = Self { terms: setup.terms(provider), handle: handle.to_vec() };
        postcard::to_allocvec(&offer).expect("an offer can be written")
    }

    /// The provider's handle, if the receiver wants the same connection as this sender.
    pub(crate) fn read(setup: &Setup, provider: &str, bytes: &[u8]) -> Result<ListenHandle> {
        let Setup { rank, peer, .. } = setup;
        let damaged = || Error::new(ErrorKind::Internal, format_args!("the handle from rank {peer} is damaged"));
        let offer: Self = postcard::from_bytes(bytes).map_err(|_| damaged())?;
        let terms = setup.terms(provider);
        if offer.terms != terms {
            let cause = format!("rank {rank} sends {terms}, but rank {peer} receives {}", offer.terms);
            return Err(Error::new(ErrorKind::InvalidUsage, cause));
        }
        offer.handle.try_into().map_err(|_| damaged())
    }
}
