//! The memory that a comm may use.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ringlab_base::Result;
use ringlab_fake_gpu::{Dma, Pin};
use ringlab_fake_machine::{Call, HostPin, Resource};
use ringlab_gpu::DeviceAddress;
use ringlab_net::seam::{Buffer, DmaBuf, MemoryKind, Mr, Request};

use crate::env::PluginEnv;
use crate::hdp::Flushed;
use crate::posted::{AllPosted, Posted, Role};

struct Registration {
    mr: Mr,
    buffer: Buffer,
    pin: Option<Pin>,
    flushed: Option<Flushed>,
    /// Only simulated processes have their host memory watched.
    _host_pin: Option<HostPin>,
    resource: Resource,
}

/// One comm's registrations. A registration that remains when the comm is dropped stays in the ledger, as a leak.
pub struct Registrations {
    env: PluginEnv,
    /// `regMr`, `regMrDmaBuf` and `deregMr`.
    calls: &'static [Call; 3],
    /// The name of these registrations in the ledger.
    kind: &'static str,
    gives_null_handles: bool,
    live: Vec<Registration>,
    /// The lab's posted buffers, and this comm's number among their owners. Only a real process has them watched, since
    /// a copy of each would slow a simulated cluster many times over.
    posted: Option<(Arc<AllPosted>, u64)>,
}

impl Registrations {
    /// Creates an empty set. `calls` are the plugin's `regMr`, `regMrDmaBuf` and `deregMr`, and `kind` is the name in
    /// the ledger.
    pub fn new(env: &PluginEnv, calls: &'static [Call; 3], kind: &'static str) -> Self {
        let gives_null_handles = env.choose(env.traits().null_handles);
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        let posted = env.process.is_real().then(|| (env.process.lab().shared(), OWNERS.fetch_add(1, Relaxed)));
        Self { env: env.clone(), calls, kind, gives_null_handles, live: Vec::new(), posted }
    }

    /// `regMr`, or `regMrDmaBuf`.
    pub fn add(&mut self, buffer: Buffer, kind: MemoryKind, dma_buf: Option<DmaBuf>) -> Result<Mr> {
        let (env, call) = (&self.env, &self.calls[usize::from(dma_buf.is_some())]);
        env.enter(call)?;
        let pin = pin(env, buffer, kind, dma_buf).map_err(|breach| env.misuse(call, breach))?;
        // Null handles cannot be told apart, which matters only where one is deregistered before the rest.
        let is_null = if pin.is_some() { env.traits().null_handles == Some(true) } else { self.gives_null_handles };
        let resource = env.process.acquire(self.kind);
        let mr = if is_null { Mr::NULL } else { Mr(resource.serial() as usize) };
        let flushed = pin.as_ref().and_then(|_| Flushed::of(&env.process, buffer));
        let is_watched = pin.is_none() && !env.process.is_real();
        let _host_pin = is_watched.then(|| HostPin::new(&env.process, buffer.address, resource.serial()));
        self.live.push(Registration { mr, buffer, pin, flushed, _host_pin, resource });
        Ok(mr)
    }

    /// `deregMr`.
    pub fn remove(&mut self, mr: Mr) -> Result<()> {
        let call = &self.calls[2];
        let mut outcome = self.env.enter(call);
        if !self.env.ignores(call) {
            let position = self.position(call, mr)?;
            let whole = self.live[position].buffer;
            // SAFETY: the caller keeps memory until it has deregistered it.
            outcome = unsafe { self.take_back(call, |it| it.mr == mr && whole.contains(it.buffer)) }.and(outcome);
            self.env.process.release(self.live.remove(position).resource);
        }
        outcome
    }

    /// Checks that a buffer is registered, and returns its pin if it is GPU memory.
    pub fn find(&self, call: &Call, buffer: Buffer, mr: Mr) -> Result<Option<&Pin>> {
        Ok(self.holder(call, buffer, mr)?.pin.as_ref())
    }

    /// Takes in any flush of the host data path. A comm that sends does so whenever it is called.
    pub fn notice_flushes(&mut self) {
        for Registration { pin, flushed, .. } in &mut self.live {
            flushed.iter_mut().zip(pin).for_each(|(flushed, pin)| flushed.refresh(pin));
        }
    }

