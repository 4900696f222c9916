//! What one node of a cluster is made of.

pub mod network;

/// One node.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Machine {
    /// How the fake network plugins behave.
    pub network: network::Network,
}
