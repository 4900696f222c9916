//! What the ranks of a scenario do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Ranks, Transfer};

/// One line of the program that every rank follows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// What is done.
    pub action: Action,
    /// The ranks that take the step, numbered within the current communicator. The others skip it.
    pub ranks: Ranks,
    /// If given, only those take the step whose rank in the whole job, modulo the number, is one of these.
    pub job_ranks: Option<(Ranks, usize)>,
    /// How many times in a row the step is taken.
    pub repeat: u64,
    /// The named communicator to use instead of the current one. Ranks that are not its members skip the step.
    pub comm: Option<String>,
    /// Whether a rank waits for an operation or a group. If not, the call runs on until a [`Action::Wait`].
    pub blocking: bool,
    /// The step's line in the scenario file.
    pub(crate) line: Option<u64>,
}

impl Step {
    /// A step that every rank takes once.
    pub fn new(action: impl Into<Action>) -> Self {
        let (action, ranks) = (action.into(), Ranks::default());
        Self { action, ranks, job_ranks: None, repeat: 1, comm: None, blocking: true, line: None }
    }

    /// Whether the step is for the rank that has these numbers in the step's communicator and in the job.
    pub(crate) fn is_for(&self, rank: usize, job_rank: usize) -> bool {
        self.ranks.contains(rank)
            && self.job_ranks.as_ref().is_none_or(|(ranks, period)| ranks.contains(job_rank % period))
    }

    /// Restricts the step to some ranks.
    #[must_use]
    pub fn on(self, ranks: impl Into<Ranks>) -> Self {
        Self { ranks: ranks.into(), ..self }
    }

    /// Takes the step on a named communicator.
    #[must_use]
    pub fn on_comm(self, name: impl Into<String>) -> Self {
        Self { comm: Some(name.into()), ..self }
    }

    /// Leaves the call to run in the background.
    #[must_use]
    pub fn non_blocking(self) -> Self {
        Self { blocking: false, ..self }
    }

    /// Takes the step several times.
    #[must_use]
    pub fn times(self, repeat: u64) -> Self {
        Self { repeat, ..self }
    }
}

/// What a step does.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// One operation of the communicator.
    Transfer(Transfer),
    /// Operations that start together, as between `ncclGroupStart` and `ncclGroupEnd`. Each step is a transfer.
    Group(Vec<Step>),
    /// Steps on new communicators. Every rank makes the call; those that the step leaves out pass no colour.
    Split(Split),
    /// Steps on a new communicator of the step's ranks. The others make no call.
    Shrink(Shrink),
    /// Waits for the non-blocking calls, and checks their results. The same happens after a communicator's last step.
    Wait,
    /// Makes no call for this long.
    Idle(Duration),
    /// Ends the rank, either at once or after this delay. During the delay the rank continues with its steps.
    End(Ending, Option<Duration>),
    /// Maps a page and never unmaps it.
    Leak,
    /// Sets environment variables. This is allowed only before init.
    Set(BTreeMap<String, String>),
}

/// How a rank ends early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The rank aborts its communicators.
    Abort,
    /// The rank's process dies.
    Crash,
    /// The rank's process freezes.
    Hang,
}

/// A split, with what happens on the new communicators. They end with a barrier, and are destroyed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Split {
    /// Rank `r` takes the colour `r % colors`.
    pub colors: usize,
    /// If given, each run of so many ranks is split by itself.
    pub block: Option<usize>,
    /// Whether the keys reverse the order of the ranks.
    pub reverse: bool,
    /// What each new communicator does.
    pub steps: Vec<Step>,
    /// If a name is given, the new communicators stay available to later steps, and end with their parent.
    pub name: Option<String>,
}

/// A shrink, with the steps to run on the new communicator. That communicator ends like those of a [`Split`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Shrink {
    /// Whether a rank whose communicator failed in an earlier step still runs this shrink before it gives up.
    pub recover: bool,
    /// What the new communicator does.
    pub steps: Vec<Step>,
    /// As for [`Split::name`].
    pub name: Option<String>,
}

impl Shrink {
    /// A shrink of a communicator that has not failed.
    pub fn new(steps: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        Self { steps: steps.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Also takes the shrink after a failure.
    #[must_use]
    pub fn recovering(self) -> Self {
        Self { recover: true, ..self }
    }
}

impl Step {
    /// For a split or a shrink of a communicator of `ranks` ranks, returns the steps, the name and the sizes of the new
    /// communicators.
    pub(super) fn children(&self, ranks: usize) -> Option<(&[Step], Option<&str>, BTreeSet<usize>)> {
        let (steps, name, split) = match &self.action {
            Action::Split(split) => (&split.steps, &split.name, Some(split)),
            Action::Shrink(shrink) => (&shrink.steps, &shrink.name, None),
            _ => return None,
        };
        let (mut sizes, color) = (vec![0; ranks], |rank| split.map_or(0, |split| split.color_of(rank)));
        (0..ranks).filter(|&rank| self.ranks.contains(rank)).for_each(|rank| sizes[color(rank)] += 1);
        Some((steps, name.as_deref(), sizes.into_iter().filter(|&size| size > 0).collect()))
    }
}

impl Split {
    /// A split that keeps the order of the ranks.
    pub fn new(colors: usize, steps: impl IntoIterator<Item = impl Into<Step>>) -> Self {
        Self { colors, block: None, reverse: false, steps: steps.into_iter().map(Into::into).collect(), name: None }
    }

    /// The colour of a rank, which is the lowest rank that has it.
    pub(crate) fn color_of(&self, rank: usize) -> usize {
        let in_block = rank % self.block.unwrap_or(usize::MAX).max(1);
        rank - in_block + in_block % self.colors.max(1)
    }

    /// Keeps the new communicators under a name.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Reverses the order of the ranks.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { reverse: true, ..self }
    }
}

impl From<Transfer> for Action {
    fn from(transfer: Transfer) -> Self {
        Self::Transfer(transfer)
    }
}

impl From<Split> for Action {
    fn from(split: Split) -> Self {
        Self::Split(split)
    }
}

impl From<Shrink> for Action {
    fn from(shrink: Shrink) -> Self {
        Self::Shrink(shrink)
    }
}

impl<A: Into<Action>> From<A> for Step {
    fn from(action: A) -> Self {
        Self::new(action)
    }
}
