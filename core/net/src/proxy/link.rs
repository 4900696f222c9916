//! What a connection holds, and the order in which it lets go.

use std::sync::Arc;

use ringlab_base::{Error, Result};
use ringlab_fifo::{Region, Span};

use crate::Setup;
use crate::seam::{Buffer, Comm, MemoryKind, Mr, Part};
use crate::transport::Shared;

/// A comm, with a FIFO's block registered on it. The block outlives the comm, since requests may be pending.
pub(super) struct Link<C: Comm + ?Sized> {
    pub(super) setup: Setup,
    comm: Option<Box<C>>,
    mr: Option<Mr>,
    region: Option<Region>,
    pub(super) transport: Arc<Shared>,
}

impl<C: Comm + ?Sized> Link<C> {
    pub(super) fn new(transport: &Arc<Shared>, setup: &Setup, comm: Box<C>) -> Self {
        Self { setup: setup.clone(), comm: Some(comm), mr: None, region: None, transport: transport.clone() }
    }

    /// Allocates and registers the block. The caller makes exactly one end of each kind in it.
    pub(super) fn make_block(&mut self) -> Result<Region> {
        let layout = self.setup.layout();
        let mapping = self.transport.context.os().memory.allocate(layout.total_bytes());
        let mapping = mapping.map_err(|error| Error::system("allocating a connection's slots", error))?;
        let block = mapping.bytes();
        // SAFETY: the mapping is new and zeroed, and the provider is handed only spans that an end gives out.
        let region = self.region.insert(unsafe { Region::new(block.cast(), block.len(), Arc::new(mapping)) }).clone();
        // SAFETY: the block is host memory, and is kept until after `release`.
        let mr = unsafe { self.comm().register(buffer(&region, layout.slot_area()), MemoryKind::Host) };
        self.mr = Some(mr.map_err(|error| self.setup.blame("net.regMr", error))?);
        Ok(region)
    }

    pub(super) fn comm(&mut self) -> &mut C {
        self.comm.as_mut().expect("a released link is not used")
    }

    pub(super) fn part(&self, span: Span, sender: usize) -> Part {
        let (region, mr) = self.region.as_ref().zip(self.mr).expect("a connected link has its block");
        Part { buffer: buffer(region, span), tag: sender as i32, mr }
    }

    /// Deregisters and closes, whatever fails, and gives the first failure.
    pub(super) fn release(&mut self) -> Result<()> {
        let Some(mut comm) = self.comm.take() else { return Ok(()) };
        // SAFETY: the registration is this comm's, and nothing is tested from here on.
        let deregistered = self.mr.take().map_or(Ok(()), |mr| unsafe { comm.deregister(mr) });
        let closed = comm.close().map_err(|error| self.setup.blame("net.close", error));
        deregistered.map_err(|error| self.setup.blame("net.deregMr", error)).and(closed)
    }
}

impl<C: Comm + ?Sized> Drop for Link<C> {
    fn drop(&mut self) {
        let outcome = self.release();
        self.transport.warn_if_failed(outcome);
    }
}

fn buffer(region: &Region, span: Span) -> Buffer {
    Buffer { address: region.address(span).as_ptr().expose_provenance(), bytes: span.len }
}
