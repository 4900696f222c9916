//! A fault ends every stream, with its cause.

use ringlab_comm::{Collective, DataType, ReduceOp, Spec};
use ringlab_gpu_tests::{Failure, Job, Rank, nccl};
use ringlab_testkit::require;
use rstest::rstest;

use crate::{LARGE, SMALL, sum};

const INVALID_USAGE: i32 = 5;
const REMOTE_ERROR: i32 = 6;

/// The error of a call, which is there by the time its stream has run.
fn failure_of(rank: &Rank, spec: Spec) -> Failure {
    let called = rank.call(spec);
    rank.stream.synchronize().unwrap();
    called.and(rank.comm.status()).unwrap_err()
}

#[rstest]
fn a_killed_rank_is_named_on_every_survivor(#[values(SMALL, LARGE)] count: usize, #[values(0, 1)] sockets: u8) {
    // mpirun would end the survivors before they could say anything.
    let logs = require!(Job::new(3).under_mpirun(false).set("NCCL_SHM_DISABLE", sockets).attempt(|rank| {
        rank.check(sum(count));
        rank.info.barrier("connected");
        if rank.info.rank == 2 {
            unsafe { libc::raise(libc::SIGKILL) };
        }
        let Failure { code, message } = failure_of(rank, sum(count));
        assert!(code == REMOTE_ERROR && message.contains("rank 2") && message.contains("died"), "{message}");
    }));
    assert_eq!((logs.succeeded, [0, 1, 2].map(|rank| logs.is_done(rank))), (false, [true, true, false]), "{logs}");
}

#[test]
fn a_rank_that_never_calls_is_named_after_the_timeout() {
    require!(Job::new(2).set("RINGLAB_TIMEOUT", 10).run(|rank| {
        rank.check(sum(LARGE));
        if rank.info.rank == 0 {
            let Failure { code, message } = failure_of(rank, sum(LARGE));
            assert!(code == REMOTE_ERROR && message.contains("rank 1"), "{message}");
        }
        rank.info.barrier("failed");
    }));
}

#[rstest]
fn ranks_that_disagree_all_learn_of_both_sides(#[values(SMALL, LARGE)] count: usize) {
    let cases = [
        (Spec::new(Collective::AllReduce, count, DataType::F32), ["int32", "float32"]),
        (sum(count).with_op(ReduceOp::Max), ["sum", "max"]),
        (sum(11), ["count 11", "rank 1"]),
        (Spec::new(Collective::Broadcast, count, DataType::I32), ["all-reduce", "broadcast"]),
    ];
    require!(Job::new(2).run(|rank| {
        let parent = rank.comm;
        for (index, (other, sides)) in cases.into_iter().enumerate() {
            unsafe { nccl!(ncclCommSplit(parent, 0i32, 0i32, &raw mut rank.comm, 0usize)) }.unwrap();
            rank.check(sum(count));
            rank.info.barrier(&format!("checked-{index}"));
            let Failure { code, message } = failure_of(rank, [sum(count), other][rank.info.rank]);
            assert!(code == INVALID_USAGE && sides.iter().all(|side| message.contains(side)), "{message}");
            unsafe { nccl!(ncclCommAbort(std::mem::replace(&mut rank.comm, parent))) }.unwrap();
        }
        rank.check(sum(count));
    }));
}

#[rstest]
fn an_abort_releases_a_waiting_stream(#[values(SMALL, LARGE)] count: usize) {
    require!(Job::new(2).set("RINGLAB_GPU_MODE", "stream").run(|rank| {
        rank.check(sum(count));
        rank.info.barrier("connected");
        if rank.info.rank == 0 {
            (0..3).for_each(|_| rank.call(sum(count)).unwrap());
            assert!(!rank.stream.is_idle().unwrap());
            unsafe { nccl!(ncclCommAbort(std::mem::take(&mut rank.comm))) }.unwrap();
            rank.stream.synchronize().unwrap();
        }
        rank.info.barrier("aborted");
        if rank.info.rank == 1 {
            // What rank 0 sent before it aborted may still complete a call, and must then be right.
            let failure = (0..4).find_map(|_| {
                let called = rank.call(sum(count));
                rank.stream.synchronize().unwrap();
                called.and(rank.comm.status()).map(|()| rank.expect(sum(count))).err()
            });
            assert!(failure.as_ref().is_some_and(|it| it.message.contains("rank 0 aborted")), "{failure:?}");
        }
    }));
}
