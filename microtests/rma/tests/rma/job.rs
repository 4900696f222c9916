//! Endpoints on one thread, with a network that moves messages only when a test says so.

use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use ringlab_base::Context;
use ringlab_fake_base::FakeOs;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{Fault, Lab, Machine};
use ringlab_gpu::{DeviceAddress, DeviceIndex, DeviceMemory, Gpu, Placement};
use ringlab_rma::*;

/// The window that tests use, and its size.
pub(crate) const HEAP: WindowId = WindowId(1);
pub(crate) const BYTES: usize = 4 * PIECE_BYTES;
pub(crate) const QUIET: Op = Op::Quiet { is_barrier: false };

/// Keeps findings, and reads a label as a line's number.
#[derive(Default)]
pub(crate) struct Findings(Mutex<Vec<(Finding, Vec<usize>, String)>>);

impl Findings {
    pub(crate) fn take(&self) -> Vec<(Finding, Vec<usize>, String)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Monitor for Findings {
    fn describe(&self, [line, _]: Label) -> String {
        format!("at line {line}")
    }

    fn report(&self, finding: Finding, ranks: &[usize], text: &str) {
        self.0.lock().unwrap().push((finding, ranks.into(), text.into()));
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Setup {
    pub(crate) is_mapped: bool,
    pub(crate) is_on_gpu: bool,
    pub(crate) is_checked: bool,
}

pub(crate) const PLAIN: Setup = Setup { is_mapped: false, is_on_gpu: false, is_checked: false };
pub(crate) const MAPPED: Setup = Setup { is_mapped: true, ..PLAIN };
pub(crate) const ON_GPU: Setup = Setup { is_on_gpu: true, ..PLAIN };
pub(crate) const MAPPED_GPU: Setup = Setup { is_mapped: true, ..ON_GPU };
pub(crate) const CHECKED: Setup = Setup { is_checked: true, ..MAPPED };

pub(crate) struct Rank {
    pub(crate) endpoint: Endpoint,
    pub(crate) base: DeviceAddress,
    pub(crate) gpu: Option<Gpu>,
    pub(crate) fake: FakeGpu,
    _memory: (Option<DeviceMemory>, [Vec<u64>; 2]),
}

pub(crate) struct Job {
    pub(crate) ranks: Vec<Rank>,
    pub(crate) lab: Lab,
    pub(crate) findings: Arc<Findings>,
    /// The line of the next call. Each call moves it on, unless `repeats_line`.
    pub(crate) line: u64,
    pub(crate) repeats_line: bool,
    pub(crate) has_other_sync: bool,
}

pub(crate) fn lab() -> Lab {
    static MACHINE: LazyLock<Arc<Machine>> = LazyLock::new(Arc::default);
    Lab::new(MACHINE.clone(), 0)
}

pub(crate) fn process(lab: &Lab) -> (FakeOs, Context, FakeGpu) {
    let os = FakeOs::new(&lab.spawn(0));
    os.set_variable("NCCL_DEBUG", "WARN");
    let (context, fake) = (os.context(), FakeGpu::new(os.process()));
    (os, context, fake)
}

pub(crate) fn open_gpu(os: &FakeOs, context: &Context, index: usize) -> Gpu {
    Gpu::new(context, ringlab_fake_rocmwrap::runtime(os.process(), context), DeviceIndex(index)).unwrap()
}

pub(crate) fn plan(lab: &Lab, fault: &str) {
    lab.plan(Fault::parse(fault, &[ringlab_fake_rocmwrap::CALLS, ringlab_fake_base::CALLS].concat()).unwrap());
}

pub(crate) fn at(rank: usize, offset: usize) -> Target {
    Target { rank, window: HEAP, offset }
}

pub(crate) fn atomic(rank: usize, offset: usize, update: Update, fetches: bool) -> Op {
    Op::Atomic {
        at: at(rank, offset),
        atomic: Atomic { update, is_wide: true, fetches },
        completion: Completion::Local,
    }
}

pub(crate) fn wait(rank: usize, offset: usize, value: u64) -> Op {
    Op::Wait { at: at(rank, offset), comparison: Comparison::Equal, value, sender: None }
}

pub(crate) fn sync(members: &[usize], signature: &str) -> Op {
    Op::Sync { team: Team { key: members.len() as u64, members: members.into() }, signature: signature.into() }
}

pub(crate) fn pattern(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|index| (index % 251 + 1) as u8).collect()
}

impl Job {
    /// Rank `r` is rank `10 + r` of the job, and has two signals.
    pub(crate) fn new(ranks: usize, setup: Setup) -> Self {
        Self::seeded(ranks, setup, 0)
    }

    pub(crate) fn seeded(ranks: usize, setup: Setup, seed: u64) -> Self {
        let (lab, findings) = (lab(), Arc::<Findings>::default());
        let options = Options { signals: 2, checks: setup.is_checked.then_some(seed), monitor: findings.clone() };
        let mut signals = Vec::new();
        let make = |rank| {
            let (os, context, fake) = process(&lab);
            let gpu = setup.is_on_gpu.then(|| open_gpu(&os, &context, rank));
            let device = gpu.as_ref().map(|gpu| gpu.allocate(BYTES, Placement::Ordinary).unwrap());
            let mut host = [options.signal_bytes(ranks), BYTES].map(|bytes| vec![0u64; bytes / 8]);
            let base = device.as_ref().map_or(DeviceAddress::of(host[1].as_mut_ptr()), DeviceMemory::address);
            device.iter().for_each(|_| fake.poke(base, &vec![0; BYTES]));
            signals.push(View { address: DeviceAddress::of(host[0].as_mut_ptr()), is_on_device: false });
            let endpoint =
                Endpoint::new(&context, gpu.as_ref(), rank, (10..10 + ranks).collect(), options.clone()).unwrap();
            Rank { endpoint, base, gpu, fake, _memory: (device, host) }
        };
        let mut all: Vec<Rank> = (0..ranks).map(make).collect();
        let shares: Vec<_> = all.iter().map(|it| it.gpu.as_ref().map(|gpu| DeviceShare::new(gpu, it.base))).collect();
        let bases: Vec<_> = all.iter().map(|it| View { address: it.base, is_on_device: setup.is_on_gpu }).collect();
        for (own, rank) in all.iter_mut().enumerate() {
            for (views, bytes) in [(&signals, options.signal_bytes(ranks)), (&bases, BYTES)] {
                let mut window = Window { sizes: vec![bytes; ranks], views: vec![None; ranks], owners: Vec::new() };
                for peer in (0..ranks).filter(|&peer| setup.is_mapped || peer == own) {
                    let share = shares[peer]
                        .as_ref()
                        .zip(rank.gpu.as_ref())
                        .filter(|_| views[peer].is_on_device && peer != own);
                    let (view, owner) = share.and_then(|(share, gpu)| share.open(gpu, false)).unzip();
                    window.views[peer] = view.or(Some(views[peer]));
                    window.owners.extend(owner);
                }
                // SAFETY: the job keeps all memory for as long as any endpoint is used.
                unsafe { rank.endpoint.add_window(window) };
            }
        }
        Self { ranks: all, lab, findings, line: 1, repeats_line: false, has_other_sync: false }
    }

    /// A put from an offset of the rank's own window.
    pub(crate) fn put(&self, rank: usize, from: usize, to: Target, bytes: usize, completion: Completion) -> Op {
        Op::Put { to, from: self.ranks[rank].base + from, bytes, completion }
    }

    /// A get to an offset of the rank's own window.
    pub(crate) fn get(&self, rank: usize, to: usize, from: Target, bytes: usize, completion: Completion) -> Op {
        Op::Get { to: self.ranks[rank].base + to, from, bytes, completion }
    }

    pub(crate) fn submit(&mut self, rank: usize, ops: &[Op], queue: Queue, turn: Option<Turn>) -> Ticket {
        let call = Call { ops: ops.into(), queue, label: [self.line, 0], has_other_sync: self.has_other_sync };
        self.line += u64::from(!self.repeats_line);
        ops.iter().for_each(|op| self.ranks[rank].endpoint.check(op).unwrap());
        // SAFETY: the tests keep their buffers.
        unsafe { self.ranks[rank].endpoint.submit(call, turn) }
    }

    /// Starts a call, and lets all ranks do what they can without time passing.
    pub(crate) fn start(&mut self, rank: usize, ops: &[Op]) -> Ticket {
        let ticket = self.submit(rank, ops, Queue::Alone, None);
        self.settle();
        ticket
    }

    /// Makes a call that must end without time passing, and gives what it has fetched.
    #[track_caller]
    pub(crate) fn call(&mut self, rank: usize, ops: &[Op]) -> u64 {
        self.start(rank, ops).result().expect("the call ends")
    }

    /// Has all ranks make a barrier, or a sync, which may take a moment.
    pub(crate) fn meet(&mut self, is_barrier: bool) {
        let all: Vec<_> = (0..self.ranks.len()).collect();
        let ops = [Op::Quiet { is_barrier }, sync(&all, "a barrier")];
        let tickets: Vec<_> = all.iter().map(|&rank| self.start(rank, &ops[usize::from(!is_barrier)..])).collect();
        if tickets.iter().any(|ticket| ticket.result().is_none()) {
            self.pass_time(40);
        }
        assert!(tickets.iter().all(|ticket| ticket.result().is_some()));
    }

    pub(crate) fn pass(&mut self, rank: usize) -> Result<Motion, Failure> {
        let Rank { endpoint, fake, .. } = &mut self.ranks[rank];
        let mut progress = pin!(endpoint.progress());
        for _ in 0..1000 {
            fake.settle();
            if let Poll::Ready(motion) = progress.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop())) {
                return motion;
            }
        }
        panic!("a pass of rank {rank} does not end");
    }

