//! The two ends of a connection, until the provider has made it.

use std::sync::Arc;

use ringlab_base::{Error, ErrorKind, Result};

use crate::link::Link;
use crate::seam::{DeviceHandle, HANDLE_BYTES, ListenComm, ListenHandle, Offload, RecvComm, SendComm};
use crate::setup::{Cargo, Offer};
use crate::transport::Shared;
use crate::{Handle, Path, Setup};

pub(crate) struct Listener {
    pub(crate) setup: Setup,
    comm: Option<Box<dyn ListenComm>>,
    /// Boxed, because a plugin may remember where it lies.
    offload: Option<Box<DeviceHandle>>,
    transport: Arc<Shared>,
}

impl Listener {
    pub(crate) fn start(transport: &Arc<Shared>, setup: &Setup, cargo: Cargo) -> Result<(Self, Handle)> {
        let mut handle = [0; HANDLE_BYTES];
        let comm = transport.check(setup, cargo).and_then(|()| transport.net().listen(setup.device, &mut handle));
        let comm = Some(comm.map_err(|error| setup.blame("net.listen", error))?);
        let offload = (transport.devices[setup.device].offload == Offload::UNPACK).then(|| {
            transport.take(Path::Offload);
            Box::new(DeviceHandle { offload: Offload::UNPACK, ..DeviceHandle::default() })
        });
        let listener = Self { setup: setup.clone(), comm, offload, transport: transport.clone() };
        let handle = std::array::from_fn(|piece| handle.as_chunks().0[piece]);
        Ok((listener, Offer { terms: setup.terms(cargo, &transport.name), device: setup.device, handle }.write()))
    }

    pub(crate) fn poll(&mut self) -> Result<Option<Link<dyn RecvComm>>> {
        self.transport.hint_at_connect(&self.setup);
        let accepted = self.comm.as_mut().expect("a connection is made once").accept(self.offload.as_deref_mut());
        let Some(comm) = accepted.map_err(|error| self.setup.blame("net.accept", error))? else { return Ok(None) };
        let mut link = Link::new(&self.transport, &self.setup, comm);
        link.offload = self.offload.take();
        self.stop().map(|()| Some(link))
    }

    fn stop(&mut self) -> Result<()> {
        self.comm.take().map_or(Ok(()), |comm| comm.close().map_err(|error| self.setup.blame("net.closeListen", error)))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let outcome = self.stop();
        self.transport.warn_if_failed(outcome);
    }
}

pub(crate) struct Dialler {
    pub(crate) setup: Setup,
    /// Boxed, because a plugin may remember where it lies.
    handle: Option<Box<ListenHandle>>,
    transport: Arc<Shared>,
}

impl Dialler {
    pub(crate) fn start(transport: &Arc<Shared>, setup: &Setup, cargo: Cargo, offer: Offer) -> Result<Self> {
        let (Setup { rank, peer, .. }, terms) = (setup, setup.terms(cargo, &transport.name));
        transport.check(setup, cargo).map_err(|error| setup.blame("net.connect", error))?;
        if offer.terms != terms {
            let cause = format!("rank {rank} sends {terms}, but rank {peer} receives {}", offer.terms);
            return Err(setup.blame("net.connect", Error::new(ErrorKind::InvalidUsage, cause)));
        }
        let handle = Some(Box::new(std::array::from_fn(|byte| offer.handle.as_flattened()[byte])));
        Ok(Self { setup: setup.clone(), handle, transport: transport.clone() })
    }

    pub(crate) fn poll(&mut self) -> Result<Option<Link<dyn SendComm>>> {
        self.transport.hint_at_connect(&self.setup);
        let handle = self.handle.as_mut().expect("a connection is made once");
        let connected = self.transport.net().connect(self.setup.device, handle, None);
        let Some(comm) = connected.map_err(|error| self.setup.blame("net.connect", error))? else { return Ok(None) };
        self.handle = None;
        Ok(Some(Link::new(&self.transport, &self.setup, comm)))
    }
}
