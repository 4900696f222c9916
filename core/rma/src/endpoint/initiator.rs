//! Puts, gets and atomics, at the rank that makes them.

use ringlab_base::Result;
use ringlab_gpu::DeviceAddress;

use super::lane::Outcome;
use super::{Endpoint, Failure, damaged};
use crate::checks::{Access, Source, Trace, Use, digest};
use crate::memory::{update_on_host, word_of};
use crate::message::{Action, PIECE_BYTES, Reply, Request};
use crate::{Atomic, Completion, Target, View};

/// Beyond this many pieces, a non-blocking get hands its data over at once, and a source is no longer watched.
const DEFERRED_MAX: usize = 1024;

impl Endpoint {
    pub(super) async fn put(
        &mut self,
        lane: usize,
        to: Target,
        from: DeviceAddress,
        bytes: usize,
        completion: Completion,
    ) -> Result<Outcome, Failure> {
        if let Some((peer, id)) = self.call(lane).step.awaited.first().copied() {
            return Ok(self.take_reply(lane, peer, id, 0)?.map_or(Outcome::Waiting, |_| Outcome::Moved));
        }
        let done = self.call(lane).step.done;
        if done == bytes {
            return Ok(Outcome::Done);
        }
        let source = self.local_view(from)?.plus(done);
        if let Some(view) = self.windows.view(to, bytes)?.filter(|_| self.may_go_directly(to.rank)) {
            self.memory.copy(view.plus(done), source, bytes - done).await?;
            return Ok(Outcome::Done);
        }
        if !self.has_room(to.rank) {
            return Ok(Outcome::Waiting);
        }
        let trace = self.trace_transfer(
            lane,
            from,
            bytes,
            Use::Read,
            [completion != Completion::Deferred, completion == Completion::Remote],
        );
        let data = self.memory.read(source, PIECE_BYTES.min(bytes - done)).await?;
        if let Some((checks, trace)) = self.checks.as_mut().zip(trace.as_ref())
            && completion == Completion::Deferred
            && checks.sources.len() < DEFERRED_MAX
        {
            checks.sources.push(Source {
                view: source,
                bytes: data.len(),
                digest: digest(&data),
                place: trace.place.clone(),
            });
        }
        self.call(lane).step.done += data.len();
        self.write(lane, to.plus(done), Action::Put(data), completion == Completion::Remote, trace);
        Ok(Outcome::Moved)
    }

    pub(super) async fn get(
        &mut self,
        lane: usize,
        to: DeviceAddress,
        from: Target,
        bytes: usize,
        completion: Completion,
    ) -> Result<Outcome, Failure> {
        let (done, is_blocking) = (self.call(lane).step.done, completion != Completion::Deferred);
        if done == bytes {
            return Ok(Outcome::Done);
        }
        let piece = PIECE_BYTES.min(bytes - done);
        if let Some((peer, id)) = self.call(lane).step.awaited.first().copied() {
            let Some(Reply { data, .. }) = self.take_reply(lane, peer, id, piece)? else { return Ok(Outcome::Waiting) };
            let place = self.local_view(to)?.plus(done);
            match self.checks.as_mut().filter(|checks| !is_blocking && checks.fetched.len() < DEFERRED_MAX) {
                Some(checks) => checks.fetched.push((place, data)),
                None => self.memory.write(place, &data).await?,
            }
            self.call(lane).step.done += piece;
            return Ok(Outcome::Moved);
        }
        if let Some(view) = self.windows.view(from, bytes)?.filter(|_| self.may_go_directly(from.rank)) {
            self.memory.copy(self.local_view(to)?.plus(done), view.plus(done), bytes - done).await?;
            return Ok(Outcome::Done);
        }
        let trace = self.trace_transfer(lane, to, bytes, Use::Write, [is_blocking; 2]);
        let (id, Target { rank, window, offset }) = (Some(self.expect_reply(lane, from.rank)), from.plus(done));
        self.send_request(rank, Request { window, offset, action: Action::Get(piece), id, trace });
        Ok(Outcome::Moved)
    }

