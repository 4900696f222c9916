//! What a shrink does with the work that is under way.

use ringlab_comm::{Operation, Progress};
use rstest::rstest;

use super::{communicators, on_threads, platform, sum};

#[rstest]
fn it_ends_work_that_waits_for_a_lost_rank_if_it_is_told_to(#[values(true, false)] is_in_the_background: bool) {
    let platform = platform(&[("RINGLAB_TIMEOUT", "3")]);
    let [parent, _absent] = communicators(&platform);
    let shrink = || {
        let child = parent.shrink(&platform, &[1], true)?;
        child.run(&sum(&mut [1])).map(|()| assert_eq!(child.identity(), Some((0, 1))))
    };
    let [waited, shrunk] = if is_in_the_background {
        parent.submit(vec![Operation::barrier()]);
        let shrunk = shrink();
        [parent.wait(), shrunk]
    } else {
        // A shrink that comes before the call finds no work to end.
        let until_it_ends =
            || (0..1000).try_for_each(|_| if parent.abort_flag().is_raised() { Ok(()) } else { shrink() });
        on_threads(|thread| if thread == 0 { parent.run(&[Operation::barrier()]) } else { until_it_ends() })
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
