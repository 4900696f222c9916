//! The fake plugin: the unusual but legal behaviour that it shows, and the breaches of the contract that it catches.

use std::collections::BTreeSet;
use std::time::Duration;

use ringlab_base::{ErrorKind, Result};
use ringlab_contracts::net::{Pair, pattern};
use ringlab_fake_gpu::{FakeGpu, Kind};
use ringlab_fake_machine::description::NicKind;
use ringlab_fake_machine::{Machine, Status};
use ringlab_gpu::DeviceAddress;
use ringlab_net::seam::{
    Attributes, Buffer, Completion, DeviceHandle, DmaBuf, HANDLE_BYTES, InitConfig, MemoryKind, MemorySupport, Mr, Net,
    Offload, Part, Request,
};
use rstest::rstest;

use crate::support::{RECEIVER, SENDER, Via, World, failure, machine};

fn init(world: &World, rank: usize) -> Box<dyn Net> {
    let (provider, context) = world.provider(rank, Via::Fake);
    provider.init(&context, &InitConfig::default()).unwrap()
}

fn pair(world: &World) -> Pair {
    world.with_subject(Via::Fake, Pair::connect)
}

/// 64 bytes of the receiver's GPU memory.
fn on_gpu(world: &World) -> Buffer {
    let address = FakeGpu::new(world.process(RECEIVER)).allocate(0, 64, Kind::Device).unwrap();
    Buffer { address: address.0 as usize, bytes: 64 }
}

fn registered_on_gpu(world: &World, pair: &mut Pair) -> Part {
    let buffer = on_gpu(world);
    // SAFETY: the memory is never freed.
    Part { buffer, tag: 0, mr: unsafe { pair.receiver.comm.register(buffer, MemoryKind::Device) }.unwrap() }
}

/// Sends one byte through a prompt plugin, and gives the receive, which is done.
fn deliver(pair: &mut Pair, into: Part) -> Request {
    let send = pair.sender.send(0, 1, 0).unwrap().unwrap();
    // SAFETY: the part is registered, and each request is tested once.
    unsafe {
        let receive = pair.receiver.comm.irecv(&[into], Completion::Required).unwrap().unwrap();
        assert!(pair.sender.comm.test(send, None).unwrap() && pair.receiver.comm.test(receive, None).unwrap());
        receive
    }
}

#[rstest]
#[case(|_: &mut Machine| {}, 8, "mlx5_0", 400_000)]
#[case(|m: &mut Machine| (m.nics[0].up, m.nics[1].kind) = (false, NicKind::Ethernet), 6, "mlx5_2", 400_000)]
#[case(|m: &mut Machine| m.nics.iter_mut().for_each(|nic| (nic.kind, nic.speed_mbps) = (NicKind::Ethernet, 0)), 8, "mlx5_0", 10_000)]
#[case(|m: &mut Machine| m.nics.clear(), 1, "virtual0", 10_000)]
fn its_devices_are_the_machines_best_nics(
    #[case] change: fn(&mut Machine),
    #[case] count: usize,
    #[case] name: &str,
    #[case] speed_mbps: i32,
) {
    let world = World::on(machine(change), 0);
    let net = init(&world, 0);
    let first = net.properties(0).unwrap();
    assert_eq!((net.devices().unwrap(), &*first.name, first.speed_mbps), (count, name, speed_mbps));
    let card = world.lab.machine().nics.iter().find(|card| card.name == name);
    assert_eq!(first.pci_path, card.map(|card| card.pci_path().into()));
}

#[test]
fn its_traits_come_from_the_machine_file() {
    let traits = "{recvs_per_request: 2, message_bytes_max: 99, gpu_memory: false, force_flush: true, unpack: true}";
    let yaml = format!("version: 1\nextends: mi300x-8\nnetwork: {{net: {traits}}}\n");
    let properties = init(&World::on(Machine::from_yaml(&yaml, "own.yaml").unwrap(), 0), 0).properties(3).unwrap();
    assert_eq!((properties.max_recvs, properties.max_p2p_bytes, properties.guid), (2, 99, 3));
    assert_eq!(properties.memory, MemorySupport { host: true, device: false, dma_buf: true });
    assert_eq!((properties.force_flush, properties.offload), (true, Offload::UNPACK));
}

