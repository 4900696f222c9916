//! The thread that reports a call which does not return. A process has one, so each test needs a process of its own.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ringlab_net::seam::{InitConfig, Provider};

use super::stub::{cause, is_alone, load, log, on, process, start_in};

const TICK: Duration = Duration::from_millis(50);

#[test]
fn a_call_that_outlasts_the_time_out_is_reported_once_and_idle_time_never() {
    if !is_alone() {
        return;
    }
    let os = process();
    let (net, watched) = (start_in(os.set_variable("RINGLAB_TIMEOUT", "0.1"), 12, &[]), os.clone());
    let report =
        "ERROR the net plugin's getProperties has not returned, after RINGLAB_TIMEOUT=0.1 s; it holds up this rank";
    let reports = move || log(&watched).iter().filter(|line| *line == report).count();
    let reports_so_far = reports.clone();
    for _ in 0..3 {
        net.devices().unwrap();
    }
    on("getProperties", move |_| {
        let (start, before) = (Instant::now(), reports_so_far());
        while reports_so_far() == before && start.elapsed() < 100 * TICK {
            thread::sleep(TICK / 10);
        }
        // A tick may have been nearly over when the call began.
        let was_due = start.elapsed() >= TICK && reports_so_far() == before + 1;
        thread::sleep(2 * TICK);
        i32::from(!was_due)
    });
    for _ in 0..2 {
        net.properties(0).unwrap();
    }
    thread::sleep(4 * TICK);
    assert_eq!(reports(), 2);
}

#[test]
fn sessions_share_the_thread_which_ends_with_the_last() {
    if !is_alone() {
        return;
    }
    let [good, bad] = [process(), process()];
    bad.set_variable("RINGLAB_TIMEOUT", "never");
    let start_bad = || load(&bad, 12, &[]).init(&bad.context(), &InitConfig::default());
    let holders = || Arc::strong_count(&good.os().environment);
    let before = holders();
    let first = start_in(&good, 12, &[]);
    let second = start_bad().unwrap();
    drop(first);
    assert!(holders() > before, "the thread keeps the first session's log");
    drop(second);
    assert_eq!(holders(), before);
    // A thread that nobody waits for may still end in time, but not every time.
    for _ in 0..40 {
        drop(start_in(&good, 12, &[]));
        assert_eq!(holders(), before);
    }
    assert_eq!(cause(start_bad()), "RINGLAB_TIMEOUT=never: it must be a number of seconds above 0");
}
