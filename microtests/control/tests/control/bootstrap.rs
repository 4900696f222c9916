//! Init succeeds on all ranks or on none, and says why not.

use std::time::Duration;

use futures_lite::future::zip;
use ringlab_comm::polled::{Member, unique_id};
use ringlab_comm::{AbortFlag, Error, ErrorKind, RANKS_MAX, Result, UniqueId};
use ringlab_fake_base::{block_on, sleep};
use ringlab_fake_machine::Status;
use ringlab_test_ranks::cluster::{Cluster, GRACE, Rank, SECOND, TIMEOUT, assert_all, plan, sum, with_fake_net};
use rstest::rstest;

const NODES: [usize; 4] = [0, 0, 1, 1];

async fn count_ranks(rank: &Rank) -> Result<Vec<i32>> {
    rank.work(async |_, member| sum(member, 1, 1).await).await
}

fn errors(cluster: &Cluster, story: impl AsyncFn(&Rank) -> Result<Member>) -> Vec<Error> {
    cluster.run(async |rank| story(rank).await.err().expect("init succeeded"))
}

/// A cluster that meets at `NCCL_COMM_ID`.
pub(crate) fn prearranged(nodes: &[usize]) -> Cluster {
    let cluster = Cluster::new(nodes);
    let interfaces = cluster.systems[0].os().sockets.interfaces().unwrap();
    let address = interfaces.iter().find(|interface| interface.name == "eth0").unwrap().address;
    cluster.systems.iter().for_each(|os| _ = os.add_host("head", ["fe80::1".parse().unwrap(), address]));
    cluster.set("NCCL_COMM_ID", "head:29500").set("RINGLAB_SECRET", "sesame")
}

async fn with_own_id(rank: &Rank) -> Result<Member> {
    let (id, root) = unique_id(&rank.platform)?;
    assert!(root.is_none());
    Member::init(&rank.platform, &id, rank.rank, rank.ranks, rank.abort.clone()).await
}

#[test]
fn a_member_knows_who_it_is_and_logs_its_choices() {
    let cluster = Cluster::new(&[0, 0, 1]).set("NCCL_DEBUG", "INFO").set("NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP");
    let facts = cluster.succeed(async |_, member| Ok((member.rank(), member.ranks(), member.net_name().to_owned())));
    assert_eq!(facts, [0, 1, 2].map(|rank| (rank, 3, "Fake".to_owned())));
    for (rank, line) in [
        (0, concat!("NCCL VERSION ringlab ", env!("CARGO_PKG_VERSION"))),
        (0, "Collective channel: rank 2 -> rank 0 via NET/Fake"),
        (1, "Collective channel: rank 0 -> rank 1 via SHM"),
        (2, "Bootstrap: using eth0:"),
        (2, "rank 2 of 3 on 2 hosts, network Fake: Init COMPLETE"),
    ] {
        assert!(cluster.log(rank).contains(line), "no {line:?} in {}", cluster.log(rank));
    }
    assert!(!cluster.log(1).contains("VERSION"));
}

#[rstest]
#[case::no_ranks(0, 0, "a communicator has from 1 to 65536 ranks, not 0")]
#[case::too_many(0, RANKS_MAX + 1, "a communicator has from 1 to 65536 ranks, not 65537")]
#[case::rank_too_high(RANKS_MAX, RANKS_MAX, "rank 65536 is not one of the 65536 ranks")]
#[case::no_id(0, 1, "the unique id was not made by this version of ringlab, or did not arrive whole")]
fn bad_arguments_are_refused_at_once(#[case] rank: usize, #[case] ranks: usize, #[case] cause: &str) {
    let (cluster, id) = (Cluster::new(&[0]), UniqueId::from_bytes([0; 128]));
    let os = &cluster.systems[0];
    let error =
        block_on(os.process(), Member::init(&with_fake_net(os), &id, rank, ranks, AbortFlag::new())).err().unwrap();
    assert_eq!((error.kind(), error.cause(), error.operation()), (ErrorKind::InvalidArgument, cause, Some("init")));
}

#[test]
fn ids_differ_survive_copying_and_do_not_show_their_secret() {
    let platform = with_fake_net(&Cluster::new(&[0]).systems[0]);
    let [first, second] = [(); 2].map(|()| unique_id(&platform).unwrap().0);
    assert_ne!(first, second);
    assert_eq!(UniqueId::from_bytes(first.to_bytes()), first);
    assert_eq!(format!("{first:?}"), "UniqueId(..)");
}

