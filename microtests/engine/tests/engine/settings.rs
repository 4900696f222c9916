//! Settings: what is refused, what ranks must agree on, and how they steer the transports.

use ringlab_comm::{ErrorKind, parameters};
use ringlab_test_ranks::cluster::{Cluster, SECOND, assert_all, barrier, sum};
use rstest::rstest;

#[rstest]
#[case("NCCL_BUFFSIZE", "511", "it must be from 512 to 1073741824")]
#[case("NCCL_BUFFSIZE", "1073741825", "it must be from 512 to 1073741824")]
#[case("NCCL_ALGO", "Rung", "")]
#[case("NCCL_PROTO", "LL64", "")]
#[case("RINGLAB_TIMEOUT", "0", "it must be a number of seconds above 0")]
#[case("RINGLAB_TIMEOUT", "NaN", "it must be a number of seconds above 0")]
#[case("RINGLAB_TIMEOUT", "soon", "it must be a number of seconds above 0")]
fn a_bad_setting_is_refused_by_name(#[case] name: &str, #[case] value: &str, #[case] why: &str) {
    let errors = Cluster::new(&[0, 0]).set_on(1, name, value).errors(async |_, _| Ok(()));
    assert_all(&errors[1..], 1, ErrorKind::InvalidUsage, &format!("{name}={value}: {why}"));
    assert!(errors[0].cause().contains("rank 1"), "{}", errors[0]);
}

#[rstest]
#[case("NCCL_BUFFSIZE", "1073741824")]
#[case("NCCL_BUFFSIZE", "1001")]
#[case("RINGLAB_TIMEOUT", "1e300")]
#[case("NCCL_PROTO", "^LL,LL128,Simple")]
fn an_odd_but_valid_setting_works(#[case] name: &str, #[case] value: &str) {
    let sums = Cluster::new(&[0, 0, 1]).set(name, value).succeed(async |_, member| sum(member, 1, 100).await);
    assert_eq!(sums, [[3; 100]; 3]);
}

#[rstest]
#[case("NCCL_BUFFSIZE", "4096", "rank 0 has NCCL_BUFFSIZE=524288, and rank 1 has NCCL_BUFFSIZE=4096")]
#[case("NCCL_ALGO", "Ring", "rank 0 has NCCL_ALGO=, and rank 1 has NCCL_ALGO=ring")]
#[case("NCCL_PROTO", "LL", "rank 0 has NCCL_PROTO=, and rank 1 has NCCL_PROTO=ll")]
#[case("NCCL_NET", "Socket", "rank 0 has the network Fake, and rank 1 has the network Socket")]
fn ranks_must_agree_on_what_shapes_the_data_path(#[case] name: &str, #[case] value: &str, #[case] words: &str) {
    let errors = Cluster::new(&[0, 1]).set_on(1, name, value).run(async |rank| {
        ringlab_fake_base::sleep(&rank.process, SECOND * rank.rank as u32).await;
        rank.init().await.err().unwrap()
    });
    assert_all(&errors, 2, ErrorKind::InvalidUsage, &format!("ranks disagree about a setting: {words}"));
}

#[test]
fn another_spelling_is_no_disagreement() {
    let cluster = Cluster::new(&[0, 1]).set_on(0, "NCCL_ALGO", "Ring, Tree").set_on(1, "NCCL_ALGO", "ring,tree");
    assert_eq!(cluster.succeed(async |_, member| sum(member, 1, 1).await), [[2]; 2]);
}

fn transports(cluster: Cluster) -> Vec<String> {
    let cluster = cluster.set("NCCL_DEBUG", "INFO");
    cluster.succeed(async |_, member| barrier(member).await);
    let via = |rank| cluster.log(rank).lines().find_map(|line| Some(line.split_once(" via ")?.1.to_owned())).unwrap();
    vec![via(0), via(1)]
}

#[test]
fn only_ranks_that_can_and_may_share_memory_do() {
    let pair = || Cluster::new(&[0, 0]);
    let changed = |change: fn(&ringlab_fake_base::FakeOs)| {
        let cluster = pair();
        change(&cluster.systems[1]);
        transports(cluster)
    };
    assert_eq!(transports(pair()), ["SHM"; 2]);
    assert_eq!(transports(pair().set_on(1, "NCCL_SHM_DISABLE", "1")), ["NET/Fake"; 2]);
    assert_eq!(transports(pair().set_on(1, "NCCL_HOSTID", "other")), ["NET/Fake"; 2]);
    assert_eq!(changed(|os| _ = os.set_host_name("other")), ["NET/Fake"; 2]);
    assert_eq!(changed(|os| _ = os.set_link("/proc/self/ns/net", "net:[1]")), ["NET/Fake"; 2]);
    assert_eq!(changed(|os| _ = os.set_file("/proc/sys/kernel/random/boot_id", "other")), ["NET/Fake"; 2]);
}

#[rstest]
fn a_receiver_without_shared_memory_falls_back_on_the_network(#[values("memfd_create", "ftruncate")] call: &str) {
    assert_eq!(transports(Cluster::new(&[0, 0]).fault(&format!("{call}@1=error"))), ["SHM", "NET/Fake"]);
}

#[test]
fn a_sender_that_cannot_map_shared_memory_names_the_size_and_the_remedy() {
    let errors = Cluster::new(&[0, 0]).errors(async |rank, member| match rank.rank {
        0 => member.run(&[ringlab_comm::Operation::recv(1, ringlab_comm::DataType::U8, &mut [0])]).await,
        _ => {
            rank.fail_next("mmap", "error");
            member.run(&[ringlab_comm::Operation::send(0, ringlab_comm::DataType::U8, &[0])]).await
        }
    });
    insta::assert_snapshot!(format!("{:?}: {}\n{:?}: {}", errors[0].kind(), errors[0], errors[1].kind(), errors[1]), @"
    Remote: rank 0: recv: rank 1 failed: mapping 526592 bytes of shared memory (NCCL_SHM_DISABLE=1 does without): Cannot allocate memory (os error 12)
    System: rank 1: send: mapping 526592 bytes of shared memory (NCCL_SHM_DISABLE=1 does without): Cannot allocate memory (os error 12)
    ");
}

#[test]
fn every_parameter_is_listed_once_in_order() {
    let names: Vec<_> = parameters().iter().map(|param| param.name()).collect();
    assert!(names.is_sorted_by(|earlier, later| earlier < later));
    for name in [
        "NCCL_DEBUG",
        "NCCL_NET",
        "NCCL_ALGO",
        "NCCL_NET_GDR_LEVEL",
        "RCCL_LOG_ROCTX",
        "RCCL_USE_AMD_SMI_LIB",
        "NCCL_DMABUF_ENABLE",
    ] {
        assert!(names.contains(&name), "{name}");
    }
}

#[test]
fn settings_can_be_checked_without_a_communicator() {
    let check = |name, value| ringlab_comm::check_settings(&Cluster::new(&[0]).set(name, value).systems[0].context());
    assert!(check("NCCL_ALGO", "ring").is_ok());
    for (name, value) in [("NCCL_ALGO", "rng"), ("RINGLAB_TIMEOUT", "5min")] {
        assert!(check(name, value).unwrap_err().cause().starts_with(&format!("{name}={value}: ")));
    }
}

#[test]
fn blocking_is_left_to_the_configuration_unless_it_is_set() {
    assert_eq!(Cluster::new(&[0]).systems[0].context().integer(&ringlab_comm::COMM_BLOCKING), -1);
}
