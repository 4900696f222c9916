//! The command that runs one case again.

use std::path::Path;

use ringlab_fake_cluster::{Failure, Options};
use ringlab_input::shell_join;

use super::Args;

/// Everything that decides a run, but for its seed and the point of a sweep.
pub(super) struct Replay {
    variables: String,
    words: Vec<String>,
}

impl Replay {
    pub(super) fn new(args: &Args, options: &Options) -> Self {
        let variables = options.environment.iter().map(|(name, value)| format!("{name}={} ", shell_join([value])));
        let given = [
            ("--machine", args.machine.as_deref().map(word_for)),
            ("--nodes", args.nodes.map(|nodes| nodes.to_string())),
            ("--network", args.network.map(|network| network.name().to_owned())),
            ("--device", args.device.map(|device| device.name().to_owned())),
            ("--collective", args.collective.map(|collective| collective.to_string())),
            ("--bytes", args.bytes.map(|bytes| bytes.to_string())),
        ];
        let faults = args.faults.iter().map(|fault| ("--fault", Some(fault.to_string())));
        let given = given.into_iter().chain(faults).filter_map(|(option, value)| Some([option.to_owned(), value?]));
        let command =
            ["ringlab".to_owned(), "sim".to_owned()].into_iter().chain(args.scenario.as_deref().map(word_for));
        Self { variables: variables.collect(), words: command.chain(given.flatten()).collect() }
    }

    pub(super) fn of(&self, failure: &Failure) -> String {
        let point = failure.fault.into_iter().flat_map(|fault| ["--fault".to_owned(), fault.to_string()]);
        let words =
            self.words.iter().cloned().chain(point).chain(["--seed".to_owned(), failure.report.seed.to_string()]);
        format!("{}{}", self.variables, shell_join(words))
    }
}

/// The command that runs a scenario file with nothing else.
pub(super) fn command_for(file: &Path, seed: u64) -> String {
    shell_join(["ringlab", "sim", &word_for(file), "--seed", &seed.to_string()])
}

/// A file whose name starts with a dash would be taken for an option.
fn word_for(path: &Path) -> String {
    match path.to_string_lossy() {
        name if name.starts_with('-') => format!("./{name}"),
        name => name.into_owned(),
    }
}
