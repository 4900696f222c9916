//! A rank's GPU decides its NIC.

use ringlab_comm::{ErrorKind, Platform};
use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::Machine;
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_test_ranks::cluster::{Cluster, sum, with_fake_net};
use rstest::rstest;

fn on_device_2(os: &FakeOs) -> Platform {
    with_fake_net(os).on_device(2)
}

fn with_every_library(os: &FakeOs) -> Platform {
    let process = os.process().clone();
    let platform = on_device_2(os).with_amd_smi(FakeAmdSmi::seam(&process).unwrap());
    platform.with_gpu_runtime(move |context| FakeRocm::new(&process, &*context.os().environment).start(context))
}

#[rstest]
#[case::all_visible("", "GPU 2 at 0000:1e:00.0 uses NET/Fake/mlx5_2")]
#[case::some_hidden("1,3,5", "GPU 5 at 0000:af:00.0 uses NET/Fake/mlx5_5")]
fn a_rank_uses_the_nic_beside_its_gpu(
    #[case] visible: &str,
    #[case] line: &str,
    #[values(on_device_2, with_every_library)] assemble: fn(&FakeOs) -> Platform,
) {
    let mut cluster = Cluster::on(Machine::default(), &[0, 1], 0)
        .using(assemble)
        .set("NCCL_DEBUG", "INFO")
        .set("RCCL_USE_AMD_SMI_LIB", "1");
    if !visible.is_empty() {
        cluster = cluster.set("HIP_VISIBLE_DEVICES", visible);
    }
    assert_eq!(cluster.succeed(async |_, member| sum(member, 1, 1).await), [[2]; 2]);
    assert!(cluster.log(1).contains(line), "{}", cluster.log(1));
}

#[test]
fn a_rank_with_no_device_looks_at_no_hardware() {
    let cluster = Cluster::new(&[0]);
    cluster.succeed(async |rank, _| {
        assert_eq!((rank.platform.device(), rank.platform.on_device(3).device()), (None, Some(3)));
        assert_eq!(rank.platform.gpu_runtime().err().map(|error| error.kind()), Some(ErrorKind::InvalidUsage));
        Ok(())
    });
    assert_eq!(cluster.lab.calls(0).get("opendir"), None);
}

#[test]
fn a_platform_can_name_its_network() {
    let cluster = Cluster::new(&[0, 1]).using(|os| with_fake_net(os).on_network(Some("socket".to_owned()), Some(3)));
    assert_eq!(cluster.succeed(async |_, member| Ok(member.net_name().to_owned())), ["Socket"; 2]);
}
