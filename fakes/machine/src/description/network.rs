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
    /// Its CollNet side, which has the latency, refusals, handles and memory kinds of `net`.
    pub coll_net: CollNetTraits,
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
    /// Whether registration gives a null handle. The seed decides that only for host memory.
    pub null_handles: Option<bool>,
    /// One call in so many is told to try again later. With 0, none is.
    pub refusal_odds: u32,
    /// The longest that anything takes, in microseconds. Most things take about a fiftieth of it.
    pub latency_us_max: u32,
    /// Whether it registers GPU memory by address, given `software.peer_memory`.
    pub gpu_memory: bool,
    /// Whether it registers GPU memory as a DMA-BUF.
    pub dma_buf: bool,
    /// Whether it asks for a flush, whatever the GPU.
    pub force_flush: bool,
    /// Whether it can write a flag behind a payload, in place of a flush.
    pub flush_flag: bool,
    /// Whether it has UNPACK offload, and so leaves data in GPU memory for device code to unpack.
    pub unpack: bool,
    /// Whether it has `setNetAttr`.
    pub hints: bool,
    /// Whether its C tables have `makeVDevice`.
    pub virtual_devices: bool,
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
            gpu_memory: true,
            dma_buf: true,
            force_flush: false,
            flush_flag: true,
            unpack: false,
            hints: true,
            virtual_devices: true,
        }
    }
}

/// What the fake network can compute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CollNetTraits {
    /// Whether the NICs are CollNet devices. If not, the plugin has none.
    pub present: bool,
    /// Whether it has all-gather and reduce-scatter, beside all-reduce.
    pub windows: bool,
    /// Whether it sums only, or else also has prod, max and min.
    pub sum_only: bool,
    /// The size of the narrowest type that it reduces.
    pub element_bytes_min: u8,
    /// The largest operation.
    pub operation_bytes_max: usize,
    /// Whether a member that is gone gives the others an error, or else silence. The seed decides if it is left out.
    pub reports_loss: Option<bool>,
}

impl Default for CollNetTraits {
    fn default() -> Self {
        Self {
            present: true,
            windows: true,
            sum_only: false,
            element_bytes_min: 1,
            operation_bytes_max: 1 << 29,
            reports_loss: None,
        }
    }
}
