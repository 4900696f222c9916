//! Which network interfaces to use, as `NCCL_SOCKET_IFNAME` and `NCCL_SOCKET_FAMILY` say.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use crate::os::Interface;
use crate::params::Param;
use crate::{Context, Error, ErrorKind, Result};

pub(crate) const IFNAME: Param = Param::text(
    "NCCL_SOCKET_IFNAME",
    "Prefixes of the interfaces to use; a leading ^ inverts, and = asks for whole names",
);
pub(crate) const FAMILY: Param = Param::text("NCCL_SOCKET_FAMILY", "AF_INET or AF_INET6, to use only that family");

/// Without a setting, the first of these filters that leaves an interface decides.
const PREFERRED: &str = "ib";
const FALLBACKS: [&str; 4] = ["^docker,lo,virbr", "docker", "lo", "virbr"];

/// A list of names in the syntax of `NCCL_SOCKET_IFNAME` and `NCCL_IB_HCA`: `[^][=]name[:port][,name[:port]]...`.
#[derive(Clone, Copy, Debug)]
pub struct NameFilter<'a> {
    inverted: bool,
    exact: bool,
    names: &'a str,
}

impl<'a> NameFilter<'a> {
    /// Reads a list. An empty one lets everything through.
    pub fn new(text: &'a str) -> Self {
        let flag = |text: &'a str, sign| text.strip_prefix(sign).map_or((false, text), |rest| (true, rest));
        let (inverted, text) = flag(text.trim(), '^');
        let (exact, names) = flag(text, '=');
        Self { inverted, exact, names }
    }

    /// Whether the filter lets this name through. A `:port` after an entry is ignored.
    pub fn allows(&self, name: &str) -> bool {
        self.decide(name, |_| true)
    }

    /// Whether the filter lets one port of a NIC through. An entry with no port, or with -1, stands for all.
    pub fn allows_port(&self, name: &str, port: &str) -> bool {
        self.decide(name, |listed| ["", "-1", port].contains(&listed))
    }

    fn decide(&self, name: &str, is_port: impl Fn(&str) -> bool) -> bool {
        let entries = self.names.split(',').map(|entry| {
            let mut fields = entry.split(':').map(str::trim);
            (fields.next().unwrap_or_default(), fields.next().unwrap_or_default())
        });
        let mut entries = entries.filter(|(entry, _)| !entry.is_empty()).peekable();
        let is_name = |entry| if self.exact { name == entry } else { name.starts_with(entry) };
        entries.peek().is_none() || entries.any(|(entry, port)| is_name(entry) && is_port(port)) != self.inverted
    }
}

impl Interface {
    /// This interface's address with a port.
    pub fn with_port(&self, port: u16) -> SocketAddr {
        self.route_to(SocketAddr::new(self.address, port))
    }

    /// The address with which to connect to `peer` from this interface: a link-local IPv6 address means something only
    /// on one interface.
    pub fn route_to(&self, peer: SocketAddr) -> SocketAddr {
        match peer.ip() {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => SocketAddrV6::new(ip, peer.port(), 0, self.index).into(),
            _ => peer,
        }
    }

    fn shares_subnet(&self, other: IpAddr) -> bool {
        let common_bits = match (self.address, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            (IpAddr::V6(own), IpAddr::V6(other)) => (own.to_bits() ^ other.to_bits()).leading_zeros(),
            _ => return false,
        };
        common_bits >= self.prefix_bits.into()
    }
}

/// The interfaces to use, best first, with one address each. There is at least one.
///
/// `towards` is an address that must be reached, such as the bootstrap root's. It matters only where
/// `NCCL_SOCKET_IFNAME` is unset: a job whose root is on loopback stays there, and otherwise its subnet is preferred.
pub fn choose(context: &Context, towards: Option<IpAddr>) -> Result<Vec<Interface>> {
    let all = candidates(context)?;
    let keep = |test: &dyn Fn(&Interface) -> bool| {
        let mut kept: Vec<Interface> = Vec::new();
        for interface in all.iter().filter(|interface| test(interface)) {
            if kept.iter().all(|earlier| earlier.name != interface.name) {
                kept.push(interface.clone());
            }
        }
        (!kept.is_empty()).then_some(kept)
    };
    let named = |list: &str| keep(&|interface| NameFilter::new(list).allows(&interface.name));
    let near = |address: Option<IpAddr>| keep(&|interface| address.is_some_and(|to| interface.shares_subnet(to)));

    if let Some(list) = context.text(&IFNAME) {
        return named(&list).ok_or_else(|| {
            let found: Vec<_> = all.iter().map(|found| format!("{} ({})", found.name, found.address)).collect();
            let cause =
                format!("{}={list} matches no running interface; there are: {}", IFNAME.name(), found.join(", "));
            Error::new(ErrorKind::InvalidUsage, cause)
        });
    }
    near(towards.filter(IpAddr::is_loopback))
        .or_else(|| named(PREFERRED))
        .or_else(|| near(towards))
        .or_else(|| FALLBACKS.into_iter().find_map(named))
        .ok_or_else(|| Error::new(ErrorKind::System, "no network interface is running, not even loopback"))
}

/// The addresses of the allowed family: IPv4 first, and link-local IPv6 last.
fn candidates(context: &Context) -> Result<Vec<Interface>> {
    let allowed: fn(&IpAddr) -> bool = match context.text(&FAMILY).map(|name| name.to_ascii_uppercase()).as_deref() {
        None => |_| true,
        Some("AF_INET") => IpAddr::is_ipv4,
        Some("AF_INET6") => IpAddr::is_ipv6,
        Some(other) => {
            let cause = format!("{}={other} is neither AF_INET nor AF_INET6", FAMILY.name());
            return Err(Error::new(ErrorKind::InvalidUsage, cause));
        }
    };
    let mut all = context.os().sockets.interfaces().map_err(|error| Error::system("listing interfaces", error))?;
    all.retain(|interface| allowed(&interface.address));
    all.sort_by_key(|interface| match interface.address {
        IpAddr::V4(_) => None,
        IpAddr::V6(address) => Some(address.is_unicast_link_local()),
    });
    Ok(all)
}
