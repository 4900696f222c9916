//! Operations that need neither a lane nor a message, as the memory is mapped.

use ringlab_gpu::DeviceAddress;

use super::Endpoint;
use crate::memory::{copy_on_host, update_on_host};
use crate::{Atomic, Completion, Op, Target, View};

impl Endpoint {
    /// Runs an operation at once if only host memory is concerned and nothing must come first, and gives what it has
    /// fetched. Otherwise it does nothing. The operation need not have been checked.
    ///
    /// # Safety
    /// The local buffer is valid.
    #[inline]
    pub unsafe fn run_now(&mut self, op: &Op) -> Option<u64> {
        if self.checks.is_some() || !self.is_idle() {
            return None;
        }
        let plain = self.without_signals(op);
        // SAFETY: the caller vouches for the local buffer, and the views have been checked against their windows.
        let fetched = unsafe {
            match *plain.as_ref().unwrap_or(op) {
                Op::Put { to, from, bytes, .. } if bytes > 0 => {
                    copy_on_host(self.mapped_on_host(to, bytes)?, self.local_on_host(from)?, bytes);
                    0
                }
                Op::Get { to, from, bytes, .. } if bytes > 0 => {
                    copy_on_host(self.local_on_host(to)?, self.mapped_on_host(from, bytes)?, bytes);
                    0
                }
                Op::Atomic { at, atomic, .. } => update_on_host(self.word_on_host(at, atomic)?, atomic),
                Op::Wait { at, comparison, value, .. } => {
                    let word = self.windows.word(at, Atomic::LOAD.bytes()).ok()?.filter(|it| !it.is_on_device)?;
                    comparison.holds(update_on_host(word, Atomic::LOAD), value).then_some(0)?
                }
                Op::Fence => 0,
                Op::Quiet { .. } => self.peers.values().all(|peer| !peer.is_unflushed).then_some(0)?,
                _ => return None,
            }
        };
        self.consume(op);
        self.steps += 1;
        Some(fetched)
    }

    /// The destination of a put that a stream can make by itself: one from a window on the GPU to another that is mapped.
    pub fn stream_destination(&self, op: &Op) -> Option<DeviceAddress> {
        let Op::Put { to, from, bytes: bytes @ 1.., completion: Completion::Local } = *op else { return None };
        let (to, (_, from)) = (self.windows.view(to, bytes).ok()??, self.windows.locate(from)?);
        (self.checks.is_none() && to.is_on_device && from.is_on_device && !to.overlaps(from, bytes))
            .then_some(to.address)
    }

    /// The place of a word that the host can change directly. Only its own rank changes a word on a GPU.
    #[inline]
    pub(super) fn word_on_host(&self, at: Target, atomic: Atomic) -> Option<View> {
        self.windows.word(at, atomic.bytes()).ok()?.filter(|view| !view.is_on_device && self.may_go_directly(at.rank))
    }

    #[inline]
    fn mapped_on_host(&self, at: Target, bytes: usize) -> Option<View> {
        self.windows.view(at, bytes).ok()?.filter(|view| !view.is_on_device && self.may_go_directly(at.rank))
    }

    #[inline]
    fn local_on_host(&self, address: DeviceAddress) -> Option<View> {
        self.local_view(address).ok().filter(|view| !view.is_on_device)
    }
}
