//! Running one collective's schedule: all its lanes, a chunk at a time.

use ringlab_control::{Channel, Wait};
use ringlab_schedule::{Schedule, Shape};

use super::agreement::Agreement;
use super::step::{ByteStep, Outcome, Work};
use crate::connections::{CallError, Connections};

/// How far a lane has come.
#[derive(Clone, Copy)]
struct Cursor {
    /// The lane's steps, and the next of them.
    first: usize,
    end: usize,
    next: usize,
    /// The bytes of each step that earlier rounds have dealt with.
    done: usize,
    /// The bytes of the lane's largest step.
    bytes_max: usize,
}

/// A schedule in bytes.
#[derive(Default)]
pub(super) struct Steps {
    /// The steps of one lane after another.
    steps: Vec<ByteStep>,
    /// The cursors and the agreement, as each run finds them.
    cursors: Vec<Cursor>,
    agreement: Agreement,
}

impl Steps {
    /// Takes on a new schedule, and keeps the memory.
    pub(super) fn write(&mut self, schedule: &Schedule, work: &Work, shape: &Shape, rank: usize) {
        self.cursors.clear();
        self.steps.clear();
        for lane in schedule.lanes() {
            let first = self.steps.len();
            self.steps.extend(lane.iter().enumerate().map(|(index, step)| work.byte_step(step, lane.get(index + 1))));
            let bytes_max = self.steps[first..].iter().map(|step| step.bytes).max().unwrap_or(0);
            self.cursors.push(Cursor { first, end: self.steps.len(), next: first, done: 0, bytes_max });
        }
        self.agreement = Agreement::new(schedule, shape, rank);
    }

    /// Asks for the schedule's connections, and tells them how many messages will come.
    #[inline(never)]
    pub(super) fn announce(&self, work: &Work, connections: &mut Connections) {
        for step in &self.steps {
            if let Some(peer) = step.recv {
                connections.incoming(peer, Channel::COLLECTIVE).expect(work.rounds(step.bytes));
            }
            if let Some(peer) = step.send {
                connections.outgoing(peer, Channel::COLLECTIVE);
            }
        }
        self.agreement.announce(connections);
    }
}

/// One run of a schedule.
#[derive(Default)]
pub(super) struct Lanes {
    /// The lanes that have not finished.
    cursors: Vec<Cursor>,
    agreement: Agreement,
}

impl Lanes {
    #[inline]
    pub(super) fn start(&mut self, steps: &Steps) {
        self.cursors.clear();
        self.cursors.extend(steps.cursors.iter().copied());
        self.agreement = steps.agreement;
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.cursors.is_empty() && self.agreement.is_done()
    }

    pub(super) fn has_sent_and_received_all(&self) -> bool {
        self.cursors.is_empty() && !self.agreement.must_tell()
    }

    pub(super) fn forgo_signature(&mut self) {
        self.agreement.note_heard();
    }

    /// Gives each lane a turn of at most one round, and says whether any moved.
    #[inline(never)]
    pub(super) fn advance(
        &mut self,
        Steps { steps, .. }: &Steps,
        work: &Work,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, CallError> {
        // What a peer may be waiting for goes out before anything is looked at, as looking costs a cache miss.
        let mut moved = self.agreement.tell(work, connections, waits);
        if self.agreement.must_tell() {
            return self.agreement.hear(work, connections, waits);
        }
        let (mut unfinished, mut has_looked) = (0, false);
        'lanes: for index in 0..self.cursors.len() {
            self.cursors[unfinished] = self.cursors[index];
            let cursor = &mut self.cursors[unfinished];
            unfinished += 1;
            for step in &steps[cursor.next..cursor.end] {
                if cursor.done == 0 || cursor.done < step.bytes {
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