#[test]
fn the_seed_makes_every_choice_both_ways() {
    let mut seen = BTreeSet::new();
    for seed in 0..64 {
        let world = World::new(seed);
        let mut pair = pair(&world);
        seen.insert(("null handle", pair.sender.mr == Mr::NULL));
        seen.insert(("receive refused", pair.receiver.receive(&[(0, 1, 1)]).unwrap().is_none()));
        let mut attempt = || (world.lab.advance(Duration::from_secs(1)), pair.sender.send(0, 1, 0).unwrap()).1;
        seen.insert(("waits for a receive", attempt().or_else(attempt).is_none()));
    }
    assert_eq!(seen.len(), 6, "{seen:?}");
}

#[test]
fn a_refusal_lasts_until_the_process_is_woken() {
    let world = World::prompt(|traits| (traits.refusal_odds, traits.latency_us_max) = (1, 1000));
    let mut pair = pair(&world);
    while world.lab.next_to_run().is_some() {}
    let start = world.lab.now();
    assert!((0..3).all(|_| pair.receiver.receive(&[(0, 1, 0)]).unwrap().is_none()));
    assert_eq!((world.lab.next_to_run(), world.lab.next_to_run()), (Some(RECEIVER), None));
    assert!(
        world.lab.now() - start <= Duration::from_millis(1) && pair.receiver.receive(&[(0, 1, 0)]).unwrap().is_some()
    );
}

#[test]
fn data_moves_only_inside_test() {
    let world = World::prompt(|_| {});
    let Pair { mut sender, mut receiver } = pair(&world);
    let (send, receive) = (sender.send(0, 1, 0).unwrap().unwrap(), receiver.receive(&[(0, 1, 0)]).unwrap().unwrap());
    // SAFETY: each request is tested until it is done.
    unsafe {
        assert_eq!(receiver.test(receive, 1).unwrap(), None);
        sender.arena[0] = 7;
        assert_eq!((sender.test(send, 1).unwrap(), receiver.arena[0]), (Some(vec![1]), 0));
        assert_eq!((receiver.test(receive, 1).unwrap(), receiver.arena[0]), (Some(vec![1]), 7));
    }
}

#[test]
fn a_sender_runs_only_so_far_ahead_and_is_woken_when_there_is_room() {
    let world = World::prompt(|traits| traits.recvs_per_request = 1);
    let Pair { mut sender, mut receiver } = pair(&world);
    let mut last = None;
    // SAFETY: each request is tested until it is done.
    unsafe {
        for index in 0..33 {
            let request = *last.insert(sender.send(0, 1, 0).unwrap().unwrap());
            assert_eq!(sender.comm.test(request, None).unwrap(), index < 32);
        }
        while world.lab.next_to_run().is_some() {}
        let receive = receiver.receive(&[(0, 1, 0)]).unwrap().unwrap();
        assert!(receiver.comm.test(receive, None).unwrap());
        assert!(world.lab.next_to_run() == Some(SENDER) && sender.comm.test(last.unwrap(), None).unwrap());
    }
}

#[rstest]
fn corruption_flips_one_delivered_bit_and_spares_the_senders_buffer(#[values("isend@0", "irecv@1")] call: &str) {
    let world = World::prompt(|_| {});
    world.fault(&format!("net.{call}#1=corrupt")).with_subject(Via::Fake, |subject| {
        let (mut pair, right) = (Pair::connect(subject), pattern(0, 9));
        let mut wrong = right.clone();
        wrong[4] ^= 0x80;
        let received = pair.exchange(subject, &[Vec::new(), right.clone(), right.clone()], 9).unwrap();
        assert_eq!((&pair.sender.arena[9..18], received), (&right[..], vec![Vec::new(), wrong, right.clone()]));
        pair.close();
    });
    world.lab.assert_clean();
}

#[test]
fn what_it_writes_to_a_gpu_shows_only_after_a_flush() {
    let world = World::prompt(|_| {});
    let mut pair = pair(&world);
    let part = registered_on_gpu(&world, &mut pair);
    let first_byte = || FakeGpu::new(world.process(RECEIVER)).peek(DeviceAddress(part.buffer.address as u64), 1)[0];
    pair.sender.arena[0] = 7;
    deliver(&mut pair, part);
    assert_ne!(first_byte(), 7);
    // SAFETY: the part is registered, and the request is tested once.
    unsafe {
        let flush = pair.receiver.comm.iflush(&[Part::default(), part]).unwrap();
        assert!(flush.is_none_or(|flush| pair.receiver.comm.test(flush, None).unwrap()));
    }
    assert_eq!(first_byte(), 7);
}

