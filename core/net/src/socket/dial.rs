//! The handle, and the sender's way from it to a connection.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::time::Duration;

use ringlab_base::os::{Address, Interface, Os, Stream};
use ringlab_base::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::attempt;
use crate::seam::ListenHandle;

const MAGIC: [u8; 8] = *b"ringsck1";
/// How long a full backlog is given to empty, on a clock that waits for nothing else.
const REDIAL: Duration = Duration::from_millis(1);

/// The random bytes by which a listener knows its sender.
pub(super) type Cookie = [u8; 16];

#[derive(Serialize, Deserialize)]
struct Invitation {
    magic: [u8; 8],
    cookie: Cookie,
    address: SocketAddr,
}

pub(super) fn write_handle(handle: &mut ListenHandle, address: SocketAddr, cookie: Cookie) {
    handle.fill(0);
    postcard::to_slice(&Invitation { magic: MAGIC, cookie, address }, handle).expect("an invitation fits a handle");
}

/// A connection with part of its cookie sent.
pub(super) struct Dial {
    stream: Box<dyn Stream>,
    sent_bytes: usize,
}

/// Gives the stream once the whole cookie has left. Until then the attempt is kept in `dials`.
pub(super) fn advance(
    os: &Os,
    interface: &Interface,
    handle: &ListenHandle,
    dials: &mut BTreeMap<Cookie, Dial>,
) -> Result<Option<Box<dyn Stream>>> {
    let Ok(Invitation { magic: MAGIC, cookie, address }) = postcard::from_bytes(handle) else {
        return Err(Error::new(ErrorKind::InvalidUsage, "the handle was not made by the Socket provider"));
    };
    let call = format!("connecting to {address}");
    let mut dial = match dials.remove(&cookie) {
        Some(dial) => dial,
        None => match attempt(&call, os.sockets.connect(&Address::Tcp(interface.route_to(address))))? {
            Some(stream) => Dial { stream, sent_bytes: 0 },
            None => {
                os.clock.wake_at(os.clock.now() + REDIAL);
                return Ok(None);
            }
        },
    };
    while dial.sent_bytes < cookie.len() {
        let Some(bytes) = attempt(&call, dial.stream.send(&[IoSlice::new(&cookie[dial.sent_bytes..])]))? else {
            dials.insert(cookie, dial);
            return Ok(None);
        };
        dial.sent_bytes += bytes;
    }
    Ok(Some(dial.stream))
}
