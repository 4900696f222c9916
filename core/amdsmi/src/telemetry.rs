//! The counters of a fabric.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::slice;

use ringlab_base::Result;

use crate::library::Library;
use crate::sys::{self, Handle};

/// A kind of counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "these are the library's names")]
pub enum Category {
    Ualoe,
    Switch,
    Crypto,
    Pfc,
    NetPort,
    DerivedUaloe,
    DerivedNetPort,
}

impl Category {
    /// Every category, in the order of the library's numbers.
    pub const ALL: [Self; sys::TELEMETRY_CATEGORIES] =
        [Self::Ualoe, Self::Switch, Self::Crypto, Self::Pfc, Self::NetPort, Self::DerivedUaloe, Self::DerivedNetPort];
}

/// The counters of one category, at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dataset {
    /// The kind of the counters.
    pub category: Category,
    /// How often the counters have been written.
    pub generation: u64,
    /// When the counters were last written, in seconds and nanoseconds since 1970.
    pub timestamp: (i64, i64),
    /// The ports or engines that the counters count for.
    pub instances: Vec<Instance>,
}

/// The counters of one port or engine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instance {
    /// The name of the port or engine.
    pub name: String,
    /// The number of the port or engine.
    pub logical_index: u32,
    /// Ids, which [`Telemetry::name_of`] explains, with their values.
    pub items: Vec<sys::TelemetryItem>,
}

/// The library's buffer for one GPU's counters. The buffer is freed when this value is dropped.
pub struct Telemetry<'a> {
    library: &'a Library,
    gpu: Handle,
    buffer: NonNull<sys::Telemetry>,
}

impl<'a> Telemetry<'a> {
    pub(crate) fn allocate(library: &'a Library, index: usize, categories: &[Category]) -> Result<Self> {
        let gpu = library.handles[index];
        let mask = categories.iter().fold(0, |mask, &category| mask | 1 << category as u32);
        let buffer = library.checked("amdsmi_alloc_fabric_telemetry", library.api.alloc_fabric_telemetry(gpu, mask))?;
        Ok(Self { library, gpu, buffer })
    }

    /// The current values.
    pub fn fetch(&mut self) -> Result<Vec<Dataset>> {
        // SAFETY: this value owns the buffer, and frees it only when it is dropped or consumed.
        let reply = unsafe { self.library.api.get_fabric_telemetry_data(self.gpu, self.buffer) };
        self.library.checked("amdsmi_get_fabric_telemetry_data", reply)?;
        // SAFETY: as above, and the seam promises the shape.
        Ok(unsafe { copy(self.buffer.as_ref()) })
    }

    /// The name of an item, or `UNKNOWN`.
    pub fn name_of(&self, id: u64) -> String {
        // SAFETY: the form was chosen by the version that the library reported.
        let name = unsafe { self.library.api.fabric_telem_id_to_string(id, self.library.name_form) };
        name.unwrap_or_else(|_| "UNKNOWN".to_owned())
    }

    /// Frees the buffer. Dropping does the same, but only logs a failure.
    pub fn free(self) -> Result<()> {
        ManuallyDrop::new(self).release()
    }

    fn release(&mut self) -> Result<()> {
        // SAFETY: this value owns the buffer, and neither caller uses the buffer again.
        let reply = unsafe { self.library.api.free_fabric_telemetry(self.gpu, self.buffer) };
        self.library.checked("amdsmi_free_fabric_telemetry", reply)
    }
}

impl Drop for Telemetry<'_> {
    fn drop(&mut self) {
        // A failure has already been logged, and cannot be returned from here.
        let _ = self.release();
    }
}

/// # Safety
/// Each pointer in `buffer` is null or leads to as many values as it says.
unsafe fn copy(buffer: &sys::Telemetry) -> Vec<Dataset> {
    let instance = |instance: &sys::TelemetryInstance| Instance {
        name: sys::text(&instance.name),
        logical_index: instance.logical_index,
        // SAFETY: the caller's promise.
        items: unsafe { array(instance.items, instance.item_count) }.to_vec(),
    };
    let dataset = |(category, dataset): (Category, *mut sys::TelemetryDataset)| {
        // SAFETY: the caller's promise.
        let dataset = unsafe { dataset.as_ref() }?;
        // SAFETY: the caller's promise.
        let instances = unsafe { array(dataset.instances, dataset.instance_count) }.iter().map(instance).collect();
        let timestamp = (dataset.seconds, dataset.nanoseconds);
        Some(Dataset { category, generation: dataset.generation_count, timestamp, instances })
    };
    Category::ALL.into_iter().zip(buffer.datasets).filter_map(dataset).collect()
}

/// # Safety
/// `first` is null, or leads to `count` values that outlive the slice.
unsafe fn array<'a, T>(first: *mut T, count: u32) -> &'a [T] {
    // SAFETY: the caller's promise.
    NonNull::new(first).map_or(&[], |first| unsafe { slice::from_raw_parts(first.as_ptr(), count as usize) })
}
