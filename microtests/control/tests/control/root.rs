//! The root and the ranks' links to it, when one side is slow, fails or talks nonsense.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::zip;
use ringlab_comm::polled::Member;
use ringlab_comm::{AbortFlag, Error, ErrorKind};
use ringlab_fake_base::sleep;
use ringlab_test_ranks::cluster::{Cluster, GRACE, SECOND, assert_all, barrier};
use ringlab_test_ranks::tap::{framed, intercepting, rewriting};
use rstest::rstest;

use crate::bootstrap::prearranged;

#[test]
fn a_rank_that_cannot_get_ready_waits_two_graces_to_tell_a_late_root() {
    let errors = prearranged(&[0, 1]).fault("listen@1=error").run(async |rank| {
        sleep(&rank.process, GRACE * 3 / 2 * u32::from(rank.rank == 0)).await;
        rank.init().await.err().unwrap()
    });
    assert_all(&errors[..1], 1, ErrorKind::Remote, "rank 1 failed: listening on ");
}

#[test]
fn a_late_root_is_found_within_an_eighth_of_its_delay() {
    let endings = prearranged(&[0, 1]).timed(async |rank| {
        sleep(&rank.process, Duration::from_millis(if rank.rank == 0 { 200 } else { 0 })).await;
        rank.work(async |_, _| Ok(())).await.unwrap();
    });
    assert!(endings.iter().all(|ending| ending.unwrap().1 < Duration::from_millis(235)), "{endings:?}");
}

#[test]
fn last_words_that_cannot_leave_at_once_are_waited_for() {
    let errors = Cluster::new(&[0, 1]).run(async |rank| {
        let give_up = async {
            sleep(&rank.process, SECOND).await;
            if rank.rank == 1 {
                rank.fail_several(4, "send", "error:EAGAIN");
                rank.abort.raise();
                ringlab_base::task::moved().await;
            }
        };
        zip(give_up, Member::init(&rank.platform, &rank.id, rank.rank, 3, rank.abort.clone())).await.1.err().unwrap()
    });
    assert_eq!(errors[0].cause(), "rank 1 failed: the communicator was aborted");
}

/// The errors of two ranks, of which the second counts 3 and tells the root these bytes instead.
fn errors_after_claiming(ranks: &'static [u8]) -> Vec<Error> {
    let cluster = Cluster::new(&[0, 0]).using(move |os| {
        rewriting(os.os(), move |sent| {
            Some(framed(&[&[0, 1], ranks, sent.get(4..)?.strip_prefix(&[0, 1, 3])?].concat()))
        })
    });
    cluster.run(async |rank| {
        sleep(&rank.process, SECOND * rank.rank as u32).await;
        Member::init(&rank.platform, &rank.id, rank.rank, 2 + rank.rank, AbortFlag::new()).await.err().unwrap()
    })
}

#[test]
fn a_roster_of_another_size_makes_no_sense() {
    assert_all(&errors_after_claiming(&[2]), 2, ErrorKind::Remote, "sent a message that makes no sense");
}

#[test]
fn a_claim_of_more_ranks_than_there_can_be_is_not_heard() {
    let (most, one_more) = (&[0x80, 0x80, 4], &[0x81, 0x80, 4]);
    assert_all(&errors_after_claiming(most), 2, ErrorKind::InvalidUsage, "rank 1 says 65536");
    assert_all(&errors_after_claiming(one_more)[..1], 1, ErrorKind::Timeout, "rank 1 did not join");
}

#[test]
fn a_process_that_comes_after_the_roster_is_turned_away_and_harms_nobody() {
    let results = Cluster::new(&[0, 1, 2]).fault("net.listen@1=delay:2s").run(async |rank| {
        sleep(&rank.process, SECOND * u32::from(rank.rank == 2)).await;
        let mut member = Member::init(&rank.platform, &rank.id, rank.rank.min(1), 2, AbortFlag::new()).await?;
        barrier(&mut member).await.and(member.destroy().await)
    });
    assert!(results[..2].iter().all(Result::is_ok), "{results:?}");
    assert!(results[2].as_ref().unwrap_err().cause().contains("has served this id already"));
}

#[test]
fn the_roll_call_names_a_rank_that_freezes_while_the_ring_closes() {
    let errors = Cluster::new(&[0, 1, 2, 3]).fault("net.listen@2=hang").errors(async |_, _| Ok(()));
    assert_all(&errors, 3, ErrorKind::Remote, "rank 2 is frozen or cut off");
}

#[rstest]
fn a_rank_whose_own_call_fails_in_init_is_the_one_that_failed(#[values("poll", "recv")] call: &str) {
    let (census, mut errors) = (Cluster::new(&[0, 1, 2]), 0);
    for nth in 1..=census.succeed(async |rank, _| Ok(rank.uses(call)))[2] {
        let results = Cluster::new(&[0, 1, 2]).fault(&format!("{call}@2#{nth}=error:ENOMEM")).work(async |_, _| Ok(()));
        // A link that has served its purpose may fail unnoticed.
        for error in results[..2].iter().filter_map(|result| result.as_ref().err()) {
            assert_eq!(error.peer(), Some(2), "{call}#{nth}: {error}");
            errors += 1;
        }
    }
    assert!(errors > 10);
}

#[test]
fn a_root_with_many_guests_rests_between_its_looks() {
    let (cluster, looks) = (Cluster::new(&[0; 70]), Arc::<Mutex<Vec<Duration>>>::default());
    let seen = looks.clone();
    let cluster = cluster.using(move |os| {
        let (seen, process) = (seen.clone(), os.process().clone());
        intercepting(os.os(), move |watches, _| {
            seen.lock().unwrap().extend((watches.len() > 65).then(|| process.now()));
            None
        })
    });
    cluster.succeed(async |_, _| Ok(()));
    let shortest = looks.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]).min();
    assert_eq!(shortest, Some(Duration::from_micros(200)));
}
