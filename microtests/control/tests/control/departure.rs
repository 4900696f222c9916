//! Peers that go, and what the ranks that wait for them are told.

use std::time::Duration;

use ringlab_base::Reason;
use ringlab_comm::{AbortFlag, DataType, Error, ErrorKind, Operation};
use ringlab_control::Timeouts;
use ringlab_fake_machine::Status;
use ringlab_test_ranks::cluster::{Cluster, GRACE, SECOND, barrier, sum};
use ringlab_test_ranks::tap::rewriting;
use rstest::rstest;

fn blame(error: &Error) -> (Reason, Vec<usize>) {
    error.blame().map(|blame| (blame.reason, blame.ranks.clone())).unwrap()
}

#[test]
fn a_socket_that_breaks_between_live_ranks_is_not_taken_for_a_death() {
    let errors = Cluster::new(&[0, 0]).errors(async |rank, member| {
        rank.idle(member, SECOND).await;
        if rank.rank == 1 {
            rank.idle(member, 20 * SECOND).await;
        } else {
            // The ranks may have two sockets, if they connected to each other at once.
            rank.fail_next("recv", "error:ECONNRESET");
        }
        barrier(member).await
    });
    assert!(errors.iter().all(|error| blame(error).0 == Reason::Disconnected), "{errors:?}");
}

/// A refusal proves a death only of a peer that could be reached before, and that took no probe meanwhile.
#[rstest]
#[case::a_neighbour(1, false, (Reason::Died, vec![1]))]
#[case::a_rank_that_was_never_reached(2, false, (Reason::Disconnected, vec![0, 2]))]
#[case::after_a_probe_that_was_reset(1, true, (Reason::Disconnected, vec![0, 1]))]
fn a_peer_that_refuses_is_blamed_alone_only_if_it_is_surely_dead(
    #[case] dead: usize,
    #[case] resets: bool,
    #[case] expected: (Reason, Vec<usize>),
) {
    let results = Cluster::new(&[0; 5]).run(async |rank| {
        let mut member = rank.init().await.unwrap();
        rank.idle(&mut member, SECOND).await;
        if rank.rank == dead {
            rank.stop(Status::Crashed).await;
        }
        rank.idle(&mut member, if rank.rank == 0 { SECOND } else { 9 * SECOND }).await;
        let mut result = Ok(());
        if rank.rank == 0 {
            rank.fail_several(resets.into(), "connect", "error:ECONNRESET");
            result = member.run(&[Operation::recv(dead, DataType::U8, &mut [0])]).await;
        }
        member.abort().await;
        result
    });
    let (reason, mut ranks) = blame(results[0].as_ref().unwrap_err());
    ranks.sort_unstable();
    assert_eq!((reason, ranks), expected);
}

#[test]
fn a_shrink_gives_the_failure_over_which_its_first_rank_has_left() {
    let errors = Cluster::new(&[0, 0]).run(async |rank| {
        let mut member = rank.init().await.unwrap();
        let mut error = sum(&mut member, 1, 1 + rank.rank).await.unwrap_err();
        if rank.rank == 1 {
            error = member.shrink(&rank.platform, &[], AbortFlag::new()).await.err().unwrap();
        }
        member.abort().await;
        error
    });
    assert_eq!((errors[1].operation(), blame(&errors[1]).0), (Some("shrink"), Reason::Mismatch));
}

#[rstest]
fn a_shrink_fails_at_once_if_a_rank_that_should_stay_has_died(#[values(1, 2, 3)] dead: usize) {
    let endings = Cluster::new(&[0, 0, 1, 1]).timed(async |rank| {
        let mut member = rank.init().await?;
        rank.idle(&mut member, SECOND).await;
        if rank.rank == dead {
            rank.stop(Status::Crashed).await;
        }
        rank.idle(&mut member, SECOND).await;
        let result = match rank.rank {
            0 => barrier(&mut member).await,
            _ => member.shrink(&rank.platform, &[0], AbortFlag::new()).await.map(drop),
        };
        member.abort().await;
        result
    });
    for (result, time) in endings.into_iter().flatten() {
        let error = result.unwrap_err();
        assert!(blame(&error).1.contains(&dead) && time < 2 * SECOND + 4 * GRACE, "{error} at {time:?}");
    }
}

#[test]
fn a_shrink_whose_first_rank_never_comes_names_that_rank() {
    let results = Cluster::new(&[0, 0]).run(async |rank| {
        let mut member = rank.init().await.unwrap();
        let mut result = Ok(());
        match rank.rank {
            0 => rank.idle(&mut member, 20 * SECOND).await,
            _ => result = member.shrink(&rank.platform, &[], AbortFlag::new()).await.map(drop),
        }
        member.abort().await;
        result
    });
    assert_eq!(blame(results[1].as_ref().unwrap_err()), (Reason::Absent, vec![0]));
}

