//! Collectives give the right data, over every transport, algorithm and protocol.

use ringlab_comm::polled::Member;
use ringlab_comm::{Block, Buffers, Collective, DataType, Operation, ReduceOp, Result, Scalar, Spec};
use ringlab_test_ranks::cluster::{Cluster, Rank, SECOND, barrier, bytes, collective, numbers, sum, with_sockets};
use rstest::rstest;

fn input(rank: usize, count: usize) -> Vec<i32> {
    (0..count).map(|index| (rank * 100_000 + index) as i32).collect()
}

fn expected(spec: Spec, rank: usize, ranks: usize) -> Vec<i32> {
    let block = |of: usize, index: usize| input(of, spec.count * ranks)[index * spec.count..][..spec.count].to_vec();
    let total = |index| (0..spec.count).map(|element| (0..ranks).map(|of| block(of, index)[element]).sum()).collect();
    match spec.collective {
        Collective::Reduce | Collective::Gather if rank != spec.root => Vec::new(),
        Collective::AllReduce | Collective::Reduce => total(0),
        Collective::ReduceScatter => total(rank),
        Collective::AllGather | Collective::Gather => (0..ranks).flat_map(|of| block(of, 0)).collect(),
        Collective::AllToAll => (0..ranks).flat_map(|of| block(of, rank)).collect(),
        Collective::Broadcast => block(spec.root, 0),
        Collective::Scatter => block(spec.root, rank),
        Collective::SendRecv => block((rank + ranks - 1) % ranks, 0),
    }
}

async fn check_every_collective(rank: &Rank, member: &mut Member) -> Result<()> {
    let (ranks, me) = (rank.ranks, rank.rank);
    for (kind, count) in Collective::ALL.into_iter().flat_map(|kind| [0, 1, 10, 11, 150].map(|count| (kind, count))) {
        let spec = Spec::new(kind, count, DataType::I32).with_root(count % ranks);
        let (input, right) =
            (input(me, kind.input_count(count, ranks, me == spec.root).unwrap()), expected(spec, me, ranks));
        assert_eq!(collective(member, spec, &input, right.len()).await?, right, "{spec:?} on rank {me}");

        let mut buffer = vec![-1; input.len().max(right.len())];
        let start =
            |part: &[i32]| if !part.is_empty() && part.len() < input.len().max(right.len()) { me * count } else { 0 };
        buffer[start(&input)..][..input.len()].copy_from_slice(&input);
        let mut buffer = bytes(&buffer);
        member.run(&[Operation::collective(spec, Buffers::in_place(&mut buffer))]).await?;
        assert_eq!(numbers(&buffer)[start(&right)..][..right.len()], right, "{spec:?} in place on rank {me}");
    }
    Ok(())
}

#[rstest]
fn every_collective_is_right_when_its_slots_wrap_round(
    #[values(&[0][..], &[0, 0], &[0, 1], &[0, 1, 0], &[0, 0, 0, 1, 1])] nodes: &[usize],
    #[values("Ring", "Tree", "Direct")] algorithm: &str,
) {
    Cluster::new(nodes).set("NCCL_BUFFSIZE", "512").set("NCCL_ALGO", algorithm).succeed(check_every_collective);
}

#[rstest]
fn every_protocol_carries_every_collective(
    #[values("LL", "LL128", "Simple", "^Simple", "LL;allgather:Simple")] protocol: &str,
) {
    Cluster::new(&[0, 0, 1]).set("NCCL_BUFFSIZE", "1000").set("NCCL_PROTO", protocol).succeed(check_every_collective);
}

#[test]
fn sockets_carry_every_collective() {
    let cluster = Cluster::new(&[0, 0, 1]).using(with_sockets).set("NCCL_SHM_DISABLE", "1");
    cluster.succeed(check_every_collective);
    assert_eq!(cluster.lab.calls(0).get("memfd_create"), None);
}