#[rstest]
#[case::one(4, 3, "rank 3 did not join, after RINGLAB_TIMEOUT=10 s")]
#[case::sixteen(18, 2, "rank 16, rank 17 did not join")]
#[case::more(20, 2, "rank 16, rank 17, and 2 more did not join")]
fn ranks_that_never_join_are_named(#[case] ranks: usize, #[case] present: usize, #[case] words: &str) {
    let endings = Cluster::new(&NODES[..present]).timed(async |rank| {
        sleep(&rank.process, TIMEOUT * 3 + SECOND * rank.rank as u32).await;
        Member::init(&rank.platform, &rank.id, rank.rank, ranks, AbortFlag::new()).await.err().unwrap()
    });
    let (errors, times): (Vec<_>, Vec<_>) = endings.into_iter().flatten().unzip();
    assert_all(&errors, present, ErrorKind::Timeout, words);
    assert_eq!(errors[0].peer(), Some(present));
    assert!(times.iter().all(|time| time.as_secs() == 40), "the clock starts with the first rank: {times:?}");
}

#[test]
fn a_root_that_nobody_visits_goes_away() {
    let cluster = Cluster::new(&[0]);
    cluster.run(async |_| ());
    assert_eq!(cluster.lab.now().as_secs(), 600);
}

#[rstest]
#[case::twice(1, 4, "two processes claim to be rank 1")]
#[case::size(3, 5, "ranks disagree about their number: rank 0 says 4, and rank 3 says 5")]
fn ranks_must_agree_on_who_they_are(#[case] claimed: usize, #[case] ranks: usize, #[case] words: &str) {
    let errors = errors(&Cluster::new(&NODES), async |rank| {
        sleep(&rank.process, SECOND * rank.rank as u32).await;
        let (claimed, ranks) = if rank.rank == 3 { (claimed, ranks) } else { (rank.rank, 4) };
        Member::init(&rank.platform, &rank.id, claimed, ranks, AbortFlag::new()).await
    });
    assert_all(&errors, 4, ErrorKind::InvalidUsage, words);
}

#[test]
fn a_rank_that_cannot_get_ready_tells_even_those_who_come_later() {
    let cluster = Cluster::new(&NODES).fault("listen@1=error");
    let errors = errors(&cluster, async |rank| {
        sleep(&rank.process, SECOND * 2 * rank.rank as u32).await;
        rank.init().await
    });
    assert_all(&errors[1..2], 1, ErrorKind::System, "listening on ");
    assert_all(&[&errors[..1], &errors[2..]].concat(), 3, ErrorKind::Remote, "rank 1 failed: listening on ");
    assert_eq!(cluster.lab.now().as_secs(), 6, "the root goes once all have heard");
}

#[rstest]
fn a_rank_lost_at_any_call_of_init_is_named(
    #[values("crash", "hang")] effect: &str,
    #[values((0, 0), (2, 0), (2, 2))] (victim, id_maker): (usize, usize),
) {
    let cluster = || Cluster { id_maker, ..Cluster::new(&NODES) };
    let census = cluster();
    census.run(count_ranks);
    for (call, uses) in
        census.lab.calls(victim).into_iter().filter(|(call, _)| ["send", "recv", "accept", "mmap"].contains(call))
    {
        for nth in (1..=uses).step_by(2) {
            let cluster = cluster();
            let results = cluster.run(async |rank| {
                (rank.rank == victim).then(|| plan(&cluster.lab, &format!("{call}@{victim}#{nth}={effect}")));
                count_ranks(rank).await
            });
            for error in results.into_iter().filter_map(Result::err) {
                let names_it = error.cause().contains(&format!("rank {victim}"));
                let names_its_role =
                    victim == id_maker && error.cause().contains("the process that made the unique id");
                assert!(
                    (names_it || names_its_role) && !error.cause().contains(" failed: rank"),
                    "{call}#{nth}: {error}"
                );
            }
        }
    }
}

#[rstest]
#[case::dead(Status::Crashed, "is gone, or has served this id already", 0)]
#[case::frozen(Status::Hung, "does not answer, after RINGLAB_TIMEOUT=10 s", 10)]
fn a_lost_root_is_blamed(#[case] status: Status, #[case] words: &str, #[case] seconds: u64) {
    let cluster = Cluster::new(&NODES);
    let errors = errors(&cluster, async |rank| {
        if rank.rank == 0 {
            rank.stop(status).await;
        }
        rank.init().await
    });
    assert_all(&errors, 3, ErrorKind::Remote, "the process that made the unique id (usually rank 0), at ");
    assert_all(&errors, 3, ErrorKind::Remote, words);
    assert_eq!(cluster.lab.now().as_secs(), seconds);
}

#[test]
fn a_root_that_fails_says_so() {
    let cluster = Cluster::new(&NODES);
    let errors = errors(&cluster, async |rank| {
        sleep(&rank.process, SECOND * [4, 0, 1, 2][rank.rank]).await;
        (rank.rank == 3).then(|| plan(&cluster.lab, "accept@0=error"));
        rank.init().await
    });
    assert_all(
        &errors[1..3],
        2,
        ErrorKind::Remote,
        "the process that made the unique id (usually rank 0) failed: accepting",
    );
}