    /// Takes the messages that a rank has sent, each with its receiver.
    pub(crate) fn sent(&mut self, rank: usize) -> Vec<(usize, Vec<u8>)> {
        let outboxes = self.ranks[rank].endpoint.outboxes();
        outboxes.flat_map(|(peer, outbox)| outbox.drain(..).map(move |message| (peer, message))).collect()
    }

    /// Delivers the messages of a rank, and says how many those were.
    pub(crate) fn carry(&mut self, rank: usize) -> usize {
        let sent = self.sent(rank);
        sent.iter().for_each(|(peer, message)| self.ranks[*peer].endpoint.deliver(rank, message).unwrap());
        sent.len()
    }

    pub(crate) fn settle(&mut self) {
        for _ in 0..1000 {
            let moved = (0..self.ranks.len())
                .filter(|&rank| (self.pass(rank).unwrap() != Motion::default()) | (self.carry(rank) > 0));
            if moved.count() == 0 {
                return;
            }
        }
        panic!("the job does not settle");
    }

    pub(crate) fn pass_time(&mut self, milliseconds: u64) {
        self.lab.advance(Duration::from_millis(milliseconds));
        self.settle();
    }

    /// Moves the clock to the next moment at which a rank has asked to run, and gives that moment.
    pub(crate) fn wake(&self) -> Option<Duration> {
        self.lab.next_to_run().map(|_| self.lab.now())
    }

