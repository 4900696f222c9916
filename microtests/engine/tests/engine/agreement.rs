//! Ranks that disagree about a call all get an error that names both sides.

use ringlab_comm::{AbortFlag, Block, Buffers, Collective, DataType, ErrorKind, Operation, ReduceOp, Spec};
use ringlab_test_ranks::cluster::{Cluster, GRACE, assert_all, barrier, collective, sum};
use rstest::rstest;

fn spec(collective: Collective, count: usize) -> Spec {
    Spec::new(collective, count, DataType::I32)
}

#[rstest]
#[case::nearly(409_598)]
#[case::by_far(4_000_000)]
#[case::tiny(1)]
#[case::empty(0)]
fn ranks_that_disagree_about_a_count_never_succeed_and_never_hang(#[case] others: usize) {
    let endings = Cluster::new(&[0, 0, 1, 1]).timed(async |rank| {
        let count = if rank.rank == 0 { 409_600 } else { others };
        let work = async |_: &_, member: &mut _| sum(member, 1, count).await.map(|sums| assert!(sums.is_empty()));
        rank.work(work).await.unwrap_err()
    });
    for (error, time) in endings.into_iter().flatten() {
        assert_eq!(error.kind(), ErrorKind::InvalidUsage, "{error}");
        assert!(error.cause().contains("rank 0 called all-reduce #1 (count 409600, int32, sum), and rank "), "{error}");
        assert!(error.cause().contains(&format!("called all-reduce #1 (count {others}, int32, sum)")), "{error}");
        assert!(time < GRACE);
    }
}

