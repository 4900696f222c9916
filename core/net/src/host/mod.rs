//! Connections for host buffers: a proxy moves the slots of a FIFO.

mod recv;
mod send;

use std::sync::Arc;

pub use recv::RecvProxy;
use ringlab_base::{Error, Result};
use ringlab_fifo::{Consumer, Inbound, Layout, Outbound, Producer, Region, Span};
pub use send::SendProxy;

use crate::connect::{Connector, Listener};
use crate::connection::Connection;
use crate::seam::{Buffer, Comm, Mr, Part};

/// The receiving end of a connection that is being made. Dropping it abandons the attempt.
pub struct Accepting(pub(crate) Listener);

impl Accepting {
    /// Advances the connection. Once it is made, returns the FIFO's reading end and the proxy that fills the FIFO.
    ///
    /// # Panics
    /// If the connection has already been returned.
    pub fn poll(&mut self) -> Result<Option<(Consumer, RecvProxy)>> {
        let Some(mut connection) = self.0.poll()? else { return Ok(None) };
        let (memory, layout) = FifoMemory::new(&mut connection, self.0.setup.peer)?;
        let (consumer, inbound) = (
            Consumer::try_new(memory.region.clone(), layout).map_err(allocation_failed)?,
            Inbound::new(memory.region.clone(), layout),
        );
        Ok(Some((consumer, RecvProxy::new(connection, memory, inbound))))
    }
}

/// The sending end of a connection that is being made. Dropping it abandons the attempt.
pub struct Connecting(pub(crate) Connector);

impl Connecting {
    /// Advances the connection. Once it is made, returns the FIFO's writing end and the proxy that drains the FIFO.
    ///
    /// # Panics
    /// If the connection has already been returned.
    pub fn poll(&mut self) -> Result<Option<(Producer, SendProxy)>> {
        let Some(mut connection) = self.0.poll()? else { return Ok(None) };
        let (memory, layout) = FifoMemory::new(&mut connection, self.0.setup.rank)?;
        let (producer, outbound) = (
            Producer::try_new(memory.region.clone(), layout).map_err(allocation_failed)?,
            Outbound::new(memory.region.clone(), layout),
        );
        Ok(Some((producer, SendProxy::new(connection, memory, outbound))))
    }
}

fn allocation_failed(error: std::collections::TryReserveError) -> Error {
    Error::system("making a connection", error)
}

/// A FIFO's registered memory.
struct FifoMemory {
    region: Region,
    mr: Mr,
    tag: i32,
}

impl FifoMemory {
    /// Allocates and registers the memory. The caller makes exactly one writing end and one reading end in it.
    fn new<C: Comm + ?Sized>(connection: &mut Connection<C>, sender: usize) -> Result<(Self, Layout)> {
        let layout = Layout::single(connection.setup.protocol, connection.setup.capacity_bytes);
        let allocated = connection.allocate(layout.total_bytes());
        let (mapping, mr) = allocated.map_err(|error| connection.setup.blame("making a connection", error))?;
        let bytes = mapping.bytes();
        // SAFETY: the mapping is new and zeroed, and the provider is handed only spans that an end gives out.
        let region = unsafe { Region::new(bytes.cast(), bytes.len(), Arc::new(mapping)) };
        Ok((Self { region, mr, tag: sender as i32 }, layout))
    }

    fn part(&self, span: Span) -> Part {
        let buffer = Buffer { address: self.region.address(span).expose_provenance().get(), bytes: span.len };
        Part { buffer, tag: self.tag, mr: self.mr }
    }
}
