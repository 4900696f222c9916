//! Going on without some ranks.

use ringlab_comm::polled::Member;
use ringlab_comm::{AbortFlag, Error, ErrorKind, Result};
use ringlab_fake_machine::Status;
use ringlab_test_ranks::cluster::{Cluster, Rank, SECOND, TIMEOUT, barrier, sum};
use rstest::rstest;

/// The new rank, and the sum of the old ones.
async fn go_on(rank: &Rank, member: &mut Member, excluded: &[usize]) -> Result<(usize, i32)> {
    let mut child = member.shrink(&rank.platform, excluded, AbortFlag::new()).await?;
    let outcome = (child.rank(), sum(&mut child, rank.rank as i32, 1).await?[0]);
    barrier(&mut child).await?;
    child.destroy().await.map(|()| outcome)
}

/// Runs a story between a first call and an abort.
fn after_init<T>(cluster: &Cluster, story: impl AsyncFn(&Rank, &mut Member) -> T) -> Vec<T> {
    cluster.run(async |rank| {
        let mut member = rank.init().await.unwrap();
        barrier(&mut member).await.unwrap();
        rank.idle(&mut member, SECOND).await;
        let ending = story(rank, &mut member).await;
        member.abort().await;
        ending
    })
}

#[rstest]
fn the_survivors_of_a_failure_go_on(#[values(0, 2)] lost: usize, #[values(Status::Crashed, Status::Hung)] how: Status) {
    for seed in 0..4 {
        let endings = after_init(&Cluster::seeded(&[0, 0, 1, 1, 2], seed), async |rank, member| {
            if rank.rank == lost {
                rank.stop(how).await;
            }
            assert_eq!(sum(member, 1, 1).await.unwrap_err().peer(), Some(lost));
            go_on(rank, member, &[lost, lost]).await.unwrap()
        });
        assert_eq!(endings, [0, 1, 2, 3].map(|rank| (rank, 10 - lost as i32)));
    }
}

#[test]
fn a_healthy_parent_can_be_shrunk_again_and_still_works() {
    let cluster = Cluster::new(&[0, 1, 1]).set("NCCL_COMM_ID", "10.0.0.1:29500");
    let endings = cluster.succeed(async |rank, member| {
        let mut sums = Vec::new();
        for excluded in [&[0][..], &[1], &[0, 1], &[]] {
            if !excluded.contains(&rank.rank) {
                sums.push(go_on(rank, member, excluded).await?.1);
            }
            barrier(member).await?;
        }
        Ok(sums)
    });
    assert_eq!(endings, [&[2, 3][..], &[3, 3], &[3, 2, 2, 3]]);
}

#[rstest]
#[case(Status::Crashed, ErrorKind::Remote, "rank 0 died")]
#[case(Status::Hung, ErrorKind::Remote, "rank 0 is frozen or cut off")]
fn a_first_rank_that_is_lost_is_named(#[case] how: Status, #[case] kind: ErrorKind, #[case] cause: &str) {
    let errors = after_init(&Cluster::new(&[0; 6]), async |rank, member| {
        if rank.rank == 0 {
            rank.stop(how).await;
        }
        let error = go_on(rank, member, &[]).await.unwrap_err();
        assert_eq!((error.peer(), rank.process.now() > TIMEOUT), (Some(0), how == Status::Hung));
        error
    });
    ringlab_test_ranks::cluster::assert_all(&errors, 5, kind, cause);
}

#[test]
fn a_first_rank_that_lives_and_stays_away_has_three_more_graces() {
    let errors = after_init(&Cluster::new(&[0; 3]), async |rank, member| {
        if rank.rank == 0 {
            let serve = std::future::poll_fn(|_| (member.service(), std::task::Poll::Pending).1);
            futures_lite::future::or(ringlab_fake_base::sleep(&rank.process, TIMEOUT * 2), serve).await;
            rank.stop(Status::Hung).await;
        }
        let start = rank.process.now();
        let error = go_on(rank, member, &[]).await.unwrap_err();
        assert_eq!(rank.process.now() - start, TIMEOUT + SECOND * 3);
        error
    });
    let cause = "rank 0 did not shrink, after RINGLAB_TIMEOUT=10 s";
    ringlab_test_ranks::cluster::assert_all(&errors, 2, ErrorKind::Timeout, cause);
}

#[test]
fn ranks_that_exclude_different_ones_all_fail() {
    let errors = after_init(&Cluster::new(&[0; 3]), async |rank, member| {
        go_on(rank, member, if rank.rank == 1 { &[2] } else { &[] }).await.unwrap_err()
    });
    let cause = "rank 0 and rank 1 disagree about which ranks are excluded";
    assert!(errors.iter().all(|error| error.cause() == cause), "{errors:?}");
}

#[test]
fn an_abort_ends_the_wait_on_either_side() {
    for caller in [0, 1] {
        after_init(&Cluster::new(&[0, 0]), async |rank, member| {
            let (flag, start) = (AbortFlag::new(), rank.process.now());
            flag.raise();
            if rank.rank == caller {
                let error = member.shrink(&rank.platform, &[], flag).await.err().unwrap();
                assert!(error.cause().contains("abort") && rank.process.now() < start + 2 * SECOND, "{error}");
            }
            rank.idle(member, SECOND).await;
        });
    }
}

#[test]
fn a_list_that_makes_no_sense_is_refused_and_harms_nothing() {
    let errors: Vec<[Error; 2]> = Cluster::new(&[0, 0]).succeed(async |rank, member| {
        Ok([go_on(rank, member, &[2]).await.unwrap_err(), go_on(rank, member, &[0, 1]).await.unwrap_err()])
    });
    assert_eq!(errors[0].each_ref().map(Error::kind), [ErrorKind::InvalidArgument; 2]);
    assert_eq!(errors[0][1].cause(), "a rank that calls cannot exclude itself");
}

#[test]
fn the_first_rank_does_not_wait_for_latecomers_once_another_has_failed() {
    after_init(&Cluster::new(&[0; 3]), async |rank, member| {
        (rank.rank == 1).then(|| rank.fail_next("listen", "error"));
        if rank.rank == 2 {
            return rank.idle(member, TIMEOUT).await;
        }
        let (start, error) = (rank.process.now(), go_on(rank, member, &[]).await.unwrap_err());
        assert!(error.cause().contains("listening on ") && rank.process.now() < start + 2 * SECOND, "{error}");
    });
}

#[test]
fn no_invitation_is_lost_and_that_of_a_failed_shrink_is_not_taken() {
    let endings = after_init(&Cluster::new(&[0, 0, 0]), async |rank, member| {
        match rank.rank {
            0 => assert!(go_on(rank, member, &[]).await.is_err()),
            _ => rank.idle(member, TIMEOUT + 5 * SECOND).await,
        }
        go_on(rank, member, &[]).await.unwrap()
    });
    assert_eq!(endings, [(0, 3), (1, 3), (2, 3)]);
}
