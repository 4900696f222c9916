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
/// How long a full backlog is given to empty, on a clock that waits for nothing else. It doubles each time.
const REDIAL: Duration = Duration::from_millis(1);
const REDIAL_MAX: Duration = Duration::from_millis(250);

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

/// An attempt that has not ended.
pub(super) enum Dial {
    /// The listener was busy, and was given this long.
    Busy(Duration),
    /// A connection, with so many bytes of its cookie sent.
    Greeting(Box<dyn Stream>, usize),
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
    let connect = |pause: Duration| {
        let stream = attempt(&call, os.sockets.connect(&Address::Tcp(interface.route_to(address))))?;
        if stream.is_none() {
            os.clock.wake_at(os.clock.now() + pause);
        }
        Ok::<_, Error>(stream.map_or(Dial::Busy(pause), |stream| Dial::Greeting(stream, 0)))
    };
    let mut dial = match dials.remove(&cookie) {
        None => connect(REDIAL)?,
        Some(Dial::Busy(pause)) => connect(REDIAL_MAX.min(pause * 2))?,
        Some(greeting) => greeting,
    };
    while let Dial::Greeting(stream, sent_bytes) = &mut dial
        && *sent_bytes < cookie.len()
        && let Some(bytes) = attempt(&call, stream.send(&[IoSlice::new(&cookie[*sent_bytes..])]))?
    {
        *sent_bytes += bytes;
    }
    match dial {
        Dial::Greeting(stream, sent_bytes) if sent_bytes == cookie.len() => Ok(Some(stream)),
        unfinished => {
            dials.insert(cookie, unfinished);
            Ok(None)
        }
    }
}
