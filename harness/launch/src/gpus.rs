//! Counting the GPUs that a started program will see, without loading a vendor's runtime.

use std::fs;
use std::path::Path;

/// The number of NVIDIA GPUs under `root`, or else of AMD GPUs, that the visibility variables leave.
pub fn visible_gpus(root: &Path, variable: impl Fn(&str) -> Option<String>) -> usize {
    let nvidia = entries(&root.join("dev"))
        .filter(|name| name.strip_prefix("nvidia").is_some_and(|index| index.parse::<u8>().is_ok()))
        .count();
    if nvidia > 0 {
        return masked(nvidia, variable("CUDA_VISIBLE_DEVICES"));
    }
    let nodes = root.join("sys/class/kfd/kfd/topology/nodes");
    let amd = entries(&nodes).filter(|node| is_usable_gpu(root, &nodes.join(node))).count();
    // HIP's indices refer to what ROCr's mask leaves.
    let hip_mask = variable("HIP_VISIBLE_DEVICES").or_else(|| variable("CUDA_VISIBLE_DEVICES"));
    masked(masked(amd, variable("ROCR_VISIBLE_DEVICES")), hip_mask)
}

fn entries(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

/// CPUs are nodes too, and a container sees the nodes of GPUs whose device file it was not given.
fn is_usable_gpu(root: &Path, node: &Path) -> bool {
    let properties = fs::read_to_string(node.join("properties")).unwrap_or_default();
    let minor = properties.lines().find_map(|line| line.strip_prefix("drm_render_minor "));
    minor.is_some_and(|minor| root.join(format!("dev/dri/renderD{}", minor.trim())).exists())
}

/// A mask lists indices or UUIDs, and ends at its first entry that is neither.
fn masked(count: usize, mask: Option<String>) -> usize {
    let Some(mask) = mask.filter(|_| count > 0) else { return count };
    let names_a_gpu = |entry: &&str| match entry.parse::<usize>() {
        Ok(index) => index < count,
        Err(_) => entry.starts_with("GPU-") || entry.starts_with("MIG-"),
    };
    mask.split(',').map(str::trim).take_while(names_a_gpu).collect::<std::collections::BTreeSet<_>>().len()
}
