//! Slots, the shared pools, and how GPU memory is registered.

use std::collections::BTreeSet;

use ringlab_fake_gpu::Kind;
use ringlab_fake_machine::Machine;
use ringlab_gpu::{Exporter, SlotAccess};
use ringlab_net::gdr::RegistrationMethod;
use ringlab_net::{Path, Setup};
use rstest::rstest;

use super::{Fixture, TAG, setup, world};
use crate::support::{RECEIVER, SENDER, Via, failure};

const CUMEM: (&str, &str) = ("NCCL_CUMEM_ENABLE", "1");
const FORCED: (&str, &str) = ("RCCL_FORCE_ENABLE_DMABUF", "1");
const NO_DMABUF: (&str, &str) = ("NCCL_DMABUF_ENABLE", "0");
const NOTHING: (&str, &str) = ("UNUSED", "1");

fn offsets(accesses: &[SlotAccess]) -> Vec<u64> {
    accesses.iter().map(|access| access.address.0 - accesses[0].address.0).collect()
}

#[rstest]
#[case::gdr(Via::Fake, Kind::Device)]
#[case::pinned(Via::Socket, Kind::Pinned)]
fn a_connection_has_eight_aligned_slots_in_whole_pages(#[case] via: Via, #[case] kind: Kind) {
    let world = world(|_| {});
    let fixture = Fixture::between(&world, via, [0, 0]);
    let accesses = fixture
        .transfer(&mut fixture.connect(false).unwrap(), &[1; 9])
        .map(|accesses| accesses.map(|own| offsets(&own)));
    assert_eq!(accesses.unwrap(), [[0, 1024, 2048, 3072, 4096, 5120, 6144, 7168, 0]; 2]);
    let mut ports = fixture.connect(false).unwrap();
    let slots = fixture.sender.fake.allocation_at(ports.0.plan(TAG, 1, None).unwrap().address).unwrap();
    assert_eq!((slots.kind, slots.bytes), (kind, 8192));
}

#[rstest]
#[case(true, "-2", true)]
#[case(true, "1", true)]
#[case(true, "0", false)]
#[case(false, "1", false)]
fn only_send_and_receive_connections_share_a_pool(#[case] is_p2p: bool, #[case] setting: &str, #[case] shares: bool) {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set("NCCL_NET_SHARED_BUFFERS", setting));
    let mut pairs = [(); 2].map(|()| fixture.connect(is_p2p).unwrap());
    let first =
        pairs.each_mut().map(|ports| fixture.transfer(ports, &[9]).unwrap().map(|accesses| accesses[0].address));
    assert_eq!([first[0][0] == first[1][0], first[0][1] == first[1][1]], [shares; 2]);
    assert_eq!([fixture.sender.took(Path::SharedPool), fixture.sender.took(Path::DedicatedSlots)], [shares, !shares]);
}

#[test]
fn a_pool_grows_by_16_slots_lends_none_twice_and_goes_with_its_last_connection() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let held =
        || world.lab.leaks().iter().filter(|leak| (leak.rank, leak.kind) == (SENDER, "device allocation")).count();
    let before = held();
    let mut pairs: Vec<_> = (0..3).map(|_| fixture.connect(true).unwrap()).collect();
    let mut addresses = BTreeSet::new();
    for (index, blocks) in [1, 1, 2].into_iter().enumerate() {
        addresses.extend((0..9).map(|_| pairs[index].0.plan(TAG, 1, None).unwrap().address));
        assert_eq!((addresses.len(), held()), (8 * (index + 1), before + blocks));
    }
    assert_eq!(fixture.sender.fake.allocation_at(*addresses.first().unwrap()).unwrap().bytes, 16 * 1024);
    pairs.truncate(1);
    assert_eq!(held(), before + 2);
    drop(pairs);
    assert_eq!(held(), before);
    let mut pairs = [(); 2].map(|()| fixture.connect(true).unwrap());
    fixture.transfer(&mut pairs[1], &[5]).unwrap();
    assert_eq!(held(), before + 1);
}

