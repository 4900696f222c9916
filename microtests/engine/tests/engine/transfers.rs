//! Sends and receives, alone and in groups.

use ringlab_comm::{Buffers, Collective, DataType, ErrorKind, Operation, Spec};
use ringlab_test_ranks::cluster::{Cluster, assert_all};
use rstest::rstest;

const U8: DataType = DataType::U8;

#[rstest]
fn a_group_may_send_more_than_the_slots_hold_before_it_receives(#[values(&[0, 0, 0], &[0, 1, 2])] nodes: &[usize; 3]) {
    Cluster::new(nodes).set("NCCL_BUFFSIZE", "512").succeed(async |rank, member| {
        let (data, mut got) = ([rank.rank as u8; 2000], [[9; 2000]; 3]);
        let sends = (0..3).map(|peer| Operation::send(peer, U8, &data));
        let receives = got.iter_mut().enumerate().map(|(peer, buffer)| Operation::recv(peer, U8, buffer));
        member.run(&sends.chain(receives).collect::<Vec<_>>()).await?;
        assert_eq!(got, [[0; 2000], [1; 2000], [2; 2000]]);
        Ok(())
    });
}

#[rstest]
fn transfers_of_one_pair_match_in_order_however_they_are_grouped(#[values(&[0, 0], &[0, 1])] nodes: &[usize; 2]) {
    let messages = [vec![1; 700], vec![], vec![3; 64], vec![4; 128]];
    Cluster::new(nodes).set("NCCL_BUFFSIZE", "512").succeed(async |rank, member| {
        if rank.rank == 0 {
            return member.run(&messages.each_ref().map(|message| Operation::send(1, U8, message))).await;
        }
        for message in &messages {
            let mut got = vec![0; message.len()];
            member.run(&[Operation::recv(0, U8, &mut got)]).await?;
            assert_eq!(&got, message);
        }
        Ok(())
    });
}

#[test]
fn transfers_and_collectives_of_a_group_may_come_in_either_order() {
    let results = Cluster::new(&[0, 1]).set("NCCL_BUFFSIZE", "512").succeed(async |rank, member| {
        let (mut summed, mut moved) = ([1; 900], [rank.rank as u8 + 7; 900]);
        let sum = Operation::collective(Spec::new(Collective::AllReduce, 900, U8), Buffers::in_place(&mut summed));
        let group = match rank.rank {
            0 => [Operation::send(1, U8, &moved), sum],
            _ => [sum, Operation::recv(0, U8, &mut moved)],
        };
        member.run(&group).await?;
        drop(group);
        Ok((summed, moved))
    });
    assert_eq!(results, [([2; 900], [7; 900]); 2]);
}

#[test]
fn raw_transfers_take_their_count_from_the_caller() {
    let got = Cluster::new(&[0]).succeed(async |_, member| {
        let (data, mut got) = ([1u32, 2, 3], [0u32; 3]);
        // SAFETY: both arrays hold more than the two elements, and outlive the group.
        let group = unsafe {
            [
                Operation::recv_raw(0, DataType::U32, got.as_mut_ptr().cast(), 2),
                Operation::send_raw(0, DataType::U32, data.as_ptr().cast(), 2),
            ]
        };
        member.run(&group).await.map(|()| got)
    });
    assert_eq!(got, [[1, 2, 0]]);
}

#[test]
fn a_transfer_to_the_rank_itself_needs_its_other_half_in_the_group() {
    let errors = Cluster::new(&[0]).succeed(async |_, member| {
        let mut buffer = [0u8; 8];
        let start = buffer.as_mut_ptr();
        // SAFETY: both ranges lie in the buffer.
        let halves = |offset| unsafe {
            [Operation::send_raw(0, U8, start, 4), Operation::recv_raw(0, U8, start.add(offset), 4)]
        };
        member.run(&halves(0)).await?;
        member.run(&halves(4)).await?;
        Ok([
            member.run(&[Operation::send(0, U8, &[1])]).await.unwrap_err(),
            member.run(&[Operation::send(0, U8, &[1]), Operation::recv(0, DataType::I8, &mut [0])]).await.unwrap_err(),
            member.run(&halves(3)).await.unwrap_err(),
        ])
    });
    insta::assert_snapshot!(errors[0].each_ref().map(|error| format!("{:?}: {error}", error.kind())).join("\n"), @"
    InvalidUsage: rank 0: send: a group sends to the rank itself 1 times, and receives from it 0 times
    InvalidUsage: rank 0: group: it sends 1 x uint8 to itself, but receives 1 x int8
    InvalidArgument: rank 0: group: a send to the rank itself overlaps its receive
    ");
}

#[rstest]
#[case::fewer(DataType::I32, 8, "the count")]
#[case::none(DataType::I32, 0, "the count")]
#[case::more(DataType::I32, 4000, "the count")]
#[case::same_size(DataType::F32, 16, "the data type")]
fn a_receive_that_differs_from_its_send_fails_both(
    #[case] datatype: DataType,
    #[case] bytes: usize,
    #[case] about: &str,
) {
    let errors = Cluster::new(&[0, 1]).errors(async |rank, member| match rank.rank {
        0 => member.run(&[Operation::send(1, DataType::I32, &[0; 16])]).await,
        _ => member.run(&[Operation::recv(0, datatype, &mut vec![0; bytes])]).await,
    });
    assert_all(
        &errors,
        2,
        ErrorKind::InvalidUsage,
        &format!("about {about}: rank 0 called transfer #1 (count 4, int32), and rank 1"),
    );
}
