//! Ports that stay free until a rank listens on them.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// These ports lie below Linux's default ephemeral range, and below torchrun's 29400 and 29500.
const PORTS: RangeInclusive<u16> = 20_000..=29_399;

/// A loopback port that no other run takes while this value lives.
///
/// Holding the port itself would keep the ranks from binding it. So runs agree through an abstract socket name, which
/// belongs to the same network namespace as the port and goes with its process.
pub(crate) struct ReservedPort {
    pub(crate) number: u16,
    _claim: UnixDatagram,
}

impl ReservedPort {
    /// Tries each port once, beginning at a place that `seed` picks.
    pub(crate) fn reserve(seed: u16) -> io::Result<Self> {
        let mut found = Err(io::ErrorKind::AddrInUse.into());
        for number in PORTS.cycle().skip(usize::from(seed) % PORTS.len()).take(PORTS.len()) {
            found = Self::claim(number);
            if !found.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse) {
                break;
            }
        }
        found
    }

    fn claim(number: u16) -> io::Result<Self> {
        let claim = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("ringlab-port-{number}"))?)?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        Ok(Self { number, _claim: claim })
    }
}
