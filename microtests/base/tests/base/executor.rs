//! The deterministic executor.

use std::cell::Cell;
use std::future::pending;
use std::io::ErrorKind;
use std::time::Duration;

use ringlab_base::os::Address;
use ringlab_base::task::{moved, pause};
use ringlab_fake_base::{Executor, FakeOs, Stop, block_on, sleep};
use ringlab_fake_machine::Status;
use rstest::rstest;

#[test]
fn the_clock_jumps_to_the_end_of_a_sleep() {
    let process = crate::lab(0, &[]).spawn(0);
    let slept = block_on(&process, async {
        let start = process.now();
        sleep(&process, Duration::from_secs(600)).await;
        process.now() - start
    });
    assert_eq!(slept, Duration::from_secs(600));
}

#[test]
#[should_panic(expected = "the task of rank 0 never ended: Stalled")]
fn a_quiet_task_is_not_polled_again() {
    block_on(&crate::lab(0, &[]).spawn(0), pause());
}

#[test]
fn a_task_that_always_moves_is_spinning() {
    let lab = crate::lab(0, &[]);
    let (mut executor, process) = (Executor::new(&lab), lab.spawn(0));
    executor.spawn(&process, async {
        loop {
            moved().await;
            pause().await;
        }
    });
    assert_eq!(executor.run_until(|| lab.now() > Duration::from_millis(1)), Stop::Finished);
    assert_eq!(executor.run(), Stop::Spinning);
}

#[rstest]
#[case::while_mapped(true, Stop::Finished)]
#[case::not_afterwards(false, Stop::Stalled)]
fn a_move_runs_those_who_share_memory(#[case] keep: bool, #[case] expected: Stop) {
    let lab = crate::lab(0, &[]);
    let [writer, reader] = [0, 0].map(|node| FakeOs::new(&lab.spawn(node)).os());
    let mut listener = reader.sockets.listen(&Address::Local("name".into())).unwrap();
    let segment = writer.memory.create_segment(1).unwrap();
    writer.sockets.connect(&listener.address()).unwrap().send_with_segment(b"s", &*segment).unwrap();
    lab.advance(Duration::from_secs(1));
    let mut stream = listener.accept().unwrap();
    stream.recv(&mut [0]).unwrap();
    let theirs = reader.memory.map(&*stream.take_segment().unwrap()).unwrap();
    let _mappings = (writer.memory.map(&*segment).unwrap(), keep.then_some(theirs));

    let (flag, process) = (Cell::new(false), lab.process(0));
    let mut executor = Executor::new(&lab);
    executor.spawn(&process, async {
        sleep(&process, Duration::from_secs(1)).await;
        flag.set(true);
        moved().await;
    });
    executor.spawn(&lab.process(1), async {
        while !flag.get() {
            pause().await;
        }
    });
    assert_eq!(executor.run(), expected);
}

#[rstest]
#[case("getrandom=crash", None)]
#[case("getrandom=hang", Some(ErrorKind::AddrInUse))]
fn a_crash_drops_every_task_of_the_process_at_once(#[case] fault: &str, #[case] refusal: Option<ErrorKind>) {
    let (lab, address) = (crate::lab(0, &[fault]), Address::Local("name".into()));
    let [victim, other] = [0, 0].map(|node| FakeOs::new(&lab.spawn(node)).os());
    let mut executor = Executor::new(&lab);
    executor.spawn(&lab.process(0), async {
        let _listener = victim.sockets.listen(&address);
        pending::<()>().await;
    });
    executor.spawn(&lab.process(0), async { victim.entropy.fill(&mut [0]) });
    assert_eq!(executor.run(), Stop::Finished);
    assert_eq!(other.sockets.listen(&address).err().map(|error| error.kind()), refusal);
}

#[test]
fn a_process_that_is_stopped_from_outside_never_runs() {
    let lab = crate::lab(0, &[]);
    let (mut executor, process) = (Executor::new(&lab), lab.spawn(0));
    let output = executor.spawn(&process, async { 7 });
    executor.stop(&process, Status::Crashed);
    assert!(executor.is_finished());
    assert_eq!((executor.step(), output.take()), (None, None));
}

#[test]
fn a_waker_that_is_used_up_reports_motion_too() {
    #[allow(clippy::waker_clone_wake, reason = "the waker must be taken by value")]
    let ((), moved) = ringlab_base::task::Motion::default().watch(|context| context.waker().clone().wake());
    assert!(moved);
}
