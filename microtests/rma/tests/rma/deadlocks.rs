//! Waits that nobody can satisfy.

use ringlab_rma::*;
use rstest::rstest;

use crate::job::*;

fn signal_of(peer: usize) -> Op {
    Op::WaitSignal { peer, index: 0, count: 1 }
}

/// Has some ranks look at themselves and tell the others, and gives the verdict of the first of them.
fn round(job: &mut Job, ranks: &[usize], blocked: impl Fn(usize) -> Option<Blocked>) -> Option<(Vec<usize>, String)> {
    for &rank in ranks {
        for report in job.ranks[rank].endpoint.look(blocked(rank)).into_iter() {
            let peers = job.ranks.iter_mut().enumerate().filter(|(peer, _)| *peer != rank);
            peers.for_each(|(_, peer)| peer.endpoint.hear(rank, &report));
        }
    }
    job.ranks[ranks[0]].endpoint.deadlock()
}

fn still(_: usize) -> Option<Blocked> {
    Some(Blocked::default())
}

/// After how many rounds there is a verdict, if there is one within ten.
fn rounds(job: &mut Job, ranks: &[usize]) -> Option<usize> {
    (1..=10).find(|_| round(job, ranks, still).is_some())
}

#[test]
fn a_deadlock_says_what_each_rank_waits_for_once_all_have_said_so_three_times() {
    let mut job = Job::new(4, PLAIN);
    job.call(1, &[Op::Signal { peer: 0, index: 0 }, atomic(2, 0, Update::Set(3), false)]);
    job.start(0, &[Op::WaitSignal { peer: 1, index: 0, count: 2 }]);
    job.start(1, &[sync(&[0, 1, 2], "")]);
    job.start(2, &[Op::Wait { at: at(2, 0), comparison: Comparison::Greater, value: 4, sender: None }]);
    let blocked = |rank| Some(Blocked { threads: 0, collective: (rank > 1).then(|| "in an all-reduce".to_owned()) });
    let verdicts = [(); 3].map(|()| round(&mut job, &[0, 1, 2, 3], blocked));
    let text = "nobody can end these waits: rank 10 waits at line 2 for signal 2 of rank 11, which has sent 1; \
                rank 11 waits at line 3 for rank 10, rank 12; \
                rank 12 waits at line 4 until a word that holds 3 is > 4 and in an all-reduce; rank 13 waits in an all-reduce";
    assert_eq!(verdicts, [None, None, Some((vec![0, 1, 2, 3], text.to_owned()))]);
    assert_eq!(job.findings.take(), [(Finding::Deadlock, vec![10, 11, 12, 13], text.to_owned())]);
    assert_eq!([(); 3].map(|()| job.ranks[3].endpoint.deadlock()), [None, None, None]);
}

#[test]
fn a_rank_that_nobody_waits_for_has_no_part() {
    let mut job = Job::new(3, PLAIN);
    job.start(0, &[signal_of(1)]);
    job.start(1, &[signal_of(0)]);
    assert_eq!(rounds(&mut job, &[0, 1]), Some(3));
}

#[rstest]
#[case::a_rank_is_in_no_call("idle")]
#[case::a_rank_is_not_blocked("free")]
#[case::a_thread_runs("runs")]
#[case::a_rank_has_gone_on_since_its_report("silent")]
#[case::a_message_is_on_its_way("message")]
#[case::a_put_is_held("held")]
#[case::a_rank_waits_for_a_reply("reply")]
#[case::calls_end_without_messages("steps")]
#[case::a_third_rank_may_write_the_word("third")]
fn a_wait_that_may_still_end_is_no_deadlock(#[case] why: &str) {
    let mut job = Job::new(3, if why == "held" { CHECKED } else { PLAIN });
    job.start(0, &[signal_of(1)]);
    let ops = match why {
        "idle" => vec![],
        "message" | "held" => vec![Op::Signal { peer: 0, index: 0 }, signal_of(0)],
        "reply" => vec![atomic(1, 0, Update::None, true), atomic(2, 0, Update::None, true)],
        "third" => vec![wait(1, 0, 1)],
        _ => vec![signal_of(0)],
    };
    job.submit(1, &ops, Queue::Alone, None);
    job.pass(1).unwrap();
    for turn in 0..10 {
        if why == "steps" {
            job.call(1, &[Op::Fence]);
        }
        let blocked = |rank| {
            still(rank)
                .filter(|_| why != "free" || rank == 0)
                .map(|it| Blocked { threads: turn * u64::from(why == "runs"), ..it })
        };
        assert_eq!(round(&mut job, &[0, 1][..if why == "silent" && turn > 1 { 1 } else { 2 }], blocked), None);
    }
}

