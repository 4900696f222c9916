//! The contract of the ROCTx seam.

use ringlab_roctx::Roctx;

/// Levels count from 0, and each pop gives the level of its push.
pub fn ranges_nest(roctx: &dyn Roctx) {
    assert_eq!([roctx.range_push(c"outer"), roctx.range_push(c""), roctx.range_pop()], [0, 1, 1]);
    assert_eq!([roctx.range_push(c"second"), roctx.range_pop(), roctx.range_pop()], [1, 1, 0]);
}

/// A range that is open on one thread does not show on another. `prepare` runs first on the new thread, and what it
/// gives is kept until the end.
pub fn each_thread_has_its_own_stack<T>(roctx: &dyn Roctx, prepare: impl FnOnce() -> T + Send) {
    assert_eq!(roctx.range_push(c"here"), 0);
    let there = || {
        let _prepared = prepare();
        [roctx.range_push(c"there"), roctx.range_pop()]
    };
    assert_eq!(std::thread::scope(|scope| scope.spawn(there).join()).ok(), Some([0, 0]));
    assert_eq!(roctx.range_pop(), 0);
}

/// Closing a range that is not open fails, and does no harm. A fake records it as a misuse too.
pub fn a_pop_without_a_push_fails(roctx: &dyn Roctx) {
    assert!(roctx.range_pop() < 0);
    assert_eq!([roctx.range_push(c"after"), roctx.range_pop()], [0, 0]);
}
