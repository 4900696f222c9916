//! What a platform is made of, and the parameters that it reads.

use ringlab_comm::parameters;
use ringlab_test_ranks::cluster::{Cluster, with_fake_net};

#[test]
fn the_parameters_of_every_unit_are_listed_once_and_in_order() {
    let names: Vec<_> = parameters().iter().map(|param| param.name()).collect();
    assert!(names.is_sorted_by(|first, second| first < second));
    for name in
        ["NCCL_ALGO", "NCCL_COMM_BLOCKING", "NCCL_DEBUG", "NCCL_NET_PLUGIN", "RINGLAB_GPU_RUNTIME", "RINGLAB_TIMEOUT"]
    {
        assert!(names.contains(&name), "{name}");
    }
}

#[test]
fn a_provider_that_was_added_comes_before_sockets_unless_those_are_named() {
    let provider = |name: Option<&'static str>| {
        let cluster = Cluster::new(&[0, 1]).using(move |os| with_fake_net(os).on_network(name.map(Into::into), None));
        cluster.succeed(async |_, member| Ok(member.net_name().to_owned())).remove(0)
    };
    assert_eq!([provider(None), provider(Some("Socket"))], ["Fake", "Socket"]);
}

#[test]
fn coll_net_is_off_until_it_is_asked_for() {
    let platform = with_fake_net(&Cluster::new(&[0]).systems[0]);
    assert!(!platform.wants_coll_net && platform.using_coll_net(true).wants_coll_net);
}
