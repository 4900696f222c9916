//! Which GPUs a process sees. ROCr's mask applies first, and HIP's numbers refer to what that leaves.
//!
//! The two read their lists differently. Each ends at the first entry that names no GPU, so an empty one hides all.

use ringlab_base::os::Environment;
use ringlab_fake_machine::Machine;

/// The machine's number for each of HIP's devices.
pub(crate) fn gpus(machine: &Machine, environment: &dyn Environment) -> Vec<usize> {
    let mut gpus: Vec<usize> = (0..machine.gpus.len()).collect();
    if let Some(list) = environment.variable("ROCR_VISIBLE_DEVICES") {
        let mut seen = Vec::new();
        let named = list.split(',').map_while(|entry| find_for_rocr(machine, &gpus, entry));
        gpus = named.take_while(|&gpu| is_new(&mut seen, gpu)).collect();
    }
    if let Some(list) = environment.variable("HIP_VISIBLE_DEVICES").or(environment.variable("CUDA_VISIBLE_DEVICES")) {
        let mut seen = Vec::new();
        let named = list.split(',').map_while(|entry| find_for_hip(machine, &gpus, entry));
        gpus = named.filter(|&gpu| is_new(&mut seen, gpu)).collect();
    }
    gpus
}

fn is_new(seen: &mut Vec<usize>, gpu: usize) -> bool {
    let is_new = !seen.contains(&gpu);
    seen.push(gpu);
    is_new
}

/// A position as C's `strtol` reads it, or enough of a UUID to name one GPU. Spaces and letter case do not matter.
fn find_for_rocr(machine: &Machine, gpus: &[usize], entry: &str) -> Option<usize> {
    let entry = entry.trim().to_ascii_lowercase();
    if let Some(digits) = entry.strip_prefix("gpu-") {
        let mut matches = with_uuid(machine, gpus, digits);
        return matches.next().filter(|_| matches.next().is_none());
    }
    let radix = if entry.starts_with('0') { 8 } else { 10 };
    let (digits, radix) = entry.strip_prefix("0x").map_or((&*entry, radix), |digits| (digits, 16));
    gpus.get(usize::from_str_radix(digits, radix).ok()?).copied()
}

/// A position in plain decimal, or the start of a UUID, exactly as HIP would print them.
fn find_for_hip(machine: &Machine, gpus: &[usize], entry: &str) -> Option<usize> {
    match entry.strip_prefix("GPU-") {
        Some(digits) => with_uuid(machine, gpus, digits).next(),
        None => gpus.iter().enumerate().find(|(position, _)| position.to_string() == entry).map(|(_, &gpu)| gpu),
    }
}

fn with_uuid(machine: &Machine, gpus: &[usize], digits: &str) -> impl Iterator<Item = usize> {
    let matches = move |id: u64| id != 0 && !digits.is_empty() && format!("{id:016x}").starts_with(digits);
    gpus.iter().copied().filter(move |&gpu| matches(machine.unique_id(gpu)))
}
