//! Counts a communicator's operations, so that the launcher finds those that the other ranks never matched.
//!
//! A small send ends without its receive, and a process may exit before its stream has run a collective. Neither gives an error.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Once, OnceLock};

use ringlab_findings::Notice;

use crate::process::{Process, checks};
use crate::thread::AtomicLabel;
use crate::watched::Watched;
use crate::{Place, Transfer};

/// Only one thread at a time may use a communicator, so plain loads and stores do.
#[derive(Default)]
pub(crate) struct Totals {
    /// For each peer, the receives from it and the sends to it.
    transfers: OnceLock<Box<[[AtomicU64; 2]]>>,
    last_send: AtomicLabel,
    /// Whether the counts may differ between ranks in a right program, as after an error or with a graph.
    is_void: AtomicBool,
}

impl Watched {
    /// Counts a send or a receive that matches by its order.
    #[inline]
    pub fn count_in_totals(&self, place: Place, Transfer { peer, is_send }: Transfer) {
        let Some(identity) = self.identity() else { return self.void_totals() };
        let all = self.totals.transfers.get_or_init(|| identity.job_ranks.iter().map(|_| Default::default()).collect());
        all.get(peer)
            .map(|counts| &counts[usize::from(is_send)])
            .inspect(|count| count.store(count.load(Relaxed) + 1, Relaxed));
        if is_send {
            self.totals.last_send.set(place.label());
        }
    }

    /// Keeps the communicator's counts from being compared.
    pub fn void_totals(&self) {
        self.totals.is_void.store(true, Relaxed);
    }

    /// Gives the launcher the counts, once.
    pub(crate) fn send_totals(&self) {
        let is_due = self.process.has_launcher && checks() && !self.totals.is_void.swap(true, Relaxed);
        let Some(identity) = self.identity().filter(|_| is_due) else { return };
        let counts = identity.job_ranks.iter().zip(self.totals.transfers.get().into_iter().flatten());
        let transfers = counts.map(|(&peer, counts)| (peer, counts.each_ref().map(|count| count.load(Relaxed))));
        // Finding a line can take long, and a collective that blocked has been matched.
        let (last, last_send) = (self.last.place(), self.totals.last_send.place());
        let may_be_pending =
            !self.has_ended() && last.site.0 != 0 && (last.turn != 0 || self.has_used_gpu.load(Relaxed));
        Notice::Totals(ringlab_findings::Totals {
            comm: identity.number,
            rank: identity.job_rank(),
            collectives: self.collectives(),
            transfers: transfers.filter(|(_, counts)| *counts != [0, 0]).collect(),
            last: may_be_pending.then(|| self.describe(last)),
            last_send: (last_send.site.0 != 0).then(|| self.describe(last_send)),
        })
        .send();
    }
}

/// Has what the process leaves unfinished reported when it exits.
pub(crate) fn report_at_exit() {
    extern "C" fn report() {
        let process = Process::get();
        process.threads.lock().clone().iter().for_each(|thread| thread.report_open_group());
        process.live_comms().iter().for_each(|comm| comm.send_totals());
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the C library also runs the function before this library is unloaded.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(report) });
}
