//! What a shrink does with the work that is under way.

use ringlab_comm::{DataType, Operation, Progress};
use rstest::rstest;

use super::{communicators, on_threads, platform, sum};

#[rstest]
fn it_ends_work_that_waits_for_a_lost_rank_if_it_is_told_to(#[values(true, false)] is_in_the_background: bool) {
    let platform = platform(&[("RINGLAB_TIMEOUT", "3")]);
    let [parent, lost] = communicators(&platform);
    let shrink = || {
        let child = parent.shrink(&platform, &[1], true)?;
        child.run(&sum(&mut [1])).map(|()| assert_eq!(child.identity(), Some((0, 1))))
    };
    let [waited, shrunk] = if is_in_the_background {
        parent.submit(vec![Operation::barrier()]);
        let shrunk = shrink();
        [parent.wait(), shrunk]
    } else {
        // Once its send has arrived, the call is under way.
        on_threads(|thread| match thread {
            0 => parent.run(&[Operation::send(1, DataType::U8, &[0]), Operation::recv(1, DataType::U8, &mut [0])]),
            _ => lost.run(&[Operation::recv(0, DataType::U8, &mut [0])]).and_then(|()| shrink()),
        })
    };
    shrunk.unwrap();
    assert_eq!(waited.unwrap_err().cause(), "the communicator was aborted");
}

#[rstest]
#[case::nothing_to_end(true, 0)]
#[case::told_to_wait(false, 1)]
fn it_leaves_the_parent_working_otherwise(#[case] ends_work: bool, #[case] calls: usize) {
    let platform = platform(&[]);
    let [parent, late] = communicators(&platform);
    (0..calls).for_each(|_| parent.submit(vec![Operation::barrier()]));
    let results: [_; 2] = on_threads(|thread| {
        if thread == 0 {
            return parent.shrink(&platform, &[1], ends_work).map(drop);
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
        (0..calls).try_for_each(|_| late.run(&[Operation::barrier()]))
    });
    assert!(results.iter().all(Result::is_ok) && !parent.abort_flag().is_raised(), "{results:?}");
    assert_eq!(parent.status().unwrap(), Progress::Idle);
}
