//! The data type and the operator that a route is for are those that the network computes with.

use ringlab_coll_net::seam::Reduction;
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_schedule::Collective::{AllGather, AllReduce, ReduceScatter};
use ringlab_schedule::{Place, Step};

use crate::ranks::{COLLECTIVES, SlotClient};
use crate::world::{SLOT_BYTES, World};

/// Two slots of the smallest type and a part of a third.
const COUNT: usize = 37;

type Combine = fn(f64, f64) -> f64;

fn input(rank: usize, index: usize) -> f64 {
    ((index * (rank + 2) + 3 * rank) % 7 + 1) as f64
}

fn encode(datatype: DataType, values: impl Iterator<Item = f64>) -> Vec<u8> {
    let element = |value| {
        let mut bytes = vec![0; datatype.size_bytes()];
        datatype.encode(value, &mut bytes);
        bytes
    };
    values.flat_map(element).collect()
}

#[test]
fn each_collective_has_the_type_and_the_operator_of_its_route() {
    // The network only sums for an average, which the heads then divide.
    let cases: [(_, _, Combine); 4] = [
        (DataType::U8, ReduceOp::Max, f64::max),
        (DataType::F16, ReduceOp::Prod, |a, b| a * b),
        (DataType::F32, ReduceOp::Avg, |a, b| a + b),
        (DataType::F64, ReduceOp::Min, f64::min),
    ];
    let world = World::new(&[0, 1], |machine| machine.network.coll_net.operation_bytes_max = 13);
    let mut ranks = world.connect(1).unwrap();
    for ((datatype, op, combine), collective) in cases.into_iter().flat_map(|case| COLLECTIVES.map(|it| (case, it))) {
        let size = datatype.size_bytes();
        let mut states = [0, 1].map(|rank| {
            let route = ranks[rank].0.route(collective, COUNT, Reduction { datatype, op }, |_| true).unwrap();
            ranks[rank].1.as_ref().unwrap().start(&route, false);
            let steps = route.steps(SLOT_BYTES);
            let round = |done| steps.iter().filter(move |step| done < step.count).map(move |&step| (step, done));
            let moves: Vec<(Step, usize)> = (0..COUNT).step_by(SLOT_BYTES / size).flat_map(round).collect();
            let output = vec![0; collective.output_count(COUNT, 2, false).unwrap() * size];
            (moves.into_iter().peekable(), encode(datatype, (0..2 * COUNT).map(|index| input(rank, index))), output)
        });
        let advance = || {
            for ((moves, input, output), proxy) in states.iter_mut().zip(ranks.iter_mut().flat_map(|it| &mut it.1)) {
                while let Some((step, done)) =
                    moves.next_if(|(step, _)| if step.send.is_some() { proxy.has_room() } else { proxy.has_mail() })
                {
                    let bytes = ((step.count - done) * size).min(SLOT_BYTES);
                    match step.local.or(step.store).unwrap() {
                        Place::Input(at) => proxy.put(&input[(at + done) * size..][..bytes]),
                        Place::Output(at) => output[(at + done) * size..][..bytes].copy_from_slice(&proxy.take(bytes)),
                        Place::Scratch => panic!("a rank that is alone has nothing to combine"),
                    }
                }
                proxy.progress()?;
            }
            let is_idle = ranks.iter().flat_map(|it| &it.1).all(|proxy| proxy.is_idle());
            Ok((is_idle && states.iter().all(|state| state.0.len() == 0)).then_some(()))
        };
        world.until(advance).unwrap();
        for (rank, (_, _, output)) in states.into_iter().enumerate() {
            let expected = (0..output.len() / size).map(|index| match collective {
                AllGather => input(index / COUNT, index % COUNT),
                ReduceScatter => combine(input(0, rank * COUNT + index), input(1, rank * COUNT + index)),
                _ => combine(input(0, index), input(1, index)),
            });
            assert_eq!(output, encode(datatype, expected), "{collective:?} of {datatype:?}");
        }
    }
}

#[test]
fn the_blocks_of_an_all_reduce_are_whole_slots_of_any_type() {
    let world = World::pair();
    let layout = world.connect(1).unwrap().swap_remove(0).0;
    for (datatype, count) in [(DataType::U8, 16), (DataType::F16, 8), (DataType::F64, 6)] {
        let route = layout.route(AllReduce, COUNT, Reduction { datatype, op: ReduceOp::Sum }, |_| true).unwrap();
        assert_eq!(route.steps(SLOT_BYTES)[0].count, count);
    }
}
