//! The pool for GPU buffers: where it lies, how it is registered and flushed, and its ports.

use std::sync::atomic::{AtomicU64, Ordering};

use ringlab_base::Result;
use ringlab_coll_net::Algorithm::Direct;
use ringlab_coll_net::{Layout, Proxy};
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{HdpRegister, Machine};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::{DeviceIndex, Gpu, Mark, Port, SlotAccess};
use ringlab_schedule::Collective::{AllReduce, ReduceScatter};

use crate::ranks::{COLLECTIVES, SlotClient, run};
use crate::world::{SLOT_BYTES, SUM, World, cause};

/// A head whose test does what its stream would.
pub(crate) struct Head {
    pub(crate) proxy: Proxy,
    pub(crate) ports: [Box<dyn Port>; 2],
    accesses: [Option<SlotAccess>; 2],
    pub(crate) gpu: Gpu,
    pub(crate) fake: FakeGpu,
    rocm: FakeRocm,
}

pub(crate) fn word(mark: Mark) -> &'static AtomicU64 {
    // SAFETY: each use ends while its port lives.
    unsafe { AtomicU64::from_ptr(mark.word.host.as_ptr()) }
}

impl Head {
    fn is_ready(&mut self, way: usize) -> bool {
        let access = self.accesses[way].get_or_insert_with(|| self.ports[way].plan([0; 2], SLOT_BYTES, None).unwrap());
        access.waits.into_iter().flatten().all(|mark| word(mark).load(Ordering::Acquire) >= mark.value)
    }

    pub(crate) fn end_turn(&mut self, way: usize) {
        let done = self.accesses[way].take().unwrap().done;
        word(done).store(done.value, Ordering::Release);
    }
}

impl SlotClient for Head {
    const IS_ON_DEVICE: bool = true;

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn has_room(&mut self) -> bool {
        self.is_ready(0)
    }

    fn put(&mut self, data: &[u8]) {
        self.fake.poke(self.accesses[0].unwrap().address, data);
        self.end_turn(0);
    }

    fn has_mail(&mut self) -> bool {
        self.is_ready(1)
    }

    fn take(&mut self, bytes: usize) -> Vec<u8> {
        let data = self.fake.peek(self.accesses[1].unwrap().address, bytes);
        self.end_turn(1);
        data
    }
}

pub(crate) fn heads(world: &World) -> Result<Vec<(Layout, Option<Head>)>> {
    let equip = |(rank, (layout, proxy)): (usize, (Layout, Option<Proxy>))| {
        let (context, proxy) = (world.os[rank].context(), proxy.unwrap());
        let rocm = FakeRocm::new(world.process(rank), &*context.os().environment);
        let gpu = Gpu::new(&context, rocm.start(&context)?, DeviceIndex(world.first_gpu))?;
        let ports = proxy.ports(&gpu, SLOT_BYTES)?;
        Ok((layout, Some(Head { proxy, ports, accesses: [None; 2], gpu, fake: rocm.gpu().clone(), rocm })))
    };
    world.connect(1)?.into_iter().enumerate().map(equip).collect()
}

pub(crate) fn world(settings: &[(&str, &str)], change: impl FnOnce(&mut Machine)) -> World {
    let world = World::new(&[0, 1], change);
    settings.iter().for_each(|(name, value)| _ = world.set(name, value));
    world
}

/// Runs an all-reduce of three chunks, and releases everything.
#[track_caller]
fn exercise(world: &World) -> &World {
    assert!(run(world, &mut heads(world).unwrap(), (AllReduce, Direct), 10).unwrap());
    world.lab.assert_clean();
    world
}

#[track_caller]
fn assert_places(world: &World, places: [&str; 2]) {
    for (way, place) in ["send", "receive"].into_iter().zip(places) {
        let line = format!("{way} slots for GPU buffers lie in {place}");
        assert!(world.logged(0, &line), "{line:?} is not in {}", world.os[0].diagnostics());
    }
}

const PINNED: &str = "pinned host memory";
const CUMEM: &str = "GPU memory, as a DMA-BUF from cuMem";
const HSA: &str = "GPU memory, as a DMA-BUF from HSA";
const ADDRESS: &str = "GPU memory, by address";
const WITH_CUMEM: (&str, &str) = ("NCCL_CUMEM_ENABLE", "1");
const WITH_DMABUF: (&str, &str) = ("NCCL_DMABUF_ENABLE", "1");
const GDRCOPY: [(&str, &str); 2] = [("NCCL_GDRCOPY_ENABLE", "1"), ("NCCL_GDRCOPY_FLUSH_ENABLE", "1")];

