//! `amdsmi_fabric_info_t`, byte for byte.
//!
//! The fields are appended in the order of the C declaration instead of being put at the core's offsets, so that the
//! fake and the core check each other.

use ringlab_fake_machine::Machine;
use ringlab_fake_machine::description::FabricLayout;

/// The bytes that the library writes for a GPU, if that has a fabric.
pub(crate) fn info(machine: &Machine, gpu: usize) -> Option<Vec<u8>> {
    let fabric = machine.gpus[gpu].fabric.as_ref()?;
    let (local_max, written) = match machine.software.amd_smi.fabric_layout {
        FabricLayout::Gpus8 => (8, 288),
        FabricLayout::Gpus16 => (16, 320),
        _ => (16, 256),
    };
    let number = |word: &str, words: &[&str]| words.iter().take_while(|&&known| known != word).count() as u32;
    let local: Vec<_> = machine.gpus.iter().filter_map(|gpu| Some(gpu.fabric.as_ref()?.accelerator_id)).collect();
    let mut active = [0u32; 32];
    local.iter().filter(|&&id| id < 1024).for_each(|&id| active[id as usize / 32] |= 1 << (id % 32));

    let mut bytes = machine.gpus[gpu].bdf.to_smi_bdf().to_ne_bytes().to_vec();
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>();
    // The real library leaves the version unreported.
    let kind = number(&fabric.link_type.replace("UALLink", "UALink"), &["UALoE", "UALink"]);
    bytes.extend(words(&[u32::MAX, fabric.accelerator_id, kind, fabric.bandwidth, fabric.latency_ns]));
    bytes.extend(u128::from_str_radix(&fabric.pod_id.replace('-', ""), 16).unwrap_or(0).to_be_bytes());
    bytes.extend(words(&[fabric.pod_size, fabric.virtual_pod_id, fabric.virtual_pod_size]));
    bytes.extend(words(&active));
    bytes.extend(words(&local.into_iter().chain([u32::MAX; 16]).take(local_max).collect::<Vec<_>>()));
    bytes.extend(words(&[
        number(&fabric.address_mode, &["source-aliasing", "source-identification"]),
        number(
            fabric.state.trim_start_matches("ppod_").trim_start_matches("vpod_"),
            &["unconfigured", "configured", "ready", "active", "error"],
        ),
    ]));
    bytes.resize(written, 0);
    Some(bytes)
}
