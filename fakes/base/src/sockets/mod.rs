//! TCP and Unix stream sockets between the processes of a lab.
//!
//! The seed decides latencies, buffer sizes, short sends and receives, and whether a refusal shows at once. Loopback
//! and local addresses reach only the same node. Packets are never lost, and a frozen process's kernel goes on
//! accepting connections and bytes until its buffers are full.

mod listener;
mod network;
mod pipe;
mod stream;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use listener::FakeListener;
use network::{Network, NodeAddress, Path};
use parking_lot::Mutex;
use ringlab_base::os::{Address, Interface, Listener, Sockets, Stream, Watch};
use ringlab_fake_machine::{Call, Process};
use stream::FakeStream;

use crate::calls;
use crate::handle::{Handle, errno};

const RETRY_FIRST: Duration = Duration::from_micros(2);
/// The retry interval grows to about a second, so that a call that always fails reaches its deadline in few steps.
const RETRY_DOUBLINGS_MAX: u32 = 19;

/// One process's access to the lab's network.
#[derive(Clone)]
struct Kernel {
    process: Process,
    network: Arc<Mutex<Network>>,
    failures: Arc<AtomicU32>,
}

impl Kernel {
    /// Counts a call and applies the fault plan. After an injected `EAGAIN` or `EINTR` no event would wake the caller,
    /// so a failure sets an alarm.
    fn enter(&self, call: &Call) -> io::Result<()> {
        self.process.enter(call).map_err(|injected| {
            let doublings = (self.failures.fetch_add(1, Ordering::Relaxed) / 4).min(RETRY_DOUBLINGS_MAX);
            self.process.set_alarm(self.process.now() + RETRY_FIRST * (1 << doublings));
            injected.into()
        })
    }

    /// Runs the process again, after a call that did less than it could have.
    fn retry_soon(&self) {
        self.process.set_alarm(self.process.now() + RETRY_FIRST);
    }

    fn open(&self) -> io::Result<Handle> {
        self.enter(&calls::SOCKET)?;
        Ok(Handle::new(&self.process, "socket", &calls::CLOSE))
    }
}

pub(crate) struct FakeSockets {
    kernel: Kernel,
    interfaces: Mutex<Vec<Interface>>,
}

impl FakeSockets {
    pub(crate) fn new(process: &Process) -> Self {
        let kernel = Kernel { process: process.clone(), network: process.lab().shared(), failures: Arc::default() };
        let sockets = Self { kernel, interfaces: Mutex::default() };
        let interface = |name: &str, index, address: Ipv4Addr| Interface {
            name: name.to_owned(),
            index,
            address: address.into(),
            prefix_bits: 8,
        };
        let own = Ipv4Addr::from_bits(Ipv4Addr::new(10, 0, 0, 1).to_bits() + process.node() as u32);
        sockets.set_interfaces(vec![interface("lo", 1, Ipv4Addr::LOCALHOST), interface("eth0", 2, own)]);
        sockets.add_host(&format!("node{}", process.node()), vec![own.into()]);
        sockets.add_host("localhost", vec![Ipv4Addr::LOCALHOST.into()]);
        sockets
    }

    pub(crate) fn set_interfaces(&self, interfaces: Vec<Interface>) {
        let node = self.kernel.process.node();
        self.kernel.network.lock().owners.extend(interfaces.iter().map(|interface| (interface.address, node)));
        *self.interfaces.lock() = interfaces;
    }

    pub(crate) fn add_host(&self, name: &str, addresses: Vec<IpAddr>) {
        self.kernel.network.lock().hosts.insert(name.to_ascii_lowercase(), addresses);
    }

    fn is_own(&self, ip: IpAddr) -> bool {
        ip.is_loopback() || ip.is_unspecified() || self.interfaces.lock().iter().any(|own| own.address == ip)
    }

    fn route(&self, network: &Network, address: &Address) -> Option<(usize, Path)> {
        let here = self.kernel.process.node();
        match address {
            Address::Local(_) => Some((here, Path::Local)),
            Address::Tcp(to) if self.is_own(to.ip()) => Some((here, Path::Loopback)),
            Address::Tcp(to) => network.owners.get(&to.ip()).map(|&node| (node, Path::Wire)),
        }
    }
}

/// The kernel refuses a name that does not fit `sun_path`, and a link-local address that names no interface.
fn check(address: &Address) -> io::Result<()> {
    const NAME_BYTES_MAX: usize = 107;
    match address {
        Address::Local(name) if name.len() > NAME_BYTES_MAX => Err(errno(libc::EINVAL)),
        Address::Tcp(SocketAddr::V6(to)) if to.ip().is_unicast_link_local() && to.scope_id() == 0 => {
            Err(errno(libc::EINVAL))
        }
        _ => Ok(()),
    }
}

impl Sockets for FakeSockets {
    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        self.kernel.enter(&calls::GETIFADDRS)?;
        Ok(self.interfaces.lock().clone())
    }

    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        if let Ok(literal) = host.parse() {
            return Ok(vec![literal]);
        }
        self.kernel.enter(&calls::GETADDRINFO)?;
        let found = self.kernel.network.lock().hosts.get(&host.to_ascii_lowercase()).cloned();
        found.ok_or_else(|| io::Error::other("failed to lookup address information: Name or service not known"))
    }

    fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        let handle = self.kernel.open()?;
        self.kernel.enter(&calls::BIND)?;
        check(address)?;
        if matches!(address, Address::Tcp(at) if !self.is_own(at.ip())) {
            return Err(errno(libc::EADDRNOTAVAIL));
        }
        let mut network = self.kernel.network.lock();
        let address = network.bind(&self.kernel.process, address)?;
        self.kernel.enter(&calls::LISTEN)?;
        let descriptor =
            network.listen(self.kernel.process.rank(), NodeAddress::new(self.kernel.process.node(), &address));
        Ok(Box::new(FakeListener { kernel: self.kernel.clone(), handle, descriptor, address }))
    }

    fn connect(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        let Kernel { process, network, .. } = &self.kernel;
        let handle = self.kernel.open()?;
        self.kernel.enter(&calls::CONNECT)?;
        check(address)?;
        let mut network = network.lock();
        let descriptor = match self.route(&network, address) {
            None => network.refuse(process, Path::Wire, libc::EHOSTUNREACH),
            Some((node, path)) => network.connect(process, &NodeAddress::new(node, address), path),
        }?;
        Ok(Box::new(FakeStream::new(self.kernel.clone(), handle, descriptor)))
    }

    /// Never blocks, because virtual time stands still during a call. The time-out only sets an alarm.
    fn poll(&self, watches: &mut [Watch], timeout: Option<Duration>) -> io::Result<()> {
        let Kernel { process, network, .. } = &self.kernel;
        watches.iter_mut().for_each(|watch| watch.ready = false);
        match self.kernel.enter(&calls::POLL) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            other => other?,
        }
        let (mut network, now) = (network.lock(), process.now());
        for watch in watches {
            watch.ready = network.is_ready(process.rank(), watch, now).unwrap_or_else(|| {
                process.misuse(format_args!("polled descriptor {}, which it does not have open", watch.descriptor.0));
                true
            });
        }
        if let Some(time) = timeout.filter(|timeout| !timeout.is_zero()).and_then(|timeout| now.checked_add(timeout)) {
            process.set_alarm(time);
        }
        Ok(())
    }
}