#[test]
fn every_collective_is_right_in_gpu_memory_whatever_the_plugin_does() {
    for seed in 0..4 {
        let world = World::seeded(&[0, 1, 2], seed, |machine| {
            machine.network.coll_net.operation_bytes_max = [64, 8][seed as usize % 2];
        });
        let mut heads = heads(&world).unwrap();
        COLLECTIVES
            .into_iter()
            .for_each(|collective| assert!(run(&world, &mut heads, (collective, Direct), 77).unwrap()));
        drop(heads);
        world.lab.assert_clean();
    }
}

#[test]
fn calls_on_host_buffers_and_on_gpu_buffers_take_turns_in_one_group() {
    let world = World::pair();
    let (mut heads, mut on_host) = (heads(&world).unwrap(), Vec::new());
    assert!(run(&world, &mut heads, (AllReduce, Direct), 9).unwrap());
    let mut parked = Vec::new();
    for (layout, head) in heads {
        on_host.push((layout, head.as_ref().map(|head| head.proxy.clone())));
        parked.push(head);
    }
    assert!(run(&world, &mut on_host, (AllReduce, Direct), 50).unwrap());
    assert_eq!(world.count(0, "coll_net.iflush"), 3);
    let mut heads: Vec<_> = on_host.into_iter().map(|(layout, _)| layout).zip(parked).collect();
    assert!(run(&world, &mut heads, (AllReduce, Direct), 50).unwrap());
}

#[test]
fn the_slots_lie_in_gpu_memory_where_the_nic_can_reach_it() {
    assert_places(exercise(&world(&[("NCCL_NET_GDR_LEVEL", "LOC")], |_| ())), [PINNED; 2]);
    assert_places(exercise(&world(&[("NCCL_NET_GDR_READ", "0"), WITH_DMABUF], |_| ())), [PINNED, HSA]);
    assert_places(exercise(&world(&[], |machine| machine.network.net.dma_buf = false)), [ADDRESS; 2]);
    assert_places(exercise(&world(&[WITH_DMABUF], |machine| machine.network.net.gpu_memory = false)), [HSA; 2]);
    let without_gate = [("NCCL_DMABUF_ENABLE", "0")];
    assert_places(exercise(&world(&without_gate, |machine| machine.network.net.gpu_memory = false)), [PINNED; 2]);
}

#[test]
fn registration_falls_from_cumem_to_hsa_to_the_address_and_gives_the_last_error() {
    let failing = |faults: &[&str]| {
        let world = world(&[WITH_CUMEM, WITH_DMABUF], |_| ());
        faults.iter().for_each(|fault| _ = world.fault(fault));
        world
    };
    assert_places(exercise(&failing(&[])), [CUMEM; 2]);
    assert_places(exercise(&failing(&["hipMemGetHandleForAddressRange=error"])), [HSA; 2]);
    assert_places(exercise(&failing(&["coll_net.regMrDmaBuf#1=error"])), [HSA, CUMEM]);
    assert_places(exercise(&failing(&["coll_net.regMrDmaBuf=error"])), [ADDRESS; 2]);
    let world = failing(&["coll_net.regMrDmaBuf#2+=error", "coll_net.regMr#2=error"]);
    assert_eq!(cause(heads(&world)), "coll_net.regMr failed with an injected fault");
    world.lab.assert_clean();
}

#[test]
fn each_received_chunk_is_flushed_if_the_gpu_the_nic_or_the_user_asks() {
    let flushes = |settings: &[(&str, &str)], needs_flush: bool, force_flush: bool| {
        let world = world(settings, |machine| {
            machine.gpus.iter_mut().for_each(|gpu| gpu.needs_flush = needs_flush);
            (machine.network.net.force_flush, machine.network.coll_net.operation_bytes_max) = (force_flush, 8);
        });
        exercise(&world).count(0, "coll_net.iflush")
    };
    assert_eq!(flushes(&[], true, false), 3);
    assert_eq!(flushes(&[], false, false), 0);
    assert_eq!(flushes(&[], false, true), 3);
    assert_eq!(flushes(&[("NCCL_NET_FORCE_FLUSH", "1")], false, false), 3);
    assert_eq!(flushes(&[("NCCL_NET_GDR_LEVEL", "LOC")], true, true), 0);
}

#[test]
fn a_gdrcopy_read_takes_the_place_of_iflush_if_both_switches_and_the_gpu_allow_it() {
    for (settings, can_map, flushes) in
        [(&GDRCOPY[..], true, 0), (&GDRCOPY[..1], true, 3), (&GDRCOPY[1..], true, 3), (&GDRCOPY, false, 3)]
    {
        let world = world(settings, |machine| machine.software.gdrcopy = can_map);
        assert_eq!(exercise(&world).count(0, "coll_net.iflush"), flushes);
    }
}

