//! Links between GPUs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Machine;
use super::notation::words;

/// What joins two GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkKind {
    /// Infinity Fabric.
    Xgmi,
    /// PCI Express.
    Pcie,
    /// Something that the driver has no name for.
    Unknown,
}

words!(LinkKind, "kind of link", Xgmi = "xgmi", Pcie = "pcie", Unknown = "unknown");

/// The link between every pair of some GPUs. The defaults are those of one XGMI link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LinkRule {
    /// The GPUs, by number. Left out, it is all of them.
    pub among: Option<Vec<usize>>,
    /// If given, the rule covers only the direction that starts at this GPU.
    pub from: Option<usize>,
    /// Whether it covers only partitions of one package.
    pub within_package: bool,
    /// What joins them.
    pub kind: LinkKind,
    /// The driver's distance: 15 for each XGMI hop and 20 for each PCIe segment.
    pub weight: u64,
    /// The bandwidth of one link in MB/s; 0 for GPUs with no direct link.
    pub bandwidth_min: u64,
    /// The bandwidth of all their links together, in MB/s.
    pub bandwidth_max: u64,
}

impl Default for LinkRule {
    fn default() -> Self {
        let (bandwidth_min, bandwidth_max) = (50_000, 50_000);
        let (among, from, within_package) = Default::default();
        Self { among, from, within_package, kind: LinkKind::Xgmi, weight: 15, bandwidth_min, bandwidth_max }
    }
}

/// The link between two GPUs, with the meanings of [`LinkRule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the rule documents them")]
pub struct Link {
    pub kind: LinkKind,
    pub weight: u64,
    /// A class, not a distance: 1 for any XGMI route, 2 through one NUMA node and 3 through two.
    pub hops: u64,
    pub bandwidth_min: u64,
    pub bandwidth_max: u64,
}

impl Machine {
    /// The link from one GPU to another.
    ///
    /// # Panics
    /// If there is no such GPU.
    pub fn link(&self, from: usize, to: usize) -> Link {
        let covers = |rule: &&LinkRule| {
            rule.among.as_ref().is_none_or(|among| among.contains(&from) && among.contains(&to))
                && rule.from.is_none_or(|start| start == from)
                && (!rule.within_package || self.unique_id(from) == self.unique_id(to))
        };
        let (weight, hops) = if self.gpus[from].numa == self.gpus[to].numa { (40, 2) } else { (72, 3) };
        match self.links.iter().rfind(covers) {
            Some(&LinkRule { kind, weight, bandwidth_min, bandwidth_max, .. }) => {
                Link { kind, weight, hops: if kind == LinkKind::Xgmi { 1 } else { hops }, bandwidth_min, bandwidth_max }
            }
            None => Link { kind: LinkKind::Pcie, weight, hops, bandwidth_min: 0, bandwidth_max: 0 },
        }
    }
}
