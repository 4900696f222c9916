//! Turns a scenario name from the command line, with its options, into the scenario for one seed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlab_fake_machine::{Fault, Machine};
use ringlab_input::{Invalid, Size, pick};
use ringlab_schedule::Collective;

use super::{BYTES_MAX, BuiltIn, Network, Scenario};

/// Choices that replace, or add to, those of a built-in scenario or a file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What every node is made of.
    pub machine: Option<Arc<Machine>>,
    /// How many nodes there are.
    pub nodes: Option<usize>,
    /// What carries data between the nodes.
    pub network: Option<Network>,
    /// Where the buffers lie.
    pub device: Option<super::Device>,
    /// The only collective to run. This applies only to built-in scenarios.
    pub collective: Option<Collective>,
    /// The size of a rank's largest buffer. This applies only to built-in scenarios.
    pub bytes: Option<u64>,
    /// More faults, which must fire.
    pub faults: Vec<Fault>,
    /// More variables, which win over the scenario's own.
    pub environment: BTreeMap<String, String>,
    /// A scenario that needs more memory than this is refused.
    pub memory_bytes_max: Option<u64>,
    /// A scenario that maps more address space than this, as `ulimit -v` counts it, is refused.
    pub address_bytes_max: Option<u64>,
}

impl Options {
    /// Applies the options to a scenario, and refuses a cluster that exceeds a limit.
    pub(super) fn apply(&self, mut scenario: Scenario) -> Result<Scenario, Invalid> {
        let ranks = scenario.ranks();
        scenario.machine = self.machine.clone().unwrap_or(scenario.machine);
        scenario.nodes = self.nodes.unwrap_or(scenario.nodes);
        scenario.network = self.network.unwrap_or(scenario.network);
        scenario.device = self.device.unwrap_or(scenario.device);
        scenario.faults.extend(&self.faults);
        scenario.environment.extend(self.environment.clone());
        if let Some(reason) = scenario.fixed_size.as_ref().filter(|_| scenario.ranks() != ranks) {
            let (reason, asked) = (reason.replace(char::is_control, " "), scenario.ranks());
            return Err(Invalid::new(format_args!("it cannot be scaled from {ranks} ranks to {asked}: {reason}")));
        }
        scenario.check_cluster()?;
        Ok(scenario)
    }

    pub(super) fn check_memory_limits(&self, scenario: &Scenario) -> Result<(), Invalid> {
        scenario.check_fits(self.memory_bytes_max.unwrap_or(u64::MAX))?;
        scenario.check_can_be_mapped(self.address_bytes_max.unwrap_or(u64::MAX))
    }
}

/// Where scenarios come from. Some built-in ones differ from seed to seed.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a command has one, and users build `Fixed` themselves")]
pub enum Source {
    /// A built-in scenario.
    BuiltIn(BuiltIn),
    /// One scenario for every seed, with the file that it came from.
    Fixed(Scenario, Option<PathBuf>),
}

impl Source {
    /// A built-in scenario by its name, in any letter case, or else a file by its path.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self, Invalid> {
        let path = name_or_path.as_ref();
        let text = path.to_string_lossy();
        match pick("scenario", &text, BuiltIn::ALL.map(|built_in| (built_in.name(), built_in))) {
            Ok(built_in) => Ok(Self::BuiltIn(built_in)),
            Err(unknown) if !path.exists() && !text.contains(['/', '.']) => Err(unknown),
            Err(_) => Ok(Self::Fixed(Scenario::from_file(path)?, Some(path.to_owned()))),
        }
    }

    /// Builds and checks the scenario for this seed.
    pub fn scenario(&self, options: &Options, seed: u64) -> Result<Scenario, Invalid> {
        if let Some(bytes) = options.bytes.filter(|&bytes| bytes > BYTES_MAX) {
            return Err(Invalid::new(format_args!("{} is too large: the limit is {}", Size(bytes), Size(BYTES_MAX))));
        }
        match self {
            Self::BuiltIn(built_in) => built_in.scenario(options, seed),
            Self::Fixed(..) if options.collective.is_some() || options.bytes.is_some() => {
                Err(Invalid::new("--collective and --bytes shape the built-in scenarios; a file has its own steps"))
            }
            Self::Fixed(scenario, path) => {
                let place = |invalid: Invalid| match path {
                    Some(path) => invalid.in_file(path.display()),
                    None => invalid,
                };
                let scenario = options.apply(scenario.clone()).map_err(place)?;
                options.check_memory_limits(&scenario).map_err(place)?;
                Ok(scenario)
            }
        }
    }
}

impl From<Scenario> for Source {
    fn from(scenario: Scenario) -> Self {
        Self::Fixed(scenario, None)
    }
}

impl From<BuiltIn> for Source {
    fn from(built_in: BuiltIn) -> Self {
        Self::BuiltIn(built_in)
    }
}
