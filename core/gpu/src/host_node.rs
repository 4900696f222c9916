//! The node of a graph at which each replay hands its call to the host, and the C functions that a runtime gives it.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

/// How often a blocked host function looks whether it may return.
const POLL_INTERVAL: Duration = Duration::from_micros(20);

/// The host's side of a captured call. The runtime calls it, and drops it, on a thread that may not call the runtime.
pub trait HostNode: Send + Sync {
    /// Is called each time that a replay reaches the node. It does not block.
    fn begin(&self);
    /// Whether the replay that last began may go on.
    fn is_done(&self) -> bool;
}

/// A `CUhostFn` or `hipHostFn_t`.
pub type HostFunction = Option<unsafe extern "C" fn(*mut c_void)>;

/// A node as the argument of the functions below. [`release`] ends it.
pub fn into_raw(node: Arc<dyn HostNode>) -> *mut c_void {
    Box::into_raw(Box::new(node)).cast()
}

/// The node that an argument stands for.
///
/// # Safety
/// `raw` comes from [`into_raw`] and has not been released.
pub unsafe fn from_raw(raw: *mut c_void) -> Arc<dyn HostNode> {
    // SAFETY: the caller vouches for the pointer.
    unsafe { &*raw.cast::<Arc<dyn HostNode>>() }.clone()
}

/// Begins a replay and returns, for a graph that then waits on a word.
///
/// # Safety
/// As for [`from_raw`].
pub unsafe extern "C" fn begin(raw: *mut c_void) {
    // SAFETY: the contracts are the same.
    unsafe { from_raw(raw) }.begin();
}

/// Begins a replay and blocks until it may go on, for a graph that cannot wait on a word.
///
/// # Safety
/// As for [`from_raw`].
pub unsafe extern "C" fn begin_and_wait(raw: *mut c_void) {
    // SAFETY: the contracts are the same.
    let node = unsafe { from_raw(raw) };
    node.begin();
    while !node.is_done() {
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// The destructor of the graph's user object.
///
/// # Safety
/// As for [`from_raw`], and nothing uses `raw` afterwards.
pub unsafe extern "C" fn release(raw: *mut c_void) {
    // SAFETY: the caller gives the pointer up.
    drop(unsafe { Box::from_raw(raw.cast::<Arc<dyn HostNode>>()) });
}