#[test]
fn a_block_is_registered_once_on_each_comm_that_uses_it() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let mut ports = fixture.connect(true).unwrap();
    assert_eq!(world.count(SENDER, "net.regMr"), 2);
    fixture.transfer(&mut ports, &[1; 20]).and_then(|_| fixture.transfer(&mut ports, &[1; 3])).unwrap();
    assert_eq!(world.count(SENDER, "net.regMr"), 2);
}

#[test]
fn connections_of_other_slot_sizes_have_pools_of_their_own_that_they_keep() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let first_slot = |capacity| {
        let [mut sending, mut receiving] =
            [SENDER, RECEIVER].map(|rank| Setup::new(rank, 1 - rank, ringlab_fifo::Protocol::Simple, capacity));
        (sending.is_p2p, receiving.is_p2p) = (true, true);
        let (_pending, handle) = fixture.receiver.net.listen(&receiving).unwrap();
        let mut port = fixture.sender.net.connect(&sending, handle).unwrap().poll().unwrap().unwrap();
        (fixture.sender.fake.allocation_at(port.plan(TAG, 1, None).unwrap().address).unwrap(), port)
    };
    let [small, large, again] = [100, 5000, 100].map(first_slot);
    assert_eq!([small.0.bytes, large.0.bytes], [4096, 16 * 5120]);
    assert_eq!(again.0, small.0);
}

#[test]
fn a_pool_that_cannot_grow_fails_that_step_and_no_later_one() {
    let world = world(|_| {});
    let fixture = Fixture::new(&world);
    let mut pairs = [(); 3].map(|()| fixture.connect(true).unwrap());
    (0..16).for_each(|step| _ = pairs[step / 8].0.plan(TAG, 1, None).unwrap());
    fixture.fail_next(SENDER, "hipExtMallocWithFlags");
    assert_eq!(pairs[2].0.plan(TAG, 1, None).unwrap_err().peer(), Some(RECEIVER));
    fixture.transfer(&mut pairs[2], &[3]).unwrap();
    drop(pairs);
    fixture.finish();
}

#[rstest]
#[case::address_by_default(NOTHING, |_: &mut Machine| {}, Path::PeerMemory)]
#[case::cumem(CUMEM, |_: &mut Machine| {}, Path::DmaBufCuMem)]
#[case::forced(FORCED, |_: &mut Machine| {}, Path::DmaBufHsa)]
#[case::no_peer_memory(NOTHING, |m: &mut Machine| m.software.peer_memory = false, Path::DmaBufHsa)]
#[case::plugin_without_addresses(NOTHING, |m: &mut Machine| m.network.net.gpu_memory = false, Path::DmaBufHsa)]
#[case::plugin_without_dmabuf(CUMEM, |m: &mut Machine| m.network.net.dma_buf = false, Path::PeerMemory)]
#[case::no_exporter(FORCED, |m: &mut Machine| m.software.rocr.dmabuf_export = false, Path::PeerMemory)]
#[case::no_way(NO_DMABUF, |m: &mut Machine| m.network.net.gpu_memory = false, Path::PinnedSlots)]
fn slots_are_registered_in_exactly_one_way(
    #[case] setting: (&str, &str),
    #[case] change: fn(&mut Machine),
    #[case] expected: Path,
) {
    let world = world(change);
    let fixture = Fixture::new(world.set(setting.0, setting.1));
    fixture.exercise();
    for rank in [&fixture.sender, &fixture.receiver] {
        let ways = [Path::PinnedSlots, Path::PeerMemory, Path::DmaBufCuMem, Path::DmaBufHsa];
        assert_eq!(ways.into_iter().filter(|&way| rank.took(way)).collect::<Vec<_>>(), [expected]);
    }
    fixture.finish();
}

#[rstest]
#[case(CUMEM, "hipMemGetHandleForAddressRange")]
#[case(CUMEM, "net.regMrDmaBuf")]
#[case(FORCED, "hsa_amd_portable_export_dmabuf")]
#[case(FORCED, "net.regMrDmaBuf")]
fn a_failure_to_register_slots_is_final_and_leaks_no_descriptor(#[case] setting: (&str, &str), #[case] call: &str) {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set(setting.0, setting.1));
    let error = failure(fixture.fail_next(SENDER, call).connect(false));
    assert!(error.to_string().contains(call), "{error}");
    assert_eq!((error.peer(), world.count(SENDER, "net.regMr")), (Some(RECEIVER), 1));
    fixture.finish();
}

