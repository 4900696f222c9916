//! Waiting for a moment without blocking.

use std::time::Duration;

use ringlab_base::{Context, task};

/// Whether it is `time` yet. If not, the driver is asked to come back then.
pub fn has_come(context: &Context, time: Duration) -> bool {
    let clock = &context.os().clock;
    let come = clock.now() >= time;
    if !come {
        clock.wake_at(time);
    }
    come
}

/// The moment that lies `span` ahead.
pub fn after(context: &Context, span: Duration) -> Duration {
    context.os().clock.now() + span
}

/// Returns to the driver, and tells it whether anything moved.
pub async fn rest(moved: bool) {
    if moved {
        task::moved().await;
    }
    task::pause().await;
}
