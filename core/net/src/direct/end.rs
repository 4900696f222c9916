//! What the sending and the receiving port have in common: their memory, their words and their plan.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::log::Subsystem;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fifo::STEPS;
use ringlab_gpu::{DeviceAddress, Mark, Word};

use super::Common;
use super::header::{Header, Headers, PAYLOAD_TAG};
use super::home::Home;
use super::pool::{Pool, Slot};
use super::registry::Record;
use super::word::Signal;
use crate::gdr::{Hdp, Way};
use crate::link::Link;
use crate::seam::{Buffer, Comm, Mr, Part};
use crate::transport::Shared;
use crate::{Path, Setup, params};

/// A step that has been planned.
pub(super) struct Step {
    pub(super) header: Header,
    pub(super) payload: Part,
    /// The registered buffer that holds the payload, for as long as the provider may touch it.
    pub(super) user: Option<Arc<Record>>,
    /// What the stream must have written before a receive may be posted.
    pub(super) opens_at: u64,
}

pub(super) struct End<C: Comm + ?Sized> {
    pub(super) setup: Setup,
    pub(super) transport: Arc<Shared>,
    /// Shared with the records of users' buffers, so it is locked for one call at a time.
    link: Arc<Mutex<Link<C>>>,
    pub(super) home: Home,
    common: Arc<Common>,
    pub(super) headers: Headers,
    /// The port writes it, and the stream waits on it.
    pub(super) signal: Signal,
    /// The stream writes it.
    word: Word,
    pool: Arc<Pool>,
    is_pooled: bool,
    /// Step `n` uses slot `n % STEPS`.
    slots: [Option<Slot>; STEPS],
    blocks: Vec<(Buffer, Mr)>,
    /// The steps that have not ended, of which the first is number `ended`.
    steps: VecDeque<Step>,
    pub(super) ended: u64,
    pub(super) is_aborted: bool,
}

