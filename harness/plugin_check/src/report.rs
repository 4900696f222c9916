//! What a run found.

use serde::{Deserialize, Serialize};

/// The result of checking one library.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether no check failed.
    pub ok: bool,
    /// What was checked.
    #[serde(flatten)]
    pub plugin: Identity,
    /// A finding for each rule, in the contract's order.
    pub checks: Vec<Finding>,
}

/// What a library says that it is. It stays empty if the library could not be loaded to the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// The plugin's name.
    pub name: String,
    /// The version of its `ncclNet` table.
    pub abi: u32,
    /// The version of its `ncclCollNet` table, if it has one.
    pub coll_net_abi: Option<u32>,
}

/// How a plugin fared under one rule.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The rule's name.
    pub rule: &'static str,
    /// The rule's clause in the written contract, such as `N23` for `ncclNet` or `C7` for `ncclCollNet`.
    pub clause: &'static str,
    /// What the rule demands.
    pub text: &'static str,
    /// The result.
    pub status: Status,
    /// What was seen, or why nothing could be. A pass has it only if the plugin made a choice worth knowing.
    pub seen: Option<String>,
}

/// The result of one check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The plugin kept the rule.
    Pass,
    /// The plugin broke the rule.
    Fail,
    /// The rule does not apply, or an earlier failure hides it.
    Skip,
}