#[test]
fn a_result_reaches_the_stream_while_later_chunks_wait_for_a_slow_member() {
    const CHUNKS: i32 = 3;
    let chunk = |value: i32| value.to_ne_bytes().repeat(SLOT_BYTES / 4);
    for settings in [&[][..], &GDRCOPY, &[("NCCL_NET_GDR_LEVEL", "LOC")]] {
        let world = world(settings, |_| ());
        let start = |(layout, head): (Layout, Option<Head>)| {
            let route = layout.route(AllReduce, CHUNKS as usize * SLOT_BYTES / 4, SUM, |it| it == Direct).unwrap();
            head.inspect(|head| head.proxy.start(&route, true)).unwrap()
        };
        let mut heads: Vec<_> = heads(&world).unwrap().into_iter().map(start).collect();
        let send = |head: &mut Head, value| {
            assert!(head.has_room());
            head.put(&chunk(value));
        };
        (0..CHUNKS).for_each(|number| send(&mut heads[0], number));
        for number in 0..CHUNKS {
            send(&mut heads[1], 100);
            let arrived = world.until(|| {
                heads.iter().try_for_each(|head| head.proxy.progress().map(drop))?;
                Ok(heads.iter_mut().all(Head::has_mail).then_some(()))
            });
            arrived.unwrap();
            heads.iter_mut().for_each(|head| assert_eq!(head.take(SLOT_BYTES), chunk(100 + number)));
        }
    }
}

#[test]
fn a_flush_that_fails_is_the_proxys_error_and_the_stream_sees_nothing() {
    let world = World::pair();
    let mut heads = heads(world.fault("coll_net.iflush@1=error")).unwrap();
    assert_eq!(cause(run(&world, &mut heads, (AllReduce, Direct), 1)), "coll_net.iflush failed with an injected fault");
    assert!(!heads[1].1.as_mut().unwrap().has_mail());
}

#[test]
fn the_host_data_path_is_flushed_before_a_send_from_a_gpu_that_needs_it() {
    for (architecture, level, expected) in [("gfx908", "SYS", 1), ("gfx908", "LOC", 0), ("gfx942", "SYS", 0)] {
        let world = world(&[("NCCL_NET_GDR_LEVEL", level)], |machine| {
            machine.gpus.iter_mut().for_each(|gpu| gpu.architecture = architecture.parse().unwrap());
        });
        let mut heads = heads(&world).unwrap();
        assert!(run(&world, &mut heads, (AllReduce, Direct), 1).unwrap());
        assert_eq!(HdpRegister::of(world.process(0), 0).flushes(), expected);
    }
}

#[test]
fn a_gpu_whose_flush_register_cannot_be_had_gets_no_ports() {
    const CALL: &str = "hipGetDevicePropertiesR0600";
    let old = || world(&[], |machine| machine.gpus.iter_mut().for_each(|gpu| gpu.architecture = "gfx908".into()));
    let (rehearsal, world) = (old(), old());
    drop(heads(&rehearsal).unwrap());
    let cause = cause(heads(world.fault(&format!("{CALL}@0#{}=error", rehearsal.count(0, CALL)))));
    assert!(cause.starts_with(CALL), "{cause}");
}

#[test]
fn a_chunk_that_took_several_calls_is_flushed_whole() {
    let world = world(&[], |machine| machine.network.coll_net.operation_bytes_max = 4);
    assert!(run(&world, &mut heads(&world).unwrap(), (AllReduce, Direct), 3).unwrap());
    assert_eq!(ringlab_fake_net::last_flush(world.process(0)).unwrap().bytes, 12);
}

#[test]
fn the_slots_lie_in_gpu_memory_whatever_number_the_gpus_nic_has() {
    assert_places(exercise(&world(&[WITH_DMABUF], |machine| machine.nics.rotate_left(1))), [HSA; 2]);
}

#[test]
fn any_use_of_the_runtime_may_fail_while_the_pool_is_made_and_leaks_nothing() {
    for settings in [&GDRCOPY[..], &[("NCCL_NET_GDR_LEVEL", "LOC")]] {
        let rehearsal = world(settings, |_| ());
        drop(heads(&rehearsal).unwrap());
        let calls =
            rehearsal.lab.calls(0).into_iter().filter(|(call, _)| call.contains("Malloc") || *call == "coll_net.regMr");
        let faults: Vec<_> =
            calls.flat_map(|(call, uses)| (1..=uses).map(move |nth| format!("{call}@0#{nth}=error"))).collect();
        assert!(faults.len() >= 4, "{faults:?}");
        for fault in faults {
            let world = world(settings, |_| ());
            assert!(heads(world.fault(&fault)).is_err(), "{fault}");
            world.lab.assert_clean();
        }
    }
}

