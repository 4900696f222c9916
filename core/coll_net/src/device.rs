//! The pool for GPU buffers, and the ports through which a stream uses it.
//!
//! Under GDR a direction's slots lie in GPU memory, and otherwise in pinned host memory.

use std::ptr::NonNull;

use ringlab_base::Result;
use ringlab_gpu::kernel::RELEASED;
use ringlab_gpu::{DeviceAddress, Exporter, Gpu, Mark, Placement, Port, SlotAccess, Word};
use ringlab_net::gdr::{self, Hdp, PAGE_BYTES, RegistrationMethod};

use crate::pool::{RECV, Ring, SEND};
use crate::seam::{Buffer, MemoryKind, MemorySupport, Mr, Region, Request};
use crate::{Group, Proxy, SLOTS};

enum Flush {
    None,
    /// The provider's `iflush` is called.
    Provider,
    /// The CPU reads GPU memory, and that read cannot pass the NIC's writes.
    Read(NonNull<u8>),
}

pub(crate) struct DevicePool {
    pub(crate) rings: [Ring; 2],
    gpu: Gpu,
    slot_bytes: usize,
    /// For each direction, the word in which the stream counts the messages that it has filled or read.
    by_stream: [Word; 2],
    /// For each direction, the word in which the proxy counts the messages that it has finished with.
    by_proxy: [Word; 2],
    /// The methods by which the NIC can register GPU memory, best first.
    methods: Vec<RegistrationMethod>,
    flush: Flush,
    hdp: Hdp,
    pub(crate) is_aborted: bool,
    memory: Vec<Box<dyn Send>>,
}

// SAFETY: the pool's pointers are to mappings that are valid in the whole process.
unsafe impl Send for DevicePool {}

impl DevicePool {
    /// A pool that has no slots yet.
    pub(crate) fn new(gpu: &Gpu, slot_bytes: usize) -> Result<Self> {
        Ok(Self {
            rings: [Ring::new(0, Mr::NULL, slot_bytes); 2],
            gpu: gpu.clone(),
            slot_bytes,
            by_stream: [gpu.allocate_word()?, gpu.allocate_word()?],
            by_proxy: [gpu.allocate_word()?, gpu.allocate_word()?],
            methods: Vec::new(),
            flush: Flush::None,
            hdp: Hdp::default(),
            is_aborted: false,
            memory: Vec::new(),
        })
    }

    /// # Safety
    /// The group is released before the pool is dropped, even if this call fails.
    pub(crate) unsafe fn allocate(&mut self, group: &mut Group) -> Result<()> {
        let session = group.session.clone();
        self.methods = methods(&self.gpu, session.properties.memory);
        let is_gdr = session.reaches_gpu.map(|is_near| is_near && !self.methods.is_empty());
        for (direction, name) in [(SEND, "send"), (RECV, "receive")] {
            // SAFETY: the callee's contract is the same as this function's.
            let place = unsafe { self.allocate_ring(group, direction, is_gdr[direction]) }?;
            session.log(format_args!("{name} slots for GPU buffers lie in {place}"));
        }
        if is_gdr[SEND] {
            self.hdp = Hdp::of_sender(&self.gpu)?;
        }
        if is_gdr[RECV] && gdr::needs_flush(&self.gpu, &session.properties) {
            self.flush = self.choose_flush()?;
        }
        Ok(())
    }

    /// Copies the stream's counters into the rings.
    pub(crate) fn load_stream_counters(&mut self) {
        self.rings.iter_mut().zip(&self.by_stream).for_each(|(ring, word)| ring.by_rank = word.load());
    }

    /// Publishes the rings' counts of finished messages to the stream.
    pub(crate) fn store_proxy_counters(&self) {
        self.rings.iter().zip(&self.by_proxy).for_each(|(ring, word)| word.store(ring.finished));
    }

    pub(crate) fn before_send(&self) {
        self.hdp.flush();
    }

    /// Makes what the NIC has written visible to the GPU, or returns a request that will do so.
    pub(crate) fn flush(&self, group: &mut Group, written: Region) -> Result<Option<Request>> {
        // SAFETY: the region is registered, and the pool keeps the mapped page.
        unsafe {
            match self.flush {
                Flush::None => Ok(None),
                Flush::Provider => group.comm()?.iflush(written),
                Flush::Read(page) => self.gpu.runtime().flush_by_read(page).map(|()| None),
            }
        }
    }

    /// Registers a user's buffer, if it lies in one allocation and there is GDR in both directions.
    ///
    /// # Safety
    /// The buffer is memory of the pool's GPU, and stays allocated until it is deregistered.
    pub(crate) unsafe fn register(&self, group: &mut Group, buffer: Buffer) -> Result<Option<Region>> {
        let (start, bytes) = self.gpu.runtime().allocation_of(DeviceAddress(buffer.address as u64))?;
        if group.session.reaches_gpu != [true; 2] || !(Buffer { address: start.0 as usize, bytes }).contains(buffer) {
            return Ok(None);
        }
        // SAFETY: the callee's contract is the same as this function's.
        Ok(unsafe { self.register_on_gpu(group, buffer) }.transpose()?.map(|(mr, _)| Region { buffer, mr }))
    }