impl<C: Comm + ?Sized + 'static> End<C> {
    pub(super) fn new(mut link: Link<C>, home: &Home, common: &Arc<Common>) -> Result<Self> {
        let (setup, transport) = (link.setup.clone(), link.transport.clone());
        let (gpu, context) = (&common.gpu, common.gpu.context());
        let is_pooled = setup.is_p2p && context.enabled(&params::SHARED_BUFFERS);
        let pool = match is_pooled {
            true => common.pools.share(home, setup.capacity_bytes),
            false => Pool::dedicated(home, setup.capacity_bytes),
        };
        link.keep(pool.clone());
        let signal = if home.has_gdrcopy() && context.enabled(&params::GDRCOPY_SYNC) {
            Signal::mapped(gpu).inspect(|_| transport.take(Path::GdrcopySync))?
        } else {
            Signal::ordinary(gpu)?
        };
        let mut end = Self {
            headers: Headers::new(&mut link)?,
            word: gpu.allocate_word()?,
            link: Arc::new(Mutex::new(link)),
            slots: [None; STEPS],
            blocks: Vec::new(),
            steps: VecDeque::with_capacity(STEPS),
            ended: 0,
            is_aborted: false,
            setup,
            transport,
            home: home.clone(),
            common: common.clone(),
            signal,
            pool,
            is_pooled,
        };
        // Memory that cannot be had or registered fails the connection, and not its first operation.
        end.slot(0)?;
        end.return_slots();
        Ok(end)
    }

    /// Calls the provider.
    pub(super) fn call<T>(&self, name: &str, call: impl FnOnce(&mut C) -> Result<T>) -> Result<T> {
        call(self.link.lock().comm()).map_err(|error| self.setup.blame(name, error))
    }

    /// Registers a page of GPU memory that the caller keeps until the port is stopped.
    ///
    /// # Safety
    /// It does.
    pub(super) unsafe fn register(&self, buffer: Buffer) -> Result<Mr> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.link.lock().register(buffer, self.home.registration()) }
    }

    pub(super) fn flush_host_data_path(&self, hdp: &Hdp) {
        if hdp.flush() {
            self.transport.take(Path::HdpFlush);
        }
    }

    /// The number of the next step to be planned.
    pub(super) fn planned(&self) -> u64 {
        self.ended + self.steps.len() as u64
    }

    pub(super) fn step(&mut self, number: u64) -> &mut Step {
        &mut self.steps[(number - self.ended) as usize]
    }

    /// Whether this step has been planned, and the one that had its slot and its header's place has ended.
    pub(super) fn may_start(&self, number: u64) -> bool {
        number < self.planned().min(self.ended + STEPS as u64)
    }

    /// Adds a step to the plan. `room` is how much of a slot the provider is to be given.
    pub(super) fn plan(&mut self, header: Header, user: Option<DeviceAddress>, room: usize) -> Result<&mut Step> {
        let step = self.place(header, user, room).map_err(|error| self.setup.blame("planning a step", error))?;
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

    /// What the stream has last written.
    pub(super) fn reached(&self) -> u64 {
        self.word.load()
    }

    pub(super) fn mark(&self, value: u64) -> Mark {
        Mark { word: self.word.handle(), value }
    }

    /// Closes the comm, after which the provider touches nothing. Borrowed slots stay out, as a stream may use them yet.
    pub(super) fn stop(&mut self) {
        self.is_aborted = true;
        let released = self.link.lock().release();
        self.transport.warn_if_failed(released);
        self.steps.clear();
    }

    fn place(&mut self, header: Header, user: Option<DeviceAddress>, room: usize) -> Result<Step> {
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
            && self.home.path() == Path::Gdr
            && let Some(record) = self.common.registry.find(buffer)
            && let Some(mr) = self.adopt(&record)?
        {
            self.transport.take(record.path);
            return Ok(step(buffer, mr, Some(record)));
        }
        let (address, mr) = self.slot(self.planned())?;
        self.transport.take(self.home.path());
        self.transport.take(if self.is_pooled { Path::SharedPool } else { Path::DedicatedSlots });
        Ok(step(Buffer { address, bytes: room }, mr, None))
    }

    fn slot(&mut self, step: u64) -> Result<(usize, Mr)> {
        let held = &mut self.slots[step as usize % STEPS];
        let Slot { address, block } = *held.insert(held.map_or_else(|| self.pool.lend(), Ok)?);
        if let Some(&(_, mr)) = self.blocks.iter().find(|(known, _)| *known == block) {
            return Ok((address, mr));
        }
        // SAFETY: the block is of the home's kind, and the link keeps its pool.
        let mr = unsafe { self.register(block) }?;
        self.blocks.push((block, mr));
        Ok((address, mr))
    }

    fn return_slots(&mut self) {
        self.slots.iter_mut().rev().filter_map(Option::take).for_each(|slot| self.pool.take_back(slot));
    }

    /// This comm's registration of a user's buffer. Each way is tried once, and a refusal means that it is staged.
    fn adopt(&self, record: &Record) -> Result<Option<Mr>> {
        let mut link = self.link.lock();
        if let Some(&(_, mr)) = link.users.iter().find(|(number, _)| *number == record.number) {
            return Ok(mr);
        }
        let mut ways = self.home.ways.iter().filter(|&&way| way != Way::Address || !record.has_segments);
        let mut mr = ways.find_map(|&way| {
            // SAFETY: whoever registered the buffer keeps it until the record has gone, which deregisters it.
            let outcome = unsafe { link.register_gpu(record.buffer, &self.home.gpu, way) };
            let log = self.transport.context.log();
            outcome.inspect_err(|error| log.info(Subsystem::Reg, format_args!("NET: no {}: {error}", way.path()))).ok()
        });
        if let Some(null) = mr.take_if(|mr| *mr == Mr::NULL) {
            link.deregister(null)?;
        }
        link.users.push((record.number, mr));
        record.holders.lock().push(Arc::downgrade(&self.link) as _);
        Ok(mr)
    }
}
