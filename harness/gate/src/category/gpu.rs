//! The tests that a category file leaves out on some GPUs.

use std::str::FromStr;

use ringlab_input::{Invalid, quoted};

use super::format::Block;
use crate::list::Item;

/// A GPU architecture, or a family whose name has an `X` for the digits that vary. It is kept in lower case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Arch(String);

impl FromStr for Arch {
    type Err = Invalid;

    /// Drops what tools print after the name, as in `gfx90a:xnack-` and `gfx94X-dcgpu`.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim().split([':', '-']).next().unwrap_or_default().to_lowercase();
        match name.strip_prefix("gfx") {
            Some(digits) if !digits.is_empty() && digits.chars().all(|c| c.is_ascii_alphanumeric()) => Ok(Self(name)),
            _ => Err(Invalid::new(format!("{} is not a GPU architecture, such as gfx942 or gfx110X", quoted(text)))),
        }
    }
}

impl Arch {
    pub(super) fn name(&self) -> &str {
        &self.0
    }

    pub(super) fn covers(&self, target: &Self) -> bool {
        match self.0["gfx".len()..].find('x') {
            Some(at) => target.0.starts_with(&self.0[.."gfx".len() + at]),
            None => self == target,
        }
    }

    /// This architecture, followed by ever wider families: `gfx1151`, `gfx115X`, `gfx11X`.
    fn widening(&self) -> impl Iterator<Item = Self> {
        let families = ("gfx11".len()..self.0.len()).rev().map(|length| Self(format!("{}x", &self.0[..length])));
        [self.clone()].into_iter().chain(families)
    }
}

/// Patterns to leave out, and the names of the categories that they apply to.
#[derive(Default)]
pub(super) struct Exclusion {
    patterns: Vec<Item>,
    labels: Vec<String>,
}

impl Exclusion {
    pub(super) fn of<'a>(blocks: impl IntoIterator<Item = &'a Block>) -> Self {
        let mut united = Self::default();
        for block in blocks {
            united.patterns.extend(block.test_patterns.0.iter().cloned());
            united.labels.extend(block.labels.texts());
        }
        united
    }

    pub(super) fn patterns_for(&self, category: &str) -> &[Item] {
        if self.labels.iter().any(|label| label == category) { &self.patterns } else { &[] }
    }
}

/// The blocks of `exclude_gpu` that apply on Linux.
#[derive(Default)]
pub(super) struct GpuBlocks(Vec<(Arch, u64, Block)>);

impl GpuBlocks {
    /// Adds the block under `key`. It is an error if the key names no architecture.
    pub(super) fn add(&mut self, key: &str, line: u64, block: Block) -> Result<(), Invalid> {
        let name = key.strip_prefix("exclude_gpu_").map(|name| name.trim_end_matches("_linux"));
        if name.is_some_and(|name| name.ends_with("_windows")) {
            return Ok(());
        }
        let arch = name.and_then(|name| name.parse().ok()).ok_or_else(|| {
            Invalid::new(format!("{} is ignored: write a block's name as `exclude_gpu_gfx942`", quoted(key)))
                .at_line(line)
        })?;
        self.0.push((arch, line, block));
        Ok(())
    }

    /// Picks the closest `ex_gpu_` label, as ROCm's CI does, and unites the blocks that cover it. Also gives the lines
    /// of blocks that cover `target` but that no label reaches.
    pub(super) fn exclusion(&self, target: &Arch) -> (Exclusion, Vec<u64>) {
        let labels = self.0.iter().flat_map(|(_, _, block)| &block.labels.0);
        let variants: Vec<Arch> = labels.filter_map(|label| label.text.strip_prefix("ex_gpu_")?.parse().ok()).collect();
        let variant = target.widening().find(|arch| variants.contains(arch));
        let (reached, others): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|(arch, ..)| variant.as_ref().is_some_and(|variant| arch.covers(variant)));
        let unreached = others.iter().filter(|(arch, ..)| arch.covers(target)).map(|(_, line, _)| *line).collect();
        (Exclusion::of(reached.iter().map(|(_, _, block)| block)), unreached)
    }
}
