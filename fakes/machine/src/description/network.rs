//! How the fake network plugins behave.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `network` section of a machine file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Network {
    /// The fake net plugin.
    pub net: NetTraits,
}

/// The choices that the contract leaves to a net plugin. The seed makes those that are left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NetTraits {
    /// The most buffers in one receive.
    pub recvs_per_request: u8,
    /// The largest send.
    pub message_bytes_max: usize,
    /// Whether a send is refused until its receive is posted, and `connect` until `accept` is called.
    pub waits_for_receiver: Option<bool>,
    /// Whether registering host memory gives a null handle.
    pub null_handles: Option<bool>,
    /// One call in so many is told to try again later. With 0, none is.
    pub refusal_odds: u32,
    /// The longest that anything takes, in microseconds. Most things take about a fiftieth of it.
    pub latency_us_max: u32,
}

impl Default for NetTraits {
    fn default() -> Self {
        Self {
            recvs_per_request: 8,
            message_bytes_max: 1 << 30,
            waits_for_receiver: None,
            null_handles: None,
            refusal_odds: 8,
            latency_us_max: 1000,
        }
    }
}
