//! Ranks of one host with their ports, and a loop that plays every thread and stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Poll, Waker};

use ringlab_base::{Context, Result};
use ringlab_fake_base::FakeOs;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{Fault, Lab, Machine};
use ringlab_gpu::*;
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::{Place, Step};

pub(crate) type Call<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

pub(crate) struct Rank {
    pub(crate) writer: StreamWriter,
    pub(crate) stream: OwnedStream,
    pub(crate) resources: Arc<ProcessResources>,
    pub(crate) settings: Settings,
    pub(crate) gpu: Gpu,
    pub(crate) os: FakeOs,
}

pub(crate) struct Fixture {
    pub(crate) ranks: Vec<Rank>,
    pub(crate) lab: Lab,
    /// The work of the progress threads and the GPUs. It is kept apart from the ranks so that calls can borrow the
    /// ranks.
    pub(crate) progress: Progress,
}

pub(crate) struct Progress(pub(crate) Vec<(Arc<Relay>, FakeGpu)>);

/// A process, with settings as `NAME=value` and faults in their notation. All processes of a lab can map each other's
/// segments.
pub(crate) fn process(lab: &Lab, words: &str, index: usize) -> (FakeOs, Gpu) {
    let process = lab.spawn(0);
    let os = FakeOs::new(&process);
    for word in
        "NCCL_DEBUG=INFO RINGLAB_GPU_MODE=stream RINGLAB_GPU_SLOT_BYTES=256".split(' ').chain(words.split_whitespace())
    {
        match word.split_once('=').filter(|_| word.starts_with(char::is_uppercase)) {
            Some((name, value)) => _ = os.set_variable(name, value),
            None if process.rank() == 0 => lab
                .plan(Fault::parse(word, &[ringlab_fake_rocmwrap::CALLS, ringlab_fake_base::CALLS].concat()).unwrap()),
            None => {}
        }
    }
    let mut seams = os.os();
    seams.memory = FakeOs::new(&lab.process(0)).os().memory;
    let context = Context::new(seams);
    (os, Gpu::new(&context, ringlab_fake_rocmwrap::runtime(&process, &context), DeviceIndex(index)).unwrap())
}

impl Rank {
    pub(crate) fn new(os: FakeOs, gpu: Gpu, resources: Arc<ProcessResources>) -> Self {
        let settings = Settings::read(&gpu, None).unwrap();
        Self {
            writer: StreamWriter::new(&gpu, &resources, settings).unwrap(),
            stream: gpu.create_stream().unwrap(),
            resources,
            settings,
            gpu,
            os,
        }
    }

    pub(crate) fn fake(&self) -> FakeGpu {
        FakeGpu::new(self.os.process())
    }

    pub(crate) fn buffer(&self, data: &[u8]) -> DeviceMemory {
        let memory = self.gpu.allocate(data.len().max(1), Placement::Ordinary).unwrap();
        self.fake().poke(memory.address(), data);
        memory
    }

    pub(crate) fn read(&self, memory: &DeviceMemory) -> Vec<u8> {
        self.fake().peek(memory.address(), memory.size_bytes())
    }

    /// Enqueues tasks, with no part for the host.
    pub(crate) fn call(&mut self, tasks: Vec<Task>) -> Call<'_> {
        Box::pin(async move {
            let while_waiting = &mut || Ok(false);
            let mut program = unsafe { self.writer.begin(self.stream.stream().raw, while_waiting) };
            program.run(tasks).await?;
            program.mark().await.map(drop)
        })
    }
}

/// The sending and the receiving port of a connection. The ranks' numbers show only in messages.
pub(crate) fn ports(sender: &Rank, receiver: &Rank) -> Result<[Box<dyn Port>; 2]> {
    let segment = receiver.gpu.context().os().memory.create_segment(intra_node::segment_bytes()).unwrap();
    let (mut pending, info) = intra_node::listen(&receiver.gpu, &receiver.resources, &receiver.settings, 7, &*segment)?;
    assert!(pending.poll(&receiver.resources)?.is_none());
    let port = intra_node::connect(&sender.gpu, &sender.resources, &sender.settings, 9, &*segment, &info)?;
    let other = pending.poll(&receiver.resources)?.unwrap();
    Ok([port, other])
}

