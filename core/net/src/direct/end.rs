//! The state that the sending and the receiving port have in common: slots, synchronisation words and planned steps.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::log::Subsystem;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::STEPS;
use ringlab_gpu::{DeviceAddress, Mark, Word};

use super::GpuResources;
use super::header::{Header, Headers, PAYLOAD_TAG};
use super::pool::{Pool, Slot};
use super::registry::Record;
use super::router::SlotLocation;
use super::signal::Signal;
use crate::connection::Connection;
use crate::gdr::{Hdp, RegistrationMethod};
use crate::seam::{Buffer, Comm, Mr, Part};
use crate::transport::Shared;
use crate::{Path, Setup, params};

/// A step that has been planned.
pub(super) struct Step {
    pub(super) header: Header,
    pub(super) payload: Part,
    /// The registered buffer that holds the payload, for as long as the provider may touch it.
    pub(super) user: Option<Arc<Record>>,
    /// The value that the stream's word must reach before the receive may be posted.
    pub(super) opens_at: u64,
}

pub(super) struct End<C: Comm + ?Sized> {
    pub(super) setup: Setup,
    pub(super) transport: Arc<Shared>,
    /// The records of user buffers share the connection, so it is locked for only one call at a time.
    connection: Arc<Mutex<Connection<C>>>,
    pub(super) location: SlotLocation,
    resources: Arc<GpuResources>,
    pub(super) headers: Headers,
    /// The word that the port writes and the stream waits on.
    pub(super) signal: Signal,
    /// The word that the stream writes and the port reads.
    word: Word,
    pool: Arc<Pool>,
    is_pooled: bool,
    /// Step `n` uses slot `n % STEPS`.
    slots: [Option<Slot>; STEPS],
    blocks: Vec<(Buffer, Mr)>,
    /// The steps that have not ended. The first one has the number `ended`.
    steps: VecDeque<Step>,
    pub(super) ended: u64,
    pub(super) is_aborted: bool,
}

