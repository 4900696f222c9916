//! How the fake network plugins behave.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `network` section of a machine file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Network {}
