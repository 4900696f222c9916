//! Connections that are not made yet.

use std::sync::Arc;

use ringlab_base::Result;
use ringlab_fifo::{Consumer, Inbound, Outbound, Producer};

use super::link::Link;
use crate::seam::{HANDLE_BYTES, ListenComm, ListenHandle};
use crate::setup::Offer;
use crate::transport::Shared;
use crate::{Handle, RecvProxy, SendProxy, Setup};

/// The receiving end of a connection that is being made. Dropping it gives up.
pub struct Accepting {
    setup: Setup,
    listener: Option<Box<dyn ListenComm>>,
    transport: Arc<Shared>,
}

impl Accepting {
    pub(crate) fn start(transport: &Arc<Shared>, setup: &Setup) -> Result<(Self, Handle)> {
        let mut handle = [0; HANDLE_BYTES];
        let listener = Some(transport.net().listen(setup.device, &mut handle)?);
        let accepting = Self { setup: setup.clone(), listener, transport: transport.clone() };
        Ok((accepting, Offer::write(setup, &transport.name, &handle)))
    }

    /// Moves the connection on, and gives its two halves when it is made.
    ///
    /// # Panics
    /// If it has given them before.
    pub fn poll(&mut self) -> Result<Option<(Consumer, RecvProxy)>> {
        self.advance().map_err(|error| self.setup.blame("net.accept", error))
    }

    fn advance(&mut self) -> Result<Option<(Consumer, RecvProxy)>> {
        let listener = self.listener.as_mut().expect("a connection is accepted once");
        let Some(comm) = listener.accept(None)? else { return Ok(None) };
        let mut link = Link::new(&self.transport, &self.setup, comm);
        self.stop_listening()?;
        let (region, layout) = (link.make_block()?, self.setup.layout());
        Ok(Some((Consumer::new(region.clone(), layout), RecvProxy::new(link, Inbound::new(region, layout)))))
    }

    fn stop_listening(&mut self) -> Result<()> {
        self.listener.take().map_or(Ok(()), |listener| listener.close().map_err(|e| e.during("net.closeListen")))
    }
}

impl Drop for Accepting {
    fn drop(&mut self) {
        let outcome = self.stop_listening();
        self.transport.warn_if_failed(outcome);
    }
}

/// The sending end of a connection that is being made. Dropping it gives up.
pub struct Connecting {
    setup: Setup,
    /// Boxed, because a plugin may remember where it lies.
    handle: Option<Box<ListenHandle>>,
    transport: Arc<Shared>,
}

impl Connecting {
    pub(crate) fn start(transport: &Arc<Shared>, setup: &Setup, handle: &[u8]) -> Result<Self> {
        let handle = Some(Box::new(Offer::read(setup, &transport.name, handle)?));
        Ok(Self { setup: setup.clone(), handle, transport: transport.clone() })
    }

    /// Moves the connection on, and gives its two halves when it is made.
    ///
    /// # Panics
    /// If it has given them before.
    pub fn poll(&mut self) -> Result<Option<(Producer, SendProxy)>> {
        self.advance().map_err(|error| self.setup.blame("net.connect", error))
    }

    fn advance(&mut self) -> Result<Option<(Producer, SendProxy)>> {
        let handle = self.handle.as_mut().expect("a connection is made once");
        let Some(comm) = self.transport.net().connect(self.setup.device, handle, None)? else { return Ok(None) };
        self.handle = None;
        let mut link = Link::new(&self.transport, &self.setup, comm);
        let (region, layout) = (link.make_block()?, self.setup.layout());
        Ok(Some((Producer::new(region.clone(), layout), SendProxy::new(link, Outbound::new(region, layout)))))
    }
}
