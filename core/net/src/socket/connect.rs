//! The socket provider's listen handle, and the sender's steps from that handle to a connection.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::time::Duration;

use ringlab_base::os::{Address, Interface, Os, Stream};
use ringlab_base::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::attempt;
use crate::seam::ListenHandle;

const MAGIC: [u8; 8] = *b"ringsck2";
/// The first delay for a full backlog to empty, on a clock that waits for nothing else. The delay doubles with each
/// retry.
const RETRY_DELAY: Duration = Duration::from_millis(1);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(250);

/// The random bytes by which a listener recognises its sender.
pub(super) type Cookie = [u8; 16];

#[derive(Serialize, Deserialize)]
struct SocketHandle {
    magic: [u8; 8],
    cookie: Cookie,
    address: SocketAddr,
}

pub(super) fn write_handle(handle: &mut ListenHandle, address: SocketAddr, cookie: Cookie) {
    handle.fill(0);
    postcard::to_slice(&SocketHandle { magic: MAGIC, cookie, address }, handle)
        .expect("a socket handle fits a listen handle");
}

/// The state of an unfinished attempt to connect.
pub(super) enum ConnectState {
    /// The listener's backlog was full, and the retry was delayed by this long.
    Busy(Duration),
    /// The socket is open, and this many bytes of the cookie have been sent.
    SendingCookie(Box<dyn Stream>, usize),
}

/// Returns the stream once the listener has answered the cookie. Until then the attempt is kept in `attempts`.
///
/// A listener takes a connection that breaks before that for a stranger's, so only the sender can report the loss.
pub(super) fn advance(
    os: &Os,
    interface: &Interface,
    handle: &ListenHandle,
    attempts: &mut BTreeMap<Cookie, ConnectState>,
) -> Result<Option<Box<dyn Stream>>> {
    let Ok(SocketHandle { magic: MAGIC, cookie, address }) = postcard::from_bytes(handle) else {
        return Err(Error::new(ErrorKind::InvalidUsage, "the handle was not made by the Socket provider"));
    };
    let call = format!("connecting to {address}");
    let connect = |pause: Duration| {
        let stream = attempt(&call, os.sockets.connect(&Address::Tcp(interface.route_to(address))))?;
        if stream.is_none() {
            os.clock.wake_at(os.clock.now() + pause);
        }
        Ok::<_, Error>(stream.map_or(ConnectState::Busy(pause), |stream| ConnectState::SendingCookie(stream, 0)))
    };
    let mut state = match attempts.remove(&cookie) {
        None => connect(RETRY_DELAY)?,
        Some(ConnectState::Busy(pause)) => connect(RETRY_DELAY_MAX.min(pause * 2))?,
        Some(sending) => sending,
    };
    while let ConnectState::SendingCookie(stream, sent_bytes) = &mut state
        && *sent_bytes < cookie.len()
        && let Some(bytes) = attempt(&call, stream.send(&[IoSlice::new(&cookie[*sent_bytes..])]))?
    {
        *sent_bytes += bytes;
    }
    let answer_bytes = match &mut state {
        ConnectState::SendingCookie(stream, sent_bytes) if *sent_bytes == cookie.len() => {
            attempt(&call, stream.recv(&mut [0]))?
        }
        _ => None,
    };
    match state {
        _ if answer_bytes == Some(0) => {
            Err(Error::new(ErrorKind::Remote, format_args!("{call}: the listener hung up")))
        }
        ConnectState::SendingCookie(stream, _) if answer_bytes.is_some() => Ok(Some(stream)),
        unfinished => {
            attempts.insert(cookie, unfinished);
            Ok(None)
        }
    }
}
