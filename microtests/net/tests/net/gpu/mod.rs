//! Connections for GPU buffers, between two fake GPUs.

mod abort;
mod decoys;
mod fake;
mod flush;
mod memory;
mod registration;
mod routing;
mod steps;
mod transfer;

use std::sync::Arc;

use ringlab_base::Result;
use ringlab_contracts::net::pattern;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::Machine;
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_fifo::Protocol;
use ringlab_gpu::{DeviceAddress, DeviceIndex, DeviceMemory, Gpu, Mark, OwnedStream, Placement, Port, SlotAccess};
use ringlab_net::{GpuTransport, Lifetime, Path, Registration, Setup, Transport};
use ringlab_topo::{Seams, Topology};

use crate::support::{RECEIVER, SENDER, Via, World, machine, prompt};

const CAPACITY: usize = 1000;
const BUFFER_BYTES: usize = 32 * 1024;
const TAG: [u64; 2] = [0xa, 0xb];

type Ports = (Box<dyn Port>, Box<dyn Port>);

/// A world whose plugin answers every call promptly and in the plainest way.
fn world(change: impl FnOnce(&mut Machine)) -> World {
    let change = |machine: &mut Machine| {
        prompt(&mut machine.network.net);
        change(machine);
    };
    World::on(machine(change), 0)
}

fn each_gpu(machine: &mut Machine, change: impl Fn(&mut ringlab_fake_machine::description::Gpu)) {
    machine.gpus.iter_mut().for_each(change);
}

/// One rank, with a stream and a user's buffer.
struct Rank {
    net: GpuTransport,
    transport: Transport,
    stream: OwnedStream,
    buffer: DeviceMemory,
    gpu: Gpu,
    fake: FakeGpu,
    rocm: FakeRocm,
}

impl Rank {
    fn start(world: &World, rank: usize, via: Via, device: usize) -> Result<Self> {
        let (context, device) = (world.os[rank].context(), DeviceIndex(device));
        let rocm = FakeRocm::new(world.process(rank), &*context.os().environment);
        let runtime = rocm.start(&context)?;
        let topology = Arc::new(Topology::discover(&context, &Seams { amd_smi: None, runtime: Some(runtime.clone()) }));
        let (gpu, transport) = (Gpu::new(&context, runtime, device)?, world.open(rank, via)?);
        let net = transport.for_gpu(topology, &gpu);
        let (stream, buffer) = (gpu.create_stream()?, gpu.allocate(BUFFER_BYTES, Placement::Ordinary)?);
        rocm.gpu().poke(buffer.address(), &if rank == SENDER { data(BUFFER_BYTES) } else { vec![0; BUFFER_BYTES] });
        Ok(Self { net, transport, stream, buffer, gpu, fake: rocm.gpu().clone(), rocm })
    }

    fn at(&self, offset: usize) -> DeviceAddress {
        self.buffer.address() + offset
    }

    fn holds(&self, bytes: usize) -> Vec<u8> {
        self.fake.peek(self.at(0), bytes)
    }

    fn took(&self, path: Path) -> bool {
        self.transport.paths().contains(&path)
    }

    fn register(&self, offset: usize, bytes: usize, lifetime: Lifetime) -> Result<Option<Registration>> {
        // SAFETY: each test drops its registrations before its ranks.
        unsafe { self.net.register(self.at(offset), bytes, lifetime) }
    }

    fn register_all(&self) -> Registration {
        self.register(0, BUFFER_BYTES, Lifetime::Local).unwrap().unwrap()
    }

    fn write(&self, mark: Mark) -> Result<()> {
        // SAFETY: the ports outlive the stream's work.
        unsafe { self.gpu.runtime().write_word(self.stream.stream(), mark.word, mark.value) }
    }

