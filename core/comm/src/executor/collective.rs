//! Running one collective's schedule: all its lanes, a chunk at a time.

use ringlab_schedule::{Schedule, Shape};

use super::agreement::Agreement;
use super::step::{Move, Outcome, Work};
use crate::connections::{Channel, Connections, Trouble};
use crate::control::Wait;

/// How far a lane has come.
#[derive(Clone, Copy)]
struct Cursor {
    /// The lane's moves, and the next of them.
    first: usize,
    end: usize,
    next: usize,
    /// The bytes of each move that earlier rounds have dealt with.
    done: usize,
    /// Those of the lane's largest move.
    bytes_max: usize,
}

#[derive(Default)]
pub(super) struct Lanes {
    /// One lane after another.
    moves: Vec<Move>,
    /// Those that have not finished.
    cursors: Vec<Cursor>,
    agreement: Agreement,
    /// Both, as each run of the schedule finds them.
    at_start: (Vec<Cursor>, Agreement),
}

impl Lanes {
    /// Takes on a new schedule.
    pub(super) fn prepare(&mut self, schedule: &Schedule, work: &Work, shape: &Shape, rank: usize) {
        let (cursors, agreement) = &mut self.at_start;
        cursors.clear();
        self.moves.clear();
        for steps in schedule.lanes() {
            let first = self.moves.len();
            self.moves.extend(steps.iter().enumerate().map(|(index, step)| work.make_move(step, steps.get(index + 1))));
            let bytes_max = self.moves[first..].iter().map(|step| step.bytes).max().unwrap_or(0);
            cursors.push(Cursor { first, end: self.moves.len(), next: first, done: 0, bytes_max });
        }
        *agreement = Agreement::new(schedule, shape, rank);
    }

    /// Asks for the schedule's connections, and tells them how many messages will come.
    #[inline(never)]
    pub(super) fn announce(&self, work: &Work, connections: &mut Connections) {
        for step in &self.moves {
            if let Some(peer) = step.recv {
                connections.inlet(peer, Channel::Collective).expect(work.rounds(step.bytes));
            }
            if let Some(peer) = step.send {
                connections.outlet(peer, Channel::Collective);
            }
        }
        self.at_start.1.announce(connections);
    }

    #[inline]
    pub(super) fn start(&mut self) {
        self.cursors.clear();
        self.cursors.extend(self.at_start.0.iter().copied());
        self.agreement = self.at_start.1;
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.cursors.is_empty() && self.agreement.is_done()
    }

    /// Gives each lane a turn of at most one round, and says whether any moved.
    #[inline(never)]
    pub(super) fn advance(
        &mut self,
        work: &Work,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, Trouble> {
        // What a peer may be waiting for goes out before anything is looked at, as looking costs a cache miss.
        let mut moved = self.agreement.tell(work, connections, waits);
        let (mut unfinished, mut has_looked) = (0, false);
        'lanes: for index in 0..self.cursors.len() {
            self.cursors[unfinished] = self.cursors[index];
            let cursor = &mut self.cursors[unfinished];
            unfinished += 1;
            for step in &self.moves[cursor.next..cursor.end] {
                if cursor.done == 0 || cursor.done < step.bytes {
                    if self.agreement.holds_up(step) {
                        continue 'lanes;
                    }
                    let hears = self.agreement.would_hear(step);
                    match work.run(step, cursor.done, hears, connections)? {
                        Outcome::Ran if hears => self.agreement.note_heard(),
                        Outcome::Ran => {}
                        Outcome::MetOther => continue 'lanes,
                        Outcome::Waits(wait) => {
                            waits.push(wait);
                            has_looked |= hears;
                            continue 'lanes;
                        }
                    }
                }
                (cursor.next, moved) = (cursor.next + 1, true);
            }
            (cursor.next, cursor.done) = (cursor.first, cursor.done + work.chunk_bytes);
            unfinished -= usize::from(cursor.done >= cursor.bytes_max);
        }
        self.cursors.truncate(unfinished);
        Ok((!has_looked && self.agreement.hear(work, connections, waits)?) || moved)
    }
}
