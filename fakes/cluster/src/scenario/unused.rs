//! Finds the parts of a scenario that have no effect, because a run would pass without testing them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use ringlab_base::params::{Param, has_library_prefix, why_no_effect};
use ringlab_input::{edits, nearest, quoted};

use super::limits::NamedCommSizes;
use super::{Action, Scenario, Step};

/// Every variable that the core or the GPU's runtime reads.
static READ: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let visible = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
    ringlab_comm::parameters().iter().flat_map(Param::names).chain(visible).collect()
});

/// Returns the variable that `name` probably misspells. A name that the real NCCL or RCCL reads must be closer than
/// other names to count as a misspelling.
pub fn meant_variable(name: &str) -> Option<&'static str> {
    let edits_max = if why_no_effect(name).is_some() { 1 } else { 2 };
    let meant = nearest(name, READ.iter().copied()).filter(|_| !READ.contains(&name))?;
    let differs_only_in_first_letter = why_no_effect(name).is_some() && name.get(1..) == meant.get(1..);
    (edits(name, meant) <= edits_max && !differs_only_in_first_letter).then_some(meant)
}

impl Scenario {
    /// Describes each variable that nothing reads and each step that no rank takes.
    pub(crate) fn unused_parts(&self) -> Vec<String> {
        let names: BTreeSet<_> = self.variables().map(|(name, _)| name).filter(|name| !READ.contains(name)).collect();
        let unread = names.into_iter().filter_map(|name| match meant_variable(name) {
            Some(meant) => Some(format!("nothing reads the variable {}; did you mean `{meant}`?", quoted(name))),
            None => (has_library_prefix(&name.to_uppercase()) && why_no_effect(name).is_none())
                .then(|| format!("nothing reads the variable {}", quoted(name))),
        });
        let mut parts: Vec<_> = unread.collect();
        for steps in [&self.before_init, &self.steps] {
            find_untaken_steps(steps, &BTreeSet::from([self.ranks()]), &|_| true, NamedCommSizes::new(), &mut parts);
        }
        parts
    }
}

/// Adds a sentence to `parts` for each step that no rank takes. The steps run on communicators of `sizes`, on the ranks
/// for which `follows` is true.
fn find_untaken_steps<'a>(
    steps: &'a [Step],
    sizes: &BTreeSet<usize>,
    follows: &dyn Fn(usize) -> bool,
    mut names: NamedCommSizes<'a>,
    parts: &mut Vec<String>,
) {
    for step in steps {
        let named = step.comm.as_deref().and_then(|name| names.get(name)).cloned();
        let takes = |rank| (named.is_some() || follows(rank)) && step.ranks.contains(rank);
        let sizes = named.as_ref().unwrap_or(sizes);
        let place = step.line.map(|line| format!(" on line {line}")).unwrap_or_default();
        match &step.action {
            _ if !sizes.last().is_some_and(|&size| (0..size).any(takes)) => {
                parts.push(format!("no rank takes the step{place} that is for ranks {}", step.ranks));
            }
            Action::Group(steps) => find_untaken_steps(steps, sizes, &takes, names.clone(), parts),
            _ if let Some((steps, name, _)) = step.children(0) => {
                let sizes =
                    sizes.iter().filter_map(|&size| step.children(size)).flat_map(|(.., sizes)| sizes).collect();
                find_untaken_steps(steps, &sizes, &|_| true, names.clone(), parts);
                names.extend(name.map(|name| (name, sizes)));
            }
            _ => {}
        }
    }
}