    pub(crate) fn write(&self, rank: usize, offset: usize, data: &[u8]) {
        let Rank { base, gpu, fake, .. } = &self.ranks[rank];
        match gpu {
            Some(_) => fake.poke(*base + offset, data),
            // SAFETY: the tests stay within the window.
            None => unsafe { (*base + offset).as_ptr::<u8>().copy_from(data.as_ptr(), data.len()) },
        }
    }

    pub(crate) fn read(&self, rank: usize, offset: usize, bytes: usize) -> Vec<u8> {
        let Rank { base, gpu, fake, .. } = &self.ranks[rank];
        match gpu {
            Some(_) => fake.peek(*base + offset, bytes),
            // SAFETY: the tests stay within the window.
            None => unsafe { std::slice::from_raw_parts((*base + offset).as_ptr(), bytes) }.to_vec(),
        }
    }

    pub(crate) fn word(&self, rank: usize, offset: usize) -> u64 {
        u64::from_le_bytes(self.read(rank, offset, 8).try_into().unwrap())
    }

    pub(crate) fn run_now(&mut self, rank: usize, op: &Op) -> Option<u64> {
        // SAFETY: the tests keep their buffers.
        unsafe { self.ranks[rank].endpoint.run_now(op) }
    }

    /// The texts of the races that have been found.
    pub(crate) fn races(&self) -> Vec<String> {
        self.findings.take().into_iter().inspect(|it| assert_eq!(it.0, Finding::Race)).map(|it| it.2).collect()
    }

    pub(crate) fn assert_clean(self) {
        assert_eq!(self.findings.take(), []);
        drop(self.ranks);
        self.lab.assert_clean();
    }
}
