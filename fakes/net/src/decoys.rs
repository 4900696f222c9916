//! A way for a test to tell a plugin's devices apart, which otherwise have the same traits.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use ringlab_base::Result;
use ringlab_fake_machine::{Call, Process};
use ringlab_net::seam::{MemorySupport, Offload, Properties};

use crate::env::PluginEnv;

/// The one device that a rank may use.
#[derive(Default)]
struct OnlyDevices(Mutex<BTreeMap<usize, usize>>);

/// Makes every other device of the process's net and CollNet plugins a decoy. A decoy keeps its place and its speed,
/// but claims the opposite of each trait, and it is a misuse to listen or to connect on one.
pub fn expect_device(process: &Process, device: usize) {
    process.lab().shared::<OnlyDevices>().0.lock().insert(process.rank(), device);
}

impl PluginEnv {
    /// What a device says about itself, given what is true.
    pub fn claims(&self, device: usize, mut properties: Properties) -> Properties {
        if self.is_decoy(device) {
            let MemorySupport { host, device, dma_buf } = properties.memory;
            properties.memory = MemorySupport { host, device: !device, dma_buf: !dma_buf };
            properties.force_flush = !properties.force_flush;
            properties.max_recvs = if properties.max_recvs == 1 { 8 } else { 1 };
            properties.offload = if properties.offload == Offload::HOST { Offload::UNPACK } else { Offload::HOST };
            (properties.max_p2p_bytes, properties.max_coll_bytes) = (1, 1);
        }
        properties
    }

    /// Checks that `call`, which listens or connects, is not made on a decoy.
    pub fn require_no_decoy(&self, call: &Call, device: usize) -> Result<()> {
        self.require(call, !self.is_decoy(device), format_args!("device {device} is not the expected one"))
    }

    fn is_decoy(&self, device: usize) -> bool {
        self.process
            .lab()
            .shared::<OnlyDevices>()
            .0
            .lock()
            .get(&self.process.rank())
            .is_some_and(|&only| only != device)
    }
}