#[test]
fn a_null_handle_serves_for_slots() {
    let world = world(|machine| machine.network.net.null_handles = Some(true));
    let fixture = Fixture::new(&world);
    assert!(fixture.exercise().sender.took(Path::Gdr));
    fixture.finish();
}

#[rstest]
#[case("0", None)]
#[case("-1", None)]
#[case("1", Some(256))]
#[case("131072", Some(131_072))]
fn the_chunk_size_of_sends_is_rounded_up_to_whole_elements(#[case] setting: &str, #[case] expected: Option<usize>) {
    let world = world(|_| {});
    assert_eq!(Fixture::new(world.set("NCCL_P2P_NET_CHUNKSIZE", setting)).sender.net.p2p_slot_bytes(), expected);
}

#[test]
fn the_traffic_of_a_stream_is_hinted_like_any_other() {
    let world = world(|_| {});
    let (fixture, traffic) =
        (Fixture::new(&world), ringlab_net::Traffic::new(ringlab_schedule::Collective::Gather, 1, 1));
    assert_eq!(world.calls_during(SENDER, || fixture.sender.net.hint(&traffic)), ["net.setNetAttr"]);
    assert!(world.calls_during(SENDER, || fixture.sender.transport.hint(&traffic)).is_empty());
}

#[test]
fn memory_that_was_registered_outlasts_the_comm_even_if_the_connection_is_never_made() {
    let world = world(|machine| machine.network.net.unpack = true);
    let fixture = Fixture::new(&world);
    fixture.fail_next(RECEIVER, "net.getDeviceMr");
    let mut calls = world.calls_during(RECEIVER, || assert!(fixture.connect(false).is_err()));
    calls.retain(|call| ["net.deregMr", "net.closeRecv", "munmap"].contains(call));
    assert_eq!(calls, ["net.deregMr", "net.closeRecv", "munmap"]);
}

#[test]
fn one_gpus_connections_with_and_without_gdr_have_pools_of_their_own() {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set("NCCL_NET_GDR_READ", "0"));
    let (mut sending, _peer) = fixture.connect(true).unwrap();
    let (mut accepting, handle) = fixture.sender.net.listen(&setup(SENDER, true)).unwrap();
    let _other = fixture.receiver.net.connect(&setup(RECEIVER, true), handle).unwrap().poll().unwrap();
    let mut receiving = world.until(|| accepting.poll()).unwrap();
    let slots = [&mut sending, &mut receiving].map(|port| port.plan(TAG, 1, None).unwrap().address);
    assert_eq!(slots.map(|slot| fixture.sender.fake.allocation_at(slot).unwrap().kind), [Kind::Pinned, Kind::Device]);
}

/// The numbers are `hipDeviceMallocUncached` and `hipDeviceMallocContiguous`.
#[rstest]
fn slots_in_gpu_memory_are_uncached_or_else_contiguous(
    #[values(("0", 3), ("1", 4))] setting: (&str, u32),
    #[values(true, false)] is_p2p: bool,
) {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set("RCCL_NET_CONTIGUOUS_MEM", setting.0));
    let mut ports = fixture.connect(is_p2p).unwrap();
    for (rank, accesses) in
        [&fixture.sender, &fixture.receiver].into_iter().zip(fixture.transfer(&mut ports, &[1]).unwrap())
    {
        assert_eq!(rank.rocm.allocation_flags(accesses[0].address.0 as usize), Some(setting.1));
    }
}

#[test]
fn the_methods_of_registering_come_best_first_and_ask_for_no_pcie_mapping() {
    let world = world(|_| {});
    let fixture = Fixture::new(world.set(CUMEM.0, CUMEM.1));
    let methods = RegistrationMethod::all(&fixture.sender.gpu, fixture.sender.transport.devices()[0].memory);
    let exports = [Exporter::AddressRange { over_pcie: false }, Exporter::Hsa].map(RegistrationMethod::Export);
    assert_eq!(methods, [exports[0], exports[1], RegistrationMethod::Address]);
}
