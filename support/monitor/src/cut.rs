//! Cuts the link between two pretend hosts: their sockets stay open, and nothing more passes.
//!
//! Each host gets a loopback address of its own, so the side that dials knows where a connection leads. That side stops
//! both sending and receiving.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::os::{Address, Descriptor, Interface, Listener, Os, Segment, Sockets, Stream, Watch};
use ringlab_findings::{Notice, Settings};

use crate::process::Process;

/// Whether the link to each host has been cut.
static IS_CUT: [AtomicBool; 256] = [const { AtomicBool::new(false) }; 256];
/// The descriptor of each connection that this process has dialled, with its host.
static DIALLED: Mutex<Vec<(Descriptor, u8)>> = Mutex::new(Vec::new());

/// The same operating system, with sockets that obey the launcher's cuts if it has planned any.
pub fn cutting_links(os: Os) -> Os {
    let settings = &Process::get().settings;
    if settings.cuts.is_empty() {
        return os;
    }
    cut_where(settings, |from| from.is_none());
    Os { sockets: Arc::new(CutSockets { real: os.sockets.clone(), node: settings.node }), ..os }
}

/// Counts a use of a function, and cuts the links that are due.
pub(crate) fn count(settings: &Settings, function: &'static str) {
    static USES: Mutex<std::collections::BTreeMap<&str, u64>> = Mutex::new(std::collections::BTreeMap::new());
    let nth = *USES.lock().entry(function).and_modify(|uses| *uses += 1).or_insert(1);
    cut_where(settings, |from| from.is_some_and(|from| (from.0.as_str(), from.1) == (function, nth)));
}

fn cut_where(settings: &Settings, is_due: impl Fn(Option<&(String, u64)>) -> bool) {
    for cut in settings.cuts.iter().filter(|cut| cut.nodes.contains(&settings.node) && is_due(cut.from.as_ref())) {
        cut.nodes
            .iter()
            .filter(|&&node| node != settings.node)
            .for_each(|&node| IS_CUT[usize::from(node)].store(true, Relaxed));
        Notice::Fired(cut.to_string()).send();
    }
}

fn is_cut(node: u8) -> bool {
    IS_CUT[usize::from(node)].load(Relaxed)
}

struct CutSockets {
    real: Arc<dyn Sockets>,
    node: u8,
}

impl Sockets for CutSockets {
    fn interfaces(&self) -> io::Result<Vec<Interface>> {
        let mut all = self.real.interfaces()?;
        all.retain(|interface| interface.address == Ipv4Addr::LOCALHOST);
        all.iter_mut().for_each(|interface| interface.address = Ipv4Addr::new(127, 0, self.node, 1).into());
        Ok(all)
    }

    fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self.real.resolve(host)
    }

    fn listen(&self, address: &Address) -> io::Result<Box<dyn Listener>> {
        self.real.listen(address)
    }

    fn connect(&self, address: &Address) -> io::Result<Box<dyn Stream>> {
        let real = self.real.connect(address)?;
        let Address::Tcp(std::net::SocketAddr::V4(address)) = address else { return Ok(real) };
        let node = address.ip().octets()[2];
        DIALLED.lock().push((real.descriptor(), node));
        Ok(Box::new(CutStream { real, node }))
    }

    fn poll(&self, watches: &mut [Watch], timeout: Option<Duration>) -> io::Result<()> {
        let cut: Vec<_> =
            DIALLED.lock().iter().filter(|(_, node)| is_cut(*node)).map(|(descriptor, _)| *descriptor).collect();
        let mut working: Vec<_> = watches.iter().filter(|watch| !cut.contains(&watch.descriptor)).copied().collect();
        self.real.poll(&mut working, timeout)?;
        let mut polled = working.into_iter();
        watches
            .iter_mut()
            .for_each(|it| it.ready = !cut.contains(&it.descriptor) && polled.next().is_some_and(|it| it.ready));
        Ok(())
    }
}

struct CutStream {
    real: Box<dyn Stream>,
    node: u8,
}

impl CutStream {
    fn check(&self) -> io::Result<()> {
        if is_cut(self.node) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
    }
}

impl Stream for CutStream {
    fn send(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.check().and_then(|()| self.real.send(parts))
    }

    fn send_with_segment(&mut self, bytes: &[u8], segment: &dyn Segment) -> io::Result<usize> {
        self.check().and_then(|()| self.real.send_with_segment(bytes, segment))
    }

    fn recv(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.check().and_then(|()| self.real.recv(buffer))
    }

    fn take_segment(&mut self) -> Option<Box<dyn Segment>> {
        self.real.take_segment()
    }

    fn descriptor(&self) -> Descriptor {
        self.real.descriptor()
    }
}

impl Drop for CutStream {
    fn drop(&mut self) {
        DIALLED.lock().retain(|(descriptor, _)| *descriptor != self.real.descriptor());
    }
}
