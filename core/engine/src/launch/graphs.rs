//! A launcher's part in graphs. Only the runtime knows that a graph has been launched, until its replay reaches the host.

use std::sync::{Arc, Weak};

use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_gpu::{LaunchOrder, Wake};

use super::Launcher;

impl Launcher {
    /// Sets how a replay has the driver poll [`Member::relay`](crate::Member::relay). A thread of the GPU runtime calls
    /// `wake`. A driver that never sleeps needs none.
    pub fn wake_replays_with(&self, wake: Wake) {
        self.wake.get_or_init(|| wake);
    }

    /// Whether a graph with calls of this communicator has been launched, and may not have ended.
    #[inline]
    pub fn has_replays(&self) -> bool {
        self.order().is_some_and(|order| !order.is_idle().unwrap_or(false))
    }

    /// Waits until the graphs that have been launched have made their calls, while the driver relays for them. Whatever
    /// uses the member without a stream must do this first, or it would overtake those calls.
    pub async fn await_replays(&self) -> Result<()> {
        while self.order().map_or(Ok(true), |order| order.is_idle()).map(|is_idle| !is_idle)? {
            self.abort.check()?;
            task::pause().await;
        }
        Ok(())
    }

    /// Refuses streams that are not all in one capture, or all in none. Ordering them would spread or break the capture.
    ///
    /// # Safety
    /// They are streams of the rank's GPU.
    pub(super) unsafe fn check_one_capture(&self, streams: &[usize]) -> Result<()> {
        let runtime = self.seams.gpu_runtime()?;
        // SAFETY: the caller vouches for the streams.
        let capture = |&raw: &usize| unsafe {
            runtime.is_capturing(self.stream(raw))?.then(|| runtime.capture_id(self.stream(raw))).transpose()
        };
        let captures = streams.iter().map(capture).collect::<Result<Vec<_>>>()?;
        let cause = "the streams that a group gives one communicator must all be in the same capture, or in none";
        let is_one = captures.iter().all(|capture| *capture == captures[0]);
        if is_one { Ok(()) } else { Err(Error::new(ErrorKind::InvalidUsage, cause)) }
    }

    #[inline]
    fn order(&self) -> Option<Arc<LaunchOrder>> {
        self.order.get().and_then(Weak::upgrade)
    }
}
