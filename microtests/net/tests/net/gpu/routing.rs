//! The choice of device, GDR and PXN.

use ringlab_fake_machine::Machine;
use ringlab_net::Path;
use ringlab_topo::{Seams, Topology};
use rstest::rstest;

use super::{Fixture, TAG, world};
use crate::support::{RECEIVER, SENDER, Via, World, failure};

fn route(world: &World, rank: usize) -> String {
    let log = world.log(rank);
    log.iter().find_map(|line| line.split_once(" via ")).unwrap().1.to_owned()
}

#[test]
fn each_end_uses_the_nic_beside_its_gpu() {
    let world = world(|_| {});
    Fixture::between(&world, Via::Fake, [2, 5]).exercise();
    assert!(world.logged(SENDER, "INFO NET: rank 0 sends to rank 1 via Fake/2 with gdr"));
    assert!(world.logged(RECEIVER, "INFO NET: rank 1 receives from rank 0 via Fake/5 with gdr and iflush"));
}

#[rstest]
#[case(("NCCL_NET_GDR_READ", "0"), ["pinned-slots", "gdr and iflush"])]
#[case(("NCCL_NET_GDR_LEVEL", "PIX"), ["pinned-slots", "pinned-slots and no flush"])]
fn each_end_decides_on_gdr_for_itself(#[case] setting: (&str, &str), #[case] expected: [&str; 2]) {
    let world = world(|_| {});
    Fixture::new(world.set(setting.0, setting.1)).exercise();
    assert_eq!([route(&world, SENDER), route(&world, RECEIVER)], expected.map(|slots| format!("Fake/0 with {slots}")));
}

#[test]
fn a_gpu_and_its_nic_need_not_have_the_same_number() {
    let world = world(|machine| machine.nics.rotate_left(1));
    Fixture::new(&world).exercise();
    assert_eq!(route(&world, SENDER), "Fake/7 with gdr");
}

#[test]
fn a_gpu_that_the_topology_lacks_uses_the_first_device_without_gdr() {
    let world = world(|machine| machine.nics.rotate_left(1));
    world.os.iter().for_each(|os| _ = os.remove("/sys/class/kfd/kfd/topology/nodes/7"));
    Fixture::between(world.set("NCCL_PXN_DISABLE", "0"), Via::Fake, [5, 2]).exercise();
    assert_eq!(route(&world, SENDER), "Fake/0 with pinned-slots");
}

#[test]
fn with_pxn_the_slots_lie_on_the_gpu_beside_the_receivers_rail() {
    let world = world(|_| {});
    let fixture =
        Fixture::between(world.set("NCCL_PXN_DISABLE", "0").set("NCCL_GDRCOPY_ENABLE", "1"), Via::Fake, [2, 5]);
    let registration = fixture.sender.register_all();
    let mut ports = fixture.connect(true).unwrap();
    fixture.transfer(&mut ports, &[100; 10]).unwrap();
    assert_eq!(route(&world, SENDER), "Fake/5 with pxn");
    assert_eq!(fixture.sender.fake.allocation_at(ports.0.plan(TAG, 1, None).unwrap().address).unwrap().gpu, 5);
    assert!(!fixture.sender.took(Path::GdrcopySync) && !fixture.sender.took(Path::UserBuffer));
    assert_eq!([fixture.sender.fake.disable_peer(2, 5), fixture.sender.fake.disable_peer(5, 2)], [true, false]);
    drop((ports, registration));
    fixture.finish();
}

#[rstest]
#[case::same_rail([2, 2], ("UNUSED", ""), "Fake/2 with gdr")]
#[case::disabled([2, 5], ("NCCL_PXN_DISABLE", "1"), "Fake/2 with gdr")]
#[case::no_gdr([2, 5], ("NCCL_NET_GDR_READ", "0"), "Fake/2 with pinned-slots")]
#[case::relay_hidden([0, 5], ("HIP_VISIBLE_DEVICES", "2,3"), "Fake/2 with gdr")]
#[case::relay_renumbered([0, 5], ("HIP_VISIBLE_DEVICES", "2,5"), "Fake/5 with pxn")]
fn pxn_needs_another_rail_gdr_and_a_visible_relay(
    #[case] devices: [usize; 2],
    #[case] setting: (&str, &str),
    #[case] expected: &str,
) {
    let world = world(|_| {});
    world.set("NCCL_PXN_DISABLE", "0").os[SENDER].set_variable(setting.0, setting.1);
    Fixture::between(&world, Via::Fake, devices).exercise();
    assert_eq!(route(&world, SENDER), expected);
}

#[rstest]
#[case(7, "Fake/7 with pxn")]
#[case(8, "Fake/2 with gdr")]
fn a_rail_that_this_host_lacks_is_not_used(#[case] device: usize, #[case] expected: &str) {
    let world = world(|_| {});
    let fixture = Fixture::between(world.set("NCCL_PXN_DISABLE", "0"), Via::Fake, [2, 0]);
    let (_pending, handle) = fixture.receiver.net.listen(&super::setup(RECEIVER, false)).unwrap();
    let mut connect_info: crate::support::ConnectInfo = postcard::from_bytes(&handle).unwrap();
    connect_info.1 = device;
    let mut pending = fixture
        .sender
        .net
        .connect(&super::setup(SENDER, false), postcard::to_allocvec(&connect_info).unwrap())
        .unwrap();
    pending.poll().unwrap().unwrap();
    assert_eq!(route(&world, SENDER), expected);
}

#[rstest]
fn a_failure_to_find_or_reach_the_relay_fails_the_connection(
    #[values("hipDeviceGetByPCIBusId", "hipDeviceEnablePeerAccess")] call: &str,
) {
    let world = world(|_| {});
    let fixture = Fixture::between(world.set("NCCL_PXN_DISABLE", "0"), Via::Fake, [2, 5]);
    let error = failure(fixture.fail_next(SENDER, call).connect(false));
    assert!(error.peer() == Some(RECEIVER) && error.cause().starts_with(call), "{error}");
    fixture.finish();
}

#[rstest]
#[case(|_: &mut Machine| {}, true)]
#[case(|machine: &mut Machine| (machine.network.net.gpu_memory, machine.network.net.dma_buf) = (false, false), false)]
fn a_receiver_with_offload_keeps_to_host_memory(#[case] change: fn(&mut Machine), #[case] had_gdr: bool) {
    let world = world(|machine| (_, machine.network.net.unpack) = (change(machine), true));
    let fixture = Fixture::new(&world);
    assert_eq!((fixture.exercise().sender.took(Path::Gdr), fixture.receiver.took(Path::Gdr)), (had_gdr, false));
    assert_eq!(world.logged(RECEIVER, "NET: no GDR, as mlx5_0 leaves data for device code to unpack"), had_gdr);
    fixture.finish();
}

#[test]
fn a_relay_that_the_runtime_cannot_reach_is_not_used() {
    let (linked, world) =
        (World::new(0), world(|machine| (machine.links, machine.software.gdrcopy) = (Vec::new(), false)));
    let seams = Seams { amd_smi: None, runtime: None };
    let topology = Topology::discover(&linked.set("NCCL_PXN_DISABLE", "0").os[SENDER].context(), &seams);
    let mut fixture = Fixture::between(&world, Via::Fake, [2, 5]);
    fixture.sender.net = fixture.sender.transport.for_gpu(topology.into(), &fixture.sender.gpu);
    fixture.exercise();
    assert_eq!(route(&world, SENDER), "Fake/2 with gdr");
    assert!(world.logged(SENDER, "NET: no PXN, as GPU 2 cannot reach the memory of GPU 5"));
}
