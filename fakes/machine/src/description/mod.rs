//! What one node of a cluster is made of.

/// One node.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Machine {}
