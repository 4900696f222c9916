//! A rank that dies, freezes, stays away or leaves is named on every survivor, and no wait is endless.

use std::time::Duration;

use futures_lite::future::{or, zip};
use ringlab_comm::polled::Member;
use ringlab_comm::{Collective, DataType, Error, ErrorKind, Operation, Result, Spec};
use ringlab_fake_base::{FakeOs, sleep};
use ringlab_fake_machine::Status;
use ringlab_test_ranks::cluster::{
    Cluster, GRACE, Rank, SECOND, TIMEOUT, assert_all, barrier, collective, sum, with_fake_net, with_sockets,
};
use rstest::rstest;

const NODES: [usize; 6] = [0, 0, 0, 1, 1, 1];
const SLACK: Duration = Duration::from_millis(100);

/// The errors of all ranks but `except`, and when the first and the last came.
fn failures(
    cluster: &Cluster,
    except: usize,
    work: impl AsyncFn(&Rank, &mut Member) -> Result<()>,
) -> (Vec<Error>, [Duration; 2]) {
    let mut endings = cluster.timed(async |rank| rank.work(&work).await);
    endings.get_mut(except).map(Option::take);
    let (errors, times): (_, Vec<_>) =
        endings.into_iter().flatten().map(|(result, time)| (result.unwrap_err(), time)).unzip();
    (errors, [times.iter().min(), times.iter().max()].map(|time| *time.unwrap()))
}

#[track_caller]
fn assert_about([first, last]: [Duration; 2], time: Duration) {
    assert!(time <= first && last < time + SLACK, "from {first:?} to {last:?}, not at {time:?}");
}

async fn lose(rank: &Rank, member: &mut Member, victim: usize, status: Status) -> Result<()> {
    sum(member, 1, 100).await?;
    if rank.rank == victim {
        rank.stop(status).await;
    }
    sum(member, 1, 100).await.map(drop)
}

#[rstest]
fn a_dead_rank_is_named_everywhere_at_once(
    #[values(0, 2, 3, 5)] victim: usize,
    #[values(with_fake_net, with_sockets)] assemble: fn(&FakeOs) -> ringlab_comm::Platform,
) {
    let cluster = Cluster::seeded(&NODES, victim as u64).using(assemble);
    let (errors, times) =
        failures(&cluster, victim, async |rank, member| lose(rank, member, victim, Status::Crashed).await);
    assert_all(
        &errors,
        5,
        ErrorKind::Remote,
        &format!("rank {victim} died or exited without destroying its communicator"),
    );
    assert!(errors.iter().all(|error| error.peer() == Some(victim)));
    assert_about(times, Duration::ZERO);
    assert!(
        cluster
            .log(1)
            .contains(&format!("NCCL ERROR {}", errors.iter().find(|error| error.rank() == Some(1)).unwrap()))
    );
}

#[rstest]
fn a_frozen_rank_is_named_everywhere_one_grace_after_the_timeout(#[values(0, 1, 3, 5)] victim: usize) {
    let cluster = Cluster::seeded(&NODES, victim as u64);
    let (errors, times) =
        failures(&cluster, victim, async |rank, member| lose(rank, member, victim, Status::Hung).await);
    let words = format!("rank {victim} is frozen or cut off: it does not answer, after RINGLAB_TIMEOUT=10 s");
    assert_all(&errors, 5, ErrorKind::Remote, &words);
    assert_about(times, TIMEOUT + GRACE);
}

#[rstest]
#[case::least("0.2", 450)]
#[case::a_quarter("2", 2500)]
#[case::the_default("", 601_000)]
fn the_grace_is_a_quarter_of_the_timeout_within_bounds(#[case] timeout: &str, #[case] milliseconds: u64) {
    let cluster = Cluster::new(&[0, 0]).set("RINGLAB_TIMEOUT", timeout);
    let (_, times) = failures(&cluster, 1, async |rank, member| lose(rank, member, 1, Status::Hung).await);
    assert_about(times, Duration::from_millis(milliseconds));
}

