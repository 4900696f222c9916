//! The variables that hide and reorder GPUs.
//!
//! ROCr applies its own variable first, and HIP counts in what that leaves. Each ends its list at the first entry that
//! names no GPU. They read the process's environment, and no configuration file, so these are not parameters.

use ringlab_base::Context;
use ringlab_base::log::Subsystem;

use crate::Gpu;

/// The GPUs that the process sees, in the order in which it sees them.
pub(crate) fn visible(context: &Context, gpus: &[Gpu]) -> Vec<usize> {
    let variable = |name| Some((name, context.os().environment.variable(name)?));
    let mut seen: Vec<_> = (0..gpus.len()).collect();
    let rocr = variable("ROCR_VISIBLE_DEVICES").map(|mask| (mask, rocr_entry as Entry));
    let hip = variable("HIP_VISIBLE_DEVICES").or_else(|| variable("CUDA_VISIBLE_DEVICES"));
    let hip = hip.and_then(|(name, mask)| Some((name, unquoted(mask)?)));
    for ((name, mask), entry) in rocr.into_iter().chain(hip.map(|mask| (mask, hip_entry as Entry))) {
        let ids: Vec<_> = seen.iter().map(|&gpu| gpus[gpu].unique_id).collect();
        let mut chosen = Vec::new();
        for text in mask.split_terminator(',') {
            let Some(index) = entry(text, &ids, &chosen).filter(|&index| index < ids.len()) else {
                let line =
                    format_args!("{name}: {text:?} names no further GPU of {}, so the list ends there", ids.len());
                context.log().warn(line);
                break;
            };
            if !chosen.contains(&index) {
                chosen.push(index);
            }
        }
        seen = chosen.into_iter().map(|index| seen[index]).collect();
        context.log().info(Subsystem::Env, format_args!("{name} leaves the GPUs {seen:?}"));
    }
    seen
}

/// HIP takes double quotes off its variable, and an empty pair counts as no variable.
fn unquoted(mask: String) -> Option<String> {
    match mask.trim_matches(' ').strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => (!inner.is_empty()).then(|| inner.to_owned()),
        None => Some(mask),
    }
}

/// The index that an entry names, given the GPUs' unique ids and the indices chosen so far.
type Entry = fn(&str, &[u64], &[usize]) -> Option<usize>;

/// A number as C reads it, or the start of exactly one UUID, in any letter case. A repeat ends the list.
fn rocr_entry(text: &str, ids: &[u64], chosen: &[usize]) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let index = if let Some(start) = text.strip_prefix("gpu-") {
        let mut matches = with_uuid(ids, start).filter(|_| !start.is_empty());
        matches.next().filter(|_| matches.next().is_none())
    } else {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
        let radix = if unsigned.starts_with('0') { 8 } else { 10 };
        let (digits, radix) = unsigned.strip_prefix("0x").map_or((unsigned, radix), |digits| (digits, 16));
        let number = usize::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
        number.filter(|&number| number == 0 || !text.starts_with('-'))
    };
    index.filter(|index| !chosen.contains(index))
}

/// A plain number, or the start of a UUID. A repeat is passed over.
fn hip_entry(text: &str, ids: &[u64], _chosen: &[usize]) -> Option<usize> {
    match text.strip_prefix("GPU-") {
        Some(start) => with_uuid(ids, start).next(),
        None => text.parse().ok().filter(|index: &usize| index.to_string() == text),
    }
}

/// A GPU with no id is `GPU-XX`.
fn with_uuid(ids: &[u64], start: &str) -> impl Iterator<Item = usize> {
    let uuid = |id: u64| if id == 0 { "XX".to_owned() } else { format!("{id:016x}") };
    (0..ids.len()).filter(move |&index| uuid(ids[index]).starts_with(start))
}