#[test]
fn the_message_says_what_differs() {
    let ours = spec(Collective::Reduce, 4);
    let theirs = [
        Spec::new(Collective::Reduce, 4, DataType::F32),
        ours.with_op(ReduceOp::Avg),
        ours.with_root(1),
        Spec::new(Collective::Reduce, 8, DataType::F8E5M2).with_op(ReduceOp::Min),
        spec(Collective::Broadcast, 4),
        spec(Collective::AllToAll, 2),
    ];
    let cause = |theirs| {
        let errors = Cluster::new(&[0, 0])
            .errors(async |rank, member| collective(member, [ours, theirs][rank.rank], &[0; 4], 4).await);
        assert_all(&errors, 2, ErrorKind::InvalidUsage, errors[0].cause());
        errors[0].cause().to_owned()
    };
    insta::assert_snapshot!(theirs.map(cause).join("\n"), @"
    ranks disagree about the data type: rank 0 called reduce #1 (count 4, int32, sum, root 0), and rank 1 called reduce #1 (count 4, float32, sum, root 0)
    ranks disagree about the reduction: rank 0 called reduce #1 (count 4, int32, sum, root 0), and rank 1 called reduce #1 (count 4, int32, avg, root 0)
    ranks disagree about the root: rank 0 called reduce #1 (count 4, int32, sum, root 0), and rank 1 called reduce #1 (count 4, int32, sum, root 1)
    ranks disagree about the count and the data type and the reduction: rank 0 called reduce #1 (count 4, int32, sum, root 0), and rank 1 called reduce #1 (count 8, float8e5m2, min, root 0)
    ranks disagree about the collective: rank 0 called reduce #1 (count 4, int32, sum, root 0), and rank 1 called broadcast #1 (count 4, int32, root 0)
    ranks disagree about the collective: rank 0 called reduce #1 (count 4, int32, sum, root 0), and rank 1 called all-to-all #1 (count 2, int32)
    ");
}

#[test]
fn any_two_different_collectives_are_told_apart_under_any_seed() {
    for (seed, ours) in Collective::ALL.into_iter().enumerate() {
        for theirs in Collective::ALL.into_iter().filter(|&theirs| theirs != ours) {
            let errors = Cluster::seeded(&[0, 0, 1, 1, 1], seed as u64).errors(async |rank, member| {
                collective(member, spec(if rank.rank == seed % 5 { ours } else { theirs }, 3), &[0; 15], 15).await
            });
            assert_all(&errors, 5, ErrorKind::InvalidUsage, &format!("rank {} called {ours} #1", seed % 5));
        }
    }
}

#[test]
fn a_barrier_and_a_split_are_calls_of_their_own() {
    let errors = Cluster::new(&[0, 0]).errors(async |rank, member| match rank.rank {
        0 => barrier(member).await,
        _ => member.split(None, 0, AbortFlag::new()).await.map(drop),
    });
    assert_all(
        &errors,
        2,
        ErrorKind::InvalidUsage,
        "the collective: rank 0 called barrier #1, and rank 1 called split #1",
    );
}

#[test]
fn arguments_that_a_collective_does_not_use_may_differ() {
    let gathered = Cluster::new(&[0, 1]).succeed(async |rank, member| {
        let spec = spec(Collective::AllGather, 1).with_root(rank.rank * 99).with_op(ReduceOp::BUILT_IN[rank.rank]);
        collective(member, spec, &[rank.rank as i32], 2).await
    });
    assert_eq!(gathered, [[0, 1]; 2]);
}

#[rstest]
fn all_to_all_v_checks_the_count_of_each_pair(#[values(0, 1, 3)] expected: usize, #[values(1, 2)] receiver: usize) {
    let errors = Cluster::new(&[0, 0, 1]).errors(async |rank, member| {
        let send = [0, 4, 8].map(|offset| Block { offset, count: 2 });
        let mut recv = send;
        if rank.rank == receiver {
            recv[0].count = expected;
        }
        member
            .run(&[Operation::all_to_all_v(DataType::U8, &send, &recv, Buffers::separate(&[0; 12], &mut [0; 12]))])
            .await
    });
    let sides = format!(
        "rank 0 called all-to-all-v #1 (count 2, uint8), and rank {receiver} called all-to-all-v #1 (count {expected}, uint8)"
    );
    assert_all(&errors, 3, ErrorKind::InvalidUsage, &sides);
}

#[test]
fn a_failed_communicator_repeats_its_error() {
    Cluster::new(&[0, 0]).errors(async |rank, member| {
        assert!(member.status().is_ok());
        let first = sum(member, 1, rank.rank + 1).await.unwrap_err();
        assert_eq!((first.rank(), first.operation()), (Some(rank.rank), Some("all-reduce")));
        let again = member.run(&[Operation::barrier(), Operation::barrier()]).await.unwrap_err();
        assert_eq!((again.cause(), again.operation()), (first.cause(), Some("group")));
        assert_eq!(member.status().unwrap_err().to_string(), format!("rank {}: {}", rank.rank, first.cause()));
        Ok(())
    });
}

#[test]
fn a_damaged_message_is_an_error_that_names_its_sender() {
    let errors =
        Cluster::new(&[0, 1]).set("NCCL_PROTO", "LL").fault("net.isend@1#1+=corrupt").errors(async |_, member| {
            for count in 0..4 {
                sum(member, 1, count).await?;
            }
            Ok(())
        });
    assert!(errors.iter().all(|error| error.cause().contains("rank 1")), "{errors:?}");
}

#[test]
fn a_message_of_a_later_call_leaves_the_verdict_to_those_who_saw_the_first_disagreement() {
    let errors = Cluster::new(&[0; 5]).set("NCCL_ALGO", "Direct").errors(async |rank, member| {
        collective(member, spec(Collective::AllToAll, 1), &[0; 5], 5).await?;
        rank.idle(member, ringlab_test_ranks::cluster::GRACE / 2 * u32::from([0, 3].contains(&rank.rank))).await;
        // Rank 2 needs only rank 1 to finish this, and rank 4 takes its next message for the broadcast.
        let own = if rank.rank < 3 { spec(Collective::Gather, 1) } else { spec(Collective::Broadcast, 1).with_root(2) };
        collective(member, own, &[0], 5).await?;
        collective(member, spec(Collective::AllToAll, 1), &[0; 5], 5).await
    });
    assert_all(&errors, 5, ErrorKind::InvalidUsage, "ranks disagree about the collective");
}

/// Were steps to run while the token waits for room, a slot that came free within a pass would let data overtake it.
#[test]
fn no_step_runs_before_the_token_has_left() {
    Cluster::new(&[0, 0, 1]).set("NCCL_ALGO", "Direct").set("NCCL_BUFFSIZE", "512").succeed(async |rank, member| {
        let gather = |root, count| Spec::new(Collective::Gather, count, DataType::I32).with_root(root);
        let sends_of_rank_0 = || rank.process.lab().calls(0)["net.isend"];
        collective(member, gather(2, 1), &[0], 3).await?;
        rank.idle(member, GRACE).await;
        let before = sends_of_rank_0();
        rank.idle(member, if rank.rank == 1 { 3 * GRACE } else { GRACE }).await;
        assert_eq!(sends_of_rank_0(), before);
        // Rank 0 fills all 8 slots to rank 1, which is late. It then owes rank 1 a token, and rank 2 its data.
        collective(member, gather(1, 128), &[0; 128], 3 * 128).await?;
        collective(member, gather(2, 1), &[0], 3).await
    });
}
