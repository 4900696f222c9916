//! Telemetry buffers. The counters are invented: each category has two ports, which count bytes both ways.
//! No two GPUs have the same counts.

use std::ffi::CStr;
use std::ptr::{self, NonNull};
use std::time::Duration;

use ringlab_amdsmi::sys::{TELEMETRY_CATEGORIES, Telemetry, TelemetryDataset, TelemetryInstance, TelemetryItem};

const PORTS: usize = 2;
const ITEMS: [&CStr; 2] = [c"TX_BYTES", c"RX_BYTES"];

/// The name of an item. Ids count from 1.
pub(crate) fn name(id: u64) -> Option<&'static CStr> {
    ITEMS.into_iter().zip(1..).find(|&(_, own)| own == id).map(|(name, _)| name)
}

#[repr(C)]
struct Block {
    head: Telemetry,
    datasets: [TelemetryDataset; TELEMETRY_CATEGORIES],
    instances: [[TelemetryInstance; PORTS]; TELEMETRY_CATEGORIES],
    items: [[[TelemetryItem; ITEMS.len()]; PORTS]; TELEMETRY_CATEGORIES],
}

/// A telemetry buffer. It is one allocation that contains pointers into itself.
pub(crate) struct Buffer {
    block: NonNull<Block>,
    pub(crate) gpu: usize,
    mask: u32,
    generation: u64,
}

// SAFETY: the block belongs to this value alone, and is plain data.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) fn new(gpu: usize, mask: u32) -> Self {
        // SAFETY: the block is numbers and raw pointers, for which zero is a value.
        let block = NonNull::from(Box::leak(unsafe { Box::<Block>::new_zeroed().assume_init() }));
        let buffer = Self { block, gpu, mask, generation: 0 };
        buffer.write(Duration::ZERO);
        buffer
    }

    pub(crate) fn head(&self) -> NonNull<Telemetry> {
        self.block.cast()
    }

    pub(crate) fn refresh(&mut self, now: Duration) {
        self.generation += 1;
        self.write(now);
    }

    fn write(&self, now: Duration) {
        let block = self.block.as_ptr();
        for category in 0..TELEMETRY_CATEGORIES {
            // SAFETY: the block is live, and the seam's contract has nobody read it meanwhile. Every pointer comes from
            // the block's own, so none is invalidated by a later write.
            unsafe {
                for port in 0..PORTS {
                    let first = self.generation * 1000 + self.gpu as u64 * 100 + port as u64 * 10;
                    let item = |id| TelemetryItem { id, value: first + id };
                    (*block).items[category][port] = [1, 2].map(item);
                    let mut name = [0; 32];
                    name[..5].copy_from_slice(format!("port{port}").as_bytes());
                    (*block).instances[category][port] = TelemetryInstance {
                        name,
                        logical_index: port as u32,
                        item_count: ITEMS.len() as u32,
                        items: (&raw mut (*block).items[category][port]).cast(),
                    };
                }
                (*block).datasets[category] = TelemetryDataset {
                    category: category as u32,
                    generation_count: self.generation,
                    seconds: now.as_secs().cast_signed(),
                    nanoseconds: now.subsec_nanos().into(),
                    instance_count: PORTS as u32,
                    instances: (&raw mut (*block).instances[category]).cast(),
                };
                let wanted = self.mask >> category & 1 == 1;
                (*block).head.datasets[category] =
                    if wanted { &raw mut (*block).datasets[category] } else { ptr::null_mut() };
            }
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the block came from a box, and is freed only here.
        drop(unsafe { Box::from_raw(self.block.as_ptr()) });
    }
}
