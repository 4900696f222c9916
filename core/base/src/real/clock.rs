//! A clock that stands still while the process does.
//!
//! Time under Ctrl-Z, a debugger or a frozen control group must not count towards a time-out, and no signal announces
//! all of those. But code that waits for a deadline reads the clock often, so a long gap between two readings is either
//! time in which the process was stopped, or time that no wait is measuring. Only the start of such a gap counts.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, UNIX_EPOCH};

use crate::os::{CLOCK_GAP_MAX, Clock};

/// Gaps are measured in ticks this long, so that the clock's state fits one word and needs no lock.
const TICK_NANOS: u64 = 1 << 25;

pub(super) struct RunningTime {
    origin: Instant,
    /// The tick of the last reading in the upper half, and the ticks that have not counted in the lower.
    state: AtomicU64,
}

impl RunningTime {
    pub(super) fn new() -> Self {
        Self { origin: Instant::now(), state: AtomicU64::new(0) }
    }
}

impl Clock for RunningTime {
    fn now(&self) -> Duration {
        const GAP_TICKS_MAX: u32 = (CLOCK_GAP_MAX.as_nanos() as u64).div_ceil(TICK_NANOS) as u32;
        loop {
            let state = self.state.load(Ordering::Acquire);
            let real = self.origin.elapsed().as_nanos() as u64;
            let tick = (real / TICK_NANOS) as u32;
            let gap = tick.wrapping_sub((state >> 32) as u32);
            let skipped = (state as u32).saturating_add(gap.saturating_sub(GAP_TICKS_MAX));
            let next = u64::from(tick) << 32 | u64::from(skipped);
            // Most calls only load the state, so ranks that are threads do not fight over the cache line.
            if gap == 0 || self.state.compare_exchange(state, next, Ordering::AcqRel, Ordering::Acquire).is_ok() {
                return Duration::from_nanos(real - u64::from(skipped) * TICK_NANOS);
            }
        }
    }

    fn wake_at(&self, _time: Duration) {}

    fn time_of_day(&self) -> Duration {
        UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}
