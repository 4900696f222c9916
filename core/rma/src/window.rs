//! The windows that a rank knows of.

use std::any::Any;
use std::collections::BTreeMap;

use ringlab_base::Result;
use ringlab_gpu::DeviceAddress;
use serde::{Deserialize, Serialize};

use crate::memory::update_on_host;
use crate::{Atomic, Target, Update, View, invalid};

/// A rank tells the peers that map its windows which ones it has deregistered, in this many words at the end of its part of
/// [`WindowId::SIGNALS`]. A window's number picks a word, which then holds that number.
const DEREGISTERED_WORDS: usize = 512;
pub(crate) const DEREGISTERED_BYTES: usize = DEREGISTERED_WORDS * size_of::<u64>();

/// A window's number. Windows are registered collectively, so it is the same on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WindowId(pub u32);

impl WindowId {
    /// The first window, which holds the counters of NCCL's signals.
    pub const SIGNALS: Self = Self(0);
}

/// Some memory of every rank.
pub struct Window {
    /// The size of each rank's part.
    pub sizes: Vec<usize>,
    /// Where this process reaches each rank's part, if it does. It always reaches the rank's own.
    pub views: Vec<Option<View>>,
    /// What keeps the views valid.
    pub owners: Vec<Box<dyn Any + Send + Sync>>,
}

pub(crate) struct Windows {
    rank: usize,
    live: BTreeMap<WindowId, Window>,
    registered: u32,
}

impl Windows {
    pub(crate) fn new(rank: usize) -> Self {
        Self { rank, live: BTreeMap::new(), registered: 0 }
    }

    pub(crate) fn add(&mut self, window: Window) -> WindowId {
        let id = WindowId(self.registered);
        self.registered += 1;
        self.live.insert(id, window);
        id
    }

    pub(crate) fn remove(&mut self, id: WindowId) -> Option<Window> {
        self.update_deregistered(self.rank, id, Update::Set(id.0.into()));
        self.live.remove(&id)
    }

    /// Gives what a rank's word for a window held, if this process reaches it.
    #[inline]
    fn update_deregistered(&self, rank: usize, id: WindowId, update: Update) -> Option<u64> {
        let signals = self.live.get(&WindowId::SIGNALS)?;
        let words = (*signals.views.get(rank)?)?.plus(signals.sizes[rank] - DEREGISTERED_BYTES);
        let word = words.plus(id.0 as usize % DEREGISTERED_WORDS * size_of::<u64>());
        // SAFETY: the word lies in the signals' window, which is live, in host memory, and of `Options::signal_bytes`.
        Some(unsafe { update_on_host(word, Atomic { update, ..Atomic::LOAD }) })
    }

    /// Refuses a range that is not within its rank's part. Gives its place in this process, if it has one.
    #[inline]
    pub(crate) fn view(&self, Target { rank, window: id, offset }: Target, bytes: usize) -> Result<Option<View>> {
        let window = self.live.get(&id).ok_or_else(|| invalid("the window has been deregistered"))?;
        if id != WindowId::SIGNALS && self.update_deregistered(rank, id, Update::None) == Some(id.0.into()) {
            return Err(invalid(format_args!("rank {rank} has deregistered the window")));
        }
        let Some(&size) = window.sizes.get(rank) else {
            return Err(invalid(format_args!("rank {rank} does not exist among {} ranks", window.sizes.len())));
        };
        if offset.checked_add(bytes).is_none_or(|end| end > size) {
            let range = format_args!("{bytes} bytes at offset {offset}");
            return Err(invalid(format_args!("{range} pass the end of rank {rank}'s window, which has {size}")));
        }
        Ok(window.views[rank].map(|view| view.plus(offset)))
    }

    /// As [`Self::view`], for an aligned word.
    #[inline]
    pub(crate) fn word(&self, at: Target, bytes: usize) -> Result<Option<View>> {
        let view = self.view(at, bytes)?;
        let is_aligned =
            at.offset.is_multiple_of(bytes) && view.is_none_or(|it| it.address.0.is_multiple_of(bytes as u64));
        is_aligned.then_some(view).ok_or_else(|| invalid(format_args!("the word is not aligned to {bytes} bytes")))
    }

    /// The place of an address in this rank's own part of a window, if it lies in one.
    #[inline]
    pub(crate) fn locate(&self, address: DeviceAddress) -> Option<(Target, View)> {
        self.live.iter().find_map(|(&id, window)| {
            let own = window.views[self.rank]?;
            let offset = address.0.wrapping_sub(own.address.0) as usize;
            (offset < window.sizes[self.rank])
                .then(|| (Target { rank: self.rank, window: id, offset }, own.plus(offset)))
        })
    }
}