impl<C: Comm + ?Sized + 'static> End<C> {
    pub(super) fn new(
        mut connection: Connection<C>,
        location: &SlotLocation,
        resources: &Arc<GpuResources>,
    ) -> Result<Self> {
        let (setup, transport) = (connection.setup.clone(), connection.transport.clone());
        let (gpu, context) = (&resources.gpu, resources.gpu.context());
        let is_pooled = setup.is_p2p && context.enabled(&params::SHARED_BUFFERS);
        let pool = match is_pooled {
            true => resources.pools.share(location, setup.capacity_bytes),
            false => Pool::dedicated(location, setup.capacity_bytes),
        };
        connection.keep(pool.clone());
        let signal = if location.has_gdrcopy() && context.enabled(&params::GDRCOPY_SYNC) {
            Signal::mapped(gpu).inspect(|_| transport.record_path(Path::GdrcopySync))?
        } else {
            Signal::ordinary(gpu)?
        };
        let mut end = Self {
            headers: Headers::new(&mut connection)?,
            word: gpu.allocate_word()?,
            connection: Arc::new(Mutex::new(connection)),
            slots: [None; STEPS],
            blocks: Vec::new(),
            steps: VecDeque::with_capacity(STEPS),
            ended: 0,
            is_aborted: false,
            setup,
            transport,
            location: location.clone(),
            resources: resources.clone(),
            signal,
            pool,
            is_pooled,
        };
        // The first slot is taken here, so that a failure to allocate or register fails the connection, not its first
        // operation.
        end.slot(0)?;
        end.return_slots();
        Ok(end)
    }

    /// Calls the provider.
    pub(super) fn call<T>(&self, name: &str, call: impl FnOnce(&mut C) -> Result<T>) -> Result<T> {
        call(self.connection.lock().comm()).map_err(|error| self.setup.blame(name, error))
    }

    /// Registers a page of GPU memory that the caller keeps until the port is stopped.
    ///
    /// # Safety
    /// The memory stays allocated until the port is stopped.
    pub(super) unsafe fn register(&self, buffer: Buffer) -> Result<Mr> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.connection.lock().register(buffer, self.location.registration()) }
    }

    pub(super) fn flush_host_data_path(&self, hdp: &Hdp) {
        if hdp.flush() {
            self.transport.record_path(Path::HdpFlush);
        }
    }

    /// The number of the next step to be planned.
    pub(super) fn planned(&self) -> u64 {
        self.ended + self.steps.len() as u64
    }

    pub(super) fn step(&mut self, number: u64) -> &mut Step {
        &mut self.steps[(number - self.ended) as usize]
    }

    /// Whether a step has been planned, and the earlier step that used the same slot and header entry has ended.
    pub(super) fn may_start(&self, number: u64) -> bool {
        number < self.planned().min(self.ended + STEPS as u64)
    }

    /// Adds a step to the plan. `buffer_bytes` is how much of a slot the provider is given.
    pub(super) fn plan(
        &mut self,
        header: Header,
        user: Option<DeviceAddress>,
        buffer_bytes: usize,
    ) -> Result<&mut Step> {
        let step =
            self.place(header, user, buffer_bytes).map_err(|error| self.setup.blame("planning a step", error))?;
        Ok(self.steps.push_back_mut(step))
    }

    /// Forgets the oldest step.
    pub(super) fn end_step(&mut self) {
        self.steps.pop_front();
        self.ended += 1;
        if self.is_idle() {
            self.return_slots();
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.steps.is_empty()
    }

    /// The value that the stream last wrote to its word.
    pub(super) fn reached(&self) -> u64 {
        self.word.load()
    }

    pub(super) fn mark(&self, value: u64) -> Mark {
        Mark { word: self.word.handle(), value }
    }

    /// Closes the comm, after which the provider touches no memory. Slots are not returned to the pool, because a
    /// stream may still use them.
    pub(super) fn stop(&mut self) {
        self.is_aborted = true;
        let released = self.connection.lock().release();
        self.transport.warn_if_failed(released);
        self.steps.clear();
    }

    fn place(&mut self, header: Header, user: Option<DeviceAddress>, buffer_bytes: usize) -> Result<Step> {
        let (bytes, capacity) = (header.bytes, self.setup.capacity_bytes);
        if self.is_aborted {
            return Err(Error::new(ErrorKind::InvalidUsage, "the connection was aborted"));
        }
        if bytes > capacity {
            return Err(Error::new(ErrorKind::Internal, format!("{bytes} bytes do not fit a slot of {capacity}")));
        }
        let step =
            |buffer, mr, user| Step { header, payload: Part { buffer, tag: PAYLOAD_TAG, mr }, user, opens_at: 0 };
        if let Some(buffer) = user.map(|address| Buffer { address: address.0 as usize, bytes })
            && self.setup.is_p2p
            && self.location.path() == Path::Gdr
            && let Some(record) = self.resources.registry.find(buffer)
            && let Some(mr) = self.register_user_buffer(&record)?
        {
            self.transport.record_path(record.path);
            return Ok(step(buffer, mr, Some(record)));
        }
        let (address, mr) = self.slot(self.planned())?;
        self.transport.record_path(self.location.path());
        self.transport.record_path(if self.is_pooled { Path::SharedPool } else { Path::DedicatedSlots });
        Ok(step(Buffer { address, bytes: buffer_bytes }, mr, None))
    }

    fn slot(&mut self, step: u64) -> Result<(usize, Mr)> {
        let held = &mut self.slots[step as usize % STEPS];
        let Slot { address, block } = *held.insert(held.map_or_else(|| self.pool.acquire(), Ok)?);
        if let Some(&(_, mr)) = self.blocks.iter().find(|(known, _)| *known == block) {
            return Ok((address, mr));
        }
        // SAFETY: the block is the kind of memory that `location` names, and the connection keeps the block's pool
        // alive.
        let mr = unsafe { self.register(block) }?;
        self.blocks.push((block, mr));
        Ok((address, mr))
    }

    fn return_slots(&mut self) {
        self.slots.iter_mut().rev().filter_map(Option::take).for_each(|slot| self.pool.release(slot));
    }

    /// This comm's registration of a user buffer. Each registration method is tried once; if all fail, the buffer is
    /// staged through slots.
    fn register_user_buffer(&self, record: &Record) -> Result<Option<Mr>> {
        let mut connection = self.connection.lock();
        if let Some(&(_, mr)) = connection.user_mrs.iter().find(|(number, _)| *number == record.number) {
            return Ok(mr);
        }
        let mut methods = self
            .location
            .methods
            .iter()
            .filter(|&&method| method != RegistrationMethod::Address || !record.has_segments);
        let mut mr = methods.find_map(|&method| {
            // SAFETY: the user keeps the buffer allocated until its record is dropped, and dropping the record
            // deregisters it.
            let outcome = unsafe { connection.register_gpu(record.buffer, &self.location.gpu, method) };
            let log = self.transport.context.log();
            outcome
                .inspect_err(|error| log.info(Subsystem::Reg, format_args!("NET: no {}: {error}", method.path())))
                .ok()
        });
        if let Some(null) = mr.take_if(|mr| *mr == Mr::NULL) {
            connection.deregister(null)?;
        }
        connection.user_mrs.push((record.number, mr));
        record.connections.lock().push(Arc::downgrade(&self.connection) as _);
        Ok(mr)
    }
}