#[test]
fn an_abort_stops_the_proxy_and_releases_the_stream_for_good() {
    let world = World::pair();
    let (layout, head) = heads(&world).unwrap().swap_remove(0);
    let mut head = head.unwrap();
    head.proxy.start(&layout.route(AllReduce, 100, SUM, |_| true).unwrap(), true);
    assert!(head.has_room() && !head.has_mail());
    head.ports[1].abort();
    for _ in 0..20 {
        assert!(head.has_room() && head.has_mail());
        head.put(&[0xee]);
        head.take(1);
    }
    assert!(!head.proxy.progress().unwrap() && world.count(0, "coll_net.iallreduce") == 0);
}

#[test]
fn a_port_has_nothing_to_relay_and_keeps_the_memory_after_the_group_is_closed() {
    let world = World::pair();
    let mut head = heads(&world).unwrap().swap_remove(0).1.unwrap();
    let port = &mut head.ports[0];
    assert!(port.capacity_bytes() == SLOT_BYTES && port.is_idle() && !port.awaits_peer() && !port.progress().unwrap());
    assert_eq!(
        world.calls_during(|| head.proxy.clone().close().unwrap()),
        ["deregMr", "deregMr", "deregMr", "closeColl"]
    );
    assert!(head.has_room());
    head.put(&[1]);
    drop(head);
    world.lab.assert_clean();
}

#[test]
#[should_panic = "a proxy has one pair of ports"]
fn a_second_pair_of_ports_is_refused() {
    let world = World::pair();
    let head = heads(&world).unwrap().swap_remove(0).1.unwrap();
    drop(head.proxy.ports(&head.gpu, SLOT_BYTES));
}

#[test]
fn a_head_flushes_only_the_chunks_of_a_reduce_scatter_that_are_its_own() {
    let world = World::pair();
    assert!(run(&world, &mut heads(&world).unwrap(), (ReduceScatter, Direct), 4).unwrap());
    assert_eq!(["coll_net.ireducescatter", "coll_net.iflush"].map(|call| world.count(0, call)), [2, 1]);
}

#[test]
fn a_head_goes_by_its_own_gpu_and_its_own_nic_whatever_the_others_say() {
    for (is_old, force_flush) in [(false, false), (false, true), (true, false)] {
        let mut world = world(&[WITH_DMABUF], |machine| {
            machine.nics.rotate_left(1);
            machine.network.net.force_flush = force_flush;
            for (number, gpu) in machine.gpus.iter_mut().enumerate() {
                gpu.needs_flush = is_old == (number == 6);
                gpu.architecture = if gpu.needs_flush { "gfx908" } else { "gfx942" }.into();
            }
        });
        world.first_gpu = 6;
        (0..2).for_each(|rank| ringlab_fake_net::expect_device(world.process(rank), 5));
        assert_places(exercise(&world), [HSA; 2]);
        assert_eq!(world.count(0, "coll_net.iflush"), if is_old || force_flush { 3 } else { 0 });
        let flushed: Vec<_> = (0..8).filter(|&gpu| HdpRegister::of(world.process(0), gpu).flushes() > 0).collect();
        assert_eq!(flushed, Vec::from_iter(is_old.then_some(6)));
    }
}

#[test]
fn with_gdr_only_for_receives_they_are_flushed_and_the_host_data_path_is_not() {
    let world = world(&[("NCCL_NET_GDR_READ", "0")], |machine| machine.gpus[0].architecture = "gfx908".into());
    assert_eq!((exercise(&world).count(0, "coll_net.iflush"), HdpRegister::of(world.process(0), 0).flushes()), (3, 0));
}

#[test]
fn slots_in_gpu_memory_are_uncached() {
    let world = World::pair();
    let mut head = heads(&world).unwrap().swap_remove(0).1.unwrap();
    let slots = head.ports.each_mut().map(|port| port.plan([0; 2], SLOT_BYTES, None).unwrap().address);
    // This is `hipDeviceMallocUncached`.
    assert_eq!(slots.map(|slot| head.rocm.allocation_flags(slot.0 as usize)), [Some(3); 2]);
}

#[test]
fn the_slots_for_gpu_buffers_need_not_have_the_size_of_those_for_host_buffers() {
    for host_slot_bytes in [SLOT_BYTES / 2, 3 * SLOT_BYTES] {
        let mut world = World::pair();
        world.host_slot_bytes = host_slot_bytes;
        assert_eq!(exercise(&world).count(0, "coll_net.iallreduce"), 3);
    }
}

#[test]
fn a_failure_to_deregister_one_pool_does_not_keep_the_others() {
    for nth in 1..=3 {
        let world = World::pair();
        let head = heads(world.fault(&format!("coll_net.deregMr@0#{nth}=error"))).unwrap().swap_remove(0).1.unwrap();
        let calls = world.calls_during(|| assert!(head.proxy.clone().close().is_err()));
        assert_eq!(calls, ["deregMr", "deregMr", "deregMr", "closeColl"]);
    }
}
