//! Scenarios: a cluster, its settings and faults, and what its ranks do.

mod built_in;
mod limits;
mod memory;
mod notation;
mod random;
mod read;
mod source;
mod step;
mod transfer;
mod unused;
mod write;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

pub use built_in::BuiltIn;
pub use limits::{BYTES_MAX, NODES_MAX, RANKS_MAX};
pub use notation::{Peer, Ranks};
use ringlab_fake_machine::{Fault, Machine};
use ringlab_input::{Invalid, pick};
pub use source::{Options, Source};
pub use step::{Action, Ending, Shrink, Split, Step};
pub use transfer::{Amount, Kind, Op, Transfer};
pub use unused::meant_variable;

/// The version of the scenario file that this build reads and writes.
const VERSION: u32 = 1;
const NODES_DEFAULT: usize = 2;

/// What carries data between nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Network {
    /// The fake net plugin.
    #[default]
    Plugin,
    /// The core's socket provider, over the fake sockets.
    Socket,
}

impl Network {
    /// The network's name in a scenario file.
    pub fn name(self) -> &'static str {
        ["plugin", "socket"][self as usize]
    }
}

impl FromStr for Network {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        pick("network", text, [Self::Plugin, Self::Socket].map(|network| (network.name(), network)))
    }
}

/// Where the ranks' buffers lie.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// In host memory.
    #[default]
    Host,
    /// In the memory of each rank's GPU. Calls go on a stream.
    Gpu,
    /// In GPU memory that is registered for the duration of each call.
    Registered,
    /// In GPU memory that is registered as it would be for a graph.
    Graph,
}

impl Device {
    /// Every variant.
    pub const ALL: [Self; 4] = [Self::Host, Self::Gpu, Self::Registered, Self::Graph];

    /// The variant's name in a scenario file.
    pub fn name(self) -> &'static str {
        ["host", "gpu", "gpu-registered", "gpu-graph"][self as usize]
    }
}

impl FromStr for Device {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        pick("device", text, Self::ALL.map(|device| (device.name(), device)))
    }
}

/// A cluster of equal nodes with one rank per GPU, and the steps that the ranks run. Each rank initialises its
/// communicator, runs the steps, passes a barrier and destroys the communicator. After an error it aborts instead.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scenario {
    /// What every node is made of.
    pub machine: Arc<Machine>,
    /// How many nodes there are.
    pub nodes: usize,
    /// What carries data between the nodes.
    pub network: Network,
    /// Where the buffers lie.
    pub device: Device,
    /// The environment of every rank.
    pub environment: BTreeMap<String, String>,
    /// Faults that must fire.
    pub faults: Vec<Fault>,
    /// Faults that need not fire, for example because another fault ends the run first.
    pub optional_faults: Vec<Fault>,
    /// Texts that some rank must log in a run without faults. They prove that the run took the intended code paths.
    pub must_log: Vec<String>,
    /// Why the steps make sense only for this many ranks, if they do.
    pub fixed_size: Option<String>,
    /// What ranks do before they have a communicator: idle, end, leak or set variables.
    pub before_init: Vec<Step>,
    /// What ranks do once they have a communicator.
    pub steps: Vec<Step>,
}

impl Scenario {
    /// A cluster with no steps and no faults.
    pub fn new(machine: impl Into<Arc<Machine>>, nodes: usize) -> Self {
        Self {
            machine: machine.into(),
            nodes,
            network: Network::default(),
            device: Device::default(),
            environment: BTreeMap::new(),
            faults: Vec::new(),
            optional_faults: Vec::new(),
            must_log: Vec::new(),
            fixed_size: None,
            before_init: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// Adds a step.
    #[must_use]
    pub fn step(mut self, step: impl Into<Step>) -> Self {
        self.steps.push(step.into());
        self
    }

    /// Adds a fault that must fire.
    #[must_use]
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Sets a variable on every rank.
    #[must_use]
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.environment.insert(name.into(), value.into());
        self
    }

    /// Every name and value that some rank is given.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let sets = self.before_init.iter().filter_map(|step| match &step.action {
            Action::Set(variables) => Some(variables),
            _ => None,
        });
        sets.chain([&self.environment]).flatten().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> usize {
        self.nodes.saturating_mul(self.machine.gpu_count())
    }
}
