//! Running one collective's schedule: all its lanes, a chunk at a time.

use ringlab_schedule::{Schedule, Shape, Step};

use super::agreement::Agreement;
use super::step::Work;
use crate::connections::{Connections, Trouble};
use crate::control::Wait;

/// How far a lane has come.
struct Cursor {
    lane: usize,
    step: usize,
    /// The elements of each step that earlier rounds have dealt with.
    done: usize,
    /// The largest count among the lane's steps.
    count_max: usize,
}

#[derive(Default)]
pub(super) struct Lanes {
    pub(super) schedule: Schedule,
    /// Those that have not finished.
    cursors: Vec<Cursor>,
    agreement: Agreement,
}

impl Lanes {
    /// Starts on the schedule, which has just been built.
    #[inline]
    pub(super) fn start(&mut self, work: &Work, shape: &Shape, rank: usize, connections: &mut Connections) {
        self.cursors.clear();
        for (lane, steps) in self.schedule.lanes().enumerate() {
            let mut count_max = 0;
            for step in steps {
                count_max = count_max.max(step.count);
                if let Some(peer) = step.recv {
                    connections.inlet(peer, work.channel).expect(work.rounds(step));
                }
                if let Some(peer) = step.send {
                    connections.outlet(peer, work.channel);
                }
            }
            self.cursors.push(Cursor { lane, step: 0, done: 0, count_max });
        }
        self.agreement = Agreement::start(&self.schedule, shape, rank, connections);
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.cursors.is_empty() && self.agreement.is_done()
    }

    /// Gives each lane a turn of at most one round, and says whether any moved.
    #[inline]
    pub(super) fn advance(
        &mut self,
        work: &Work,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, Trouble> {
        // What a peer may be waiting for goes out before anything is looked at, as looking costs a cache miss.
        let mut moved = self.agreement.tell(work, connections, waits);
        moved |= self.turn(work, connections, waits)?;
        if self.agreement.hear(work, connections, waits)? {
            self.turn(work, connections, waits)?;
            moved = true;
        }
        Ok(moved)
    }

    #[inline]
    fn turn(&mut self, work: &Work, connections: &mut Connections, waits: &mut Vec<Wait>) -> Result<bool, Trouble> {
        let mut moved = false;
        for cursor in &mut self.cursors {
            let steps = self.schedule.lane(cursor.lane);
            moved |= cursor.advance(steps, &self.agreement, work, connections, waits)?;
        }
        if moved {
            self.cursors.retain(|cursor| cursor.done == 0 || cursor.done < cursor.count_max);
        }
        Ok(moved)
    }
}

impl Cursor {
    #[inline]
    fn advance(
        &mut self,
        steps: &[Step],
        agreement: &Agreement,
        work: &Work,
        connections: &mut Connections,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, Trouble> {
        let first = self.step;
        while let Some(step) = steps.get(self.step) {
            if self.done == 0 || self.done < step.count {
                if agreement.holds_up(step) {
                    return Ok(self.step != first);
                }
                if let Some(wait) = work.run(step, self.done, connections)? {
                    waits.push(wait);
                    return Ok(self.step != first);
                }
            }
            self.step += 1;
        }
        (self.step, self.done) = (0, self.done + work.chunk_count);
        Ok(true)
    }
}
