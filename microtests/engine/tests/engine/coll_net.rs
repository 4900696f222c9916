//! Communicators whose network computes.

use std::sync::Arc;

use futures_lite::future::or;
use ringlab_comm::polled::Member;
use ringlab_comm::{AbortFlag, Collective, DataType, ErrorKind, Platform, ReduceOp, Result, Spec};
use ringlab_fake_base::{FakeOs, sleep};
use ringlab_fake_coll_net::FakeCollNet;
use ringlab_fake_machine::{Fault, Machine};
use ringlab_test_ranks::cluster::{
    Cluster, GRACE, Rank, TIMEOUT, assert_all, collective, small_machine, sum, with_fake_net,
};
use rstest::rstest;

const NODES: [usize; 6] = [0, 0, 1, 1, 2, 2];

fn with_coll_net(os: &FakeOs) -> Platform {
    with_fake_net(os).with_coll_net(Arc::new(FakeCollNet::new(os.process())))
}

fn cluster(nodes: &[usize], change: impl FnOnce(&mut Machine)) -> Cluster {
    let mut machine = small_machine();
    change(&mut machine);
    let cluster = Cluster::on(machine, nodes, 0).using(with_coll_net).set("NCCL_BUFFSIZE", "512");
    cluster.set("NCCL_COLLNET_ENABLE", "1").set("NCCL_DEBUG", "INFO")
}

fn failing(fault: &str, reports_loss: bool) -> Cluster {
    let cluster = cluster(&NODES, |machine| machine.network.coll_net.reports_loss = Some(reports_loss));
    cluster.lab.plan(Fault::parse(fault, ringlab_fake_coll_net::CALLS).unwrap());
    cluster
}

fn uses(cluster: &Cluster, call: &str) -> u64 {
    (0..cluster.systems.len()).filter_map(|rank| cluster.lab.calls(rank).get(call).copied()).sum()
}

async fn add_up(rank: &Rank, member: &mut Member) -> Result<()> {
    let total = (rank.ranks * (rank.ranks + 1) / 2) as i32;
    sum(member, rank.rank as i32 + 1, 300).await.map(|sums| assert_eq!(sums, [total; 300]))
}

/// Whether a correct all-reduce goes through the network.
fn is_used(cluster: &Cluster) -> bool {
    cluster.succeed(add_up);
    uses(cluster, "coll_net.iallreduce") > 0
}

#[test]
fn three_collectives_go_through_the_network_and_the_rest_do_not() {
    let cluster = cluster(&[0, 1, 0, 1, 1], |_| ());
    cluster.succeed(async |rank, member| {
        let (own, spec) = (rank.rank as i32, |which| Spec::new(which, 40, DataType::I32));
        let average = spec(Collective::AllReduce).with_op(ReduceOp::Avg);
        assert_eq!(collective(member, average, &[own * 10; 40], 40).await?, [20; 40]);
        let all: Vec<_> = (0..200).map(|index| index / 40).collect();
        assert_eq!(collective(member, spec(Collective::AllGather), &[own; 40], 200).await?, all);
        assert_eq!(collective(member, spec(Collective::ReduceScatter), &all, 40).await?, [own * 5; 40]);
        assert_eq!(collective(member, spec(Collective::Broadcast), &[own + 7; 40], 40).await?, [7; 40]);
        sum(member, 0, 0).await
    });
    for call in ["coll_net.iallreduce", "coll_net.iallgather", "coll_net.ireducescatter"] {
        assert!(cluster.lab.calls(1).contains_key(call) && !cluster.lab.calls(2).contains_key(call));
    }
    assert!(cluster.log(4).contains("rank 4: CollNet is on, with 1 heads on each host"));
}

