use ringlab_gpu::{Task, collective_steps, in_stream_order};
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::{Algorithm, Algorithms, Collective, Request, Schedule, Shape};

use crate::fixture::{Fixture, pattern, recv, send, task};

fn floats(values: impl Iterator<Item = usize>) -> Vec<u8> {
    values.flat_map(|value| (value as f32).to_ne_bytes()).collect()
}

/// Element `index` of a rank's input is a multiple of every number of ranks here, so averages are exact.
fn value(rank: usize, index: usize) -> usize {
    (rank * 1000 + index) * 4
}

fn expected(collective: Collective, ranks: usize, rank: usize, count: usize, index: usize) -> usize {
    let (root, block, within) = (ranks - 1, index / count, index % count);
    let sum = |index| (0..ranks).map(|rank| value(rank, index)).sum();
    match collective {
        Collective::AllReduce | Collective::Reduce => sum(index),
        Collective::ReduceScatter => sum(rank * count + index),
        Collective::AllGather | Collective::Gather => value(block, within),
        Collective::Broadcast => value(root, index),
        Collective::AllToAll => value(block, rank * count + within),
        Collective::Scatter => value(root, rank * count + index),
        Collective::SendRecv => value((rank + ranks - 1) % ranks, index),
    }
}

fn check(
    fixture: &mut Fixture,
    shape: &Shape,
    collective: Collective,
    count: usize,
    allowed: Algorithms,
    op: ReduceOp,
) {
    let (ranks, root) = (shape.ranks(), shape.ranks() - 1);
    let size = |count: Option<usize>| count.unwrap();
    let buffers: Vec<_> = (0..ranks)
        .map(|rank| {
            let input =
                floats((0..size(collective.input_count(count, ranks, rank == root))).map(|index| value(rank, index)));
            let output = vec![0; 4 * size(collective.output_count(count, ranks, rank == root))];
            [input, output].map(|data| fixture.ranks[rank].buffer(&data))
        })
        .collect();
    let request = Request { collective, count, root, in_place: false };
    let tasks = buffers.iter().enumerate().map(|(rank, [input, output])| {
        let steps = collective_steps(shape, rank, &request, count * 4, allowed, 256);
        vec![Task { datatype: DataType::F32, op, ranks, ..task(steps, input.address(), output.address()) }]
    });
    fixture.run(tasks.collect());
    let divisor = if op == ReduceOp::Avg { ranks } else { 1 };
    for (rank, [_, output]) in buffers.iter().enumerate() {
        let wanted =
            floats((0..output.size_bytes() / 4).map(|index| expected(collective, ranks, rank, count, index) / divisor));
        assert!(
            fixture.ranks[rank].read(output).starts_with(&wanted),
            "{collective} of {count} on rank {rank} of {shape:?}"
        );
    }
}

#[test]
fn every_collective_is_right_and_free_of_deadlock_with_every_algorithm() {
    for hosts in [&[0][..], &[0, 0], &[0, 0, 0], &[0; 5], &[0, 0, 1, 1, 2, 2, 3]] {
        for (words, counts) in [("", &[1, 64, 700][..]), ("NCCL_P2P_DISABLE=1", &[130])] {
            let (mut fixture, shape) = (Fixture::new(hosts.len(), words), Shape::new(hosts));
            for (collective, algorithm) in Collective::ALL.into_iter().flat_map(|c| Algorithm::ALL.map(|a| (c, a))) {
                counts.iter().for_each(|&count| {
                    check(&mut fixture, &shape, collective, count, Algorithms::only(algorithm), ReduceOp::Sum)
                });
            }
            fixture.assert_clean();
        }
    }
}

#[test]
fn an_average_gets_its_pre_op_on_every_path() {
    let (mut fixture, shape) = (Fixture::new(4, ""), Shape::new(&[0; 4]));
    for (algorithm, count) in Algorithm::ALL.into_iter().flat_map(|it| [(it, 31), (it, 301)]) {
        check(&mut fixture, &shape, Collective::AllReduce, count, Algorithms::only(algorithm), ReduceOp::Avg);
    }
}