#[rstest]
fn abort_ends_an_init_that_waits(
    #[values(0, 1)] aborter: usize,
    #[values(Cluster::new, prearranged)] cluster: fn(&[usize]) -> Cluster,
) {
    let endings = cluster(&[0, 1]).timed(async |rank| {
        let raise = async {
            sleep(&rank.process, SECOND).await;
            (rank.rank == aborter).then(|| rank.abort.raise());
            ringlab_base::task::moved().await;
        };
        zip(raise, Member::init(&rank.platform, &rank.id, rank.rank, 3, rank.abort.clone())).await.1.err().unwrap()
    });
    let [(own, own_time), (other, other_time)] = [aborter, 1 - aborter].map(|rank| endings[rank].clone().unwrap());
    assert_eq!(own.cause(), "the communicator was aborted");
    assert!(other.cause().contains(&format!("rank {aborter}")), "{other}");
    assert!(own_time < SECOND + GRACE / 2 && other_time < SECOND + GRACE * 2, "{own_time:?} {other_time:?}");
}

#[test]
fn ranks_meet_at_a_prearranged_address_again_and_again_although_rank_0_is_late() {
    let cluster = prearranged(&NODES).set("NCCL_DEBUG", "WARN");
    let sums = cluster.run(async |rank| {
        sleep(&rank.process, (TIMEOUT - GRACE) * u32::from(rank.rank == 0)).await;
        let (mut first, mut second) = (with_own_id(rank).await.unwrap(), with_own_id(rank).await.unwrap());
        zip(sum(&mut first, 1, 1), sum(&mut second, 2, 1)).await
    });
    assert!(sums.into_iter().all(|(first, second)| (first.unwrap(), second.unwrap()) == (vec![4], vec![8])));
    assert!((20..60).contains(&cluster.lab.calls(3)["connect"]), "{:?}", cluster.lab.calls(3));
    assert_eq!(cluster.log(1), "");
}

#[test]
fn a_prearranged_root_that_never_comes_is_rank_0() {
    let errors = prearranged(&[0])
        .run(async |rank| Member::init(&rank.platform, &rank.id, 1, 2, AbortFlag::new()).await.err().unwrap());
    assert_all(&errors, 1, ErrorKind::Remote, "rank 0, the root at ");
    assert_eq!(errors[0].peer(), Some(0));
}

#[test]
fn a_rank_with_another_secret_is_not_let_in() {
    let cluster = prearranged(&[0, 1]).set_on(1, "RINGLAB_SECRET", "barley");
    let errors = errors(&cluster, with_own_id);
    assert_all(&errors[..1], 1, ErrorKind::Timeout, "rank 1 did not join");
    assert_all(&errors[1..], 1, ErrorKind::InvalidUsage, "does not hold this job's secret; is RINGLAB_SECRET the same");
    assert!(cluster.lab.now() < TIMEOUT + GRACE + Duration::from_millis(100));
}

#[rstest]
#[case::far("head:1", true)]
#[case::loopback("127.0.0.1:1", false)]
#[case::loopback_v6("[::1%lo]:1", false)]
fn no_secret_is_a_warning_off_loopback(#[case] address: &str, #[case] warns: bool) {
    let cluster = prearranged(&[0]).set("NCCL_DEBUG", "WARN").set("RINGLAB_SECRET", "").set("NCCL_COMM_ID", address);
    unique_id(&with_fake_net(&cluster.systems[0])).unwrap();
    assert_eq!(cluster.log(0).contains("NCCL_COMM_ID is set and RINGLAB_SECRET is not"), warns);
}

#[rstest]
#[case("head", "write HOST:PORT or [IPV6]:PORT")]
#[case("head:0", "the port must be from 1 to 65535")]
#[case("head:65536", "the port must be from 1 to 65535")]
#[case("nowhere:1", "")]
fn a_bad_prearranged_address_is_refused(#[case] address: &str, #[case] why: &str) {
    let cluster = prearranged(&[0]).set("NCCL_COMM_ID", address);
    let error = unique_id(&with_fake_net(&cluster.systems[0])).err().unwrap();
    assert!(cluster.log(0).contains(error.cause()));
    assert_all(&[error], 1, ErrorKind::InvalidUsage, &format!("NCCL_COMM_ID={address}: {why}"));
}

#[rstest]
fn a_busy_or_interrupted_call_is_tried_again(
    #[values("connect#1", "connect#2", "send#1", "recv#2", "accept#1", "poll#1")] call: &str,
) {
    let status = if call.starts_with("connect") { "EAGAIN" } else { "EINTR" };
    let sums = Cluster::new(&[0, 0, 0]).fault(&format!("{call}=error:{status}")).run(count_ranks);
    assert_eq!(sums.into_iter().collect::<Result<Vec<_>>>().unwrap(), [[3]; 3]);
}