#[rstest]
fn the_pre_op_and_the_post_op_are_each_applied_once(
    #[values("Ring", "Tree", "Direct")] algorithm: &str,
    #[values(1, 2, 5)] ranks: usize,
) {
    Cluster::new(&vec![0; ranks]).set("NCCL_ALGO", algorithm).succeed(async |rank, member| {
        let (own, ranks) = (rank.rank as i32 + 1, ranks as i32);
        let scaled = ReduceOp::PreMulSum(Scalar::from_f64(DataType::I32, own.into()));
        for (op, right) in [(scaled, (1..=ranks).map(|n| 10 * n * n).sum()), (ReduceOp::Avg, 5 * (ranks + 1))] {
            let spec = Spec::new(Collective::AllReduce, 7, DataType::I32).with_op(op);
            assert_eq!(collective(member, spec, &[10 * own; 7], 7).await?, [right; 7], "{op}");
            let mut buffer = bytes(&[10 * own; 7]);
            member.run(&[Operation::collective(spec, Buffers::in_place(&mut buffer))]).await?;
            assert_eq!(numbers(&buffer), [right; 7], "{op} in place");
        }
        Ok(())
    });
}

#[test]
fn all_to_all_v_moves_a_different_count_for_each_pair() {
    let count = |from: usize, to: usize| (from * 3 + to) % 4 * 30;
    Cluster::new(&[0, 0, 1, 1]).set("NCCL_BUFFSIZE", "512").succeed(async |rank, member| {
        let me = rank.rank;
        let send: Vec<_> = (0..4).map(|to| Block { offset: to * 100, count: count(me, to) }).collect();
        let recv: Vec<_> = (0..4).map(|from| Block { offset: (3 - from) * 100, count: count(from, me) }).collect();
        let (data, mut output, mut right) = (bytes(&input(me, 400)), bytes(&[-1; 400]), vec![-1; 400]);
        for (from, block) in recv.iter().enumerate() {
            right[block.offset..][..block.count].copy_from_slice(&input(from, 400)[me * 100..][..block.count]);
        }
        member
            .run(&[Operation::all_to_all_v(DataType::I32, &send, &recv, Buffers::separate(&data, &mut output))])
            .await?;
        assert_eq!(numbers(&output), right);
        Ok(())
    });
}

#[test]
fn the_collectives_of_a_group_run_in_order() {
    let results = Cluster::new(&[0, 0, 1]).succeed(async |rank, member| {
        let mut data = bytes(&[rank.rank as i32 + 1]);
        let (start, spec) = (data.as_mut_ptr(), Spec::new(Collective::AllReduce, 1, DataType::I32));
        // SAFETY: the buffer outlives the group, whose collectives use it one after the other.
        let group = [(); 2].map(|()| Operation::collective(spec, unsafe { Buffers::raw(start, start) }));
        member.run(&group).await?;
        member.run(&[]).await?;
        Ok(numbers(&data))
    });
    assert_eq!(results, [[18]; 3]);
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_come() {
    let times = Cluster::new(&[0, 0, 1, 1, 2]).succeed(async |rank, member| {
        rank.idle(member, SECOND * u32::from(rank.rank == 3)).await;
        barrier(member).await.map(|()| rank.process.now())
    });
    assert!(times.iter().all(|time| (SECOND..2 * SECOND).contains(time)), "{times:?}");
}

#[test]
fn a_small_all_reduce_between_two_hosts_is_one_message_each_way() {
    let cluster = Cluster::new(&[0, 1]).using(with_sockets);
    let corrupted = cluster.succeed(async |rank, member| {
        sum(member, 1, 64).await?;
        rank.fail_next("send", "corrupt");
        sum(member, 1, 64).await
    });
    // Had a token gone first, the flipped bit would have been lost in its padding.
    assert!(corrupted.iter().all(|sums| sums.iter().filter(|&&sum| sum != 2).count() == 1), "{corrupted:?}");
}

#[test]
fn a_block_that_ends_with_a_slot_sends_nothing_in_the_round_that_a_longer_one_needs() {
    Cluster::new(&[0, 1, 2]).set("NCCL_BUFFSIZE", "512").set("NCCL_ALGO", "Ring").succeed(async |_, member| {
        // A slot holds 16 elements.
        for count in 44..=84 {
            assert_eq!(ringlab_test_ranks::cluster::sum(member, 1, count).await?, vec![3; count]);
        }
        Ok(())
    });
}