    fn wait(&self, mark: Mark) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.gpu.runtime().wait_word(self.stream.stream(), mark.word, mark.value) }
    }

    fn enqueue(&self, access: SlotAccess, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        access.announce.into_iter().try_for_each(|mark| self.write(mark))?;
        access.waits.into_iter().flatten().try_for_each(|mark| self.wait(mark))?;
        if to != from && bytes != 0 {
            // SAFETY: as above.
            unsafe { self.gpu.runtime().copy(self.stream.stream(), to, from, bytes) }?;
        }
        self.write(access.done)
    }

    /// Enqueues one operation that sends the start of the buffer, in steps of these sizes.
    fn send(&self, port: &mut dyn Port, sizes: &[usize]) -> Result<Vec<SlotAccess>> {
        let accesses = steps(sizes).map(|(offset, bytes)| {
            let access = port.plan(TAG, bytes, Some(self.at(offset)))?;
            self.enqueue(access, access.address, self.at(offset), bytes).map(|()| access)
        });
        let accesses = accesses.collect::<Result<Vec<_>>>()?;
        accesses.iter().rev().find_map(|access| access.settle).map_or(Ok(()), |mark| self.wait(mark)).map(|()| accesses)
    }

    fn receive(&self, port: &mut dyn Port, sizes: &[usize]) -> Result<Vec<SlotAccess>> {
        let accesses = steps(sizes).map(|(offset, bytes)| {
            let access = port.plan(TAG, bytes, Some(self.at(offset)))?;
            self.enqueue(access, self.at(offset), access.address, bytes).map(|()| access)
        });
        accesses.collect()
    }
}

fn data(bytes: usize) -> Vec<u8> {
    pattern(3, bytes)
}

fn steps(sizes: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    sizes.iter().scan(0, |offset, &bytes| Some((std::mem::replace(offset, *offset + bytes), bytes)))
}

fn setup(rank: usize, is_p2p: bool) -> Setup {
    let mut setup = Setup::new(rank, 1 - rank, Protocol::Simple, CAPACITY);
    setup.is_p2p = is_p2p;
    setup
}

/// Both ranks, run by the test itself.
struct Fixture<'a> {
    world: &'a World,
    sender: Rank,
    receiver: Rank,
}

impl<'a> Fixture<'a> {
    fn new(world: &'a World) -> Self {
        Self::between(world, Via::Fake, [0, 0])
    }

    fn between(world: &'a World, via: Via, devices: [usize; 2]) -> Self {
        let [sender, receiver] = [SENDER, RECEIVER].map(|rank| Rank::start(world, rank, via, devices[rank]).unwrap());
        Self { world, sender, receiver }
    }

    /// Plans a fault on the next use of a call.
    fn fail_next(&self, rank: usize, call: &str) -> &Self {
        self.fail(rank, call, 1)
    }

    fn fail(&self, rank: usize, call: &str, from_now: u64) -> &Self {
        self.world.fault(&format!("{call}@{rank}#{}=error", self.world.count(rank, call) + from_now));
        self
    }

    fn connect(&self, is_p2p: bool) -> Result<Ports> {
        let (mut accepting, handle) = self.receiver.net.listen(&setup(RECEIVER, is_p2p))?;
        let mut connecting = self.sender.net.connect(&setup(SENDER, is_p2p), handle)?;
        let (mut sending, mut receiving) = (None, None);
        self.world.until(|| {
            sending = sending.take().map_or_else(|| connecting.poll(), |port| Ok(Some(port)))?;
            receiving = receiving.take().map_or_else(|| accepting.poll(), |port| Ok(Some(port)))?;
            Ok(if sending.is_some() && receiving.is_some() { sending.take().zip(receiving.take()) } else { None })
        })
    }

    /// Runs streams and ports until both ports are idle.
    fn run(&self, (sending, receiving): &mut Ports) -> Result<()> {
        self.world.until(|| {
            for (rank, port) in [(&self.sender, &mut *sending), (&self.receiver, &mut *receiving)] {
                port.progress()?;
                rank.fake.settle();
            }
            Ok((sending.is_idle() && receiving.is_idle()).then_some(()))
        })
    }

    /// Moves steps of these sizes, checks the data, and gives the sender's slot accesses and the receiver's.
    fn transfer(&self, ports: &mut Ports, sizes: &[usize]) -> Result<[Vec<SlotAccess>; 2]> {
        let bytes = sizes.iter().sum();
        self.receiver.fake.poke(self.receiver.at(0), &vec![0; bytes + 1]);
        let accesses = [self.sender.send(&mut *ports.0, sizes)?, self.receiver.receive(&mut *ports.1, sizes)?];
        self.run(ports)?;
        assert!(self.receiver.holds(bytes + 1) == [data(bytes), vec![0]].concat(), "the data is wrong");
        Ok(accesses)
    }

    /// Connects for collectives, and moves a few steps.
    fn exercise(&self) -> &Self {
        self.transfer(&mut self.connect(false).unwrap(), &[CAPACITY, 0, 7]).unwrap();
        self
    }

    fn finish(self) {
        let world = self.world;
        drop(self);
        world.lab.assert_clean();
    }
}
