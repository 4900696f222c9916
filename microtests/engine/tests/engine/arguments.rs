//! Bad arguments are refused before anything starts, and leave the communicator usable.

use std::ptr::{null, null_mut};

use ringlab_comm::{Block, Buffers, Collective, DataType, ErrorKind, Operation, Spec};
use ringlab_test_ranks::cluster::{Cluster, sum};

const U8: DataType = DataType::U8;

/// What rank 1 of 2 is told about each operation.
fn refusals(operations: impl Fn(*mut u8) -> Vec<Operation<'static>>) -> String {
    let mut lines = Cluster::new(&[0, 0]).succeed(async |rank, member| {
        let (mut memory, mut lines) = ([0; 64], Vec::new());
        let [all, twins] = [(); 2].map(|()| operations(memory.as_mut_ptr()));
        for (operation, twin) in all.into_iter().zip(twins).filter(|_| rank.rank == 1) {
            let refusal = twin.checked(1, 2).unwrap_err();
            let error = member.run(&[Operation::barrier(), operation]).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
            assert_eq!(refusal.to_string(), error.to_string());
            lines.push(error.to_string());
        }
        assert_eq!(sum(member, 1, 1).await?, [2]);
        Ok(lines.join("\n"))
    });
    lines.remove(1)
}

fn slice(bytes: usize) -> &'static mut [u8] {
    ringlab_testkit::keep(vec![0; bytes].into())
}

fn raw(input: *const u8, output: *mut u8) -> Buffers<'static> {
    // SAFETY: every pointer is null or lies in 64 bytes of memory that outlive the call, which is refused anyway.
    unsafe { Buffers::raw(input, output) }
}

#[test]
fn a_collective_checks_its_root_sizes_and_overlap() {
    let spec = |collective, count| Spec::new(collective, count, DataType::F16);
    let text = refusals(|memory| {
        let at = |offset| memory.wrapping_add(offset);
        let cases = [
            (spec(Collective::Broadcast, 1).with_root(2), Buffers::in_place(slice(2))),
            (spec(Collective::AllReduce, 2), Buffers::separate(slice(3), slice(4))),
            (spec(Collective::AllGather, 2), Buffers::separate(slice(4), slice(7))),
            (spec(Collective::ReduceScatter, 2), Buffers::in_place(slice(7))),
            (spec(Collective::AllReduce, 1), raw(null(), memory)),
            (spec(Collective::Gather, 1).with_root(1), raw(memory, null_mut())),
            (spec(Collective::AllReduce, 2), raw(memory, at(3))),
            (spec(Collective::AllGather, 2), raw(memory, memory)),
            (spec(Collective::Scatter, 2).with_root(1), raw(memory, at(2))),
            (spec(Collective::AllToAll, usize::MAX), raw(memory, at(8))),
            (spec(Collective::AllReduce, usize::MAX / 2 + 1), raw(memory, at(8))),
            (spec(Collective::AllReduce, usize::MAX / 4 + 1), raw(memory, at(8))),
        ];
        cases.into_iter().map(|(spec, buffers)| Operation::collective(spec, buffers)).collect()
    });
    insta::assert_snapshot!(text, @"
    rank 1: broadcast: root 2 is not one of the 2 ranks
    rank 1: all-reduce: the input has 3 bytes, and needs 4
    rank 1: all-gather: the output has 7 bytes, and needs 8
    rank 1: reduce-scatter: the input has 7 bytes, and needs 8
    rank 1: all-reduce: the input is a null pointer
    rank 1: gather: the output is a null pointer
    rank 1: all-reduce: the input and the output overlap, but are not in place
    rank 1: all-gather: the input and the output overlap, but are not in place
    rank 1: scatter: the input and the output overlap, but are not in place
    rank 1: all-to-all: the count is too large for any buffer
    rank 1: all-reduce: the count is too large for any buffer
    rank 1: all-reduce: the count is too large for any buffer
    ");
}

#[test]
fn a_transfer_checks_its_peer_and_buffer() {
    let text = refusals(|_| {
        // SAFETY: null pointers are refused.
        let (send, recv) =
            unsafe { (Operation::send_raw(0, U8, null(), 1), Operation::recv_raw(0, U8, null_mut(), 1)) };
        vec![Operation::send(2, U8, &[]), Operation::recv(0, DataType::F32, slice(6)), send, recv]
    });
    insta::assert_snapshot!(text, @"
    rank 1: send: peer 2 is not one of the 2 ranks
    rank 1: recv: 6 bytes are no whole number of float32 elements
    rank 1: send: the input is a null pointer
    rank 1: recv: the output is a null pointer
    ");
}

#[test]
fn all_to_all_v_checks_its_blocks() {
    let blocks =
        |pairs: &[(usize, usize)]| pairs.iter().map(|&(offset, count)| Block { offset, count }).collect::<Vec<_>>();
    let text = refusals(|memory| {
        let (even, room) = ([(0, 1), (1, 1)], || Buffers::separate(slice(4), slice(4)));
        let cases = [
            (&even[..1], &even[..], room()),
            (&even, &even[..1], room()),
            (&[(0, 1), (0, 2)], &even, room()),
            (&[(2, 1), (0, 1)], &even, room()),
            (&even, &[(0, 1), (2, 1)], room()),
            (&[(usize::MAX, 1), (0, 1)], &even, room()),
            (&even, &[(3, 1), (0, 1)], raw(memory, memory.wrapping_add(3))),
        ];
        cases
            .into_iter()
            .map(|(send, recv, buffers)| Operation::all_to_all_v(DataType::F16, blocks(send), blocks(recv), buffers))
            .collect()
    });
    insta::assert_snapshot!(text, @"
    rank 1: all-to-all-v: 2 ranks need 2 blocks each way, not 1 and 2
    rank 1: all-to-all-v: 2 ranks need 2 blocks each way, not 2 and 1
    rank 1: all-to-all-v: it sends 2 elements to itself, but receives 1 from itself
    rank 1: all-to-all-v: the input has 4 bytes, and needs 6
    rank 1: all-to-all-v: the output has 4 bytes, and needs 6
    rank 1: all-to-all-v: the count is too large for any buffer
    rank 1: all-to-all-v: a block of the input overlaps a block of the output
    ");
}

#[test]
fn what_is_not_touched_may_be_null_and_buffers_may_abut_or_interleave() {
    let results = Cluster::new(&[0, 0]).succeed(async |rank, member| {
        let mut memory = [rank.rank as u8 + 1; 8];
        let start = memory.as_mut_ptr();
        let blocks = |first| vec![Block { offset: first, count: 1 }, Block { offset: first + 2, count: 1 }];
        let nowhere = vec![Block { offset: usize::MAX, count: 0 }; 2];
        let reduced = if rank.rank == 0 { start.wrapping_add(6) } else { null_mut() };
        let group = [
            Operation::collective(Spec::new(Collective::AllReduce, 0, U8), raw(null(), null_mut())),
            Operation::collective(Spec::new(Collective::Reduce, 2, U8), raw(start.wrapping_add(4), reduced)),
            Operation::all_to_all_v(U8, blocks(0), blocks(1), raw(start, start)),
            Operation::all_to_all_v(U8, nowhere.clone(), nowhere, raw(null(), null_mut())),
        ];
        member.run(&group).await.map(|()| memory)
    });
    assert_eq!(results, [[1, 1, 1, 2, 1, 1, 3, 3], [2, 1, 2, 2, 2, 2, 2, 2]]);
}
