//! What a profiler sees of a communicator.

use std::sync::Arc;

use ringlab_comm::{Block, Buffers, Communicator, DataType, Operation};
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_roctx::{FakeRoctx, Record};
use ringlab_roctx::Ranges;

use super::{platform, sum};

/// The ranges of one rank's life, each without the communicator's number, and the numbers that they had.
fn life() -> (Vec<String>, Vec<String>) {
    let roctx = FakeRoctx::new(&Lab::new(Machine::default(), 0).spawn(0));
    let platform = platform(&[("RCCL_LOG_ROCTX", "1")]);
    let ranges = Ranges::new(platform.context(), || Ok(Arc::new(roctx.clone())));
    let platform = platform.with_ranges(ranges);
    let alone = Communicator::init(&platform, &Communicator::unique_id(&platform).unwrap(), 0, 1).unwrap();
    alone.run(&sum(&mut [0; 3])).unwrap();
    alone.run(&[Operation::send(0, DataType::I32, &[0; 8]), Operation::recv(0, DataType::I32, &mut [0; 8])]).unwrap();
    let (blocks, mut output) = (vec![Block { offset: 0, count: 3 }], [0; 12]);
    let buffers = Buffers::separate(&[0; 12], &mut output);
    alone.run(&[Operation::all_to_all_v(DataType::I32, blocks.clone(), blocks, buffers)]).unwrap();
    assert!(alone.split(None, 5).unwrap().is_none());
    alone.destroy().unwrap();

    let begun = roctx.take_records().into_iter().filter_map(|record| match record {
        Record::Begin(text) => Some(text),
        _ => None,
    });
    let apart = |text: String| {
        let (head, rest) = text.split_once("NCCL communicator ID: ").unwrap();
        let (number, tail) = rest.split_once(", ").unwrap();
        (format!("{head}{tail}"), number.to_owned())
    };
    begun.map(apart).unzip()
}

#[test]
fn every_call_has_a_range_that_names_its_communicator() {
    let ((ranges, numbers), (_, others)) = (life(), life());
    insta::assert_snapshot!(ranges.join("\n"), @"
    {CommInitRank: No. of ranks: 1, Rank: 0, CUDA device: -1}
    {AllReduce: Message size [bytes]: 3, Reduction operation: Sum, Data type: u8}
    {Send: Message size [bytes]: 8, Peer rank: 0, Data type: i32}
    {Recv: Message size [bytes]: 8, Peer rank: 0, Data type: i32}
    {AlltoAllv: Message size [bytes] (Send): 12, Message size [bytes] (Recv): 12, Data type: i32}
    {CommSplit: Parent No. of ranks: 1, Rank: 0, CUDA device: -1, Color: -1, Key: 5}
    {CommDestroy: No. of ranks: 1, Rank: 0, CUDA device: -1}
    ");
    assert!(numbers[2..].iter().all(|number| *number == numbers[1]) && numbers[1] != others[1], "{numbers:?}");
}
