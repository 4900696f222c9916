//! Growing a communicator, and what else may follow a revoke.

use ringlab_comm::{Buffers, Collective, Communicator, DataType, ErrorKind, Operation, Spec};
use rstest::rstest;

use super::{communicators, platform, sum};

fn expect_a_right_sum(all: &[&Communicator]) {
    let mut data = vec![[1]; all.len()];
    let operations: Vec<_> = data.iter_mut().map(|data| sum(data)).collect();
    Communicator::run_together(&all.iter().zip(&operations).map(|(&it, its)| (it, &its[..])).collect::<Vec<_>>())
        .unwrap();
    drop(operations);
    assert_eq!(data, vec![[all.len() as u8]; all.len()]);
}

#[rstest]
fn the_old_ranks_keep_their_numbers(#[values(false, true)] is_revoked: bool) {
    let platform = platform(&[]);
    let old: [_; 2] = communicators(&platform);
    old.iter().filter(|_| is_revoked).for_each(|communicator| communicator.revoke().unwrap());
    let id = old[1].grow_id().unwrap();
    let grown = [0, 1].map(|rank| old[rank].start_grow(&platform, 3, (rank == 1).then_some(id), is_revoked).unwrap());
    let joiner = Communicator::init(&platform, &id, 2, 3).unwrap();
    let grown: Vec<_> = grown.into_iter().zip(&old).map(|(new, old)| new.when_made_by(old).unwrap()).collect();
    assert_eq!((grown[0].identity(), grown[1].identity()), (Some((0, 3)), Some((1, 3))));
    expect_a_right_sum(&[&grown[0], &grown[1], &joiner]);
    assert_eq!(joiner.lsa_size(), Some(3));
}

#[rstest]
#[case::no_id([3, 3], [false, false], "no rank has given the id from ncclCommGetUniqueId")]
#[case::two_sizes([3, 4], [true, false], "rank 0 and rank 1 disagree about the new size of a grow")]
#[case::two_ids([3, 3], [true, true], "rank 0 and rank 1 disagree about the id of a grow")]
fn ranks_that_do_not_agree_all_say_so(#[case] sizes: [usize; 2], #[case] has_id: [bool; 2], #[case] cause: &str) {
    let platform = platform(&[("RINGLAB_TIMEOUT", "2")]);
    let old: [_; 2] = communicators(&platform);
    assert_eq!(old[0].start_grow(&platform, 2, None, false).err().unwrap().kind(), ErrorKind::InvalidArgument);
    let id = |rank: usize| has_id[rank].then(|| old[rank].grow_id().unwrap());
    let grown = [0, 1].map(|rank| old[rank].start_grow(&platform, sizes[rank], id(rank), false).unwrap());
    for (new, old) in grown.into_iter().zip(&old) {
        assert_eq!(new.when_made_by(old).err().unwrap().cause(), cause);
    }
}

#[test]
fn a_revoked_communicator_splits() {
    let platform = platform(&[]);
    let old: [_; 3] = communicators(&platform);
    old.iter().for_each(|communicator| communicator.revoke().unwrap());
    let made = [Some(0), None, Some(0)].into_iter().zip(&old);
    let made: Vec<_> = made.map(|(color, old)| old.start_split_revoked(&platform, color, 0).unwrap()).collect();
    let made: Vec<_> = made.into_iter().flatten().inspect(|child| child.wait().unwrap()).collect();
    assert_eq!(made[1].identity(), Some((1, 2)));
    expect_a_right_sum(&[&made[0], &made[1]]);
}

#[rstest]
fn a_bias_that_was_read_first_is_added_after_the_sum(#[values(false, true)] waits: bool) {
    let [communicator] = communicators(&platform(&[]));
    let (spec, data) = (Spec::new(Collective::AllReduce, 1, DataType::U8), ringlab_testkit::keep(Box::new([5_u8])));
    let output = data.as_mut_ptr();
    // SAFETY: the buffer is never freed, and is read after the work has ended.
    unsafe {
        let bias = communicator.read_bias(spec, output, output, 0).unwrap();
        communicator.submit(vec![Operation::collective(spec, Buffers::raw(output, output))]);
        communicator.add_bias(bias, waits).unwrap();
        communicator.wait().unwrap();
        assert_eq!(*output, 10);
    }
}
