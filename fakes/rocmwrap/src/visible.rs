//! Which GPUs a process sees. ROCr's mask applies first, and HIP's numbers refer to what that leaves.
//!
//! ROCr and HIP parse their lists differently. Each list ends at the first entry that names no GPU, so an empty list
//! hides all GPUs.

use ringlab_base::os::Environment;
use ringlab_fake_machine::Machine;

/// The machine's number for each of ROCr's GPU agents.
pub(crate) fn for_rocr(machine: &Machine, environment: &dyn Environment) -> Vec<usize> {
    let Some(list) = environment.variable("ROCR_VISIBLE_DEVICES") else { return (0..machine.gpus.len()).collect() };
    let mut seen = Vec::new();
    list.split(',').map_while(|entry| find_for_rocr(machine, entry)).take_while(|&gpu| is_new(&mut seen, gpu)).collect()
}

/// The machine's number for each of HIP's devices.
pub(crate) fn for_hip(machine: &Machine, environment: &dyn Environment, agents: &[usize]) -> Vec<usize> {
    let list = environment.variable("HIP_VISIBLE_DEVICES").or(environment.variable("CUDA_VISIBLE_DEVICES"));
    let Some(list) = list else { return agents.to_vec() };
    // HIP takes a pair of double quotes off any of its variables.
    let quoted = list.trim_matches(' ').strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let mut seen = Vec::new();
    let named = quoted.unwrap_or(&list).split(',').map_while(|entry| find_for_hip(machine, agents, entry));
    if quoted == Some("") { agents.to_vec() } else { named.filter(|&gpu| is_new(&mut seen, gpu)).collect() }
}

/// A GPU's UUID, as ROCr prints it.
pub(crate) fn uuid(machine: &Machine, gpu: usize) -> String {
    match machine.unique_id(gpu) {
        0 => "GPU-XX".to_owned(),
        id => format!("GPU-{id:016x}"),
    }
}

fn is_new(seen: &mut Vec<usize>, gpu: usize) -> bool {
    let is_new = !seen.contains(&gpu);
    seen.push(gpu);
    is_new
}

/// A position as C's `strtol` reads it, or enough of a UUID to name one GPU. Spaces and letter case do not matter.
fn find_for_rocr(machine: &Machine, entry: &str) -> Option<usize> {
    let entry = entry.trim().to_ascii_lowercase();
    if let Some(digits) = entry.strip_prefix("gpu-").filter(|digits| !digits.is_empty()) {
        let is_named = |&gpu: &usize| machine.unique_id(gpu) != 0 && uuid(machine, gpu)[4..].starts_with(digits);
        let mut matches = (0..machine.gpus.len()).filter(is_named);
        return matches.next().filter(|_| matches.next().is_none());
    }
    let unsigned = entry.strip_prefix(['+', '-']).unwrap_or(&entry);
    let radix = if unsigned.starts_with('0') { 8 } else { 10 };
    let (digits, radix) = unsigned.strip_prefix("0x").map_or((unsigned, radix), |digits| (digits, 16));
    let position = usize::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    Some(position).filter(|&position| position < machine.gpus.len() && (position == 0 || !entry.starts_with('-')))
}

/// A position in plain decimal, or the start of a UUID, exactly as HIP would print them.
fn find_for_hip(machine: &Machine, agents: &[usize], entry: &str) -> Option<usize> {
    let is_named = |&(position, gpu): &(usize, usize)| {
        position.to_string() == entry || entry.starts_with("GPU-") && uuid(machine, gpu).starts_with(entry)
    };
    agents.iter().copied().enumerate().find(is_named).map(|(_, gpu)| gpu)
}