#[rstest]
#[case(Status::Crashed, true)]
#[case(Status::Hung, false)]
fn a_dead_listener_is_an_error_and_a_frozen_one_silence(#[case] status: Status, #[case] fails: bool) {
    let world = World::prompt(|traits| traits.waits_for_receiver = Some(true));
    let mut handle = [0; HANDLE_BYTES];
    let _listener = init(&world, RECEIVER).listen(0, &mut handle).unwrap();
    world.process(RECEIVER).stop(status);
    let outcome = init(&world, SENDER).connect(0, &mut handle, None).map(|comm| comm.is_some());
    assert_eq!(outcome.map_err(|error| error.kind()), if fails { Err(ErrorKind::Remote) } else { Ok(false) });
}

#[test]
fn what_is_dropped_and_not_closed_is_a_leak() {
    let world = World::prompt(|_| {});
    drop(pair(&world));
    let kinds = ["net context", "net receive comm", "net registration", "net send comm"];
    assert_eq!(BTreeSet::from_iter(world.leaks()), kinds.into());
}

#[track_caller]
fn assert_breach<T>(world: &World, outcome: Result<T>, expected: &str) {
    let error = failure(outcome);
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Internal, expected));
    assert_eq!(world.misuses().last().unwrap(), expected);
}

#[test]
fn breaches_in_connecting_are_caught() {
    let world = World::prompt(|traits| (traits.hints, traits.unpack) = (false, true));
    let (net, mut handle) = (init(&world, 0), [0; HANDLE_BYTES]);
    assert_breach(&world, net.properties(8), "net.getProperties: there is no device 8");
    assert_breach(&world, net.connect(0, &mut handle, None), "net.connect: the handle did not come from listen");
    assert_breach(&world, net.set_attributes(&Attributes::UNKNOWN), "net.setNetAttr: the plugin has no such call");
    let (mut listener, mut offload) = (net.listen(0, &mut handle).unwrap(), DeviceHandle::default());
    assert!(listener.accept(Some(&mut offload)).unwrap().is_none() && offload.offload == Offload::UNPACK);
    let forgetful = listener.accept(Some(&mut DeviceHandle::default()));
    assert_breach(&world, forgetful, "net.accept: the device handle was not kept between retries");
    let _sender = net.connect(0, &mut handle, None).unwrap().unwrap();
    assert_breach(&world, net.connect(0, &mut handle, None), "net.connect: the handle has been used before");
    let _receiver = listener.accept(Some(&mut offload)).unwrap().unwrap();
    assert_breach(&world, listener.accept(None), "net.accept: the connection was accepted before");
    assert_breach(&world, net.finalize(), "net.finalize: comms are still open: 3");
}

#[test]
fn breaches_in_registration_are_caught() {
    let world = World::prompt(|traits| (traits.gpu_memory, traits.dma_buf) = (false, false));
    let (Pair { mut receiver, sender }, buffer) = (pair(&world), on_gpu(&world));
    let (comm, dma_buf) = (&mut receiver.comm, DmaBuf { descriptor: 99, offset: 0 });
    // SAFETY: the fake checks all that the caller should have.
    unsafe {
        assert_breach(&world, comm.register(buffer, MemoryKind::Host), "net.regMr: GPU memory is not host memory");
        let unoffered = "the device does not offer that kind of memory";
        assert_breach(&world, comm.register(buffer, MemoryKind::Device), &format!("net.regMr: {unoffered}"));
        let exported = comm.register_dma_buf(buffer, MemoryKind::Device, dma_buf);
        assert_breach(&world, exported, &format!("net.regMrDmaBuf: {unoffered}"));
        assert_breach(&world, comm.deregister(sender.mr), "net.deregMr: the handle is not live on this comm");
    }
}