impl Fixture {
    pub(crate) fn new(ranks: usize, words: &str) -> Self {
        let lab = Lab::new(Machine::default(), 0);
        let ranks: Vec<_> = (0..ranks)
            .map(|rank| process(&lab, words, rank % 8))
            .map(|(os, gpu)| Rank::new(os, gpu, Arc::default()))
            .collect();
        let progress = Progress(ranks.iter().map(|rank| (rank.writer.relay().clone(), rank.fake())).collect());
        Self { ranks, lab, progress }
    }

    pub(crate) fn connect(&self, from: usize, to: usize, is_p2p: bool) {
        let (sends, receives) =
            (ConnectionId { receives: false, is_p2p, peer: to }, ConnectionId { receives: true, is_p2p, peer: from });
        if !self.progress.0[from].0.is_connected(sends) {
            let [sender, receiver] = ports(&self.ranks[from], &self.ranks[to]).unwrap();
            self.progress.0[from].0.connect(sends, sender);
            self.progress.0[to].0.connect(receives, receiver);
        }
    }

    /// Connects what the tasks need, and runs one list of them on each rank to the end.
    pub(crate) fn run(&mut self, tasks: Vec<Vec<Task>>) {
        for (rank, own) in tasks.iter().enumerate() {
            own.iter()
                .flat_map(Task::connection_ids)
                .filter(|link| !link.receives)
                .for_each(|link| self.connect(rank, link.peer, link.is_p2p));
        }
        let mut calls: Vec<_> = self.ranks.iter_mut().zip(tasks).map(|(rank, tasks)| rank.call(tasks)).collect();
        for _ in 0..10_000 {
            calls.retain_mut(|call| poll(call).map(Result::unwrap).is_pending());
            self.progress.access();
            if calls.is_empty() && self.progress.0.iter().all(|(relay, _)| relay.is_idle()) {
                return;
            }
        }
        panic!("the ranks wait for each other");
    }

    pub(crate) fn assert_clean(self) {
        let Self { ranks, lab, progress } = self;
        drop((progress, ranks));
        lab.assert_clean();
    }
}

impl Progress {
    pub(crate) fn access(&self) {
        for (relay, gpu) in &self.0 {
            gpu.settle();
            relay.progress(drop).unwrap();
        }
    }
}

pub(crate) fn poll<T>(call: &mut Pin<Box<impl Future<Output = T> + ?Sized>>) -> Poll<T> {
    call.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop()))
}

pub(crate) fn task(steps: Vec<Step>, input: DeviceAddress, output: DeviceAddress) -> Task {
    Task {
        steps,
        is_p2p: false,
        slot_bytes: None,
        tag: [1, 2],
        datatype: DataType::U8,
        op: ReduceOp::Sum,
        ranks: 2,
        input,
        output,
    }
}

pub(crate) fn send(peer: usize, from: &DeviceMemory) -> Task {
    let step = Step { count: from.size_bytes(), local: Some(Place::Input(0)), send: Some(peer), ..Step::default() };
    Task { is_p2p: true, ..task(vec![step], from.address(), DeviceAddress::NULL) }
}

pub(crate) fn recv(peer: usize, to: &DeviceMemory) -> Task {
    let step = Step { count: to.size_bytes(), recv: Some(peer), store: Some(Place::Output(0)), ..Step::default() };
    Task { is_p2p: true, ..task(vec![step], DeviceAddress::NULL, to.address()) }
}

pub(crate) fn pattern(bytes: usize, seed: usize) -> Vec<u8> {
    (0..bytes).map(|index| ((index * 7 + seed * 31) % 251) as u8).collect()
}
