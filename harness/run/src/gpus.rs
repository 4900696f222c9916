//! Counting NVIDIA GPUs without starting their runtime.

use std::collections::BTreeSet;
use std::path::Path;

/// The number of NVIDIA GPUs with a device file in `dev` that `mask`, the value of `CUDA_VISIBLE_DEVICES`, leaves.
/// Inside a run with `--gpus`, the virtual devices count in their place.
pub fn nvidia_gpus(dev: &Path, mask: Option<&str>) -> usize {
    let names = dev.read_dir().into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let count =
        names.filter(|name| name.strip_prefix("nvidia").is_some_and(|index| index.parse::<u8>().is_ok())).count();
    let count = crate::virtual_gpus::outer_run().map_or(count, |(virtual_devices, _)| virtual_devices);
    let Some(mask) = mask.filter(|_| count > 0) else { return count };
    // A mask lists indices or UUIDs, and ends at its first entry that is neither.
    let names_a_gpu = |entry: &&str| match entry.parse::<usize>() {
        Ok(index) => index < count,
        Err(_) => entry.starts_with("GPU-") || entry.starts_with("MIG-"),
    };
    mask.split(',').map(str::trim).take_while(names_a_gpu).collect::<BTreeSet<_>>().len()
}
