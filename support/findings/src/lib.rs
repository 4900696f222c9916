//! What `ringlab run` and the libraries in its ranks tell each other.
//!
//! The launcher gives each rank its [`Settings`] in a variable, and a rank sends [`Notice`]s back. One build writes and
//! reads both, so they have no version.

mod faults;
mod functions;
mod gpu_event;
mod notice;
mod settings;

use std::fmt;

pub use faults::real_process;
pub use functions::{FUNCTIONS, Function};
pub use gpu_event::{GpuEvent, GpuStream, Use};
pub use notice::{Call, Comm, LAUNCHER_VARIABLE, Notice, Step, Waiter, answer_address, has_launcher};
use serde::{Deserialize, Serialize};
pub use settings::{Cut, SETTINGS_VARIABLE, Settings};

/// The kinds of finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Ranks wait for each other, and nobody can make the missing call.
    Deadlock,
    /// Ranks disagree about a call.
    Mismatch,
    /// A buffer was used while a call owned it.
    Race,
    /// A group was left open, or the program was never told of a failure.
    Unfinished,
    /// A wait has lasted for seconds, but may still end.
    Stall,
    /// Ranks use two communicators in different orders.
    Order,
    /// The program did what the real library refuses or leaves undefined.
    Misuse,
    /// The program never released something.
    Leak,
}

impl Kind {
    /// Whether a finding of this kind fails a run whose program exits with 0.
    pub fn fails(self, is_strict: bool) -> bool {
        match self {
            Self::Deadlock | Self::Race | Self::Unfinished => true,
            Self::Order | Self::Misuse | Self::Leak => is_strict,
            Self::Mismatch | Self::Stall => false,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Something that ringlab has learnt about a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The kind.
    pub kind: Kind,
    /// The ranks concerned, as the job numbers them, in ascending order.
    pub ranks: Vec<usize>,
    /// One line of text.
    pub message: String,
}

impl Finding {
    /// A finding. Control characters in the message, which holds the program's own names, become spaces.
    pub fn new(kind: Kind, ranks: impl IntoIterator<Item = usize>, message: impl fmt::Display) -> Self {
        let ranks: std::collections::BTreeSet<_> = ranks.into_iter().collect();
        Self { kind, ranks: ranks.into_iter().collect(), message: message.to_string().replace(char::is_control, " ") }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)
    }
}

/// Names ranks, which are in ascending order, as in "rank 3" or "ranks 0, 2 and 5".
pub fn name_ranks(ranks: impl IntoIterator<Item = usize>) -> String {
    const SHOWN_MAX: usize = 8;
    let mut words: Vec<_> = ranks.into_iter().map(|rank| rank.to_string()).collect();
    if words.len() > SHOWN_MAX {
        let more = words.split_off(SHOWN_MAX - 1).len();
        words.push(format!("{more} more"));
    }
    match words.split_last() {
        None => "no rank".to_owned(),
        Some((only, [])) => format!("rank {only}"),
        Some((last, others)) => format!("ranks {} and {last}", others.join(", ")),
    }
}