    /// Checks that a buffer is registered, and that a NIC may read it now. Returns its bytes if it is GPU memory.
    pub fn start_send(&mut self, call: &Call, buffer: Buffer, mr: Mr) -> Result<Option<Vec<u8>>> {
        self.notice_flushes();
        let Registration { pin, flushed, .. } = self.holder(call, buffer, mr)?;
        let Some(pin) = pin.as_ref().filter(|_| buffer.bytes != 0) else { return Ok(None) };
        let mut data = vec![0; buffer.bytes];
        pin.read(on_gpu(buffer), &mut data);
        let is_stale = flushed.as_ref().is_some_and(|flushed| flushed.is_stale(buffer, &data));
        let breach = "the NIC would read stale data, as the GPU's HDP was not flushed after the buffer was written";
        self.env.require(call, !is_stale, breach).map(|()| Some(data))
    }

    /// Appends the bytes of a registered buffer to `data`.
    ///
    /// # Safety
    /// The plugin's caller has handed the buffer to the plugin, and does not use it meanwhile.
    pub unsafe fn read(&self, call: &Call, buffer: Buffer, mr: Mr, data: &mut Vec<u8>) -> Result<()> {
        let start = data.len();
        match self.find(call, buffer, mr)? {
            _ if buffer.bytes == 0 => {}
            Some(pin) => {
                data.resize(start + buffer.bytes, 0);
                pin.read(on_gpu(buffer), &mut data[start..]);
            }
            // SAFETY: the buffer is registered host memory, and the caller guarantees that the plugin may read it.
            None => data.extend_from_slice(unsafe { std::slice::from_raw_parts(buffer.pointer(), buffer.bytes) }),
        }
        Ok(())
    }

    /// Writes to the start of a registered buffer.
    ///
    /// # Safety
    /// As for [`Self::read`], and the data fits.
    pub unsafe fn write(&self, call: &Call, buffer: Buffer, mr: Mr, data: &[u8]) -> Result<()> {
        let pin = self.find(call, buffer, mr)?;
        let mut posted = self.posted.as_ref().map(|(all, _)| all.0.lock());
        if let Some(posted) = &mut posted {
            let range = Buffer { bytes: data.len(), ..buffer };
            // SAFETY: the range is a part of the buffer.
            let before = unsafe { self.contents(call, range, mr) }?;
            posted
                .iter()
                .try_for_each(|it| it.check(range, &before))
                .map_err(|breach| self.env.misuse(call, breach))?;
            posted.iter_mut().for_each(|it| it.follow(range, data));
        }
        match pin {
            _ if data.is_empty() => {}
            Some(pin) => pin.write(on_gpu(buffer), data),
            // SAFETY: the buffer is registered host memory, and the caller guarantees that it is writable and large
            // enough.
            None => unsafe { buffer.pointer().copy_from_nonoverlapping(data.as_ptr(), data.len()) },
        }
        Ok(())
    }

    /// Notes a registered buffer of the request that `call` has just started. From now on, a change to it is a misuse.
    ///
    /// # Safety
    /// The buffer stays readable until the request is done or has failed, or the buffer is deregistered.
    pub unsafe fn post(&self, call: &Call, request: Request, role: Role, buffer: Buffer, mr: Mr) -> Result<()> {
        let Some(&(ref all, owner)) = self.posted.as_ref() else { return Ok(()) };
        let origin = self.env.process.last_call().map(|(call, nth)| format!("{call}#{nth}")).unwrap_or_default();
        let mut all = all.0.lock();
        // SAFETY: the caller guarantees that the buffer is readable.
        let contents = unsafe { self.contents(call, buffer, mr) }?;
        all.push(Posted { owner, request, role, origin, buffer, mr, contents });
        Ok(())
    }

    /// Checks that nobody has changed a request's buffers.
    ///
    /// # Safety
    /// As for [`Self::post`].
    pub unsafe fn check_posted(&self, call: &Call, request: Request) -> Result<()> {
        let Some((all, _)) = &self.posted else { return Ok(()) };
        // SAFETY: the caller guarantees that the buffers are readable.
        all.0.lock().iter().filter(|it| it.request == request).try_for_each(|it| unsafe { self.check_whole(call, it) })
    }

