//! A clock for real threads, on which a test need not sit out a time-out.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringlab_base::os::{Clock, Os};

/// The real clock, and all the time that was skipped.
pub(crate) struct Skipping(Arc<dyn Clock>, Mutex<Duration>);

impl Skipping {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(Os::real().clock, Mutex::default()))
    }

    /// It first gives the ranks' threads a moment to see the time as it is.
    pub(crate) fn skip(&self, span: Duration) {
        std::thread::sleep(Duration::from_millis(20));
        *self.1.lock().unwrap() += span;
    }
}

impl Clock for Skipping {
    fn now(&self) -> Duration {
        self.0.now() + *self.1.lock().unwrap()
    }

    fn wake_at(&self, _: Duration) {}
}
