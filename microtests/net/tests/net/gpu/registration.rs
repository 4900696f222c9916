//! Users' buffers that are moved in place.

use ringlab_gpu::{DeviceAddress, DeviceIndex, Exporter, Gpu, Placement, SlotAccess};
use ringlab_net::gdr::{PAGE_BYTES, RegistrationMethod};
use ringlab_net::seam::{Buffer, Mr};
use ringlab_net::{Lifetime, Path};
use rstest::rstest;

use super::{BUFFER_BYTES, Fixture, TAG, data, world};
use crate::support::{RECEIVER, SENDER, Via, failure};

const RANGE: &str = "hipMemGetHandleForAddressRange";
const HSA: &str = "hsa_amd_portable_export_dmabuf";

fn in_place(fixture: &Fixture<'_>, accesses: &[SlotAccess]) -> Vec<bool> {
    accesses
        .iter()
        .map(|access| (fixture.sender.at(0)..fixture.sender.at(BUFFER_BYTES)).contains(&access.address))
        .collect()
}

fn registrations(fixture: &Fixture<'_>, rank: usize) -> usize {
    fixture.world.lab.leaks().iter().filter(|leak| (leak.rank, leak.kind) == (rank, "net registration")).count()
}

#[rstest]
fn either_end_may_be_registered(#[values(true, false)] sender: bool, #[values(true, false)] receiver: bool) {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let held = (sender.then(|| fixture.sender.register_all()), receiver.then(|| fixture.receiver.register_all()));
    let copies = [SENDER, RECEIVER].map(|rank| world.count(rank, "hipMemcpyAsync"));
    fixture.transfer(&mut fixture.connect(true).unwrap(), &[1000; 12]).unwrap();
    let copies = [SENDER, RECEIVER].map(|rank| world.count(rank, "hipMemcpyAsync") - copies[rank]);
    assert_eq!(copies, [sender, receiver].map(|is_registered| if is_registered { 0 } else { 12 }));
    drop(held);
    fixture.finish();
}

#[test]
fn a_send_in_place_waits_for_no_slot_but_must_settle() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let _registration = fixture.sender.register_all();
    let mut ports = fixture.connect(true).unwrap();
    let accesses = fixture.sender.send(&mut *ports.0, &[10; 10]).unwrap();
    assert!(
        accesses
            .iter()
            .zip(1..)
            .all(|(access, count)| access.waits == [None; 2] && access.settle.unwrap().value == count)
    );
    fixture.sender.fake.settle();
    assert!(ports.0.progress().unwrap());
    assert_eq!(world.count(SENDER, "net.isend"), 16);
}

#[test]
fn a_receive_in_place_is_posted_once_the_stream_has_reached_its_operation() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let _registration = fixture.receiver.register_all();
    let (_sending, mut receiving) = fixture.connect(true).unwrap();
    let plans = [(TAG, Some(0)), (TAG, Some(10)), (TAG, Some(20)), (TAG, Some(0)), ([1, 1], Some(10)), ([1, 1], None)];
    let accesses =
        plans.map(|(tag, at)| receiving.plan(tag, 10, at.map(|offset| fixture.receiver.at(offset))).unwrap());
    assert_eq!(
        accesses.map(|access| access.announce.map(|mark| mark.value)),
        [Some(1), None, None, Some(7), Some(9), None]
    );
    assert!(!receiving.progress().unwrap());
    fixture.receiver.write(accesses[0].announce.unwrap()).unwrap();
    fixture.receiver.fake.settle();
    assert!(receiving.progress().unwrap());
    assert_eq!(world.count(RECEIVER, "net.irecv"), 3);
}

#[rstest]
#[case(Lifetime::Local, [false, true, true, false], Path::UserBuffer)]
#[case(Lifetime::Graph, [true; 4], Path::GraphBuffer)]
fn a_graph_registers_the_whole_allocation(#[case] lifetime: Lifetime, #[case] expected: [bool; 4], #[case] path: Path) {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let _registration = fixture.sender.register(100, 299, lifetime).unwrap().unwrap();
    let [accesses, _] = fixture.transfer(&mut fixture.connect(true).unwrap(), &[100; 4]).unwrap();
    assert_eq!(in_place(&fixture, &accesses), expected);
    assert!(fixture.sender.took(path));
}