#[rstest]
fn a_rank_that_lives_but_never_calls_is_named_as_absent(#[values(0, 4)] absent: usize) {
    let (errors, times) = failures(&Cluster::new(&NODES), absent, async |rank, member| {
        rank.idle(member, TIMEOUT * 2 * u32::from(rank.rank == absent)).await;
        sum(member, 1, 100).await.map(drop)
    });
    assert_all(&errors, 5, ErrorKind::Timeout, &format!("rank {absent} is alive but absent: rank "));
    assert_all(&errors, 5, ErrorKind::Timeout, "waits for it in all-reduce #1, after RINGLAB_TIMEOUT=10 s");
    assert_about(times, TIMEOUT + GRACE * 3 / 2);
}

#[rstest]
#[case::just_in_time(TIMEOUT - SLACK)]
#[case::during_the_roll_call(TIMEOUT + GRACE + SLACK)]
fn a_late_rank_is_forgiven_and_so_is_the_next(#[case] delay: Duration) {
    let sums = Cluster::new(&NODES).succeed(async |rank, member| {
        for late in [4, 1] {
            rank.idle(member, delay * u32::from(rank.rank == late)).await;
            barrier(member).await?;
        }
        sum(member, 1, 1).await
    });
    assert_eq!(sums, [[6]; 6]);
}

#[test]
fn a_rank_that_freezes_after_a_roll_call_is_still_found() {
    let (errors, _) = failures(&Cluster::new(&NODES), 4, async |rank, member| {
        rank.idle(member, (TIMEOUT + SLACK) * u32::from(rank.rank == 4)).await;
        lose(rank, member, 4, Status::Hung).await
    });
    assert_all(&errors, 5, ErrorKind::Remote, "rank 4 is frozen");
}

#[test]
fn a_call_may_outlast_the_timeout_while_it_moves() {
    Cluster::new(&[0, 0]).succeed(async |rank, member| {
        if rank.rank == 0 {
            return member
                .run(&[[0], [0], [0]].each_mut().map(|buffer| Operation::recv(1, DataType::U8, buffer)))
                .await;
        }
        for _ in 0..3 {
            rank.idle(member, TIMEOUT - SECOND).await;
            member.run(&[Operation::send(0, DataType::U8, &[1])]).await?;
        }
        Ok(())
    });
}

async fn wait_for(member: &mut Member, peer: usize) -> Result<()> {
    member.run(&[Operation::recv(peer, DataType::U8, &mut [0])]).await
}

#[test]
fn a_deadlock_is_shown_as_its_circle() {
    let (errors, times) = failures(&Cluster::new(&NODES), usize::MAX, async |rank, member| match rank.rank {
        0 | 5 => wait_for(member, 4).await,
        1 => wait_for(member, 3).await,
        4 => wait_for(member, 1).await,
        3 => member.run(&[Operation::send(4, DataType::U8, &[0])]).await,
        _ => Ok(()),
    });
    assert_all(&errors, 6, ErrorKind::Timeout, errors[0].cause());
    insta::assert_snapshot!(errors[0].cause(), @"deadlock, after RINGLAB_TIMEOUT=10 s: rank 1 waits for rank 3 in recv #1; rank 3 waits for rank 4 in send #1; rank 4 waits for rank 1 in recv #1");
    assert_about(times, TIMEOUT + GRACE * 2);
}

#[test]
fn a_deadlock_is_found_although_only_its_last_rank_has_timed_out() {
    let errors = Cluster::new(&[0; 3]).errors(async |rank, member| {
        rank.idle(member, TIMEOUT / 2 * u32::from(rank.rank < 2)).await;
        wait_for(member, (rank.rank + 1) % 3).await
    });
    assert_all(&errors, 3, ErrorKind::Timeout, "deadlock, after");
}

