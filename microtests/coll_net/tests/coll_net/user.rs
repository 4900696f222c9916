//! Users' GPU buffers that the provider reads and writes in place.

use std::sync::atomic::Ordering;
use std::sync::mpsc;

use ringlab_coll_net::Algorithm::Direct;
use ringlab_coll_net::seam::{Buffer, Reduction};
use ringlab_coll_net::{Layout, Proxy, Registration};
use ringlab_gpu::{DeviceMemory, Placement};
use ringlab_reduce::ReduceOp;
use ringlab_schedule::Collective::{self, AllGather, AllReduce, ReduceScatter};

use crate::device::{Head, heads, word, world};
use crate::ranks::{SlotClient, run};
use crate::world::{SLOT_BYTES, SUM, World, capabilities, cause};

const COUNT: usize = 50;
/// An input, and then an output, each with room for two blocks.
const HALF_BYTES: usize = 2 * COUNT * 4;
const BYTES: usize = 2 * HALF_BYTES;

struct Rank {
    registration: Option<Registration>,
    head: Head,
    memory: DeviceMemory,
    layout: Layout,
}

/// Element `index` of rank `r`'s input is `index + 1000 * r`.
fn ranks(world: &World) -> Vec<Rank> {
    let equip = |(rank, (layout, head)): (usize, (Layout, Option<Head>))| {
        let head = head.unwrap();
        let memory = head.gpu.allocate(BYTES, Placement::Ordinary).unwrap();
        let input = (0..2 * COUNT).flat_map(|index| ((index + 1000 * rank) as i32).to_ne_bytes());
        head.fake.poke(memory.address(), &input.chain([0; HALF_BYTES]).collect::<Vec<_>>());
        let mut rank = Rank { registration: None, head, memory, layout };
        rank.registration = rank.register(0, BYTES);
        rank
    };
    heads(world).unwrap().into_iter().enumerate().map(equip).collect()
}

impl Rank {
    fn at(&self, offset: usize, bytes: usize) -> Buffer {
        Buffer { address: self.memory.address().0 as usize + offset, bytes }
    }

    fn register(&self, offset: usize, bytes: usize) -> Option<Registration> {
        // SAFETY: a registration goes before its rank's memory.
        unsafe { self.head.proxy.register(self.at(offset, bytes)) }
    }

    /// Whether the buffers are used in place.
    fn plan(&self, collective: Collective, reduction: Reduction) -> bool {
        let route = self.layout.route(collective, COUNT, reduction, |_| true).unwrap();
        let steps = self.head.proxy.plan(&route, [0, HALF_BYTES].map(|at| self.at(at, HALF_BYTES)), SLOT_BYTES);
        let ends: Vec<_> = steps.iter().map(|step| (step.count, step.send, step.recv)).collect();
        assert!(steps == route.steps(SLOT_BYTES) || ends == [(0, Some(2), None), (0, None, Some(2))]);
        steps[0].count == 0
    }

    /// Starts what was planned, and lets the stream reach the collective.
    fn start(&mut self, collective: Collective) {
        self.head.proxy.start(&self.layout.route(collective, COUNT, SUM, |_| true).unwrap(), true);
        assert!(!self.head.proxy.progress().unwrap() && self.head.has_room());
        self.head.end_turn(0);
    }

    fn output(&self, count: usize) -> Vec<i32> {
        let bytes = self.head.fake.peek(self.memory.address() + HALF_BYTES, count * 4);
        bytes.as_chunks().0.iter().map(|bytes| i32::from_ne_bytes(*bytes)).collect()
    }
}

/// The stream is released when the proxy is idle, and not before.
fn finish(world: &World, ranks: &mut [Rank]) {
    let step = |rank: &mut Rank| {
        rank.head.proxy.progress().unwrap();
        assert_eq!(rank.head.has_mail(), rank.head.proxy.is_idle());
        usize::from(rank.head.proxy.is_idle())
    };
    world.until(|| Ok((ranks.iter_mut().map(step).sum::<usize>() == 2).then_some(()))).unwrap();
    ranks.iter_mut().for_each(|rank| rank.head.end_turn(1));
}

