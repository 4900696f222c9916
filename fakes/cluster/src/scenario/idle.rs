//! Parts of a scenario that do nothing, so that a run would pass without having tried them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use ringlab_base::params::{Param, has_library_prefix, why_no_effect};
use ringlab_input::{edits, nearest, quoted};

use super::{Action, Scenario, Step};

/// Every variable that the core or the GPU's runtime reads.
static READ: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let visible = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
    ringlab_comm::parameters().iter().flat_map(Param::names).chain(visible).collect()
});

/// The variable that a name misspells, if it does. One of the real libraries' own must be nearer than any other name.
pub fn meant_variable(name: &str) -> Option<&'static str> {
    let edits_max = if why_no_effect(name).is_some() { 1 } else { 2 };
    let meant = nearest(name, READ.iter().copied()).filter(|_| !READ.contains(&name))?;
    let is_twin = why_no_effect(name).is_some() && name.get(1..) == meant.get(1..);
    (edits(name, meant) <= edits_max && !is_twin).then_some(meant)
}

impl Scenario {
    /// A sentence for each.
    pub(crate) fn idle_parts(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.variables().map(|(name, _)| name).filter(|name| !READ.contains(name)).collect();
        let unread = names.into_iter().filter_map(|name| match meant_variable(name) {
            Some(meant) => Some(format!("nothing reads the variable {}; did you mean `{meant}`?", quoted(name))),
            None => (has_library_prefix(&name.to_uppercase()) && why_no_effect(name).is_none())
                .then(|| format!("nothing reads the variable {}", quoted(name))),
        });
        let mut parts: Vec<_> = unread.collect();
        for steps in [&self.before_init, &self.steps] {
            untaken(steps, &BTreeSet::from([self.ranks()]), &|_| true, &mut parts);
        }
        parts
    }
}

/// The steps are followed on communicators of these sizes, by the ranks that `follows` lets through.
fn untaken(steps: &[Step], sizes: &BTreeSet<usize>, follows: &dyn Fn(usize) -> bool, parts: &mut Vec<String>) {
    for step in steps {
        let takes = |rank| follows(rank) && step.ranks.contains(rank);
        let place = step.line.map(|line| format!(" on line {line}")).unwrap_or_default();
        match &step.action {
            _ if !sizes.last().is_some_and(|&size| (0..size).any(takes)) => {
                parts.push(format!("no rank takes the step{place} that is for ranks {}", step.ranks));
            }
            Action::Group(steps) => untaken(steps, sizes, &takes, parts),
            Action::Split(split) => {
                let sizes = sizes.iter().flat_map(|&size| split.sizes(&step.ranks, size)).collect();
                untaken(&split.steps, &sizes, &|_| true, parts);
            }
            _ => {}
        }
    }
}