#[test]
fn a_frozen_rank_that_nobody_waits_for_is_found_by_its_neighbours() {
    let errors = Cluster::new(&[0; 5]).errors(async |rank, member| {
        rank.idle(member, SECOND).await;
        match rank.rank {
            0 => wait_for(member, 1).await?,
            3 => rank.stop(Status::Hung).await,
            _ => rank.idle(member, 2 * TIMEOUT).await,
        }
        Ok(())
    });
    assert_all(&errors, 4, ErrorKind::Remote, "rank 3 is frozen");
}

#[rstest]
#[case::whole(16, "rank 15 waits for rank 0 in recv #1")]
#[case::cut(17, "rank 15 waits for rank 16 in recv #1; and so on round 17 ranks")]
fn a_long_circle_is_cut_short(#[case] ranks: usize, #[case] end: &str) {
    let errors =
        Cluster::new(&vec![0; ranks]).errors(async |rank, member| wait_for(member, (rank.rank + 1) % ranks).await);
    assert!(errors[0].cause().ends_with(end), "{}", errors[0]);
}

#[test]
fn a_wait_for_a_rank_that_is_busy_elsewhere_is_a_plain_timeout() {
    let cluster = Cluster::new(&[0, 0, 0]);
    let (errors, [first, _]) = failures(&cluster, usize::MAX, async |rank, member| {
        for _ in 0..3 {
            match rank.rank {
                0 => wait_for(member, 1).await?,
                1 => wait_for(member, 2).await?,
                _ => {
                    rank.idle(member, TIMEOUT - SECOND).await;
                    member.run(&[Operation::send(1, DataType::U8, &[1])]).await?;
                }
            }
        }
        Ok(())
    });
    assert_all(&errors, 3, ErrorKind::Timeout, "rank 0 waits for rank 1 in recv #1, after RINGLAB_TIMEOUT=10 s");
    assert_about([first; 2], TIMEOUT + GRACE * 3);
}

#[rstest]
#[case::destroyed(false, "rank 2 destroyed its communicator too early")]
#[case::aborted(true, "rank 2 aborted the communicator")]
fn a_rank_that_leaves_fails_those_who_wait_for_it(
    #[case] aborts: bool,
    #[case] words: &str,
    #[values(&NODES, &[0, 1, 2, 3, 4, 5])] nodes: &[usize; 6],
) {
    let results = Cluster::new(nodes).run(async |rank| match rank.rank {
        2 if aborts => {
            rank.init().await?.abort().await;
            Ok(())
        }
        2 => rank.init().await?.destroy().await,
        _ => rank.work(async |_, member| barrier(member).await).await,
    });
    assert_all(&results.into_iter().filter_map(Result::err).collect::<Vec<_>>(), 5, ErrorKind::Remote, words);
}

#[rstest]
fn a_rank_may_exit_without_a_word_once_its_last_call_has_returned(#[values(0, 1, 2, 3)] seed: u64) {
    let results = Cluster::seeded(&NODES, seed).run(async |rank| {
        let mut member = rank.init().await?;
        let spec = Spec::new(Collective::Broadcast, 1, DataType::I32);
        collective(&mut member, spec, &[7], 1).await?;
        rank.idle(&mut member, 3 * GRACE * u32::from(rank.rank == 4)).await;
        collective(&mut member, spec, &[8], 1).await
    });
    assert_eq!(results.into_iter().collect::<Result<Vec<_>>>().unwrap(), [[8]; 6]);
}