#[test]
fn breaches_in_sending_are_caught() {
    let world = World::prompt(|traits| (traits.recvs_per_request, traits.message_bytes_max) = (2, 9));
    let Pair { mut sender, mut receiver } = pair(&world);
    let (own, foreign) = (sender.part(0, 1, 0), receiver.part(0, 1, 0));
    let receive = receiver.receive(&[(0, 1, 0)]).unwrap().unwrap();
    assert_breach(&world, sender.send(0, 10, 0), "net.isend: 10 bytes are above maxP2pBytes");
    let sends: Vec<_> = (0..64).map(|_| sender.send(0, 9, 0).unwrap().unwrap()).collect();
    assert_breach(&world, sender.send(0, 9, 0), "net.isend: too many requests are pending");
    let unregistered = "the buffer is not registered on this comm under that handle";
    // SAFETY: the fake checks all that the caller should have.
    unsafe {
        for part in [Part { mr: foreign.mr, ..own }, Part { mr: own.mr, ..foreign }] {
            assert_breach(&world, sender.comm.isend(part, Completion::Required), &format!("net.isend: {unregistered}"));
        }
        assert!(sender.comm.test(sends[0], None).unwrap());
        for request in [sends[0], receive] {
            assert_breach(&world, sender.comm.test(request, None), "net.test: the request is not pending here");
        }
        sender.comm.deregister(sender.mr).unwrap();
        assert_breach(&world, sender.comm.test(sends[1], None), &format!("net.test: {unregistered}"));
    }
}

#[test]
fn breaches_in_receiving_are_caught() {
    let world = World::prompt(|traits| (traits.recvs_per_request, traits.flush_flag, traits.unpack) = (2, false, true));
    let mut pair = pair(&world);
    let (host, device) = (pair.receiver.part(0, 1, 0), registered_on_gpu(&world, &mut pair));
    let done = deliver(&mut pair, host);
    let (comm, required) = (&mut pair.receiver.comm, Completion::Required);
    // SAFETY: the fake checks all that the caller should have.
    unsafe {
        assert_breach(&world, comm.test(done, None), "net.test: the request is not pending here");
        let unknown = "net.irecvConsumed: no such receive is done and not yet consumed";
        assert_breach(&world, comm.irecv_consumed(2, done), unknown);
        comm.irecv_consumed(1, done).unwrap();
        assert_breach(&world, comm.irecv_consumed(1, done), unknown);
        assert_breach(&world, comm.irecv(&[], required), "net.irecv: 0 buffers are not 1 to maxRecvs");
        assert_breach(&world, comm.irecv(&[host; 3], required), "net.irecv: 3 buffers are not 1 to maxRecvs");
        assert_breach(&world, comm.irecv(&[device], required), "net.irecv: unpacking into GPU memory is not modelled");
        assert_breach(&world, comm.flag_next_receive(device, 1), "net.irecv: the plugin writes no flags");
        assert_breach(&world, comm.iflush(&[host]), "net.iflush: the buffer is not GPU memory");
        assert_breach(&world, comm.iflush(&[Part::default()]), "net.iflush: every buffer is empty");
        (0..32).for_each(|_| assert!(comm.irecv(&[host], required).unwrap().is_some()));
        assert_breach(&world, comm.irecv(&[host], required), "net.irecv: too many requests are pending");
    }
}

#[test]
fn host_memory_that_is_freed_while_it_is_registered_is_a_breach() {
    let world = World::prompt(|_| {});
    let (mut pair, gpu) = (pair(&world), FakeGpu::new(world.process(RECEIVER)));
    let (mapping, pinned) =
        (world.os[RECEIVER].os().memory.allocate(64).unwrap(), gpu.allocate(0, 64, Kind::Pinned).unwrap());
    for start in [mapping.bytes().addr().get(), pinned.0 as usize] {
        // SAFETY: no request uses the memory.
        unsafe { pair.receiver.comm.register(Buffer { address: start + 63, bytes: 1 }, MemoryKind::Host) }.unwrap();
    }
    drop(mapping);
    gpu.free(pinned, &[Kind::Pinned]).unwrap();
    let breaches =
        ["mapping", "pinned allocation"].map(|kind| format!("released a {kind} that a NIC still has registered"));
    assert_eq!(world.misuses(), breaches);
}

#[test]
fn a_decoy_claims_other_traits_and_may_not_be_used() {
    let world = World::prompt(|_| {});
    ringlab_fake_net::expect_device(world.process(0), 3);
    let (net, mut handle) = (init(&world, 0), [0; HANDLE_BYTES]);
    let traits =
        [3, 4].map(|device| net.properties(device).unwrap()).map(|it| (it.memory.device, it.force_flush, it.max_recvs));
    assert_eq!(traits, [(true, false, 8), (false, true, 1)]);
    assert_breach(&world, net.listen(4, &mut handle), "net.listen: device 4 is not the expected one");
    assert_breach(&world, net.connect(2, &mut handle, None), "net.connect: device 2 is not the expected one");
}
