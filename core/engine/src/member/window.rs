//! Serving a program's own kernels: setting up their window, and carrying their barriers' signals.

use std::sync::atomic::{AtomicBool, Ordering};

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_control::deadline::rest;
use ringlab_control::{PeerInfo, PeerMessage, Wait};
use ringlab_gpu::library::{BarrierSignals, Needs, Window};
use ringlab_gpu::{DeviceIndex, Gpu, IpcHandle, Key};
use serde::{Deserialize, Serialize};

use super::metadata::Topic;
use super::{Member, derived};
use crate::BoxFuture;
use crate::executor::Phase;
use crate::operation::Label;
use crate::operation::Operation;

const NAME: &str = "a kernel's barrier";

/// What a rank needs of a window, and how its own part of one is reached.
#[derive(Serialize, Deserialize)]
struct WindowInfo {
    needs: [usize; 3],
    name: u128,
    handle: Option<Vec<u8>>,
}

/// The largest size that divides the ranks into runs which each share memory. It is the same on every rank.
pub(super) fn lsa_size(infos: &[PeerInfo]) -> usize {
    let is_one_host = |run: &[PeerInfo]| run.iter().all(|it| it.shares_memory && it.host == run[0].host);
    let fits = |size: &usize| infos.len().is_multiple_of(*size) && infos.chunks(*size).all(is_one_host);
    (2..=infos.iter().take_while(|it| it.host == infos[0].host).count()).rev().find(fits).unwrap_or(1)
}

impl Member {
    /// The size of NCCL's LSA teams: the runs of ranks that reach each other's windows.
    pub(crate) fn lsa_size(&self) -> usize {
        derived(&self.control.peers).1
    }

    /// Makes the window of a device communicator. Every rank calls it.
    pub fn open_window(&mut self, needs: Needs) -> BoxFuture<'_, Result<Window>> {
        Box::pin(async move {
            let opened = self.try_open_window(needs).await;
            opened.map_err(|error| {
                let error = self.control.fail(error);
                self.report("making a device communicator", error)
            })
        })
    }

    /// Carries signals both ways, and watches the peers that kernels wait for, until `is_closing` or a failure.
    pub fn carry_signals<'a>(
        &'a mut self,
        signals: &'a BarrierSignals,
        is_closing: &'a AtomicBool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut told: Vec<Vec<u64>> =
                (0..self.ranks()).map(|peer| signals.signals_for(peer).map(|_| 0).collect()).collect();
            let (mut progress, mut stalled_since) = (0, None);
            loop {
                // Read first, so that the last signals still leave.
                let is_last = is_closing.load(Ordering::Acquire);
                let mut moved = self.control.service();
                self.waits.clear();
                for (peer, told) in told.iter_mut().enumerate() {
                    moved |= self.exchange_signals(signals, peer, told);
                    self.waits.extend(signals.awaits(peer).then_some(Wait { peer, may_lag: true }));
                }
                self.control.set_in_call(!self.waits.is_empty());
                if std::mem::replace(&mut progress, signals.progress()) == progress && !self.waits.is_empty() {
                    moved |= self.supervise(&mut stalled_since, Some(NAME), (Label::default(), Phase::Stream));
                } else {
                    stalled_since = None;
                }
                let state = self.check();
                if is_last || state.is_err() {
                    self.control.set_in_call(false);
                    return state.map_err(|error| self.report(NAME, error));
                }
                rest(moved).await;
            }
        })
    }

    /// Hands a peer's counts to the kernels, and sends it this rank's if they differ from those in `told`. Says whether they did.
    fn exchange_signals(&mut self, signals: &BarrierSignals, peer: usize, told: &mut Vec<u64>) -> bool {
        let is_counts = |message: &_| matches!(message, PeerMessage::BarrierCounts(_));
        while let Some(PeerMessage::BarrierCounts(counts)) = self.control.take(peer, &is_counts) {
            signals.deliver(peer, &counts);
        }
        let has_news = !signals.signals_for(peer).eq(told.iter().copied());
        if has_news {
            *told = signals.signals_for(peer).collect();
            self.control.post(peer, PeerMessage::BarrierCounts(told.clone()));
        }
        has_news
    }

    async fn try_open_window(&mut self, needs: Needs) -> Result<Window> {
        let (seams, rank, ranks) = (self.seams.clone(), self.rank(), self.ranks());
        let (resources, local_ranks) = (seams.gpu_resources.clone(), self.lsa_size());
        let index = DeviceIndex(seams.device().unwrap_or_default());
        let gpu = Gpu::new(seams.context(), seams.gpu_runtime()?, index)?.deferring_to(&resources);
        let mut window = Window::new(&gpu, needs, [rank, ranks, local_ranks]).await?;

        let Key { name, handle } = window.expose(&resources)?;
        let asked = [needs.window_bytes, needs.local_barriers, needs.network_barriers];
        let own = WindowInfo { needs: asked, name, handle: handle.map(|handle| handle.0.into()) };
        let key = |(peer, WindowInfo { needs, name, handle })| match needs == asked {
            true => Ok(Key { name, handle: handle.and_then(|handle| handle.try_into().ok()).map(IpcHandle) }),
            false => {
                Err(Error::new(ErrorKind::InvalidUsage, format_args!("rank {rank} and rank {peer} have other needs")))
            }
        };
        let all = self.all_gather_metadata(Topic::Window, &own).await?;
        let keys = all.into_iter().enumerate().map(key).collect::<Result<Vec<_>>>()?;
        window.join(&resources, &keys[rank - rank % local_ranks..][..local_ranks]).await?;
        // Nobody may free a window that another has yet to map.
        self.run_unreported(&[Operation::barrier()]).await.map(|()| window)
    }
}
