//! Values that live as long as the process, and that a leak checker does not report.

use std::sync::Mutex;

static KEPT: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// As [`Box::leak`], but the value stays reachable, so `scripts/sanitize` reports only the leaks that nobody meant.
pub fn keep<T: ?Sized>(value: Box<T>) -> &'static mut T {
    let kept = Box::leak(value);
    KEPT.lock().expect("nothing panics under this lock").push(std::ptr::from_mut(kept).addr());
    kept
}
