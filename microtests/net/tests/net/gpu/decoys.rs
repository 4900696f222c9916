//! A connection goes by the traits of its own GPU and its own NIC, whatever their numbers and whatever the others say.

use std::collections::BTreeSet;

use ringlab_fake_machine::description::Gpu;
use ringlab_fake_machine::{HdpRegister, Machine};
use ringlab_fake_net::expect_device;
use ringlab_net::Path;
use rstest::rstest;

use super::{Fixture, each_gpu, world};
use crate::support::{RECEIVER, SENDER, Via, World};

type Settings = &'static [(&'static str, &'static str)];

/// Each rank's GPU in the machine, its number in the runtime, and its NIC. No two of a rank's are equal, and none is 0.
const GPUS: [usize; 2] = [3, 6];
const ORDINALS: [usize; 2] = [1, 2];
const NICS: [usize; 2] = [2, 5];

fn old(machine: &mut Machine) {
    each_gpu(machine, |gpu| gpu.architecture = "gfx908".into());
}

fn coherent(machine: &mut Machine) {
    each_gpu(machine, |gpu| gpu.needs_flush = false);
}

fn make_decoy(gpu: &mut Gpu) {
    gpu.architecture = if gpu.architecture == "gfx908" { "gfx942" } else { "gfx908" }.into();
    gpu.needs_flush = !gpu.needs_flush;
}

/// Moves staged and registered steps, and gives each rank's paths and the GPUs whose host data path it flushed.
fn outcome(world: &World, settings: Settings, ordinals: [usize; 2]) -> [(Vec<Path>, Vec<usize>); 2] {
    settings.iter().for_each(|(name, value)| _ = world.set(name, value));
    let fixture = Fixture::between(world, Via::Fake, ordinals);
    let ranks = [&fixture.sender, &fixture.receiver];
    let _registrations = ranks.map(|rank| rank.register_all());
    fixture.exercise().transfer(&mut fixture.connect(true).unwrap(), &[9; 10]).unwrap();
    ranks.map(|rank| {
        let is_flushed = |&gpu: &usize| HdpRegister::of(rank.fake.process(), gpu).flushes() > 0;
        (rank.transport.paths(), (0..8).filter(is_flushed).collect())
    })
}

#[rstest]
#[case::plain(&[], |_: &mut Machine| {})]
#[case::ungrouped(&[], |m: &mut Machine| m.network.net.recvs_per_request = 1)]
#[case::offload(&[], |m: &mut Machine| m.network.net.unpack = true)]
#[case::coherent(&[], coherent)]
#[case::forced_flush(&[], |m: &mut Machine| (_, m.network.net.force_flush) = (coherent(m), true))]
#[case::hdp(&[("RCCL_NET_HDP_FLUSH", "1")], old)]
#[case::hdp_with_cumem(&[("NCCL_CUMEM_ENABLE", "1")], old)]
#[case::only_dma_buf(&[], |m: &mut Machine| m.network.net.gpu_memory = false)]
#[case::flag(&[("RCCL_IB_GDR_FLUSH_FLAG", "1")], |_: &mut Machine| {})]
#[case::gdrcopy(&[("NCCL_GDRCOPY_ENABLE", "1"), ("NCCL_GDRCOPY_FLUSH_ENABLE", "1")], |_: &mut Machine| {})]
#[case::pinned_sender(&[("NCCL_NET_GDR_READ", "0")], old)]
fn other_gpus_and_nics_have_no_say(#[case] settings: Settings, #[case] change: fn(&mut Machine)) {
    let mut expected = outcome(&world(change), settings, [0, 0]);
    let among_decoys = world(|machine| {
        change(machine);
        machine.nics.rotate_left(1);
        (0..8).filter(|gpu| !GPUS.contains(gpu)).for_each(|gpu| make_decoy(&mut machine.gpus[gpu]));
    });
    for rank in [SENDER, RECEIVER] {
        expect_device(among_decoys.set("HIP_VISIBLE_DEVICES", "7,3,6").process(rank), NICS[rank]);
        expected[rank].1.iter_mut().for_each(|gpu| *gpu = GPUS[rank]);
    }
    assert_eq!(outcome(&among_decoys, settings, ORDINALS), expected);
}

#[rstest]
fn with_pxn_the_relay_and_its_nic_decide_but_the_words_stay_with_the_stream(#[values(2, 5)] old_gpu: usize) {
    let world = world(|machine| machine.gpus[old_gpu].architecture = "gfx908".into());
    expect_device(world.set("NCCL_PXN_DISABLE", "0").process(SENDER), 5);
    let fixture = Fixture::between(&world, Via::Fake, [2, 5]);
    let mut ports = fixture.connect(false).unwrap();
    let last = fixture.transfer(&mut ports, &[1; 9]).unwrap()[SENDER][8];
    let places = [last.address, last.done.word.address, last.waits[0].unwrap().word.address];
    assert_eq!(places.map(|address| fixture.sender.fake.allocation_at(address).unwrap().gpu), [5, 2, 2]);
    let flushed = [2, 5].map(|gpu| HdpRegister::of(world.process(SENDER), gpu).flushes() > 0);
    assert_eq!((flushed, fixture.sender.took(Path::PeerMemory)), ([false, old_gpu == 5], true));
}

#[test]
fn connections_through_different_relays_share_no_pool() {
    let world = world(|_| {});
    let mut fixture = Fixture::between(world.set("NCCL_PXN_DISABLE", "0"), Via::Fake, [2, 2]);
    let mut kept = Vec::new();
    for gpu in [2, 5, 6] {
        let receiver = super::Rank::start(&world, RECEIVER, Via::Fake, gpu).unwrap();
        let earlier = std::mem::replace(&mut fixture.receiver, receiver);
        let mut ports = fixture.connect(true).unwrap();
        let slots =
            fixture.transfer(&mut ports, &[1; 2]).unwrap()[SENDER].iter().map(|it| it.address).collect::<Vec<_>>();
        let holders = slots.into_iter().map(|slot| fixture.sender.fake.allocation_at(slot).unwrap().gpu);
        assert_eq!(holders.collect::<BTreeSet<_>>(), [gpu].into());
        kept.push((ports, earlier));
    }
}

#[rstest]
#[case(&[("NCCL_PXN_DISABLE", "0"), ("NCCL_P2P_PXN_LEVEL", "0")], true, 2)]
#[case(&[("NCCL_PXN_DISABLE", "0"), ("NCCL_P2P_PXN_LEVEL", "0")], false, 5)]
#[case(&[("NCCL_PXN_DISABLE", "1"), ("NCCL_CROSS_NIC", "0")], false, 5)]
fn a_sender_leaves_its_own_nic_only_where_the_settings_say_so(
    #[case] settings: Settings,
    #[case] is_p2p: bool,
    #[case] device: usize,
) {
    let world = world(|_| {});
    settings.iter().for_each(|(name, value)| _ = world.set(name, value));
    let fixture = Fixture::between(&world, Via::Fake, [2, 5]);
    fixture.transfer(&mut fixture.connect(is_p2p).unwrap(), &[9]).unwrap();
    assert!(world.logged(SENDER, &format!(" via Fake/{device} ")), "{:?}", world.log(SENDER));
}
