//! The smallest scenario that fails as a run did.

use std::time::Duration;

use ringlab_fake_cluster::{Failure, Minimized, Scenario};
use ringlab_input::{Invalid, write_atomically};

use super::replay::command_for;
use super::{Args, to_yaml};

/// How long the search may take if the user has asked for it, and if a campaign does it unasked.
const TIME_ASKED: Duration = Duration::from_secs(8);
const TIME_UNASKED: Duration = Duration::from_secs(3);
/// The file that the replay command names if none has been written.
const FILE_UNASKED: &str = "smallest.yaml";

pub(super) struct Smallest {
    pub(super) minimized: Minimized,
    /// The scenario's file, unless its machine has no name that a file could give.
    pub(super) text: Option<String>,
    /// The command that runs the file.
    pub(super) replay: String,
}

impl Smallest {
    /// Finds it, and writes it if the user has named a file.
    pub(super) fn of(args: &Args, scenario: &Scenario, failure: &Failure) -> Result<Self, Invalid> {
        let time = if args.minimize.is_some() { TIME_ASKED } else { TIME_UNASKED };
        let minimized = Minimized::of(scenario, &failure.report, time);
        let text = to_yaml(args, &minimized.scenario);
        if let Some(path) = &args.minimize {
            write_atomically(path, text.clone()?)?;
        }
        let replay = command_for(args.minimize.as_deref().unwrap_or(FILE_UNASKED.as_ref()), minimized.report.seed);
        Ok(Self { minimized, text: text.ok(), replay })
    }
}