    pub(super) fn atomic(
        &mut self,
        lane: usize,
        at: Target,
        atomic: Atomic,
        completion: Completion,
    ) -> Result<Outcome, Failure> {
        if let Some((peer, id)) = self.call(lane).step.awaited.first().copied() {
            let Some(reply) = self.take_reply(lane, peer, id, atomic.bytes())? else { return Ok(Outcome::Waiting) };
            self.checks.iter_mut().for_each(|checks| checks.races.clock.join(&reply.clock));
            self.call(lane).fetched = word_of(&reply.data);
            return Ok(Outcome::Done);
        }
        if let Some(word) = self.word_on_host(at, atomic) {
            // SAFETY: the word has been checked against its window.
            self.call(lane).fetched = unsafe { update_on_host(word, atomic) };
            return Ok(Outcome::Done);
        }
        let is_awaited = atomic.fetches || completion == Completion::Remote;
        let trace = self.trace(lane, is_awaited);
        self.write(lane, at, Action::Atomic(atomic), is_awaited, trace);
        Ok(if is_awaited { Outcome::Moved } else { Outcome::Done })
    }

    /// Where a local buffer lies. The runtime is asked only about memory that is in no window.
    #[inline]
    pub(super) fn local_view(&self, address: DeviceAddress) -> Result<View> {
        self.windows.locate(address).map_or_else(|| self.memory.view(address), |(_, view)| Ok(view))
    }

    /// Takes a reply that has come, which must have so many bytes.
    pub(super) fn take_reply(
        &mut self,
        lane: usize,
        peer: usize,
        id: u64,
        bytes: usize,
    ) -> Result<Option<Reply>, Failure> {
        let Some(reply) = self.replies.remove(&id) else { return Ok(None) };
        self.call(lane).step.awaited.retain(|&(_, other)| other != id);
        if reply.data.len() == bytes { Ok(Some(reply)) } else { Err(damaged(peer)) }
    }

    /// Sends a put or an atomic. With checks, one whose reply is not awaited is held back.
    fn write(
        &mut self,
        lane: usize,
        Target { rank, window, offset }: Target,
        action: Action,
        is_awaited: bool,
        trace: Option<Trace>,
    ) {
        let (id, label) = (is_awaited.then(|| self.expect_reply(lane, rank)), self.call(lane).label);
        let (fences, now) = (trace.as_ref().map_or(0, |trace| trace.fences), || self.context.os().clock.now());
        let request = Request { window, offset, action, id, trace };
        let requests = match &mut self.checks {
            Some(checks) if !is_awaited => checks.delay.hold(now(), rank, fences, label, request),
            Some(checks) => {
                checks.delay.release_before(rank, fences, &request).into_iter().chain([(rank, request)]).collect()
            }
            None => vec![(rank, request)],
        };
        self.send_all(requests);
    }

    /// The trace of a transfer's remote access. At its first piece, the use of its local buffer is noted too. `is_blocking` is
    /// said of the local access and of the remote one.
    fn trace_transfer(
        &mut self,
        lane: usize,
        local: DeviceAddress,
        bytes: usize,
        how: Use,
        is_blocking: [bool; 2],
    ) -> Option<Trace> {
        if !self.call(lane).step.has_begun {
            let trace = self.trace(lane, is_blocking[0])?;
            if let Some((Target { rank, window, offset }, _)) = self.windows.locate(local) {
                self.note(&Access {
                    initiator: rank,
                    window,
                    range: offset..offset + bytes,
                    how,
                    obeys_fences: false,
                    trace,
                });
            }
            self.call(lane).step.trace = self.trace(lane, is_blocking[1]);
        }
        self.call(lane).step.trace.clone()
    }

    fn trace(&mut self, lane: usize, is_blocking: bool) -> Option<Trace> {
        let (checks, call) = (self.checks.as_mut()?, &self.lanes[lane].calls[0]);
        Some(Trace {
            clock: checks.races.export(),
            fences: checks.fences,
            is_blocking,
            is_overdue: false,
            has_other_sync: call.has_other_sync,
            place: self.options.monitor.describe(call.label),
        })
    }
}