#[test]
fn each_collective_is_right_in_place_whatever_the_plugin_does() {
    for seed in 0..4 {
        let world = World::seeded(&[0, 1], seed, |machine| {
            machine.network.coll_net.operation_bytes_max = [64, 12][seed as usize % 2];
        });
        let mut ranks = ranks(&world);
        let order = [AllReduce, AllGather, ReduceScatter];
        assert!(order.into_iter().all(|collective| ranks.iter().all(|rank| rank.plan(collective, SUM))));
        let sums = |first: i32| (first..first + 50).map(|index| 2 * index + 1000).collect::<Vec<_>>();
        let gathered: Vec<_> = (0..50).chain(1000..1050).collect();
        for (collective, expected) in order.into_iter().zip([sums(0), gathered, sums(50)]) {
            ranks.iter_mut().for_each(|rank| rank.start(collective));
            finish(&world, &mut ranks);
            assert_eq!(ranks[1].output(expected.len()), expected);
        }
        assert!(world.logged(0, "a collective uses registered buffers in place"));
        drop(ranks);
        world.lab.assert_clean();
    }
}

#[test]
fn the_pool_serves_unless_both_buffers_are_registered_and_the_rank_has_nothing_else_to_do() {
    let world = World::pair();
    let mut rank = ranks(&world).swap_remove(0);
    let average = Reduction { op: ReduceOp::Avg, ..SUM };
    assert!(rank.plan(AllReduce, SUM) && !rank.plan(AllReduce, average) && rank.plan(AllGather, average));
    rank.registration = rank.register(0, BYTES - 1);
    assert!(!rank.plan(AllReduce, SUM));
    let output = rank.register(HALF_BYTES, HALF_BYTES);
    assert!(output.is_some() && rank.plan(AllReduce, SUM));
    rank.layout = Layout::new(0, &[0, 0, 1].map(|host| (host, capabilities(0, u64::MAX, true, 64))));
    assert!(!rank.plan(AllReduce, SUM));
    rank.head.ports[0].abort();
}

#[test]
fn a_buffer_is_not_registered_without_gdr_both_ways_or_past_its_allocation_or_if_the_provider_refuses() {
    for setting in [("NCCL_NET_GDR_LEVEL", "LOC"), ("NCCL_NET_GDR_READ", "0")] {
        assert!(ranks(&world(&[setting], |_| ()))[0].registration.is_none());
    }
    let world = world(&[], |machine| machine.network.net.dma_buf = false);
    let ranks = ranks(world.fault("coll_net.regMr@1#4=error"));
    assert!(ranks[0].registration.is_some() && ranks[0].register(1, BYTES).is_none());
    assert!(ranks[1].registration.is_none() && world.logged(1, "goes through the pool: coll_net.regMr failed"));
    let without_ports: Proxy = World::pair().connect(1).unwrap().swap_remove(0).1.unwrap();
    // SAFETY: the registration is refused.
    assert!(unsafe { without_ports.register(ranks[0].at(0, 4)) }.is_none());
}

#[test]
fn a_buffer_that_is_withdrawn_stays_registered_until_its_collective_ends_and_serves_no_other() {
    let world = World::pair();
    let mut ranks = ranks(&world);
    assert!(ranks.iter().all(|rank| rank.plan(AllReduce, SUM)));
    ranks[0].registration.take().unwrap().close().unwrap();
    assert!(!ranks[0].plan(AllReduce, SUM) && world.count(0, "coll_net.deregMr") == 0);
    ranks.iter_mut().for_each(|rank| rank.start(AllReduce));
    finish(&world, &mut ranks);
    assert_eq!([0, 1].map(|rank| world.count(rank, "coll_net.deregMr")), [1, 0]);
}

#[test]
fn a_collective_holds_each_of_its_two_registrations() {
    for withdrawn in [0, 1] {
        let world = World::pair();
        let mut ranks = ranks(&world);
        ranks[0].registration = None;
        let mut halves = [0, HALF_BYTES].map(|offset| ranks[0].register(offset, HALF_BYTES));
        assert!(ranks.iter().all(|rank| rank.plan(AllReduce, SUM)));
        assert!(world.calls_during(|| halves[withdrawn] = None).is_empty());
        ranks.iter_mut().for_each(|rank| rank.start(AllReduce));
        assert!(world.calls_during(|| finish(&world, &mut ranks)).ends_with(&["deregMr"]));
        drop((halves, ranks));
        world.lab.assert_clean();
    }
}

