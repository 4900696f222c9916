//! Which GPUs a process sees. ROCr's mask applies first, and HIP's numbers refer to what that leaves.

use ringlab_base::os::Environment;
use ringlab_fake_machine::Machine;

/// The machine's number for each of HIP's devices.
pub(crate) fn gpus(machine: &Machine, environment: &dyn Environment) -> Vec<usize> {
    let mut gpus: Vec<usize> = (0..machine.gpus.len()).collect();
    // ROCr takes an empty list as no GPU, and HIP takes it as no mask.
    let hip = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"].into_iter();
    let hip = hip.filter_map(|name| environment.variable(name)).find(|list| !list.is_empty());
    for list in [environment.variable("ROCR_VISIBLE_DEVICES"), hip].into_iter().flatten() {
        gpus = mask(machine, &gpus, &list);
    }
    gpus
}

/// A list ends at its first entry that names no GPU, or one that is already in it.
fn mask(machine: &Machine, gpus: &[usize], list: &str) -> Vec<usize> {
    let mut kept = Vec::new();
    for entry in list.split(',').map(str::trim) {
        match find(machine, gpus, entry) {
            Some(gpu) if !kept.contains(&gpu) => kept.push(gpu),
            _ => break,
        }
    }
    kept
}

/// An entry is a position, or enough of the start of a UUID to name one GPU.
fn find(machine: &Machine, gpus: &[usize], entry: &str) -> Option<usize> {
    let entry = entry.to_ascii_lowercase();
    let Some(digits) = entry.strip_prefix("gpu-") else { return gpus.get(entry.parse::<usize>().ok()?).copied() };
    let mut matches =
        gpus.iter().copied().filter(|&gpu| format!("{:016x}", machine.unique_id(gpu)).starts_with(digits));
    matches.next().filter(|_| !digits.is_empty() && matches.next().is_none())
}