#[rstest]
fn a_dead_peer_with_no_link_is_found_by_dialling_it(#[values(1, 4)] sender: usize) {
    let victim = if sender == 1 { 3 } else { 1 };
    let cluster = Cluster::new(&[0, 0, 0, 0, 1, 1]);
    let endings = cluster.timed(async |rank| {
        let mut member = rank.init().await?;
        match rank.rank {
            me if me == victim => rank.stop(Status::Crashed).await,
            me if me == sender => member.run(&[Operation::send(victim, DataType::U8, &[0])]).await?,
            _ => rank.idle(&mut member, 3 * GRACE).await,
        }
        member.status()
    });
    let (error, time) = endings[sender].clone().unwrap();
    assert_all(&[error.unwrap_err()], 1, ErrorKind::Remote, &format!("rank {victim} died"));
    assert_about([time; 2], GRACE);
    assert!(endings.into_iter().flatten().all(|(status, _)| status.is_err()), "idle ranks hear of it too");
}

#[test]
fn raising_the_flag_ends_a_wait_whatever_the_others_do() {
    let endings = Cluster::new(&[0, 0, 1]).timed(async |rank| {
        let raise = async {
            sleep(&rank.process, SECOND).await;
            (rank.rank == 0).then(|| rank.abort.raise());
            ringlab_base::task::moved().await;
        };
        zip(raise, rank.work(async |rank, member| lose(rank, member, 1, Status::Hung).await)).await.1.unwrap_err()
    });
    let lines =
        endings.into_iter().flatten().map(|(error, time)| format!("{} s, {:?}: {error}", time.as_secs(), error.kind()));
    insta::assert_snapshot!(lines.collect::<Vec<_>>().join("\n"), @"
    1 s, InvalidUsage: rank 0: all-reduce: the communicator was aborted
    1 s, Remote: rank 2: all-reduce: rank 0 aborted the communicator
    ");
}

#[test]
fn a_call_that_is_dropped_midway_aborts_the_communicator() {
    let errors = Cluster::new(&[0, 0]).errors(async |rank, member| {
        if rank.rank == 0 {
            or(async { drop(wait_for(member, 1).await) }, sleep(&rank.process, SECOND)).await;
        }
        Ok(())
    });
    assert_eq!(
        [errors[0].cause(), errors[1].cause()],
        ["the communicator was aborted", "rank 0 aborted the communicator"]
    );
}

#[rstest]
#[case::net("net.test", "error", "net.test")]
#[case::connecting("net.listen", "error", "net.listen")]
#[case::polling("poll", "error", "polling sockets")]
#[case::accepting("accept", "error", "accepting a connection")]
#[case::dialling("socket", "error", "talking to rank ")]
fn a_ranks_own_failure_reaches_the_others_with_its_cause(
    #[case] call: &str,
    #[case] effect: &str,
    #[case] words: &str,
) {
    let errors = Cluster::new(&[0, 1, 2, 3]).errors(async |rank, member| {
        if rank.rank == 2 {
            rank.fail_next(call, effect);
        }
        // Whoever comes first dials.
        let is_first = (rank.rank == 2) != (call == "accept");
        rank.idle(member, Duration::from_millis(if is_first { 5 } else { 10 })).await;
        collective(member, Spec::new(Collective::AllToAll, 1, DataType::I32), &[0; 4], 4).await
    });
    assert_eq!(errors[2].kind(), ErrorKind::System, "{}", errors[2]);
    assert!(errors[2].cause().contains(words), "{}", errors[2]);
    assert_all(
        &[&errors[..2], &errors[3..]].concat(),
        3,
        ErrorKind::Remote,
        &format!("rank 2 failed: {}", errors[2].cause()),
    );
}

#[rstest]
fn destroy_releases_everything_and_reports_what_failed(#[values("closeSend", "closeRecv", "finalize")] call: &str) {
    let results =
        Cluster::new(&[0, 1]).fault(&format!("net.{call}@1=error")).work(async |_, member| barrier(member).await);
    let error = results[1].clone().unwrap_err();
    assert!(results[0].is_ok() && error.cause().contains(call), "{error}");
    assert_eq!(error.rank(), Some(1));
    assert!(call == "finalize" || error.operation() == Some("net.close"));
}