#[test]
fn ranks_of_one_host_take_the_fewest_dependent_steps() {
    let steps = |hosts: &[u64], rank, count| {
        let request = Request { collective: Collective::AllReduce, count, root: 0, in_place: false };
        collective_steps(&Shape::new(hosts), rank, &request, count, Algorithms::ALL, 7)
            .iter()
            .map(ToString::to_string)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        steps(&[0, 0], 0, 1 << 26),
        ["67108864 x pre(in[0]) -> rank 1", "67108864 x post(rank 1 + pre(in[0])) -> out[0]"]
    );
    let in_two = [
        "2 x pre(in[6]) -> rank 2",
        "3 x pre(in[0]) -> rank 0",
        "3 x rank 0 + pre(in[3]) -> out[3]",
        "3 x post(rank 2 + out[3]) -> out[3]",
        "3 x out[3] -> rank 2",
        "3 x out[3] -> rank 0",
        "3 x rank 0 -> out[0]",
        "2 x rank 2 -> out[6]",
    ];
    assert_eq!(steps(&[0; 3], 1, 8), in_two);
    // What fits one slot has one owner.
    assert_eq!(steps(&[0; 3], 1, 7), ["7 x pre(in[0]) -> rank 0", "7 x rank 0 -> out[0]"]);
    assert_eq!(steps(&[0; 3], 0, 7).len(), 4);
    assert_eq!([steps(&[0; 16], 1, 16).len(), steps(&[0; 3], 2, 1).len()], [60, 2]);
    assert!(steps(&[0; 17], 1, 17).len() < 17 && steps(&[0, 0, 1], 2, 9).len() < 8);
}

/// Rank 1 passes on only what it has received in full, so rank 0 must not wait for rank 2 before it has sent it all.
#[test]
fn a_long_send_is_not_held_up_by_a_receive_of_its_group() {
    let mut fixture = Fixture::new(3, "");
    let data = pattern(5000, 1);
    let [first, back] = [&data, &vec![0; 5000]].map(|data| fixture.ranks[0].buffer(data));
    let [middle, last] = [1, 2].map(|rank| fixture.ranks[rank].buffer(&[0; 5000]));
    [(0, 1), (1, 2), (2, 0)].into_iter().for_each(|(from, to)| fixture.connect(from, to, true));
    let [zero, one, two] = &mut fixture.ranks[..] else { unreachable!() };
    let pass_on = async |rank: &mut crate::fixture::Rank, from, to, through| {
        rank.call(vec![recv(from, through)]).await?;
        rank.call(vec![send(to, through)]).await
    };
    let mut calls: Vec<crate::fixture::Call<'_>> = vec![
        zero.call(vec![recv(2, &back), send(1, &first)]),
        Box::pin(pass_on(one, 0, 2, &middle)),
        Box::pin(pass_on(two, 1, 0, &last)),
    ];
    for _ in 0..100 {
        calls.retain_mut(|call| crate::fixture::poll(call).is_pending());
        fixture.progress.access();
    }
    drop(calls);
    assert_eq!(fixture.ranks[0].read(&back), data);
}

#[test]
fn a_payload_longer_than_the_fifo_crosses_in_pieces_with_two_slots() {
    let mut fixture = Fixture::new(2, "NCCL_P2P_DISABLE=1 RINGLAB_GPU_SLOT_BYTES=3000000");
    let data = pattern(7_000_001, 2);
    let (from, to) = (fixture.ranks[0].buffer(&data), fixture.ranks[1].buffer(&vec![0; data.len()]));
    fixture.run(vec![vec![send(1, &from)], vec![recv(0, &to)]]);
    assert!(fixture.ranks[1].read(&to) == data);
}

#[test]
fn between_hosts_the_chosen_algorithm_holds_but_for_trees_that_need_both_lanes_at_once() {
    use Algorithm::{Ring, Tree};
    let shape = Shape::new(&[0, 0, 1, 1, 2, 2]);
    for (collective, allowed, used) in [
        (Collective::AllReduce, Ring, Ring),
        (Collective::AllReduce, Tree, Tree),
        (Collective::AllGather, Tree, Ring),
        (Collective::ReduceScatter, Tree, Ring),
    ] {
        let (request, mut schedule) =
            (Request { collective, count: 12, root: 0, in_place: false }, Schedule::default());
        schedule.build(&shape, 2, &request, used);
        let steps = collective_steps(&shape, 2, &request, 48, Algorithms::only(allowed), 256);
        assert_eq!(steps, in_stream_order(&schedule), "{collective} by {allowed:?}");
    }
}
