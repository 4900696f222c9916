//! Serving a program's own kernels: setting up their window, and carrying their barriers' signals.

use std::sync::atomic::{AtomicBool, Ordering};

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_gpu::library::{Board, Needs, Window};
use ringlab_gpu::{DeviceIndex, Gpu, IpcHandle, Key};
use ringlab_reduce::DataType;
use ringlab_schedule::Collective;
use serde::{Deserialize, Serialize};

use crate::connections::Channel;
use crate::control::{Offer, Wait};
use crate::deadline::rest;
use crate::member::Member;
use crate::operation::{Buffers, Operation, Spec};
use crate::roster::Roster;

/// Enough for an [`Introduction`].
const INTRODUCTION_BYTES: usize = 128;
const NAME: &str = "a kernel's barrier";

#[derive(Serialize, Deserialize)]
struct Introduction {
    needs: [usize; 3],
    name: u128,
    handle: Option<Vec<u8>>,
}

/// The largest size that divides the ranks into runs which each share memory. It is the same on every rank.
fn local_ranks(roster: &Roster) -> usize {
    let cards = &roster.cards;
    let is_one_host = |run: &[crate::roster::Card]| run.iter().all(|it| it.shares_memory && it.host == run[0].host);
    let fits = |size: &usize| cards.len().is_multiple_of(*size) && cards.chunks(*size).all(is_one_host);
    (2..=cards.len()).rev().find(fits).unwrap_or(1)
}

impl Member {
    /// Makes the window of a device communicator. Every rank calls it.
    pub(crate) async fn open_window(&mut self, needs: Needs) -> Result<Window> {
        let opened = self.try_open_window(needs).await;
        opened.map_err(|error| {
            let error = self.control.fail(error);
            self.report("making a device communicator", error)
        })
    }

    /// Carries signals both ways, and watches the peers that kernels wait for, until `is_closing` or a failure.
    pub(crate) async fn carry_signals(&mut self, board: &Board, is_closing: &AtomicBool) -> Result<()> {
        let mut told: Vec<Vec<u64>> =
            (0..self.ranks()).map(|peer| board.signals_for(peer).map(|_| 0).collect()).collect();
        let (mut progress, mut stalled_since) = (0, None);
        loop {
            // Read first, so that the last signals still leave.
            let is_last = is_closing.load(Ordering::Acquire);
            let mut moved = self.control.service();
            self.waits.clear();
            for (peer, told) in told.iter_mut().enumerate() {
                moved |= self.exchange_signals(board, peer, told);
                self.waits.extend(board.awaits(peer).then_some(Wait { peer, may_lag: true }));
            }
            self.control.set_in_call(!self.waits.is_empty());
            if std::mem::replace(&mut progress, board.progress()) == progress && !self.waits.is_empty() {
                moved |= self.supervise(&mut stalled_since, Some(NAME));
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
    }

    /// Counts only grow, so a later message stands for all before it.
    fn exchange_signals(&mut self, board: &Board, peer: usize, told: &mut Vec<u64>) -> bool {
        if let Some(Offer::Handle(bytes)) = self.control.take_offer(peer, Channel::GpuSignals) {
            board.deliver(peer, &bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect::<Vec<_>>());
        }
        let has_news = !board.signals_for(peer).eq(told.iter().copied());
        if has_news {
            *told = board.signals_for(peer).collect();
            let bytes = told.iter().flat_map(|count| count.to_le_bytes()).collect();
            self.control.offer(peer, Channel::GpuSignals, Offer::Handle(bytes));
        }
        has_news
    }

    async fn try_open_window(&mut self, needs: Needs) -> Result<Window> {
        let (platform, rank, ranks) = (self.platform.clone(), self.rank(), self.ranks());
        let (commons, local_ranks) = (platform.gpu_commons(), local_ranks(&self.control.roster));
        let index = DeviceIndex(platform.device().unwrap_or_default());
        let gpu = Gpu::new(platform.context(), platform.gpu_runtime()?, index)?.deferring_to(&commons);
        let mut window = Window::new(&gpu, needs, [rank, ranks, local_ranks]).await?;

        let Key { name, handle } = window.expose(&commons)?;
        let asked = [needs.window_bytes, needs.local_barriers, needs.network_barriers];
        let (mut own, mut all) = ([0; INTRODUCTION_BYTES], vec![0; ranks * INTRODUCTION_BYTES]);
        let introduction = Introduction { needs: asked, name, handle: handle.map(|handle| handle.0.into()) };
        postcard::to_slice(&introduction, &mut own).expect("an introduction fits");
        let spec = Spec::new(Collective::AllGather, own.len(), DataType::U8);
        self.run_unreported(&[Operation::collective(spec, Buffers::separate(&own, &mut all))]).await?;

        let key = |(peer, bytes): (usize, &[u8])| match postcard::from_bytes(bytes) {
            Ok(Introduction { needs, name, handle }) if needs == asked => {
                Ok(Key { name, handle: handle.and_then(|handle| handle.try_into().ok()).map(IpcHandle) })
            }
            _ => Err(Error::new(ErrorKind::InvalidUsage, format_args!("rank {rank} and rank {peer} have other needs"))),
        };
        let keys = all.chunks(INTRODUCTION_BYTES).enumerate().map(key).collect::<Result<Vec<_>>>()?;
        window.join(&commons, &keys[rank - rank % local_ranks..][..local_ranks]).await?;
        // Nobody may free a window that another has yet to map.
        self.run_unreported(&[Operation::barrier()]).await.map(|()| window)
    }
}
