//! Sends and receives. Those of one connection take turns, and all others run side by side.

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_schedule::{Place, Step};

use super::step::Work;
use crate::connections::{Channel, Connections, Trouble, Turns};
use crate::control::Wait;
use crate::job::{Job, invalid};
use crate::operation::Direction;

pub(super) struct Transfer {
    work: Work,
    step: Step,
    /// `None` once it has finished.
    done: Option<usize>,
}

impl Transfer {
    /// Takes the next turn on the job's connection, and gives its number.
    pub(super) fn take_turn(job: &Job, connections: &mut Connections) -> u32 {
        let turns = turns(&step_of(job), connections);
        turns.started = turns.started.wrapping_add(1);
        turns.started
    }

    /// Starts a job whose signature holds the number of its turn.
    pub(super) fn start(job: &Job, work: Work, connections: &mut Connections) -> Self {
        let step = step_of(job);
        if let Some(peer) = step.recv {
            connections.inlet(peer, Channel::PointToPoint).expect(work.rounds(&step));
        }
        Self { work, step, done: Some(0) }
    }

    pub(super) fn is_done(&self) -> bool {
        self.done.is_none()
    }

    pub(super) fn describe(&self) -> String {
        let (name, number) = (if self.step.send.is_some() { "send" } else { "recv" }, self.work.signature.sequence());
        format!("{name} #{number}")
    }

    /// Moves at most one chunk, and says whether it did.
    pub(super) fn advance(&mut self, connections: &mut Connections, waits: &mut Vec<Wait>) -> Result<bool, Trouble> {
        let number = self.work.signature.sequence();
        let Some(done) = self.done.filter(|_| turns(&self.step, connections).finished.wrapping_add(1) == number) else {
            return Ok(false);
        };
        if let Some(wait) = self.work.run(&self.step, done, connections)? {
            waits.push(wait);
            return Ok(false);
        }
        self.done = Some(done + self.work.chunk_count).filter(|&done| done < self.step.count);
        if self.is_done() {
            turns(&self.step, connections).finished = number;
        }
        Ok(true)
    }
}

pub(crate) fn step_of(job: &Job) -> Step {
    let (count, peer) = (job.spec.count, Some(job.spec.root));
    match job.direction {
        Some(Direction::Send) => Step { count, local: Some(Place::Input(0)), send: peer, ..Step::default() },
        _ => Step { count, recv: peer, store: Some(Place::Output(0)), ..Step::default() },
    }
}

fn turns<'a>(step: &Step, connections: &'a mut Connections) -> &'a mut Turns {
    match (step.send, step.recv.unwrap_or_default()) {
        (Some(to), _) => &mut connections.outlet(to, Channel::PointToPoint).turns,
        (None, from) => &mut connections.inlet(from, Channel::PointToPoint).turns,
    }
}

/// A group's sends to the rank itself, each with its receive.
pub(crate) fn own_pairs(jobs: &[Job], rank: usize) -> impl Iterator<Item = (&Job, &Job)> {
    own(jobs, rank, Direction::Send).zip(own(jobs, rank, Direction::Recv))
}

/// Nobody else can complete a transfer to the rank itself, so its other half must be in the same group.
pub(crate) fn check_own_pairs(jobs: &[Job], rank: usize) -> Result<()> {
    let [sends, receives] = [Direction::Send, Direction::Recv].map(|direction| own(jobs, rank, direction).count());
    let misuse = |cause: String| Err(Error::new(ErrorKind::InvalidUsage, cause));
    if sends != receives {
        return misuse(format!(
            "a group sends to the rank itself {sends} times, and receives from it {receives} times"
        ));
    }
    for (send, recv) in own_pairs(jobs, rank) {
        let describe = |job: &Job| format!("{} x {}", job.spec.count, job.spec.datatype);
        if send.spec != recv.spec {
            return misuse(format!("it sends {} to itself, but receives {}", describe(send), describe(recv)));
        }
        if send.input.overlaps(&recv.output) && send.input.start != recv.output.start {
            return Err(invalid("a send to the rank itself overlaps its receive"));
        }
    }
    Ok(())
}

fn own(jobs: &[Job], rank: usize, direction: Direction) -> impl Iterator<Item = &Job> {
    jobs.iter().filter(move |job| job.direction == Some(direction) && job.spec.root == rank)
}
