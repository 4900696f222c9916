//! The unique id: where a communicator's ranks meet, and the secret that lets them in.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ringlab_base::{Context, Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::secret::{SECRET_BYTES, Secret};
use crate::settings::{COMM_ID, SECRET};

/// The last byte is the version of everything that ranks say to each other.
pub(crate) const MAGIC: [u8; 8] = *b"ringlab\x03";

/// The bytes that one process makes and every rank of a new communicator is given. They hold the job's secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct UniqueId([u8; Self::BYTES]);

impl UniqueId {
    /// The size of `ncclUniqueId`.
    pub const BYTES: usize = 128;

    /// An id that came from another process. It is checked when it is used.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self(bytes)
    }

    /// The bytes to pass to the other processes.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        self.0
    }

    /// Reads the id, and refuses one that is damaged.
    pub fn rendezvous(&self) -> Result<Rendezvous> {
        let decoded = self.0.strip_prefix(&MAGIC).and_then(|body| postcard::from_bytes(body).ok());
        let cause = "the unique id was not made by this version of ringlab, or did not arrive whole";
        decoded.ok_or_else(|| Error::new(ErrorKind::InvalidArgument, cause))
    }
}

impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("UniqueId(..)")
    }
}

/// What an id holds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Rendezvous {
    /// Where the root listens.
    pub address: SocketAddr,
    /// The job's secret.
    pub secret: [u8; SECRET_BYTES],
    /// Whether the address was agreed beforehand. Nobody listens there until rank 0 arrives.
    pub prearranged: bool,
}

impl Rendezvous {
    /// The root place that `NCCL_COMM_ID` names, if it is set.
    pub(crate) fn from_settings(context: &Context) -> Result<Option<Self>> {
        let Some(text) = context.text(&COMM_ID) else { return Ok(None) };
        let address = resolve(context, &text)?;
        let phrase = context.text(&SECRET);
        if phrase.is_none() && !address.ip().is_loopback() {
            let (id, secret) = (COMM_ID.name(), SECRET.name());
            context.log().warn(format_args!("{id} is set and {secret} is not: whoever reaches {address} can join"));
        }
        Ok(Some(Self { address, secret: Secret::from_phrase(&phrase.unwrap_or_default()).0, prearranged: true }))
    }

    /// The id that holds this.
    pub fn id(&self) -> UniqueId {
        let mut bytes = [0; UniqueId::BYTES];
        let (magic, body) = bytes.split_at_mut(MAGIC.len());
        magic.copy_from_slice(&MAGIC);
        postcard::to_slice(self, body).expect("an address and a secret fit an id");
        UniqueId(bytes)
    }
}

/// Reads `IPV4:PORT`, `[IPV6]:PORT` or `HOST:PORT`.
fn resolve(context: &Context, text: &str) -> Result<SocketAddr> {
    let invalid =
        |why: &dyn fmt::Display| Error::new(ErrorKind::InvalidUsage, format_args!("{}={text}: {why}", COMM_ID.name()));
    let (host, port) = text.rsplit_once(':').ok_or_else(|| invalid(&"write HOST:PORT or [IPV6]:PORT"))?;
    let port: std::num::NonZeroU16 = port.parse().map_err(|_| invalid(&"the port must be from 1 to 65535"))?;
    // The interface after a % is that of the writer's host. Each rank uses its own.
    let host = host.trim_matches(['[', ']']).split('%').next().unwrap_or_default();
    let ip = match host.parse::<IpAddr>() {
        Ok(ip) => ip,
        Err(_) => {
            let found = context.os().sockets.resolve(host).map_err(|error| invalid(&error))?;
            found.into_iter().min_by_key(IpAddr::is_ipv6).ok_or_else(|| invalid(&"the host has no address"))?
        }
    };
    Ok(SocketAddr::new(ip, port.get()))
}
