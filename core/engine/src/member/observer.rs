//! The seam through which a monitor sees what a rank waits for, and talks to the monitors of other ranks.

use std::sync::Arc;
use std::time::Duration;

use ringlab_control::Control;

use super::Member;
use crate::executor::Phase;
use crate::operation::Label;

/// Watches one communicator.
pub trait Observer: Send + Sync {
    /// Is called each time that the member has served its control plane, by the thread that polls the member. It must not block.
    fn observe(&self, member: &mut Member, activity: Activity);

    /// Hears that `peer` has destroyed its communicator without making a collective on GPU buffers, which needs nothing from it.
    /// Says whether it has told the user. The call then succeeds, and otherwise fails.
    fn report_unmatched(&self, _label: Label, _peer: usize) -> bool {
        false
    }
}

/// What a member is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It is between calls.
    Idle,
    /// It is in a call that moves data.
    Moving,
    /// It is in a call that has not moved since this time.
    Stalled {
        /// When the call last moved.
        since: Duration,
        /// The label of the operation that holds the call up.
        label: Label,
        /// Which part of the call that is.
        phase: Phase,
    },
}

/// How many operations a rank has started on one communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Started {
    /// The collectives, with those that a split makes.
    pub collectives: u32,
    /// Each peer that there has been a transfer with, the sends to it, and the receives from it.
    pub transfers: Vec<(usize, u32, u32)>,
}

impl Member {
    /// Gives the member an observer, and calls it for the first time.
    pub fn set_observer(&mut self, observer: Arc<dyn Observer>) {
        self.observer = Some(observer);
        self.service();
    }

    /// The member's control plane.
    pub fn control(&mut self) -> &mut Control {
        &mut self.control
    }

    /// The peers for which the last pass of the current call had to wait. A peer may come more than once.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        self.waits.iter().map(|wait| wait.peer)
    }

    /// How many operations have been started.
    pub fn started(&self) -> Started {
        let transfers = (0..self.ranks()).map(|peer| (peer, self.connections.transfers_started(peer)));
        let transfers = transfers.filter(|&(_, counts)| counts != (0, 0)).map(|(peer, (sent, got))| (peer, sent, got));
        Started { collectives: self.executor.sequence(), transfers: transfers.collect() }
    }

    /// Serves the control plane, shows the observer the result, and says whether there was any news.
    pub(super) fn serve(&mut self, activity: Activity) -> bool {
        let news = self.control.service();
        if let Some(observer) = self.observer.clone() {
            observer.observe(self, activity);
        }
        news
    }
}
