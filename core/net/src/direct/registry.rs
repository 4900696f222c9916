//! Users' GPU buffers that may be transferred in place. A connection registers a buffer when a step first uses it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringlab_base::log::Subsystem;
use ringlab_base::{Context, Result};
use ringlab_gpu::{DeviceAddress, Gpu, Residence};

use crate::connection::Connection;
use crate::seam::{Buffer, Comm};
use crate::{Path, params};

/// Why a buffer is registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lifetime {
    /// The user registered this range, and will deregister it.
    Local,
    /// A captured graph uses the buffer. The whole allocation is registered, for as long as the graph is kept.
    Graph,
}

/// A registered buffer. Dropping this value deregisters the buffer, as soon as no step is using it.
pub struct Registration {
    record: Option<Arc<Record>>,
    registry: Arc<Registry>,
}

impl Registration {
    /// Deregisters the buffer on every connection, even after a failure, and returns the first failure.
    pub fn close(mut self) -> Result<()> {
        self.withdraw().and_then(Arc::into_inner).map_or(Ok(()), |record| record.deregister())
    }

    fn withdraw(&mut self) -> Option<Arc<Record>> {
        let record = self.record.take()?;
        self.registry.records.lock().retain(|other| other.number != record.number);
        Some(record)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.withdraw();
    }
}

#[derive(Default)]
pub(super) struct Registry {
    records: Mutex<Vec<Arc<Record>>>,
    numbers: AtomicU64,
}

impl Registry {
    pub(super) fn add(
        self: &Arc<Self>,
        gpu: &Gpu,
        address: DeviceAddress,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<Option<Registration>> {
        let context = gpu.context();
        let (switch, path) = match lifetime {
            Lifetime::Local => (&params::LOCAL_REGISTER, Path::UserBuffer),
            Lifetime::Graph => (&params::GRAPH_REGISTER, Path::GraphBuffer),
        };
        if !context.enabled(switch) || bytes == 0 || gpu.runtime().residence(address)? != Residence::Device(gpu.index())
        {
            return Ok(None);
        }
        let range = |address: DeviceAddress, bytes| Buffer { address: address.0 as usize, bytes };
        let (start, size) = gpu.runtime().allocation_of(address)?;
        let (asked, allocation) = (range(address, bytes), range(start, size));
        let has_segments = !allocation.contains(asked);
        if has_segments && !context.enabled(&params::MULTI_SEGMENT_REGISTER) {
            let text = format_args!("NET: {bytes} bytes at {address} are staged, as they span allocations");
            context.log().info(Subsystem::Reg, text);
            return Ok(None);
        }
        let record = Arc::new(Record {
            number: self.numbers.fetch_add(1, Ordering::Relaxed),
            buffer: if lifetime == Lifetime::Graph && !has_segments { allocation } else { asked },
            has_segments,
            path,
            connections: Mutex::default(),
            context: context.clone(),
        });
        self.records.lock().push(record.clone());
        Ok(Some(Registration { record: Some(record), registry: self.clone() }))
    }

    pub(super) fn find(&self, buffer: Buffer) -> Option<Arc<Record>> {
        self.records.lock().iter().find(|record| record.buffer.contains(buffer)).cloned()
    }
}

/// A registered buffer. The registry holds one reference, and so does each step that uses the buffer. No connection may
/// be locked while a reference is dropped.
pub(super) struct Record {
    pub(super) number: u64,
    pub(super) buffer: Buffer,
    /// Whether the buffer spans several allocations, in which case only a DMA-BUF can describe it.
    pub(super) has_segments: bool,
    pub(super) path: Path,
    pub(super) connections: Mutex<Vec<Weak<dyn RegisteringConnection>>>,
    context: Context,
}

impl Record {
    fn deregister(&self) -> Result<()> {
        let connections = std::mem::take(&mut *self.connections.lock());
        connections
            .iter()
            .filter_map(Weak::upgrade)
            .map(|connection| connection.deregister_user_buffer(self.number))
            .fold(Ok(()), Result::and)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if let Err(error) = self.deregister() {
            self.context.log().warn(format_args!("NET: {error}"));
        }
    }
}

/// A connection that has been asked to register a user buffer, and must be told when to deregister it.
pub(super) trait RegisteringConnection: Send + Sync {
    fn deregister_user_buffer(&self, number: u64) -> Result<()>;
}

impl<C: Comm + ?Sized> RegisteringConnection for Mutex<Connection<C>> {
    fn deregister_user_buffer(&self, number: u64) -> Result<()> {
        self.lock().deregister_user_buffer(number)
    }
}