#[test]
fn a_collective_on_host_buffers_leaves_what_a_stream_has_planned() {
    let world = World::pair();
    let mut ranks = ranks(&world);
    assert!(ranks.iter().all(|rank| rank.plan(AllReduce, SUM)));
    let all = [0, 1].map(|host| (host, capabilities(0, u64::MAX, true, 64)));
    let mut hosts: Vec<_> =
        (0..2).map(|rank| (Layout::new(rank, &all), Some(ranks[rank].head.proxy.clone()))).collect();
    assert!(run(&world, &mut hosts, (AllReduce, Direct), 10).unwrap());
    ranks.iter_mut().for_each(|rank| rank.start(AllReduce));
    finish(&world, &mut ranks);
    assert_eq!(ranks[0].output(2), [1000, 1002]);
}

#[test]
fn an_abort_lets_go_of_the_buffers_of_collectives_that_will_never_end() {
    let world = World::pair();
    let mut ranks = ranks(&world);
    let rank = &mut ranks[0];
    assert!(rank.plan(AllReduce, SUM) && rank.plan(AllReduce, SUM));
    rank.start(AllReduce);
    assert!(rank.head.proxy.progress().unwrap());
    rank.registration = rank.register(0, BYTES);
    assert_eq!(world.calls_during(|| rank.head.ports[0].abort()), ["deregMr"]);
    assert!(!rank.plan(AllReduce, SUM));
    drop(ranks);
    world.lab.assert_clean();
}

#[test]
fn a_deregistration_that_fails_is_the_result_of_close_or_else_a_warning() {
    let world = World::pair();
    let mut ranks = ranks(world.fault("coll_net.deregMr#1=error"));
    assert_eq!(cause(ranks[0].registration.take().unwrap().close()), "coll_net.deregMr failed with an injected fault");
    drop(ranks);
    assert!(!world.logged(0, "WARN") && world.logged(1, "COLLNET/Fake: coll_net.deregMr failed"));
    world.lab.assert_clean();
}

#[test]
fn a_registration_may_outlive_its_group_and_its_proxy() {
    let world = World::pair();
    let Rank { registration, head, memory, .. } = ranks(&world).swap_remove(0);
    // SAFETY: the group is closed before the memory goes.
    let second = unsafe { head.proxy.register(Buffer { address: memory.address().0 as usize, bytes: 4 }) };
    head.proxy.clone().close().unwrap();
    assert!(world.calls_during(|| second.unwrap().close().unwrap()).is_empty());
    drop((head, memory));
    registration.unwrap().close().unwrap();
    world.lab.assert_clean();
}

#[test]
fn a_buffer_whose_allocation_cannot_be_found_goes_through_the_pool_with_a_reason() {
    let world = World::pair();
    assert!(ranks(world.fault("hipMemGetAddressRange=error"))[0].registration.is_none());
    assert!(world.logged(0, "goes through the pool: hipMemGetAddressRange failed"));
}

#[test]
fn a_deregistration_that_fails_at_the_end_of_a_collective_is_the_proxys_error() {
    let world = World::pair();
    let mut ranks = ranks(world.fault("coll_net.deregMr@0#1=error"));
    assert!(ranks.iter().all(|rank| rank.plan(AllReduce, SUM)));
    ranks[0].registration = None;
    ranks.iter_mut().for_each(|rank| rank.start(AllReduce));
    let progress = || ranks.iter().try_for_each(|rank| rank.head.proxy.progress().map(drop)).map(|()| None::<()>);
    assert_eq!(cause(world.until(progress)), "coll_net.deregMr failed with an injected fault");
}

/// The user may free the buffer as soon as the stream goes on.
#[test]
fn an_abort_deregisters_before_it_releases_the_stream_and_logs_a_failure() {
    let world = World::pair();
    let mut rank = ranks(world.fault("coll_net.deregMr@0#1=error")).swap_remove(0);
    assert!(rank.plan(AllReduce, SUM));
    rank.registration = None;
    let awaited = word(rank.head.ports[1].plan([0; 2], 0, None).unwrap().waits[0].unwrap());
    let (report, seen) = mpsc::channel();
    world.lab.on_call(move |_, call| _ = report.send((call, awaited.load(Ordering::Acquire))));
    rank.head.ports[0].abort();
    world.lab.on_call(|_, _| {});
    assert_eq!(seen.iter().collect::<Vec<_>>(), [("coll_net.deregMr", 0)]);
    assert!(awaited.load(Ordering::Acquire) > 0 && world.logged(0, "WARN COLLNET/Fake: coll_net.deregMr failed"));
}
