//! Serving the requests of other ranks, and of this one.

use ringlab_base::{Error, ErrorKind, Result};

use super::{Endpoint, Failure, damaged};
use crate::checks::{Access, Use};
use crate::message::{Action, Message, PIECE_BYTES, Reply, Request};
use crate::{Finding, Target, Update, View};

impl Endpoint {
    pub(super) async fn serve(&mut self, peer: usize, message: Message) -> Result<(), Failure> {
        match message {
            Message::Request(request) => return self.serve_request(peer, request).await,
            Message::Flush { id, event, is_barrier } => {
                self.checks.iter_mut().zip(event).for_each(|(it, event)| it.races.complete(peer, event, is_barrier));
                self.send(peer, Message::Reply { id, reply: Reply::default() });
            }
            Message::Reply { id, reply } => drop(self.replies.insert(id, reply)),
            Message::Arrival(key, arrival) => drop(self.arrivals.entry(key).or_default().insert(peer, arrival)),
        }
        Ok(())
    }

    /// The place of a range of this rank's own part of a window.
    pub(super) fn own_view(&self, at: Target, bytes: usize) -> Result<View> {
        let view = self.windows.view(Target { rank: self.rank, ..at }, bytes)?;
        Ok(view.expect("a rank reaches its own part of a window"))
    }

    /// Notes an access to this rank's memory, and reports its races.
    pub(super) fn note(&mut self, later: &Access) {
        for earlier in self.checks.as_mut().map(|checks| checks.races.add(later)).unwrap_or_default() {
            let (start, end) = (earlier.range.start.max(later.range.start), earlier.range.end.min(later.range.end));
            let mut sides = [&earlier, later];
            sides.sort_by_key(|side| (side.initiator, &side.trace.place));
            let [first, second] = sides.map(|side| {
                format!("rank {} {} {}", self.job_ranks[side.initiator], side.trace.place, side.how.verb())
            });
            let (bytes, owner) = (end - start, self.job_ranks[self.rank]);
            let text = format!(
                "{first} {bytes} bytes at offset {start} of rank {owner}'s symmetric heap, which {second}, and nothing orders the two"
            );
            self.report_race(sides.map(|side| (side.initiator, side.trace.place.clone())), &text);
        }
    }

    /// Reports a race between two ranks at two places, unless those places have had one before.
    pub(super) fn report_race(&mut self, sides: [(usize, String); 2], text: &str) {
        let ranks = sides.each_ref().map(|(rank, _)| self.job_ranks[*rank]);
        if self.checks.as_mut().is_some_and(|checks| checks.reported.insert(sides.map(|(_, place)| place))) {
            self.options.monitor.report(Finding::Race, &ranks, text);
        }
    }

    async fn serve_request(&mut self, peer: usize, request: Request) -> Result<(), Failure> {
        let (Request { window, offset, action, id, trace }, mut reply) = (request, Reply::default());
        let (at, bytes) = (Target { rank: self.rank, window, offset }, action.bytes());
        if bytes > PIECE_BYTES {
            return Err(damaged(peer));
        }
        let checked = if let Action::Atomic(_) = action { self.windows.word(at, bytes).map(drop) } else { Ok(()) };
        let view = checked.and_then(|()| self.own_view(at, bytes)).map_err(|error| {
            // A put has returned long since, and the program may make no further call that could fail.
            let ranks = [peer, self.rank].map(|rank| self.job_ranks[rank]);
            let text = format!("rank {} cannot serve an operation of rank {}: {}", ranks[1], ranks[0], error.cause());
            self.options.monitor.report(Finding::Misuse, &ranks, &text);
            let cause = format_args!("an operation of rank {peer} cannot be served: {}", error.cause());
            Failure::Peer(peer, Error::new(ErrorKind::InvalidUsage, cause))
        })?;
        let how = match &action {
            Action::Put(data) => self.memory.write(view, data).await.map(|()| Use::Write)?,
            Action::Get(_) => {
                reply.data = self.memory.read(view, bytes).await?;
                Use::Read
            }
            Action::Atomic(atomic) => {
                reply.data = self.memory.update(view, *atomic).await?.to_le_bytes()[..bytes].to_vec();
                if atomic.update == Update::None { Use::AtomicRead } else { Use::AtomicWrite }
            }
        };
        self.landings += u64::from(how.writes());
        if let Some(trace) = trace {
            let (range, obeys_fences) = (offset..offset + bytes, how != Use::Read);
            self.note(&Access { initiator: peer, window, range, how, obeys_fences, trace });
        }
        if let Some(checks) = self.checks.as_mut().filter(|_| matches!(action, Action::Atomic(it) if it.fetches)) {
            reply.clock = checks.races.export();
        }
        id.into_iter().zip([reply]).for_each(|(id, reply)| self.send(peer, Message::Reply { id, reply }));
        Ok(())
    }
}
