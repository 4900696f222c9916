//! Whole transfers, with asynchronous streams, a plugin that uses all the freedom of the contract, and each rank run
//! only when woken.

use std::cell::RefCell;
use std::sync::Arc;

use ringlab_base::Result;
use ringlab_fake_base::{Executor, Stop};
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::Machine;
use ringlab_gpu::Port;
use ringlab_net::{Handle, Lifetime, Path};
use rstest::rstest;

use super::{BUFFER_BYTES, CAPACITY, Rank, data, each_gpu, setup};
use crate::support::{RECEIVER, SENDER, Via, World, drive, machine};

const SIZES: [usize; 20] = [CAPACITY, 0, 1, 999, 8, 0, 0, 500, 64, 3, CAPACITY, CAPACITY, 77, 2, 900, 5, 0, 640, 9, 31];

/// A machine and settings, with the paths that the two ranks must then take.
#[derive(Clone, Copy)]
struct Case {
    via: Via,
    change: fn(&mut Machine),
    settings: &'static [(&'static str, &'static str)],
    is_p2p: bool,
    registers: Option<Lifetime>,
    receivers_gpu: usize,
    paths: &'static [Path],
}

const PLAIN: Case = Case {
    via: Via::Fake,
    change: |_| {},
    settings: &[],
    is_p2p: false,
    registers: None,
    receivers_gpu: 0,
    paths: &[Path::Hints, Path::Gdr, Path::DedicatedSlots, Path::GroupedReceive, Path::PeerMemory, Path::ProviderFlush],
};
const SOCKETS: Case = Case { via: Via::Socket, paths: &[Path::PinnedSlots], ..PLAIN };
const CONTIGUOUS: Case = Case { settings: &[("RCCL_NET_CONTIGUOUS_MEM", "1")], ..PLAIN };
const POOLED: Case = Case { is_p2p: true, paths: &[Path::SharedPool], ..PLAIN };
const UNGROUPED: Case = Case { change: |machine| machine.network.net.recvs_per_request = 1, paths: &[], ..PLAIN };
const CUMEM: Case = Case { settings: &[("NCCL_CUMEM_ENABLE", "1")], paths: &[Path::DmaBufCuMem], ..PLAIN };
const HSA: Case = Case { change: |machine| machine.software.peer_memory = false, paths: &[Path::DmaBufHsa], ..PLAIN };
const USER: Case = Case { registers: Some(Lifetime::Local), paths: &[Path::UserBuffer], ..POOLED };
const GRAPH: Case =
    Case { registers: Some(Lifetime::Graph), paths: &[Path::GraphBuffer], settings: CUMEM.settings, ..POOLED };
const PXN: Case = Case { settings: &[("NCCL_PXN_DISABLE", "0")], receivers_gpu: 5, paths: &[Path::Pxn], ..PLAIN };
const FLAG: Case = Case { settings: &[("RCCL_IB_GDR_FLUSH_FLAG", "1")], paths: &[Path::FlushFlag], ..PLAIN };
const USER_FLAG: Case = Case { settings: FLAG.settings, change: UNGROUPED.change, ..USER };
const UNPACK: Case = Case { change: |machine| machine.network.net.unpack = true, paths: &[Path::Offload], ..PLAIN };
const GDRCOPY: Case = Case {
    settings: &[("NCCL_GDRCOPY_ENABLE", "1"), ("NCCL_GDRCOPY_FLUSH_ENABLE", "1")],
    paths: &[Path::GdrcopySync, Path::GdrcopyFlush],
    ..PLAIN
};
const HDP: Case = Case {
    change: |machine| each_gpu(machine, |gpu| gpu.architecture = "gfx908".into()),
    paths: &[Path::HdpFlush],
    ..PLAIN
};

const USER_HDP: Case = Case { change: HDP.change, paths: &[Path::UserBuffer, Path::HdpFlush], ..USER };
const USER_GDRCOPY: Case = Case { settings: GDRCOPY.settings, paths: &[Path::UserBuffer, Path::GdrcopyFlush], ..USER };

/// Aborts its port when it is dropped, and lets the stream finish before anything is freed.
struct Guard<'a>(&'a Rank, Box<dyn Port>);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.1.abort();
        self.0.fake.settle();
    }
}

async fn act(world: &World, rank: usize, case: Case, handle: &RefCell<Option<Handle>>) -> Result<(Vec<u8>, Vec<Path>)> {
    let own = Rank::start(world, rank, case.via, [0, case.receivers_gpu][rank])?;
    let _registration = case.registers.map(|lifetime| own.register(0, BUFFER_BYTES, lifetime)).transpose()?;
    let mut pending = if rank == RECEIVER {
        let (pending, connect_info) = own.net.listen(&setup(rank, case.is_p2p))?;
        handle.replace(Some(connect_info));
        world.lab.wake(SENDER, world.lab.now());
        pending
    } else {
        own.net.connect(&setup(rank, case.is_p2p), drive(|| Ok(handle.take().ok_or(false))).await?)?
    };
    let Guard(_, port) = &mut Guard(&own, drive(|| Ok(pending.poll()?.ok_or(false))).await?);
    for _ in 0..2 {
        if rank == SENDER { own.send(&mut **port, &SIZES) } else { own.receive(&mut **port, &SIZES) }?;
        drive(|| port.progress().map(|moved| port.is_idle().then_some(()).ok_or(moved))).await?;
    }
    Ok((own.holds(SIZES.iter().sum()), own.transport.paths()))
}

