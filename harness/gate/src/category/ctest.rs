//! The second dialect of a category file, in which ROCm labels CTest's tests.
//!
//! Nothing in a file names its dialect, but `general_exclude`, `test_labels` and a bare list are found only in this one.

use std::collections::HashMap;

use regex_lite::Regex;
use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Invalid, quoted};

use super::format::{Block, File};
use super::gpu::Arch;
use super::{Category, Hardware};
use crate::list::{Item, ListOr};

/// Each tier also runs those before it.
const TIERS: [&str; 4] = ["quick", "standard", "comprehensive", "full"];

pub(super) fn is_dialect_of(file: &File) -> bool {
    let mut entries = file.test_categories.iter().flatten().filter_map(|(_, entry)| entry.as_ref());
    file.general_exclude.is_some()
        || entries.any(|entry| !matches!(entry, ListOr::Map(category) if category.test_labels.0.is_empty()))
}

/// The labels that a category gets from its name: the name itself, and the names of all later tiers.
pub(super) fn labels_of(name: &str) -> impl Iterator<Item = String> {
    let later = TIERS.into_iter().skip_while(move |tier| *tier != name).skip(1);
    [name].into_iter().chain(later).map(str::to_owned)
}

/// Each pattern that reads as a regular expression, compiled to match a whole name.
pub(super) fn expressions<'a>(patterns: impl Iterator<Item = &'a Item>) -> HashMap<String, Regex> {
    patterns.filter_map(|Item { text, .. }| Some((text.clone(), Regex::new(&format!("^(?:{text})$")).ok()?))).collect()
}

/// The patterns of the `earlier` categories that have a label.
pub(super) fn labelled(label: &Item, earlier: &[Category]) -> Result<Vec<Item>, Invalid> {
    let having = earlier.iter().filter(|category| category.labels.contains(&label.text));
    let patterns: Vec<_> = having.flat_map(|category| category.include.iter().cloned()).collect();
    let unknown = || format!("no earlier category has the label {}, and CMake's are not known", quoted(&label.text));
    if patterns.is_empty() { Err(Invalid::new(unknown()).at_line(label.line)) } else { Ok(patterns) }
}

/// Leaves a section's tests out of each category that a label names, or of all on a GPU that it or a label names.
pub(super) fn exclude(
    (name, section): (Spanned<String>, Block),
    categories: &mut [Category],
    hardware: &Hardware,
) -> Result<(), Invalid> {
    let labels = section.labels.texts();
    let words = labels.iter().chain([&name.value]).flat_map(|text| text.split('_'));
    let gpus: Vec<Arch> = words.filter_map(|word| word.parse().ok()).collect();
    let is_this_gpu = hardware.gpu_arch.as_ref().is_some_and(|own| gpus.iter().any(|gpu| gpu.covers(own)));
    let mut has_use = !gpus.is_empty();
    for category in categories {
        let is_named = labels.contains(&format!("{}_exclude", category.name));
        has_use |= is_named;
        let patterns = section.test_patterns.0.iter().cloned();
        if is_named {
            category.exclude.extend(patterns);
        } else if is_this_gpu {
            category.hardware_exclude.extend(patterns);
        }
    }
    let unused =
        || format!("{} leaves nothing out: it names no GPU, and has no label `CATEGORY_exclude`", quoted(&name.value));
    if has_use { Ok(()) } else { Err(yaml::invalid_at(&name, unused())) }
}
