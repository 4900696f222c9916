//! Which ranks caused an error, as data.

/// What the blamed ranks did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The rank's process died, or exited without destroying its communicator.
    Died,
    /// The rank aborted its communicator, or destroyed it too early.
    Left,
    /// A call failed on the rank.
    Failed,
    /// A connection between the two ranks broke, or carried damaged data. Either end may be at fault.
    Disconnected,
    /// The two ranks disagree about a call or a setting.
    Mismatch,
    /// The rank did not answer after a time-out.
    Frozen,
    /// The ranks did not make the call within the time-out.
    Absent,
    /// The ranks waited for each other until the time-out.
    Deadlock,
    /// A wait for the rank timed out, although it answers and is inside a call.
    Stalled,
}

impl Reason {
    /// Every reason.
    pub const ALL: [Self; 9] = [
        Self::Died,
        Self::Left,
        Self::Failed,
        Self::Disconnected,
        Self::Mismatch,
        Self::Frozen,
        Self::Absent,
        Self::Deadlock,
        Self::Stalled,
    ];

    /// Whether this reason is found only after a time-out.
    pub fn is_timeout(self) -> bool {
        matches!(self, Self::Frozen | Self::Absent | Self::Deadlock | Self::Stalled)
    }
}

/// The ranks that caused an error. An error that a rank caused itself has no blame.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blame {
    /// What the ranks did.
    pub reason: Reason,
    /// The ranks' numbers in the job, which no split or shrink changes.
    pub ranks: Vec<usize>,
    /// Whether the process that made the unique id is among them too. Until init has ended, its rank may be unknown.
    pub includes_root: bool,
}

impl Blame {
    /// Blames these ranks of the job.
    pub fn new(reason: Reason, ranks: impl IntoIterator<Item = usize>) -> Self {
        Self { reason, ranks: ranks.into_iter().collect(), includes_root: false }
    }
}
