//! Host memory that a NIC has registered. The fake NICs pin it, and the fakes that free memory look here first.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Process;

/// A registered range of host memory. It is a misuse to free that memory while this lives.
pub struct HostPin {
    pins: Arc<Pins>,
    key: (usize, usize, u64),
}

/// The ranges, by rank, address and the registration's number.
#[derive(Default)]
struct Pins(Mutex<BTreeSet<(usize, usize, u64)>>);

impl HostPin {
    /// Pins the memory at `address`. No other registration of the lab has `number`.
    pub fn new<M>(process: &Process<M>, address: usize, number: u64) -> Self {
        let (pins, key) = (process.lab().shared::<Pins>(), (process.rank(), address, number));
        pins.0.lock().insert(key);
        Self { pins, key }
    }

    /// Records a misuse if a registration starts in the range that `process` is freeing. `kind` names that memory.
    pub fn check_free<M>(process: &Process<M>, Range { start, end }: Range<usize>, kind: &str) {
        let (pins, rank) = (process.lab().shared::<Pins>(), process.rank());
        let is_pinned = pins.0.lock().range((rank, start, 0)..(rank, end, 0)).next().is_some();
        if is_pinned {
            process.misuse(format_args!("released a {kind} that a NIC still has registered"));
        }
    }
}

impl Drop for HostPin {
    fn drop(&mut self) {
        self.pins.0.lock().remove(&self.key);
    }
}