#[test]
fn it_needs_the_switch_a_provider_enough_hosts_and_an_algorithm() {
    let usual = || cluster(&NODES, |_| ());
    assert!(is_used(&usual()));
    assert!(is_used(&usual().set("NCCL_COLLNET_NODE_THRESHOLD", "3")));
    assert!(is_used(&usual().set("NCCL_ALGO", "CollNetChain")));
    assert!(!is_used(&usual().set("NCCL_COLLNET_ENABLE", "0")));
    assert!(!is_used(&usual().set("NCCL_COLLNET_NODE_THRESHOLD", "4")));
    assert!(!is_used(&usual().set("NCCL_ALGO", "Ring")));
    assert!(!is_used(&usual().using(with_fake_net)));
    assert!(!is_used(&cluster(&[0, 0], |_| ()).set("NCCL_COLLNET_NODE_THRESHOLD", "1")));
    assert!(!is_used(&cluster(&NODES, |machine| machine.network.coll_net.element_bytes_min = 8)));
}

#[test]
fn ranks_that_disagree_about_the_switch_are_refused() {
    let errors = cluster(&[0, 1], |_| ()).set_on(1, "NCCL_COLLNET_ENABLE", "0").errors(add_up);
    assert_all(&errors, 2, ErrorKind::InvalidUsage, "rank 1 has NCCL_COLLNET_ENABLE=0");
}

#[rstest]
fn a_setup_that_fails_on_one_rank_falls_back_on_all_at_once(
    #[values("init", "reduceSupport", "listen", "connect", "closeListen", "regMr")] call: &str,
) {
    let cluster = failing(&format!("coll_net.{call}@2=error"), false);
    let endings = cluster.timed(async |rank| rank.work(add_up).await.unwrap());
    assert!(endings.iter().all(|ending| ending.unwrap().1 < GRACE) && uses(&cluster, "coll_net.iallreduce") == 0);
    assert!(cluster.log(2).contains(&format!("rank 2 cannot use CollNet: coll_net.{call} failed")));
    assert!(cluster.log(5).contains("CollNet is off, as rank 2 cannot use it; falling back to NET"));
}

/// A plugin whose groups take up to a thousand seconds to form.
fn slow() -> Cluster {
    fn assemble(os: &FakeOs) -> Platform {
        Platform::new(os.context()).with_coll_net(Arc::new(FakeCollNet::new(os.process())))
    }
    cluster(&[0, 1], |machine| machine.network.net.latency_us_max = u32::MAX).using(assemble)
}

#[test]
fn a_connect_that_does_not_return_is_given_up_after_half_the_timeout() {
    let cluster = slow();
    let endings = cluster.timed(async |rank| rank.work(add_up).await.unwrap());
    assert!(endings.iter().all(|ending| (TIMEOUT / 2..TIMEOUT / 2 + GRACE).contains(&ending.unwrap().1)));
    assert!((cluster.log(0) + &cluster.log(1)).contains("connect did not return in half the timeout"));
}

#[test]
fn an_abort_abandons_connect() {
    let endings = slow().timed(async |rank| {
        let abort = async {
            sleep(&rank.process, GRACE).await;
            [&rank.abort].into_iter().filter(|_| rank.rank == 1).for_each(AbortFlag::raise);
            std::future::pending().await
        };
        or(abort, rank.init()).await.err().unwrap()
    });
    for (error, time) in endings.into_iter().flatten() {
        assert!(error.cause().contains("aborted") && time < GRACE * 2, "{error} at {time:?}");
    }
}

#[rstest]
#[case::by_one(299)]
#[case::off_the_network(0)]
fn ranks_that_disagree_about_a_call_never_reach_the_network(#[case] count: usize, #[values(0, 3)] odd: usize) {
    let cluster = cluster(&NODES, |_| ());
    let errors = cluster.errors(async |rank, member| sum(member, 1, if rank.rank == odd { count } else { 300 }).await);
    assert_all(&errors, 6, ErrorKind::InvalidUsage, &format!("rank {odd} called all-reduce #1 (count {count},"));
    assert_eq!(uses(&cluster, "coll_net.iallreduce"), 0);
}

