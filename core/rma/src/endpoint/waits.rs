//! Whom a rank waits for, and whether anybody can end its waits.

use std::collections::BTreeSet;

use super::Endpoint;
use super::lane::Pending;
use crate::deadlock::State;
use crate::{Blocked, Finding, Label, Op};

/// A finding describes the waits of at most this many ranks.
const RANKS_SHOWN_MAX: usize = 8;

impl Endpoint {
    /// The place of a call whose turn has come and that has not ended, if there is one.
    pub fn waiting_call(&self) -> Option<Label> {
        self.running().next().map(|call| call.label)
    }

    /// The other ranks that such calls wait for. A rank may come more than once.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        self.running().flat_map(|call| self.awaited_by(call)).filter(|&rank| rank != self.rank)
    }

    /// Whether a peer is looking for a deadlock, so that this rank should [look](Self::look) too.
    pub fn is_asked_to_look(&self) -> bool {
        self.search.is_asked()
    }

    /// Takes what the driver knows of the process's threads. Gives a report that all other ranks are to [hear](Self::hear).
    pub fn look(&mut self, blocked: Option<Blocked>) -> Option<Vec<u8>> {
        let state = blocked.and_then(|blocked| self.state(blocked));
        let is_news = self.search.look(self.rank, state.clone());
        postcard::to_allocvec(&state.filter(|_| is_news)?).ok()
    }

    /// Takes a peer's report.
    pub fn hear(&mut self, peer: usize, report: &[u8]) {
        postcard::from_bytes(report).into_iter().for_each(|state| self.search.hear(peer, state));
    }

    /// Reports a deadlock, if the last look was part of one. Gives its ranks and its text.
    pub fn deadlock(&mut self) -> Option<(Vec<usize>, String)> {
        // A rank that is only in a collective leaves the verdict to those that have a one-sided wait.
        self.waiting_call()?;
        let (ranks, mut parts): (Vec<_>, Vec<_>) = self.search.verdict(self.rank)?.into_iter().unzip();
        let more = format!("and so on for {} ranks", ranks.len());
        if parts.len() > RANKS_SHOWN_MAX {
            parts.splice(RANKS_SHOWN_MAX.., [&*more]);
        }
        let text = format!("nobody can end these waits: {}", parts.join("; "));
        let job_ranks: Vec<_> = ranks.iter().map(|&rank| self.job_ranks[rank]).collect();
        self.options.monitor.report(Finding::Deadlock, &job_ranks, &text);
        Some((ranks, text))
    }

    fn awaited_by(&self, call: &Pending) -> Vec<usize> {
        match call.ops.front() {
            Some((Op::Wait { sender: Some(sender), .. }, _)) => vec![*sender],
            Some((Op::Wait { .. }, _)) => (0..self.job_ranks.len()).collect(),
            Some((Op::Sync { team, .. }, Some(key))) => {
                let has_come = |rank: &usize| self.arrivals.get(key).is_some_and(|all| all.contains_key(rank));
                team.members.iter().copied().filter(|rank| !has_come(rank)).collect()
            }
            _ => call.step.awaited.iter().map(|&(rank, _)| rank).collect(),
        }
    }

    /// The rank's state, unless it will do something by itself.
    fn state(&self, blocked: Blocked) -> Option<State> {
        let (ranks, own) = (self.job_ranks.len(), self.job_ranks[self.rank]);
        let mut waits = self.running().map(|call| self.describe_wait(call)).collect::<Option<Vec<_>>>()?;
        let mut awaited: BTreeSet<_> = self.awaited().collect();
        if let Some(place) = &blocked.collective {
            awaited.extend(0..ranks);
            waits.push(place.clone());
        }
        let is_holding = self.checks.as_ref().is_some_and(|checks| checks.delay.due().is_some());
        let counts = |rank| self.peers.get(&rank).map_or((0, 0), |peer| (peer.sent, peer.received));
        let (messages, text) = ((0..ranks).map(counts).collect(), format!("rank {own} waits {}", waits.join(" and ")));
        (!waits.is_empty() && !is_holding).then_some(State { blocked, steps: self.steps, messages, awaited, text })
    }

    /// Completes "rank 0 waits", for a wait that only another call can end.
    fn describe_wait(&self, call: &Pending) -> Option<String> {
        let (place, word) = (self.options.monitor.describe(call.label), call.step.word);
        Some(match call.ops.front()?.0 {
            Op::Wait { value, sender: Some(sender), .. } => {
                format!("{place} for signal {value} of rank {}, which has sent {word}", self.job_ranks[sender])
            }
            Op::Wait { comparison, value, .. } => {
                format!("{place} until a word that holds {word} is {} {value}", comparison.symbol())
            }
            Op::Sync { .. } => {
                let missing: Vec<_> =
                    self.awaited_by(call).iter().map(|&it| format!("rank {}", self.job_ranks[it])).collect();
                format!("{place} for {}", missing.join(", "))
            }
            _ => return None,
        })
    }
}