fn prepare(machine: &Arc<Machine>, case: Case, seed: u64) -> World {
    let world = World::on(machine.clone(), seed);
    case.settings.iter().for_each(|(name, value)| _ = world.set(name, value));
    world
}

type Outcome = Option<Result<(Vec<u8>, Vec<Path>)>>;

fn run(world: &World, case: Case) -> (Stop, [Outcome; 2]) {
    let (handle, gpus) = (RefCell::new(None), [SENDER, RECEIVER].map(|rank| FakeGpu::new(world.process(rank))));
    let mut executor = Executor::new(&world.lab);
    let outputs = [SENDER, RECEIVER]
        .map(|rank| executor.spawn(world.process(rank), gpus[rank].drive(act(world, rank, case, &handle))));
    (executor.run(), outputs.map(|output| output.take()))
}

#[rstest]
fn every_path_carries_true_data(
    #[values(
        PLAIN,
        SOCKETS,
        POOLED,
        UNGROUPED,
        CUMEM,
        HSA,
        USER,
        GRAPH,
        PXN,
        FLAG,
        USER_FLAG,
        UNPACK,
        GDRCOPY,
        HDP,
        CONTIGUOUS,
        USER_HDP,
        USER_GDRCOPY
    )]
    case: Case,
) {
    let machine = Arc::new(machine(case.change));
    for seed in 0..12 {
        let world = prepare(&machine, case, seed);
        let (stop, outcomes) = run(&world, case);
        assert_eq!(stop, Stop::Finished, "seed {seed}");
        let [(_, sent_by), (received, received_by)] = outcomes.map(|outcome| outcome.unwrap().unwrap());
        assert!(received == data(received.len()), "seed {seed}");
        for path in case.paths {
            assert!(
                sent_by.contains(path) || received_by.contains(path),
                "{path} is not in {sent_by:?} {received_by:?}"
            );
            let line = format!("INFO NET path taken: {path}");
            let lines = [SENDER, RECEIVER].map(|rank| world.log(rank).iter().filter(|own| **own == line).count());
            assert_eq!(lines.into_iter().max(), Some(1), "{line}");
        }
        world.lab.assert_clean();
    }
}

#[rstest]
fn no_failing_call_gives_wrong_data_a_leak_or_a_spin(
    #[values(PLAIN, SOCKETS, GRAPH, PXN, USER_FLAG, HSA, GDRCOPY)] case: Case,
) {
    let machine = Arc::new(machine(case.change));
    let counted = prepare(&machine, case, 1);
    run(&counted, case);
    // File reads are left out: they belong to the topology, and are by far the most of the calls.
    let is_own = |point: &String| ["net.", "hip", "hsa", "mmap"].iter().any(|start| point.starts_with(start));
    let points: Vec<_> = counted.sweep_points("error").into_iter().filter(is_own).collect();
    assert!(points.len() > 50, "{points:?}");
    for point in points {
        println!("{point}");
        let world = prepare(&machine, case, 1);
        let (stop, [_, received]) = run(world.fault(&point), case);
        assert_ne!(stop, Stop::Spinning);
        if let Some(Ok((received, _))) = received {
            assert!(received == data(received.len()));
        }
        world.lab.assert_clean();
    }
}

#[test]
fn any_two_features_together_carry_true_data() {
    let features = [POOLED, UNGROUPED, CUMEM, HSA, USER, PXN, FLAG, UNPACK, GDRCOPY, HDP];
    for (position, first) in features.into_iter().enumerate() {
        for second in &features[..position] {
            println!("{:?} with {:?}", first.paths, second.paths);
            let machine = machine(|machine| [first.change, second.change].iter().for_each(|change| change(machine)));
            let both = Case {
                is_p2p: first.is_p2p || second.is_p2p,
                registers: first.registers.or(second.registers),
                receivers_gpu: first.receivers_gpu.max(second.receivers_gpu),
                ..first
            };
            let world = prepare(&Arc::new(machine), both, position as u64);
            second.settings.iter().for_each(|(name, value)| _ = world.set(name, value));
            let (stop, [sent, received]) = run(&world, both);
            assert_eq!(stop, Stop::Finished);
            let (received, _) = sent.unwrap().and(received.unwrap()).unwrap();
            assert!(received == data(received.len()));
        }
    }
}