#[rstest]
fn a_head_that_is_lost_in_the_middle_is_named_whatever_the_network_says(
    #[values("crash", "hang", "error")] effect: &str,
    #[values(true, false)] reports_loss: bool,
) {
    let errors = failing(&format!("coll_net.iallreduce@2#3={effect}"), reports_loss).errors(add_up);
    let others: Vec<_> = errors.into_iter().filter(|error| error.rank() != Some(2)).collect();
    assert_all(&others, 5, ErrorKind::Remote, "rank 2 ");
}

#[test]
fn a_child_has_groups_of_its_own_if_it_spans_hosts() {
    for (is_across, connects) in [(true, 3 + 6), (false, 3)] {
        let cluster = cluster(&NODES, |_| ());
        cluster.succeed(async |rank, member| {
            let color = if is_across { rank.rank % 2 } else { rank.rank / 2 };
            let mut child = member.split(Some(color as u32), 0, AbortFlag::new()).await?.unwrap();
            assert_eq!(sum(&mut child, 1, 50).await?, [child.ranks() as i32; 50]);
            add_up(rank, member).await?;
            child.destroy().await
        });
        assert_eq!(uses(&cluster, "coll_net.connect"), connects);
    }
}

#[test]
fn a_group_that_cannot_be_closed_is_the_error_of_destroy() {
    let results = failing("coll_net.closeColl@4=error", false).work(add_up);
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, true, true, false, true]);
}

#[test]
fn news_of_the_setup_that_is_damaged_fails_init_and_never_misleads() {
    let damaged =
        (1..4).flat_map(|nth| cluster(&[0, 1], |_| ()).fault(&format!("net.isend@1#{nth}=corrupt")).work(add_up));
    let causes: Vec<_> = damaged.filter_map(Result::err).map(|error| error.cause().to_owned()).collect();
    assert!(causes.iter().any(|cause| cause.contains("said of CollNet was damaged on the way")), "{causes:?}");
}

#[rstest]
#[case("", true)]
#[case("0", false)]
fn the_platform_can_ask_for_it_unless_the_variable_says_otherwise(#[case] variable: &str, #[case] expected: bool) {
    let cluster = cluster(&NODES, |_| ()).using(|os| with_coll_net(os).using_coll_net(true));
    assert_eq!(is_used(&cluster.set("NCCL_COLLNET_ENABLE", variable)), expected);
}

#[rstest]
fn each_head_is_watched_by_another(#[values(0, 1, 2)] victim: usize, #[values(true, false)] reports_loss: bool) {
    let cluster = cluster(&[0, 1, 2], |machine| machine.network.coll_net.reports_loss = Some(reports_loss));
    cluster
        .lab
        .plan(Fault::parse(&format!("coll_net.iallreduce@{victim}#3=crash"), ringlab_fake_coll_net::CALLS).unwrap());
    assert_all(&cluster.errors(add_up), 2, ErrorKind::Remote, &format!("rank {victim} died"));
    assert!(cluster.lab.now() < GRACE * 2);
}

#[test]
fn ranks_of_one_host_may_reach_their_heads_over_the_network() {
    let machine = Machine::default().with_gpus(2);
    let two_heads =
        cluster(&[0, 0, 1, 1], |it| *it = machine).using(|os| with_coll_net(os).on_device(os.process().rank() % 2));
    for cluster in [cluster(&[0, 0, 1, 1], |_| ()), two_heads] {
        let cluster = cluster.set("NCCL_SHM_DISABLE", "1");
        cluster.succeed(async |_, member| {
            for count in (30..=36).chain(62..=68).chain([300]) {
                assert_eq!(sum(member, 1, count).await?, vec![4; count]);
            }
            Ok(())
        });
        assert!(uses(&cluster, "coll_net.iallreduce") > 0);
    }
}

#[test]
fn a_collective_goes_on_as_soon_as_it_can() {
    let times = cluster(&NODES, |_| ()).succeed(async |rank, member| {
        add_up(rank, member).await?;
        Ok(crate::pace::measure(rank, sum(member, 1, 1600)).await?.0)
    });
    assert!(times.iter().all(|time| time.as_millis() < 5), "{times:?}");
}
