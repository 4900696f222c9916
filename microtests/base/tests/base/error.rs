//! The error type, and how a task talks to its driver.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use ringlab_base::{Error, ErrorKind, task};

#[test]
fn kinds_have_the_codes_of_nccl_results() {
    use ErrorKind::*;
    let kinds = [None, Some(Device), Some(System), Some(Internal), Some(InvalidArgument), Some(InvalidUsage)];
    let kinds = kinds.into_iter().chain([Some(Remote), None, Some(Timeout), None]);
    assert_eq!((0..10).map(ErrorKind::from_code).collect::<Vec<_>>(), kinds.collect::<Vec<_>>());
    assert_eq!(ErrorKind::ALL.map(ErrorKind::code), [1, 2, 3, 4, 5, 6, 8]);
}

#[test]
fn a_new_error_has_only_its_cause_and_its_place() {
    let (error, line) = (Error::system("opening a door", "it is locked"), line!());
    assert_eq!((error.kind(), error.rank(), error.peer(), error.operation()), (ErrorKind::System, None, None, None));
    assert_eq!(error.to_string(), "opening a door: it is locked");
    assert_eq!((error.location().file(), error.location().line()), (file!(), line));
}

#[test]
fn the_layer_closest_to_the_cause_wins() {
    let inner = Error::new(ErrorKind::Remote, "rank 3 died").on_rank(2).with_peer(3).during("send");
    let error = inner.on_rank(7).with_peer(8).during("group");
    assert_eq!((error.rank(), error.peer(), error.operation()), (Some(2), Some(3), Some("send")));
    assert_eq!(error.cause(), "rank 3 died");
    assert_eq!(error.to_string(), "rank 2: send: rank 3 died");
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// How many polls a future takes, and how often it wakes its waker.
fn polls_and_wakes(future: impl Future<Output = ()>) -> (Option<usize>, usize) {
    let (wakes, mut future) = (Arc::new(Wakes::default()), pin!(future));
    let waker = Waker::from(wakes.clone());
    let polls = (1..9).find(|_| future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready());
    (polls, wakes.0.load(Ordering::Relaxed))
}

#[test]
fn a_pause_is_quiet_and_a_move_does_not_pause() {
    assert_eq!(polls_and_wakes(task::pause()), (Some(2), 0));
    assert_eq!(polls_and_wakes(task::moved()), (Some(1), 1));
}

#[test]
fn blame_is_data_and_changes_no_words() {
    use ringlab_base::{Blame, Reason};
    let error = Error::new(ErrorKind::Remote, "gone").with_blame(Blame::new(Reason::Died, [3])).adding("for good");
    assert_eq!(error.blame().map(|blame| (blame.reason, &blame.ranks[..])), Some((Reason::Died, &[3][..])));
    assert!(error.cause().starts_with("gone") && error.cause().ends_with("for good"));
    let timeouts: Vec<_> = Reason::ALL.into_iter().filter(|reason| reason.is_timeout()).collect();
    assert_eq!(timeouts, [Reason::Frozen, Reason::Absent, Reason::Deadlock, Reason::Stalled]);
    assert_eq!(Error::inherited().kind(), ErrorKind::InvalidUsage);
}

#[test]
fn memory_that_cannot_be_had_is_a_system_error() {
    use ringlab_base::bytes::{reserve, zeros};
    assert_eq!(zeros(3, "a test").unwrap(), [0; 3]);
    assert_eq!(zeros(usize::MAX, "a test").unwrap_err().kind(), ErrorKind::System);
    assert!(reserve(&mut Vec::<u64>::new(), 1 << 62, "a list").unwrap_err().cause().contains("a list"));
}
