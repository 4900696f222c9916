//! Calls that follow each other closely, on connections that stand.

use ringlab_comm::{Buffers, Collective, Communicator, DataType, ErrorKind, Operation, Spec};
use ringlab_testkit::allocations;
use rstest::rstest;

use super::{communicators, on_threads, platform, sum};

#[global_allocator]
static ALLOCATOR: allocations::Counting = allocations::Counting;

#[rstest]
#[case::shared_memory(["a", "a"])]
#[case::two_hosts(["a", "b"])]
fn a_warm_rank_allocates_nothing(#[case] hosts: [&'static str; 2]) {
    let id = Communicator::unique_id(&platform(&[])).unwrap();
    let laps: [_; 2] = on_threads(|rank| {
        let communicator = Communicator::init(&platform(&[("NCCL_HOSTID", hosts[rank])]), &id, rank, 2).unwrap();
        let (input, mut output) = (vec![1; 400_000], vec![0; 400_000]);
        let laps = [(); 5].map(|()| {
            let before = allocations::count();
            for count in [1, 200_000] {
                for collective in Collective::ALL {
                    let spec = Spec::new(collective, count, DataType::U8);
                    communicator.run(&[Operation::collective(spec, Buffers::separate(&input, &mut output))]).unwrap();
                }
                let send = Operation::send(1 - rank, DataType::U8, &input[..count]);
                communicator.run(&[send, Operation::recv(1 - rank, DataType::U8, &mut output[..count])]).unwrap();
            }
            // A send that lies between two receives needs no copy.
            let [first, between, last] = output.get_disjoint_mut([0..8, 8..16, 16..24]).unwrap();
            let (send, recv) =
                (|| Operation::send(1 - rank, DataType::U8, between), |to| Operation::recv(1 - rank, DataType::U8, to));
            communicator.run(&[send(), send(), recv(first), recv(last)]).unwrap();
            allocations::count() - before
        });
        communicator.destroy().map(|()| laps).unwrap()
    });
    // The control plane may still be greeting in the second lap.
    assert!(laps.iter().all(|laps| laps[0] > 0 && laps.contains(&0)), "{laps:?}");
}

#[test]
fn a_disagreement_that_is_seen_at_once_fails_both_ranks() {
    let all = communicators::<2>(&platform(&[]));
    let errors: [_; 2] = on_threads(|rank| {
        for _ in 0..100 {
            let mut data = [rank as u8 + 1];
            all[rank].run(&sum(&mut data)).unwrap();
            assert_eq!(data, [3]);
        }
        all[rank].run(&sum(&mut [0; 2][rank..])).unwrap_err()
    });
    for (rank, error) in errors.iter().enumerate() {
        assert_eq!((error.kind(), error.rank()), (ErrorKind::InvalidUsage, Some(rank)));
        assert!(error.cause().contains("rank 0 called all-reduce #101 (count 2, uint8, sum), and rank 1"), "{error}");
        assert_eq!(all[rank].status().unwrap_err().cause(), error.cause());
    }
}

#[test]
fn a_call_that_never_waits_leaves_its_rank_ready_for_the_next_and_still_heeds_the_flag() {
    let [alone] = communicators(&platform(&[("NCCL_BUFFSIZE", "512")]));
    let (input, spec) = (vec![7; 100_000], |count| Spec::new(Collective::AllReduce, count, DataType::U8));
    for count in [1, 1, input.len(), 1] {
        let mut output = vec![0; count];
        alone.run(&[Operation::collective(spec(count), Buffers::separate(&input, &mut output))]).unwrap();
        assert_eq!(output, input[..count]);
    }
    alone.abort_flag().raise();
    assert_eq!(alone.run(&sum(&mut [0])).unwrap_err().to_string(), "rank 0: all-reduce: the communicator was aborted");
}