#[test]
fn a_rank_that_is_no_longer_blocked_gives_no_verdict() {
    let mut job = Job::new(1, PLAIN);
    job.start(0, &[wait(0, 0, 1)]);
    assert_eq!((rounds(&mut job, &[0]), round(&mut job, &[0], |_| None)), (Some(3), None));
}

#[test]
fn a_rank_repeats_itself_only_twenty_times_after_the_last_news() {
    let mut job = Job::new(2, PLAIN);
    job.start(0, &[signal_of(1)]);
    job.start(1, &[signal_of(0)]);
    let reports = |job: &mut Job| (0..30).filter_map(|_| job.ranks[0].endpoint.look(still(0))).count();
    assert_eq!((reports(&mut job), job.ranks[0].endpoint.is_asked_to_look()), (20, false));
    for repeats in [20, 0] {
        round(&mut job, &[1], still);
        assert!(job.ranks[0].endpoint.is_asked_to_look());
        assert_eq!(reports(&mut job), repeats);
    }
}

#[rstest]
#[case(8, "is == 1")]
#[case(9, "is == 1; and so on for 9 ranks")]
fn only_the_first_eight_waits_are_described(#[case] ranks: usize, #[case] end: &str) {
    let (mut job, all) = (Job::new(ranks, PLAIN), (0..ranks).collect::<Vec<_>>());
    all.iter().for_each(|&rank| drop(job.start(rank, &[wait(rank, 0, 1)])));
    let (_, text) = (0..3).find_map(|_| round(&mut job, &all, still)).unwrap();
    assert!(text.ends_with(end) && text.matches("until").count() == 8, "{text}");
}

fn in_a_collective(rank: usize) -> impl Fn(usize) -> Option<Blocked> + Copy {
    move |own| Some(Blocked { threads: 0, collective: (own == rank).then(|| "in an all-reduce".to_owned()) })
}

#[test]
fn a_put_that_has_landed_no_longer_excuses_a_wait() {
    let mut job = Job::new(2, CHECKED);
    job.start(0, &[job.put(0, 0, at(1, 0), 8, Completion::Local), QUIET, signal_of(1)]);
    job.start(1, &[signal_of(0)]);
    assert_eq!(rounds(&mut job, &[0, 1]), Some(3));
}

#[test]
fn a_rank_that_is_only_in_a_collective_leaves_the_verdict_to_the_others() {
    let mut job = Job::new(2, PLAIN);
    job.start(1, &[signal_of(0)]);
    assert!((0..5).all(|_| round(&mut job, &[0, 1], in_a_collective(0)).is_none()));
    assert!((0..5).any(|_| round(&mut job, &[1, 0], in_a_collective(0)).is_some()));
}

#[rstest]
fn any_rank_that_is_free_may_still_end_a_collective(#[values([0, 1], [2, 1])] blocked: [usize; 2]) {
    let mut job = Job::new(3, PLAIN);
    job.start(blocked[0], &[signal_of(1)]);
    assert!((0..5).all(|_| round(&mut job, &blocked, in_a_collective(1)).is_none()));
}

#[test]
fn a_rank_in_a_collective_is_not_stuck_while_its_one_sided_calls_go_on() {
    let mut job = Job::new(2, PLAIN);
    job.start(0, &[signal_of(1)]);
    for _ in 0..5 {
        job.run_now(1, &Op::Fence).unwrap();
        assert_eq!(round(&mut job, &[0, 1], in_a_collective(1)), None);
    }
    job.submit(1, &[atomic(0, 0, Update::None, true)], Queue::Host, None);
    job.pass(1).unwrap();
    assert_eq!(job.ranks[1].endpoint.look(in_a_collective(1)(1)), None, "it waits for a reply");
}