#[rstest]
#[case(Lifetime::Local, "NCCL_LOCAL_REGISTER", false)]
#[case(Lifetime::Local, "NCCL_GRAPH_REGISTER", true)]
#[case(Lifetime::Graph, "NCCL_LOCAL_REGISTER", true)]
#[case(Lifetime::Graph, "NCCL_GRAPH_REGISTER", false)]
fn each_lifetime_has_its_switch(#[case] lifetime: Lifetime, #[case] off: &str, #[case] is_registered: bool) {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set(off, "0"));
    assert_eq!(fixture.sender.register(0, 1, lifetime).unwrap().is_some(), is_registered);
}

#[test]
fn only_memory_of_this_gpu_in_one_allocation_is_registered() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let (context, on_host) = (world.os[SENDER].context(), [0u8; 8]);
    let runtime = ringlab_fake_rocmwrap::runtime(world.process(SENDER), &context);
    let elsewhere = Gpu::new(&context, runtime, DeviceIndex(1)).unwrap().allocate(8, Placement::Ordinary).unwrap();
    let own = fixture.sender.at(0);
    let ranges = [(own, 0), (DeviceAddress::of(&on_host), 8), (elsewhere.address(), 8), (own + 1, BUFFER_BYTES)];
    for (address, bytes) in ranges {
        // SAFETY: nothing is registered.
        assert!(unsafe { fixture.sender.net.register(address, bytes, Lifetime::Local) }.unwrap().is_none());
    }
    assert!(world.logged(SENDER, "are staged, as they span allocations"));
}

#[rstest]
fn several_segments_are_offered_only_as_a_dma_buf(#[values(Lifetime::Local, Lifetime::Graph)] lifetime: Lifetime) {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set("NCCL_MULTI_SEGMENT_REGISTER", "1"));
    let _registration = fixture.sender.register(0, 2 * BUFFER_BYTES, lifetime).unwrap().unwrap();
    let mut ports = fixture.connect(true).unwrap();
    assert_eq!(in_place(&fixture, &fixture.transfer(&mut ports, &[9]).unwrap()[0]), [false]);
    assert_eq!(world.count(SENDER, "net.regMr"), 2);
}

#[rstest]
#[case::collective(Via::Fake, false)]
#[case::no_gdr(Via::Socket, true)]
fn other_connections_stage_a_registered_buffer(#[case] via: Via, #[case] is_p2p: bool) {
    let world = world(|_| {});
    let fixture = Fixture::between(&world, via, [0, 0]);
    let _registration = fixture.sender.register_all();
    let [accesses, _] = fixture.transfer(&mut fixture.connect(is_p2p).unwrap(), &[9]).unwrap();
    assert_eq!(in_place(&fixture, &accesses), [false]);
}

#[rstest]
#[case(&[], Some(Path::DmaBufCuMem))]
#[case(&[RANGE], Some(Path::DmaBufHsa))]
#[case(&["net.regMrDmaBuf"], Some(Path::DmaBufHsa))]
#[case(&[RANGE, HSA], Some(Path::PeerMemory))]
#[case(&[RANGE, HSA, "net.regMr"], None)]
fn a_users_buffer_falls_back_from_cumem_to_hsa_to_its_address_to_slots(
    #[case] failing: &[&str],
    #[case] way: Option<Path>,
) {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set("NCCL_CUMEM_ENABLE", "1"));
    // Neither end of the range is on a page boundary, and it reaches into a third page.
    let registration = fixture.sender.register(5000, 7300, Lifetime::Local).unwrap();
    let mut ports = fixture.connect(true).unwrap();
    failing.iter().for_each(|call| _ = fixture.fail_next(SENDER, call));
    let [accesses, _] = fixture.transfer(&mut ports, &[1000; 12]).unwrap();
    assert_eq!(in_place(&fixture, &accesses)[4..], [&[false][..], &[way.is_some(); 7]].concat());
    let fallbacks = [Path::DmaBufHsa, Path::PeerMemory];
    assert_eq!(fallbacks.map(|path| fixture.sender.took(path)), fallbacks.map(|path| way == Some(path)));
    assert_eq!(world.log(SENDER).iter().filter(|line| line.contains("NET: no ")).count(), failing.len());
    drop((ports, registration));
    fixture.finish();
}

#[test]
fn a_null_handle_for_a_users_buffer_is_a_refusal_that_is_remembered() {
    let world = world(|machine| machine.network.net.null_handles = Some(true));
    let fixture = Fixture::new(&world);
    let registration = fixture.sender.register_all();
    let mut ports = fixture.connect(true).unwrap();
    assert_eq!(in_place(&fixture, &fixture.transfer(&mut ports, &[9, 9]).unwrap()[0]), [false; 2]);
    registration.close().unwrap();
    assert_eq!((world.count(SENDER, "net.regMr"), world.count(SENDER, "net.deregMr")), (3, 1));
    drop(ports);
    fixture.finish();
}

