//! The operations that wait: for earlier ones, for a word, and for a team.

use std::time::Duration;

use super::lane::Outcome;
use super::{Endpoint, Failure};
use crate::checks::digest;
use crate::message::{Arrival, Message, SyncKey};
use crate::{Atomic, Comparison, Target, Team};

/// A word on a GPU is read again after this share of the time waited, within these bounds, or when a write has landed.
const POLL_SHARE: u32 = 16;
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(500));

impl Endpoint {
    pub(super) async fn quiet(&mut self, lane: usize, is_barrier: bool) -> Result<Outcome, Failure> {
        if !self.call(lane).step.has_begun {
            self.compare_sources().await?;
            if let Some((flag, head_start)) = self.checks.as_mut().and_then(|checks| checks.delay.release_flag()) {
                self.send_all(flag);
                self.call(lane).resumes = Some(self.context.os().clock.now() + head_start);
            }
            return Ok(Outcome::Moved);
        }
        if !std::mem::replace(&mut self.call(lane).step.has_flushed, true) {
            self.flush(lane, is_barrier).await?;
            return Ok(Outcome::Moved);
        }
        for (rank, id) in self.call(lane).step.awaited.clone() {
            if self.take_reply(lane, rank, id, 0)?.is_some() {
                let peer = self.peers.entry(rank).or_default();
                peer.is_unflushed &= peer.last_flush != Some(id);
            }
        }
        Ok(if self.call(lane).step.awaited.is_empty() { Outcome::Done } else { Outcome::Waiting })
    }

    pub(super) async fn wait(
        &mut self,
        lane: usize,
        at: Target,
        comparison: Comparison,
        value: u64,
    ) -> Result<Outcome, Failure> {
        let (bytes, landings) = (Atomic::LOAD.bytes(), self.landings);
        let word = self.own_view(at, bytes)?;
        if word.is_on_device {
            let (clock, poll) = (&self.context.os().clock, &mut self.lanes[lane].calls[0].step.poll);
            let now = clock.now();
            let (since, due, known) = poll.unwrap_or((now, now, landings));
            if now < due && known == landings {
                clock.wake_at(due);
                return Ok(Outcome::Waiting);
            }
            let due = now + ((now - since) / POLL_SHARE).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1);
            *poll = Some((since, due, landings));
            clock.wake_at(due);
        }
        let seen = self.memory.update(word, Atomic::LOAD).await?;
        self.call(lane).step.word = seen;
        if !comparison.holds(seen, value) {
            return Ok(Outcome::Waiting);
        }
        self.checks.iter_mut().for_each(|checks| checks.races.observe(at.window, &(at.offset..at.offset + bytes)));
        Ok(Outcome::Done)
    }

    /// Every member tells every other, so each knows exactly who is missing and who disagrees.
    pub(super) fn sync(&mut self, lane: usize, team: &Team, signature: &str, key: SyncKey) -> Result<Outcome, Failure> {
        let label = self.call(lane).label;
        if !self.call(lane).step.has_begun {
            let clock = self.checks.as_mut().map(|checks| checks.races.export()).unwrap_or_default();
            let arrival =
                Arrival { signature: signature.to_owned(), place: self.options.monitor.describe(label), clock };
            team.members.iter().for_each(|&rank| self.send(rank, Message::Arrival(key, arrival.clone())));
            return Ok(Outcome::Moved);
        }
        let arrived = self.arrivals.entry(key).or_default();
        if let Some((&peer, other)) = arrived.iter().find(|(_, arrival)| arrival.signature != signature) {
            let place = self.options.monitor.describe(label);
            let mut sides = [(self.rank, signature, &*place), (peer, &other.signature, &other.place)];
            sides.sort_unstable();
            let [first, second] =
                sides.map(|(rank, what, place)| format!("rank {} {place} calls {what}", self.job_ranks[rank]));
            return Err(Failure::Mismatch(peer, format!("ranks disagree: {first}, and {second}")));
        }
        if !team.members.iter().all(|rank| arrived.contains_key(rank)) {
            return Ok(Outcome::Waiting);
        }
        let (arrived, is_barrier) = (self.arrivals.remove(&key).unwrap_or_default(), self.call(lane).is_in_barrier);
        if let Some(checks) = &mut self.checks {
            arrived.values().for_each(|arrival| checks.races.clock.join(&arrival.clock));
            if is_barrier {
                checks.races.end_barrier();
            }
        }
        Ok(Outcome::Done)
    }

    /// Lets everything land, hands over what has been fetched, and asks each target to confirm.
    async fn flush(&mut self, lane: usize, is_barrier: bool) -> Result<(), Failure> {
        let mut event = None;
        if let Some(checks) = &mut self.checks {
            let own = *event.insert(checks.races.clock.tick(self.rank));
            checks.races.complete(self.rank, own, is_barrier);
            let (held, fetched) = (checks.delay.release_all(), std::mem::take(&mut checks.fetched));
            self.send_all(held);
            for (place, data) in fetched {
                self.memory.write(place, &data).await?;
            }
        }
        let targets: Vec<_> = self.peers.iter().filter(|(_, peer)| peer.is_unflushed).map(|(&rank, _)| rank).collect();
        for rank in targets {
            let id = self.expect_reply(lane, rank);
            self.peers.entry(rank).or_default().last_flush = Some(id);
            self.send(rank, Message::Flush { id, event, is_barrier });
        }
        Ok(())
    }

    async fn compare_sources(&mut self) -> Result<(), Failure> {
        for source in self.checks.as_mut().map(|checks| std::mem::take(&mut checks.sources)).unwrap_or_default() {
            if digest(&self.memory.read(source.view, source.bytes).await?) != source.digest {
                let (rank, place) = (self.job_ranks[self.rank], source.place);
                let text = format!("rank {rank} changed the source of its put {place} before a quiet or a barrier");
                self.report_race([(self.rank, place), (self.rank, String::new())], &text);
            }
        }
        Ok(())
    }
}
