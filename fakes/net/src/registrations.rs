//! The memory that a comm may use.

use ringlab_base::Result;
use ringlab_fake_gpu::{Dma, Pin};
use ringlab_fake_machine::{Call, Resource};
use ringlab_gpu::DeviceAddress;
use ringlab_net::seam::{Buffer, DmaBuf, MemoryKind, Mr};

use crate::env::PluginEnv;
use crate::hdp::Flushed;

struct Registration {
    mr: Mr,
    buffer: Buffer,
    pin: Option<Pin>,
    flushed: Option<Flushed>,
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
}

impl Registrations {
    /// Creates an empty set. `calls` are the plugin's `regMr`, `regMrDmaBuf` and `deregMr`, and `kind` is the name in
    /// the ledger.
    pub fn new(env: &PluginEnv, calls: &'static [Call; 3], kind: &'static str) -> Self {
        let gives_null_handles = env.choose(env.traits().null_handles);
        Self { env: env.clone(), calls, kind, gives_null_handles, live: Vec::new() }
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
        self.live.push(Registration { mr, buffer, pin, flushed, resource });
        Ok(mr)
    }

    /// `deregMr`.
    pub fn remove(&mut self, mr: Mr) -> Result<()> {
        let call = &self.calls[2];
        let outcome = self.env.enter(call);
        if !self.env.ignores(call) {
            let position = self.position(call, mr)?;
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
        match self.find(call, buffer, mr)? {
            _ if data.is_empty() => {}
            Some(pin) => pin.write(on_gpu(buffer), data),
            // SAFETY: the buffer is registered host memory, and the caller guarantees that it is writable and large
            // enough.
            None => unsafe { buffer.pointer().copy_from_nonoverlapping(data.as_ptr(), data.len()) },
        }
        Ok(())
    }

    fn holder(&self, call: &Call, buffer: Buffer, mr: Mr) -> Result<&Registration> {
        let found = self.live.iter().find(|own| own.mr == mr && own.buffer.contains(buffer));
        found.ok_or_else(|| self.env.misuse(call, "the buffer is not registered on this comm under that handle"))
    }

    pub(crate) fn position(&self, call: &Call, mr: Mr) -> Result<usize> {
        let position = self.live.iter().rposition(|own| own.mr == mr);
        position.ok_or_else(|| self.env.misuse(call, "the handle is not live on this comm"))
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