    /// Tries each registration method in turn. Returns the last error if all fail, and `None` if there is no method.
    unsafe fn register_on_gpu(&self, group: &mut Group, buffer: Buffer) -> Option<Result<(Mr, RegistrationMethod)>> {
        let mut outcome = None;
        for &method in &self.methods {
            // SAFETY: the caller keeps the memory, and the export is of that buffer.
            let mr = method
                .register(&self.gpu, buffer, |export| unsafe { group.register(buffer, MemoryKind::Device, export) });
            if outcome.insert(mr.map(|mr| (mr, method))).is_ok() {
                break;
            }
        }
        outcome
    }

    unsafe fn allocate_ring(&mut self, group: &mut Group, direction: usize, is_gdr: bool) -> Result<&'static str> {
        let (gpu, bytes) = (&self.gpu, (SLOTS * self.slot_bytes).next_multiple_of(PAGE_BYTES));
        let (address, memory): (_, Box<dyn Send>) = match is_gdr {
            true => gpu.allocate(bytes, Placement::Network).map(|memory| (memory.address(), Box::new(memory) as _))?,
            false => gpu.allocate_pinned(bytes).map(|memory| (memory.address(), Box::new(memory) as _))?,
        };
        self.memory.push(memory);
        let buffer = Buffer { address: address.0 as usize, bytes };
        // SAFETY: the memory is of the kind that is registered, and the pool keeps it alive.
        let (mr, place) = unsafe {
            match is_gdr.then(|| self.register_on_gpu(group, buffer)).flatten() {
                Some(outcome) => outcome.map(|(mr, method)| (mr, describe(method)))?,
                None => (group.register(buffer, MemoryKind::Host, None)?, "pinned host memory"),
            }
        };
        self.rings[direction] = Ring::new(buffer.address, mr, self.slot_bytes);
        Ok(place)
    }

    fn choose_flush(&mut self) -> Result<Flush> {
        if !gdr::flushes_by_read(&self.gpu) {
            return Ok(Flush::Provider);
        }
        let page = self.gpu.allocate(PAGE_BYTES, Placement::CpuMapped)?;
        let mapped = page.map_for_cpu()?;
        self.memory.push(Box::new(page));
        Ok(Flush::Read(mapped))
    }
}

/// The registration methods, best first. Unlike NET, CollNet prefers a DMA-BUF wherever one is possible.
fn methods(gpu: &Gpu, nic: MemorySupport) -> Vec<RegistrationMethod> {
    let exports = RegistrationMethod::all(gpu, MemorySupport { device: false, ..nic });
    exports.into_iter().chain(nic.device.then_some(RegistrationMethod::Address)).collect()
}

fn describe(method: RegistrationMethod) -> &'static str {
    match method {
        RegistrationMethod::Export(Exporter::Hsa) => "GPU memory, as a DMA-BUF from HSA",
        RegistrationMethod::Export(_) => "GPU memory, as a DMA-BUF from cuMem",
        RegistrationMethod::Address => "GPU memory, by address",
    }
}

pub(crate) fn ports(proxy: &Proxy, slot_bytes: usize) -> [Box<dyn Port>; 2] {
    [SEND, RECV].map(|direction| Box::new(DevicePort { proxy: proxy.clone(), direction, slot_bytes, planned: 0 }) as _)
}

struct DevicePort {
    proxy: Proxy,
    direction: usize,
    slot_bytes: usize,
    planned: u64,
}

impl DevicePort {
    fn with_pool<T>(&self, work: impl FnOnce(&mut DevicePool) -> T) -> T {
        work(self.proxy.0.lock().device.as_mut().expect("the pool is made before its ports"))
    }
}

impl Port for DevicePort {
    fn capacity_bytes(&self) -> usize {
        self.slot_bytes
    }

    /// No tag is sent, because the ranks have agreed on the collective before the proxy starts.
    fn plan(&mut self, _tag: [u64; 2], _bytes: usize, _user: Option<DeviceAddress>) -> Result<SlotAccess> {
        let (direction, message) = (self.direction, self.planned);
        self.planned += 1;
        let finished = if direction == SEND { self.planned.saturating_sub(SLOTS as u64) } else { self.planned };
        Ok(self.with_pool(|pool| SlotAccess {
            announce: None,
            waits: [Some(Mark { word: pool.by_proxy[direction].handle(), value: finished }), None],
            address: DeviceAddress(pool.rings[direction].slot(message).address as u64),
            done: Mark { word: pool.by_stream[direction].handle(), value: message + 1 },
            settle: None,
        }))
    }

    fn progress(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// The port is always idle, because the proxy's driver is what waits for the messages.
    fn is_idle(&self) -> bool {
        true
    }

    fn abort(&mut self) {
        self.with_pool(|pool| pool.is_aborted = true);
        self.proxy.0.lock().release_user_buffers();
        self.with_pool(|pool| {
            pool.by_proxy.iter().for_each(|word| word.store(RELEASED));
        });
    }
}