#[test]
fn the_ranks_of_a_shrink_and_of_a_split_keep_their_numbers_in_the_job() {
    let errors = Cluster::new(&[0; 4]).run(async |rank| {
        let mut member = rank.init().await.unwrap();
        let mut error = None;
        if rank.rank > 0 {
            let mut rest = member.shrink(&rank.platform, &[0], AbortFlag::new()).await.unwrap();
            let mut reversed = rest.split(Some(0), -(rank.rank as i32), AbortFlag::new()).await.unwrap().unwrap();
            assert_eq!(sum(&mut reversed, 1, 1).await.unwrap(), [3]);
            match rank.rank {
                3 => rank.idle(&mut reversed, SECOND).await,
                _ => error = barrier(&mut reversed).await.err(),
            }
            reversed.abort().await;
            rest.abort().await;
        }
        member.abort().await;
        error.map(|error| (blame(&error), error.cause().to_owned()))
    });
    let expected = Some(((Reason::Left, vec![3]), "rank 0 (rank 3 of the job) aborted the communicator".to_owned()));
    assert_eq!(errors[1..3], [expected.clone(), expected]);
}

#[test]
fn a_rank_that_has_revoked_fails_those_who_wait_for_it() {
    let results = Cluster::new(&[0, 0]).run(async |rank| {
        let mut member = rank.init().await.unwrap();
        rank.idle(&mut member, SECOND).await;
        let result = match rank.rank {
            0 => barrier(&mut member).await,
            _ => {
                member.revoke();
                rank.idle(&mut member, 5 * SECOND).await;
                Ok(())
            }
        };
        member.abort().await;
        result
    });
    let error = results[0].as_ref().unwrap_err();
    assert!(blame(error).1 == [1] && error.cause().contains("revoked"), "{error}");
}

#[test]
fn the_default_timeout_is_ten_minutes_with_a_grace_of_one_second() {
    let Timeouts { timeout, grace } = Timeouts::default();
    assert_eq!((timeout, grace), (Duration::from_secs(600), SECOND));
}

#[test]
fn a_departure_is_settled_only_once_the_peer_has_gone() {
    let seen = Cluster::new(&[0, 0]).run(async |rank| {
        let (mut member, mut seen) = (rank.init().await.unwrap(), Vec::new());
        if rank.rank == 1 {
            rank.idle(&mut member, 2 * SECOND).await;
            member.control().post_for_observer(0, vec![9]);
        } else {
            for span in [SECOND, SECOND + GRACE / 2] {
                rank.idle(&mut member, span).await;
                let control = member.control();
                seen.push((
                    control.diagnose_settled_departure(1).map(|it| blame(&it.error()).0),
                    control.take_for_observer(),
                ));
            }
        }
        member.destroy().await.unwrap();
        seen
    });
    assert_eq!(seen[0], [(None, None), (Some(Reason::Left), Some((1, vec![9])))]);
}

#[rstest]
#[case::a_call_that_may_have_been_queued_before(0, "rank 1 failed: no memory")]
#[case::a_later_call(2, "rank 1 aborted the communicator")]
fn an_abort_passes_on_another_failure_unless_the_rank_has_got_over_that(#[case] graces: u32, #[case] cause: &str) {
    let endings = Cluster::new(&[0, 0]).run(async |rank| {
        let mut member = rank.init().await.unwrap();
        let mut other = member.split(Some(0), 0, AbortFlag::new()).await.unwrap().unwrap();
        if rank.rank == 1 {
            other.fail(Error::new(ErrorKind::System, "no memory"));
        }
        rank.idle(&mut member, GRACE * graces).await;
        member.control().begin_relayed_call();
        member.control().end_call();
        rank.idle(&mut member, GRACE / 10).await;
        let ending = if rank.rank == 0 { barrier(&mut member).await } else { Ok(()) };
        member.abort().await;
        other.abort().await;
        ending
    });
    assert_eq!(endings[0].as_ref().unwrap_err().cause(), cause);
}

#[test]
fn a_goodbye_that_counts_more_messages_than_have_come_means_a_broken_connection() {
    let one_more = |sent: &[u8]| (sent == crate::control::GOODBYE).then(|| vec![3, 0, 0, 0, 8, 0, 2]);
    let endings = Cluster::new(&[0, 0]).using(move |os| rewriting(os.os(), one_more)).run(async |rank| {
        let mut member = rank.init().await?;
        rank.idle(&mut member, GRACE).await;
        if rank.rank == 0 { barrier(&mut member).await } else { member.destroy().await }
    });
    let cause = "the connection between rank 0 and rank 1 broke: a message was lost";
    assert_eq!(endings[0].as_ref().unwrap_err().cause(), cause);
}

#[test]
fn the_root_of_a_shrink_that_fails_names_its_own_rank() {
    let endings = Cluster::new(&[0, 1, 2]).run(async |rank| {
        let mut member = rank.init().await?;
        rank.idle(&mut member, GRACE).await;
        if rank.rank == 1 {
            rank.fail_next("accept", "error");
        }
        let shrunk = match rank.rank {
            0 => Ok(()),
            _ => member.shrink(&rank.platform, &[0], AbortFlag::new()).await.map(drop),
        };
        rank.idle(&mut member, GRACE).await;
        member.abort().await;
        shrunk
    });
    let errors = endings[1..].iter().map(|ending| ending.as_ref().unwrap_err());
    assert!(errors.clone().all(|error| error.blame().unwrap().ranks.contains(&1)), "{endings:?}");
    assert!(errors.clone().all(|error| !error.blame().unwrap().includes_root), "{endings:?}");
}
