//! A call that repeats an earlier one's arguments reuses what was worked out for it, and no other call does.

use ringlab_comm::{Block, Buffers, Collective, DataType, ErrorKind, Operation, ReduceOp, Scalar, Spec};
use ringlab_test_ranks::cluster::{Cluster, assert_all, barrier, bytes, collective, numbers, sum};
use rstest::rstest;

#[rstest]
fn repeated_calls_use_their_own_buffers_and_numbers(
    #[values(&[0, 0][..], &[0, 1], &[0, 0, 1])] nodes: &[usize],
    #[values(Collective::AllReduce, Collective::Broadcast)] kind: Collective,
) {
    Cluster::new(nodes).set("NCCL_BUFFSIZE", "512").succeed(async |_, member| {
        let factor = if kind == Collective::AllReduce { nodes.len() as i32 } else { 1 };
        for value in 0..12 {
            let output = collective(member, Spec::new(kind, 40, DataType::I32), &[value; 40], 40).await?;
            assert_eq!(output, [value * factor; 40]);
        }
        Ok(())
    });
}

#[test]
fn a_repeated_call_is_still_checked_against_the_other_ranks() {
    let errors = Cluster::new(&[0, 0]).errors(async |rank, member| {
        for count in [4, 4, 4 + rank.rank] {
            sum(member, 1, count).await?;
        }
        Ok(())
    });
    let sides = "rank 0 called all-reduce #3 (count 4, int32, sum), and rank 1 called all-reduce #3 (count 5,";
    assert_all(&errors, 2, ErrorKind::InvalidUsage, sides);
}

#[test]
fn a_call_that_differs_in_one_argument_is_worked_out_anew() {
    Cluster::new(&[0, 0]).succeed(async |rank, member| {
        let scaled = |factor| ReduceOp::PreMulSum(Scalar::from_f64(DataType::I32, factor));
        let (spec, own) = (Spec::new(Collective::AllReduce, 1, DataType::I32), [rank.rank as i32 + 3]);
        for (op, right) in [(ReduceOp::Sum, 7), (ReduceOp::Max, 4), (scaled(2.0), 14), (scaled(3.0), 21)] {
            assert_eq!(collective(member, spec.with_op(op), &own, 1).await?, [right]);
        }
        let spec = Spec::new(Collective::Broadcast, 1, DataType::I32);
        let mut buffer = bytes(&own);
        member.run(&[Operation::collective(spec, Buffers::in_place(&mut buffer))]).await?;
        assert_eq!(collective(member, spec, &own, 1).await?, numbers(&buffer));
        assert_eq!(collective(member, spec.with_root(1), &own, 1).await?, [4]);
        barrier(member).await
    });
}

#[test]
fn an_all_to_all_v_with_other_blocks_in_equal_buffers_is_worked_out_anew() {
    let outputs = Cluster::new(&[0, 0]).succeed(async |rank, member| {
        let (input, mut outputs) = ([1, 2].map(|byte| byte + 10 * rank.rank as u8), [[0; 2]; 2]);
        let [rising, falling] = [[0, 1], [1, 0]].map(|offsets| offsets.map(|offset| Block { offset, count: 1 }));
        for (send, output) in [rising, falling].iter().zip(&mut outputs) {
            let buffers = Buffers::separate(&input, output);
            member.run(&[Operation::all_to_all_v(DataType::U8, send, &rising, buffers)]).await?;
        }
        Ok(outputs)
    });
    assert_eq!(outputs, [[[1, 11], [2, 12]], [[2, 12], [1, 11]]]);
}

#[test]
fn outputs_too_large_for_the_caches_are_right() {
    Cluster::new(&[0, 0]).succeed(async |rank, member| {
        let (count, peer) = ((8 << 20) + 3, 1 - rank.rank);
        let data = |of: usize| Vec::from_iter((0..251).map(|byte| byte + of as u8)).repeat(count / 251 + 1);
        let (input, mut output) = (data(rank.rank), vec![0; count]);
        let spec = Spec::new(Collective::Broadcast, count, DataType::U8);
        member.run(&[Operation::collective(spec, Buffers::separate(&input, &mut output))]).await?;
        assert!(output == data(0)[..count]);
        let send = Operation::send(peer, DataType::U8, &input[1..][..count]);
        member.run(&[send, Operation::recv(peer, DataType::U8, &mut output)]).await?;
        assert!(output == data(peer)[1..][..count]);
        Ok(())
    });
}

/// A ring of 20 ranks has too many steps for its plan to be kept, unless the count is small.
#[rstest]
fn calls_come_back_after_more_others_than_there_are_plans(#[values(3, 20)] ranks: usize) {
    Cluster::new(&vec![0; ranks]).set("NCCL_ALGO", "Ring").succeed(async |_, member| {
        for count in (1..40).chain(1..40).chain([39, 20, 39, 1]) {
            assert_eq!(sum(member, count, count as usize).await?, vec![count * ranks as i32; count as usize]);
        }
        Ok(())
    });
}
