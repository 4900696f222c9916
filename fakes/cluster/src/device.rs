//! A call on GPU buffers, as an application makes it.
//!
//! The inputs reach the GPU on the call's own stream just before it, and the outputs leave just after it. So a call that
//! does not keep to the stream's order gives wrong data. The application's own use of the GPU is neither counted nor failed.

use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_comm::Lifetime;
use ringlab_comm::polled::Member;
use ringlab_fake_base::FakeOs;
use ringlab_fake_gpu::{FakeGpu, Kind, Refusal, StreamId, Work};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::DeviceAddress;

use crate::check::Exchange;
use crate::{Device, Scenario};

/// One call's stream and memory.
struct Application {
    gpu: FakeGpu,
    stream: u64,
    mirrors: Vec<Mirror>,
}

/// A buffer's copy on the GPU, and the pinned memory through which it goes there and back.
#[derive(Clone, Copy)]
struct Mirror {
    device: DeviceAddress,
    pinned: DeviceAddress,
    bytes: usize,
}

fn failed(refusal: Refusal) -> Error {
    Error::new(ErrorKind::Device, format_args!("the application's own use of its GPU failed: {refusal:?}"))
}

/// Runs a group on copies of its buffers, and brings those back.
pub(crate) async fn call(
    scenario: &Scenario,
    os: &FakeOs,
    member: &mut Member,
    exchanges: &mut [Exchange],
) -> Result<()> {
    let rocm = FakeRocm::new(os.process(), &*os.os().environment);
    let index = rocm.visible_gpus().get(os.process().rank() % scenario.machine.gpu_count());
    let (gpu, index) = (rocm.gpu().clone(), *index.ok_or_else(|| failed(Refusal::InvalidValue))?);
    let mut application = Application { stream: gpu.create_stream(index, false), gpu, mirrors: Vec::new() };
    let mut starts = Vec::new();
    for exchange in exchanges.iter_mut() {
        let uploaded =
            exchange.buffers().map(|(whole, start)| Ok((application.upload(index, whole)? + start).as_ptr()));
        starts.push(uploaded.collect::<Result<Vec<*mut u8>>>()?);
    }
    let lifetime = [(Device::Registered, Lifetime::Local), (Device::Graph, Lifetime::Graph)];
    let mut registrations = Vec::new();
    for (_, lifetime) in lifetime.into_iter().filter(|(device, _)| *device == scenario.device) {
        for mirror in &application.mirrors {
            // SAFETY: the registration is dropped before the application is.
            registrations.extend(unsafe { member.register(mirror.device.as_ptr(), mirror.bytes, lifetime) }?);
        }
    }
    // SAFETY: the application frees nothing before its stream has run out.
    unsafe {
        let operations: Vec<_> =
            exchanges.iter().zip(&starts).map(|(exchange, at)| exchange.operation_at(at)).collect();
        member.enqueue(&operations, FakeRocm::stream_handle(application.stream)).await?;
    }
    for &Mirror { device, pinned, bytes } in &application.mirrors {
        // The stream may be as full as the core leaves it, and this thread must not block.
        if application.gpu.room_in(application.id()) == 0 {
            member.relay().await?;
        }
        application.copy(pinned, device, bytes)?;
    }
    member.relay().await?;
    while !application.gpu.is_idle(application.id()).map_err(failed)? {
        member.service();
        task::pause().await;
    }
    for ((whole, _), mirror) in exchanges.iter_mut().flat_map(Exchange::buffers).zip(&application.mirrors) {
        whole.copy_from_slice(&application.gpu.peek(mirror.pinned, mirror.bytes));
    }
    Ok(())
}

impl Application {
    fn id(&self) -> StreamId {
        StreamId::Created(self.stream)
    }

    fn upload(&mut self, index: usize, data: &[u8]) -> Result<DeviceAddress> {
        let bytes = data.len();
        let device = self.gpu.allocate_to_fill(index, bytes, Kind::Device).map_err(failed)?;
        let pinned = self.gpu.allocate_to_fill(index, bytes, Kind::Pinned).map_err(failed)?;
        self.mirrors.push(Mirror { device, pinned, bytes });
        self.gpu.poke(pinned, data);
        // A group may have more buffers than a stream has room for beside a window of the core's.
        if self.gpu.room_in(self.id()) < ROOM_FOR_THE_CORE {
            self.gpu.settle();
        }
        self.copy(device, pinned, bytes).map(|()| device)
    }

    fn copy(&self, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        self.gpu.enqueue(self.id(), Work::Copy { to, from, bytes, corrupt: false }).map_err(failed)
    }
}

const ROOM_FOR_THE_CORE: usize = ringlab_gpu::WINDOW_COMMANDS as usize + 100;

/// Freeing waits for the stream, so a core that leaves it waiting is caught here, as a misuse.
impl Drop for Application {
    fn drop(&mut self) {
        for mirror in &self.mirrors {
            let _ = (self.gpu.free(mirror.device, &[Kind::Device]), self.gpu.free(mirror.pinned, &[Kind::Pinned]));
        }
        let _ = self.gpu.destroy_stream(self.id());
    }
}
