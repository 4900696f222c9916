//! Splitting a communicator.

use futures_lite::future::zip;
use ringlab_comm::polled::Member;
use ringlab_comm::{AbortFlag, Collective, DataType, ErrorKind, Result, Spec};
use ringlab_fake_base::sleep;
use ringlab_fake_machine::Status;
use ringlab_test_ranks::cluster::{Cluster, Rank, SECOND, assert_all, barrier, beside, collective, plan, sum};
use rstest::rstest;

const NODES: [usize; 5] = [0, 0, 0, 1, 1];

async fn split(member: &mut Member, color: usize, key: i32) -> Result<Member> {
    Ok(member.split(Some(color as u32), key, AbortFlag::new()).await?.unwrap())
}

/// The first ranks of a communicator's members, in its order.
async fn members(rank: &Rank, member: &mut Member) -> Result<Vec<i32>> {
    let ranks = member.ranks();
    let all =
        collective(member, Spec::new(Collective::AllGather, 1, DataType::I32), &[rank.rank as i32], ranks).await?;
    assert_eq!(all[member.rank()], rank.rank as i32);
    Ok(all)
}

#[test]
fn ranks_are_grouped_by_colour_and_ordered_by_key_then_rank() {
    let (colors, keys) = ([Some(7), None, Some(u32::MAX), Some(7), Some(7)], [5, 0, 0, i32::MIN, 5]);
    let groups = Cluster::new(&NODES).succeed(async |rank, member| {
        let Some(mut child) = member.split(colors[rank.rank], keys[rank.rank], AbortFlag::new()).await? else {
            return Ok(Vec::new());
        };
        let group = beside(member, members(rank, &mut child)).await?;
        child.destroy().await.map(|()| group)
    });
    assert_eq!(groups, [&[3, 0, 4][..], &[], &[2], &[3, 0, 4], &[3, 0, 4]]);
}

#[test]
fn children_outlive_their_parent_and_can_be_split_again() {
    let cluster = Cluster::new(&NODES).set("NCCL_DEBUG", "INFO");
    let groups = cluster.run(async |rank| {
        let mut parent = rank.init().await?;
        let (mut child, mut twin) =
            (split(&mut parent, 0, -(rank.rank as i32)).await?, split(&mut parent, 0, 0).await?);
        parent.destroy().await?;
        let color = child.rank() / 2;
        let mut grandchild = beside(&mut twin, split(&mut child, color, 0)).await?;
        let (group, total) = zip(members(rank, &mut grandchild), sum(&mut twin, 1, 1)).await;
        assert_eq!(total?, [5]);
        group
    });
    assert_eq!(groups.into_iter().collect::<Result<Vec<_>>>().unwrap(), [&[0][..], &[2, 1], &[2, 1], &[4, 3], &[4, 3]]);
    assert_eq!(cluster.log(0).matches("Init COMPLETE").count(), 4);
}

#[rstest]
fn a_rank_lost_in_a_child_is_named_by_both_numbers_there_and_in_the_parent(
    #[values(Status::Crashed, Status::Hung)] status: Status,
) {
    let errors = Cluster::new(&NODES).errors(async |rank, member| {
        let mut child = split(member, rank.rank % 2, 0).await?;
        if rank.rank == 4 {
            rank.stop(status).await;
        }
        let result = beside(member, barrier(&mut child)).await;
        child.abort().await;
        result
    });
    assert_all(&errors, 4, ErrorKind::Remote, "rank 4");
    assert!(errors.iter().any(|error| error.cause().contains("rank 2 (rank 4 before the split)")), "{errors:?}");
}

#[rstest]
fn a_split_fails_everywhere_if_it_fails_anywhere(
    #[values("listen=error", "net.listen=error", "net.listen=hang", "connect=crash", "mmap=hang")] fault: &str,
) {
    let (call, effect) = fault.split_once('=').unwrap();
    let errors = Cluster::new(&NODES).errors(async |rank, member| {
        // The first split makes the parent's connections, so that the fault strikes the child's.
        split(member, 0, 0).await?.destroy().await?;
        (rank.rank == 0).then(|| rank.fail_next(call, effect));
        let color = (rank.rank != 2).then_some(0);
        let error = member.split(color, 0, AbortFlag::new()).await.err().expect("the split succeeded");
        assert!(member.status().is_err());
        Err::<(), _>(error)
    });
    let others: Vec<_> = errors.into_iter().filter(|error| error.rank() != Some(0)).collect();
    assert_all(&others, 4, ErrorKind::Remote, "rank 0");
    assert!(others.iter().all(|error| error.operation() == Some("split")));
}

#[test]
fn aborting_the_child_ends_a_split_that_waits() {
    let errors = Cluster::new(&[0, 0]).errors(async |rank, member| {
        let flag = AbortFlag::new();
        if rank.rank == 1 {
            rank.idle(member, 2 * SECOND).await;
            return Ok(());
        }
        let raise = async {
            sleep(&rank.process, SECOND).await;
            flag.raise();
        };
        zip(raise, member.split(Some(0), 0, flag.clone())).await.1.map(drop)
    });
    assert_eq!(
        [errors[0].cause(), errors[1].cause()],
        ["the communicator was aborted", "rank 0 aborted the communicator"]
    );
}

#[test]
fn damaged_addresses_fail_a_split() {
    let cluster = Cluster::new(&[0, 1]);
    let errors = cluster.errors(async |rank, member| {
        (rank.rank == 0).then(|| plan(&cluster.lab, "net.isend@0=corrupt"));
        split(member, 0, 0).await.map(drop)
    });
    assert_all(&errors, 2, ErrorKind::Remote, "what rank 0 asked of the split was damaged on the way");
}

#[test]
fn a_culprits_number_in_a_child_is_not_taken_for_a_rank_of_the_parent() {
    let errors = Cluster::new(&[0; 3]).errors(async |rank, member| {
        let mut child = split(member, rank.rank.min(1), 0).await?;
        let result = beside(member, sum(&mut child, 1, rank.rank)).await;
        child.abort().await;
        result
    });
    assert!(errors[0].cause().starts_with("ranks disagree about the count") && errors[1].peer().is_some());
    assert_eq!(errors[0].peer(), None);
}

#[test]
fn a_child_that_fails_at_once_leaves_the_split_and_the_parent_whole() {
    for seed in 0..16 {
        let errors = Cluster::seeded(&NODES, seed).succeed(async |rank, member| {
            let flag = AbortFlag::new();
            let mut child = member.split(Some(0), 0, flag.clone()).await?.unwrap();
            (rank.rank == 0).then(|| flag.raise());
            Ok(beside(member, barrier(&mut child)).await.unwrap_err())
        });
        assert_all(&errors[1..], 4, ErrorKind::Remote, "rank 0 aborted the communicator");
    }
}

#[test]
fn aborting_the_child_ends_a_split_that_waits_for_the_other_colour() {
    let errors = Cluster::new(&[0, 1, 2]).errors(async |rank, member| {
        split(member, 0, 0).await?.destroy().await?;
        (rank.rank == 2).then(|| rank.fail_next("net.listen", "delay:5s"));
        let flag = AbortFlag::new();
        let raise = async {
            sleep(&rank.process, SECOND).await;
            (rank.rank == 0).then(|| flag.raise());
            ringlab_base::task::moved().await;
        };
        zip(raise, member.split(Some(rank.rank.min(1) as u32), 0, flag.clone())).await.1.map(drop)
    });
    assert_eq!(errors[0].cause(), "the communicator was aborted");
}