#[test]
fn closing_deregisters_on_every_connection_and_leaves_other_buffers() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let [first, _second] = [0, 100].map(|at| fixture.sender.register(at, 100, Lifetime::Local).unwrap().unwrap());
    let mut pairs = [(); 2].map(|()| fixture.connect(true).unwrap());
    pairs.iter_mut().for_each(|ports| _ = fixture.transfer(ports, &[50, 50, 100]).unwrap());
    assert_eq!(registrations(&fixture, SENDER), 8);
    fixture.fail_next(SENDER, "net.deregMr");
    assert_eq!(first.close().unwrap_err().operation(), Some("net.deregMr"));
    assert_eq!(registrations(&fixture, SENDER), 6);
    assert_eq!(in_place(&fixture, &fixture.transfer(&mut pairs[0], &[100, 100]).unwrap()[0]), [false, true]);
}

#[test]
fn a_buffer_that_is_withdrawn_in_use_is_deregistered_before_its_stream_is_through() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let held = [fixture.sender.register_all(), fixture.receiver.register_all()];
    let (mut sending, mut receiving) = fixture.connect(true).unwrap();
    fixture.sender.send(&mut *sending, &[20, 20]).and(fixture.receiver.receive(&mut *receiving, &[20, 20])).unwrap();
    let [sent, received] = held;
    sent.close().unwrap();
    drop(received);
    fixture.fail_next(RECEIVER, "net.deregMr");
    for (rank, own, port) in [(SENDER, &fixture.sender, &mut sending), (RECEIVER, &fixture.receiver, &mut receiving)] {
        own.fake.settle();
        assert_eq!((registrations(&fixture, rank), own.stream.is_idle().unwrap()), (3, false));
        port.progress().unwrap();
        assert_eq!(registrations(&fixture, rank), 2);
        own.fake.settle();
    }
    assert_eq!(fixture.receiver.holds(40), data(40));
    assert!(world.logged(RECEIVER, "WARN NET: rank 1: net.deregMr: "));
}

#[test]
fn a_connection_deregisters_before_it_closes_and_the_buffer_may_outlive_it() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let registration = fixture.sender.register_all();
    let mut ports = fixture.connect(true).unwrap();
    fixture.transfer(&mut ports, &[9]).unwrap();
    let calls = world.calls_during(SENDER, || ports.0.abort());
    assert_eq!(calls, ["net.deregMr", "net.deregMr", "net.deregMr", "net.closeSend"]);
    registration.close().unwrap();
    drop(ports);
    fixture.finish();
}

#[test]
fn a_buffer_that_is_registered_after_another_has_gone_is_not_taken_for_one_that_is_live() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let register = |at| fixture.sender.register(at, 100, Lifetime::Local).unwrap().unwrap();
    let [first, _second] = [0, 100].map(register);
    first.close().unwrap();
    let _third = register(200);
    let [accesses, _] = fixture.transfer(&mut fixture.connect(true).unwrap(), &[100; 3]).unwrap();
    assert_eq!(in_place(&fixture, &accesses), [false, true, true]);
}

#[test]
fn a_buffer_whose_allocation_cannot_be_found_is_an_error() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let error = failure(fixture.fail_next(SENDER, "hipMemGetAddressRange").sender.register(0, 1, Lifetime::Local));
    assert!(error.cause().starts_with("hipMemGetAddressRange failed"), "{error}");
}

#[test]
fn a_null_handle_that_cannot_be_given_back_fails_the_step() {
    let world = world(|machine| machine.network.net.null_handles = Some(true));
    let fixture = Fixture::new(&world);
    let _registration = fixture.sender.register_all();
    let (mut sending, _receiving) = fixture.connect(true).unwrap();
    let error = fixture.fail_next(SENDER, "net.deregMr").sender.send(&mut *sending, &[9]).unwrap_err();
    assert_eq!(error.cause(), "net.deregMr failed with an injected fault");
}

#[test]
fn a_buffer_that_starts_inside_a_page_lies_as_far_into_its_dma_buf() {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set("NCCL_CUMEM_ENABLE", "1"));
    let buffer = Buffer { address: fixture.sender.at(PAGE_BYTES + 904).0 as usize, bytes: 8 };
    let method = RegistrationMethod::Export(Exporter::AddressRange { over_pcie: false });
    let offset = method.register(&fixture.sender.gpu, buffer, |export| Ok(Mr(export.unwrap().offset as usize)));
    assert_eq!(offset.unwrap(), Mr(904));
}