    /// Follows a test of a request. One that is done gives its buffers back, and after a failure the comm gives all back.
    ///
    /// # Safety
    /// As for [`Self::post`].
    pub unsafe fn after_test(&self, call: &Call, request: Request, is_done: Result<bool>) -> Result<bool> {
        match is_done {
            // SAFETY: the caller guarantees that the buffers are readable.
            Ok(true) => unsafe { self.take_back(call, |it| it.request == request) }.map(|()| true),
            Ok(false) => Ok(false),
            Err(error) => {
                self.forget_posted();
                Err(error)
            }
        }
    }

    /// Checks some of this comm's posted buffers for the last time.
    unsafe fn take_back(&self, call: &Call, is_over: impl Fn(&Posted) -> bool) -> Result<()> {
        let Some((all, owner)) = &self.posted else { return Ok(()) };
        let mut all = all.0.lock();
        let over: Vec<_> = all.extract_if(.., |it| it.owner == *owner && is_over(it)).collect();
        // SAFETY: the buffers have been readable until now.
        over.iter().try_for_each(|it| unsafe { self.check_whole(call, it) })
    }

    fn forget_posted(&self) {
        self.posted.iter().for_each(|(all, owner)| all.0.lock().retain(|it| it.owner != *owner));
    }

    unsafe fn check_whole(&self, call: &Call, posted: &Posted) -> Result<()> {
        // SAFETY: the caller guarantees that the buffer is readable.
        let now = unsafe { self.contents(call, posted.buffer, posted.mr) }?;
        posted.check(posted.buffer, &now).map_err(|breach| self.env.misuse(call, breach))
    }

    /// As [`Self::read`], but with what the plugin has written and nobody has flushed yet.
    unsafe fn contents(&self, call: &Call, buffer: Buffer, mr: Mr) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        match self.find(call, buffer, mr)? {
            Some(pin) if buffer.bytes != 0 => {
                data.resize(buffer.bytes, 0);
                pin.read_as_flushed(on_gpu(buffer), &mut data);
            }
            // SAFETY: the caller guarantees that the buffer is readable.
            _ => unsafe { self.read(call, buffer, mr, &mut data) }?,
        }
        Ok(data)
    }

    fn holder(&self, call: &Call, buffer: Buffer, mr: Mr) -> Result<&Registration> {
        let found = self.live.iter().find(|own| own.mr == mr && own.buffer.contains(buffer));
        let found = found
            .ok_or_else(|| self.env.misuse(call, "the buffer is not registered on this comm under that handle"))?;
        let is_freed = self.posted.is_some()
            && found.pin.is_none()
            && buffer.bytes != 0
            && Dma::new(&self.env.process).is_device(on_gpu(buffer));
        self.env.require(call, !is_freed, "the buffer was freed while it was registered").map(|()| found)
    }

    pub(crate) fn position(&self, call: &Call, mr: Mr) -> Result<usize> {
        let position = self.live.iter().rposition(|own| own.mr == mr);
        position.ok_or_else(|| self.env.misuse(call, "the handle is not live on this comm"))
    }
}

impl Drop for Registrations {
    fn drop(&mut self) {
        self.forget_posted();
    }
}

pub(crate) fn on_gpu(buffer: Buffer) -> DeviceAddress {
    DeviceAddress(buffer.address as u64)
}

fn pin(env: &PluginEnv, buffer: Buffer, kind: MemoryKind, dma_buf: Option<DmaBuf>) -> Result<Option<Pin>, String> {
    let (address, memory, dma) = (on_gpu(buffer), env.memory(), Dma::new(&env.process));
    match (kind, dma_buf) {
        (MemoryKind::Host, None) if dma.is_device(address) => Err("GPU memory is not host memory".into()),
        (MemoryKind::Host, None) => Ok(None),
        (MemoryKind::Device, None) if memory.device => dma.pin(address, buffer.bytes).map(Some),
        (MemoryKind::Device, Some(DmaBuf { descriptor, offset })) if memory.dma_buf => {
            dma.pin_dmabuf(descriptor, offset, address, buffer.bytes).map(Some)
        }
        _ => Err("the device does not offer that kind of memory".into()),
    }
}
