//! Connections for host buffers: a proxy moves the slots of a FIFO.

mod recv;
mod send;

use std::sync::Arc;

pub use recv::RecvProxy;
use ringlab_base::{Error, Result};
use ringlab_fifo::{Consumer, Inbound, Layout, Outbound, Producer, Region, Span};
pub use send::SendProxy;

use crate::connect::{Dialler, Listener};
use crate::link::Link;
use crate::seam::{Buffer, Comm, Mr, Part};

/// The receiving end of a connection that is being made. Dropping it gives up.
pub struct Accepting(pub(crate) Listener);

impl Accepting {
    /// Moves the connection on, and gives its two halves when it is made.
    ///
    /// # Panics
    /// If it was made before.
    pub fn poll(&mut self) -> Result<Option<(Consumer, RecvProxy)>> {
        let Some(mut link) = self.0.poll()? else { return Ok(None) };
        let (block, layout) = Block::new(&mut link, self.0.setup.peer)?;
        let (consumer, inbound) = (
            Consumer::try_new(block.region.clone(), layout).map_err(no_room)?,
            Inbound::new(block.region.clone(), layout),
        );
        Ok(Some((consumer, RecvProxy::new(link, block, inbound))))
    }
}

/// The sending end of a connection that is being made. Dropping it gives up.
pub struct Connecting(pub(crate) Dialler);

impl Connecting {
    /// Moves the connection on, and gives its two halves when it is made.
    ///
    /// # Panics
    /// If it was made before.
    pub fn poll(&mut self) -> Result<Option<(Producer, SendProxy)>> {
        let Some(mut link) = self.0.poll()? else { return Ok(None) };
        let (block, layout) = Block::new(&mut link, self.0.setup.rank)?;
        let (producer, outbound) = (
            Producer::try_new(block.region.clone(), layout).map_err(no_room)?,
            Outbound::new(block.region.clone(), layout),
        );
        Ok(Some((producer, SendProxy::new(link, block, outbound))))
    }
}

fn no_room(error: std::collections::TryReserveError) -> Error {
    Error::system("making a connection", error)
}

/// A FIFO's registered memory.
struct Block {
    region: Region,
    mr: Mr,
    tag: i32,
}

impl Block {
    /// The caller makes exactly one writing end and one reading end in it.
    fn new<C: Comm + ?Sized>(link: &mut Link<C>, sender: usize) -> Result<(Self, Layout)> {
        let layout = Layout::single(link.setup.protocol, link.setup.capacity_bytes);
        let allocated = link.allocate(layout.total_bytes());
        let (mapping, mr) = allocated.map_err(|error| link.setup.blame("making a connection", error))?;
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
