//! This process's device memory: which device each range belongs to, and how much of its share each device has used.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::devices::Device;
use crate::layout::{DEVICES_MAX, Identity};
use crate::real::{Outcome, Status};

const OUT_OF_MEMORY: Status = 2;

static USED_BYTES: [AtomicUsize; DEVICES_MAX] = [const { AtomicUsize::new(0) }; _];
static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    ranges: BTreeMap::new(),
    handles: BTreeMap::new(),
    arrays: BTreeMap::new(),
    pools: BTreeMap::new(),
});

struct Ledger {
    /// The ranges, by their first address.
    ranges: BTreeMap<usize, Range>,
    /// The memory of `cuMemCreate`, which lives while it has a handle or a mapping.
    handles: BTreeMap<usize, Arc<Charge>>,
    /// The arrays, which have no address, by their handles. Each ends with a context.
    arrays: BTreeMap<usize, (usize, Arc<Charge>)>,
    /// The memory pools that the program has made, with their devices.
    pools: BTreeMap<usize, &'static Device>,
}

pub(crate) struct Range {
    pub(crate) bytes: usize,
    /// The context with which the memory ends, or 0.
    pub(crate) context: usize,
    pub(crate) charge: Arc<Charge>,
}

/// Memory that counts against a device's share until this is dropped.
pub(crate) struct Charge {
    pub(crate) device: &'static Device,
    bytes: usize,
}

impl Charge {
    pub(crate) fn new(device: &'static Device, bytes: usize) -> Outcome<Arc<Self>> {
        let more = |used: usize| used.checked_add(bytes).filter(|&total| total <= device.memory_bytes);
        USED_BYTES[device.identity.index].try_update(Relaxed, Relaxed, more).map_err(|_| OUT_OF_MEMORY)?;
        Ok(Arc::new(Self { device, bytes }))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        USED_BYTES[self.device.identity.index].fetch_sub(self.bytes, Relaxed);
    }
}

fn ledger() -> MutexGuard<'static, Ledger> {
    LEDGER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A device's free and total memory, from those of its GPU.
pub(crate) fn free_and_total(identity: &Identity, free: usize, total: usize) -> (usize, usize) {
    let total = identity.share(total);
    (total.saturating_sub(USED_BYTES[identity.index].load(Relaxed)).min(free), total)
}

pub(crate) fn add(start: usize, range: Range) {
    ledger().ranges.insert(start, range);
}

/// Makes a call that frees the ranges which start within `starts`. They are taken out first, as another thread may be
/// given the same addresses before the call returns.
pub(crate) fn free(starts: std::ops::Range<usize>, call: impl FnOnce() -> Outcome) -> Outcome {
    let taken: Vec<_> = ledger().ranges.extract_if(starts, |_, _| true).collect();
    call().inspect_err(|_| ledger().ranges.extend(taken))
}

pub(crate) fn remove_context(context: usize) -> Vec<usize> {
    ledger().arrays.retain(|_, (its, _)| *its != context);
    ledger().ranges.extract_if(.., |_, range| range.context == context).map(|(start, _)| start).collect()
}

pub(crate) fn owner_of(address: usize) -> Option<&'static Device> {
    let ledger = ledger();
    let (start, range) = ledger.ranges.range(..=address).next_back()?;
    (address - start < range.bytes).then_some(range.charge.device)
}

pub(crate) fn add_handle(handle: usize, charge: Arc<Charge>) {
    ledger().handles.insert(handle, charge);
}

pub(crate) fn remove_handle(handle: usize) {
    ledger().handles.remove(&handle);
}

pub(crate) fn add_array(array: usize, context: usize, charge: Arc<Charge>) {
    ledger().arrays.insert(array, (context, charge));
}

pub(crate) fn remove_array(array: usize) {
    ledger().arrays.remove(&array);
}

/// Records a pool's device, or that it has none any more.
pub(crate) fn set_pool(pool: usize, device: Option<&'static Device>) {
    match device {
        Some(device) => ledger().pools.insert(pool, device),
        None => ledger().pools.remove(&pool),
    };
}

pub(crate) fn device_of_pool(pool: usize) -> Option<&'static Device> {
    ledger().pools.get(&pool).copied()
}

pub(crate) fn charge_of(handle: usize) -> Option<Arc<Charge>> {
    ledger().handles.get(&handle).cloned()
}
