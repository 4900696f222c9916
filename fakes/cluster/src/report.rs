//! The report of one run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use ringlab_base::ErrorKind;

/// The verdict on a run. Variants go from best to worst, and a run to which several apply gets the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Outcome {
    /// Every surviving rank finished with the right data.
    #[default]
    Correct,
    /// Ranks got errors after a fault, a mismatch or an abort, and those errors name the right cause.
    CleanError,
    /// The run checked less than its scenario says: no rank takes a step, nothing reads a variable, or no call was
    /// made.
    Unchecked,
    /// A fault that was planned never fired.
    UnfiredFault,
    /// A rank finished without releasing a resource.
    Leak,
    /// An error with no cause, an error that does not name its cause, or a breach of a seam's contract.
    Error,
    /// A wait timed out with nothing frozen, or the run stopped or spun with ranks unfinished.
    Hang,
    /// A call succeeded with the wrong result, or wrote where it must not.
    WrongData,
    /// The core panicked.
    Panic,
}

impl Outcome {
    /// Whether the run passed.
    pub fn is_ok(self) -> bool {
        self <= Self::CleanError
    }

    /// The outcome's name in reports, such as `clean-error`.
    pub fn name(self) -> &'static str {
        ["correct", "clean-error", "unchecked", "unfired-fault", "leak", "error", "hang", "wrong-data", "panic"]
            [self as usize]
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The first error that a surviving rank got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankError {
    /// The world rank that got the error.
    pub rank: usize,
    /// The kind of error.
    pub kind: ErrorKind,
    /// The core's error message.
    pub message: String,
    /// The virtual time at which the rank got the error.
    pub time: Duration,
}

/// The activity in which a rank was stuck.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// The world rank that was waiting.
    pub rank: usize,
    /// A description of the activity, such as `init` or `recv of 8 int32 from rank 1`.
    pub activity: String,
    /// The world ranks that had not made the matching call.
    pub absent: Vec<usize>,
    /// Whether the rank waits in calls that all their ranks have made.
    #[doc(hidden)]
    pub is_matched: bool,
}

/// What a rank began to do, and how often it had made each seam call by then.
pub(crate) type Activity = (&'static str, BTreeMap<&'static str, u64>);

/// The results of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The verdict.
    pub outcome: Outcome,
    /// The seed.
    pub seed: u64,
    /// How many ranks there were.
    pub ranks: usize,
    /// How many nodes the ranks ran on.
    pub nodes: usize,
    /// The problems that the checks found, worst first. The list is empty if the run passed.
    pub findings: Vec<String>,
    /// What disturbed the run: faults that fired, ranks that ended early, and mismatches.
    pub causes: Vec<String>,
    /// The survivors' errors, by rank.
    pub errors: Vec<RankError>,
    /// What each rank was waiting for when the run got stuck, or when the first wait timed out.
    pub waits: Vec<Wait>,
    /// The [`paths`](crate::paths) that some rank took.
    pub paths: BTreeSet<String>,
    /// A hash of every seam call, with its time and rank, and of the order in which ranks ran.
    pub trace_hash: u64,
    /// How long the run took in virtual time.
    pub time: Duration,
    /// How often a process was run.
    pub polls: u64,
    /// How many operations succeeded and were checked, over all ranks.
    pub calls_checked: u64,
    /// How many bytes of results were found right.
    pub bytes_checked: u64,
    /// For each rank, how often it made each seam call.
    pub calls: Vec<BTreeMap<&'static str, u64>>,
    /// What the ranks wrote to standard error, in order, each line after its virtual time.
    pub log: String,
    /// The activities of one rank, if they were asked for.
    #[doc(hidden)]
    pub activities: Vec<Activity>,
    /// The timeline in the JSON that Perfetto opens, if it was asked for.
    pub trace: Option<String>,
}

impl Report {
    /// What failures that have one cause are likely to share: the outcome, and the first finding's first clause without its ranks and numbers.
    pub fn symptom(&self) -> String {
        let finding = self.findings.first().map_or("", String::as_str);
        // What follows a call's arguments says what was wrong with its data.
        let finding =
            if self.outcome == Outcome::WrongData { finding.rsplit(": ").next().unwrap_or(finding) } else { finding };
        let is_general =
            |word: &&str| !word.contains(|c: char| c.is_ascii_digit()) && !matches!(*word, "rank" | "ranks");
        let finding = [", ", " ("].iter().fold(finding, |text, end| text.split(end).next().unwrap_or(text));
        format!("{}: {}", self.outcome, finding.split_whitespace().filter(is_general).collect::<Vec<_>>().join(" "))
    }
}
