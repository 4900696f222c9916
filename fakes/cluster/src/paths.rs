//! The paths through the core that a campaign keeps count of: each call of a seam, and each way to lose a rank in each phase.

use ringlab_base::{Error, Reason};

use crate::calls;

/// The activities that are phases of their own. All others are a `call`.
const PHASES: [&str; 4] = ["init", "split", "shrink", "grow"];
const LOSSES: [(Reason, &str); 6] = [
    (Reason::Died, "died"),
    (Reason::Left, "left"),
    (Reason::Failed, "failed"),
    (Reason::Disconnected, "disconnected"),
    (Reason::Frozen, "frozen"),
    (Reason::Absent, "absent"),
];

/// Every path that [`Summary::paths`](crate::Summary::paths) can hold.
pub fn paths() -> Vec<String> {
    let losses = PHASES.iter().chain(&["call"]).flat_map(|phase| LOSSES.map(|(_, loss)| format!("{loss} in {phase}")));
    losses.chain(calls().iter().map(|call| call.name().to_owned())).collect()
}

/// The path that led to an error in this activity, if it is one of [`paths`].
pub(crate) fn of_error(error: &Error, activity: &str) -> Option<String> {
    let (_, loss) = LOSSES.iter().find(|(reason, _)| error.blame().is_some_and(|blame| blame.reason == *reason))?;
    Some(format!("{loss} in {}", if PHASES.contains(&activity) { activity } else { "call" }))
}
