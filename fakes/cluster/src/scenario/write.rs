//! Writes a scenario file, so that a randomly generated scenario can be kept.

use std::collections::BTreeMap;

use ringlab_fake_machine::Fault;
use ringlab_fake_machine::description::network::NetTraits;
use ringlab_input::{Size, Span};
use serde_json::json;

use super::read::ActionKind;
use super::{Action, Amount, Kind, Ranks, Scenario, Step, Transfer, VERSION};

impl Scenario {
    /// Returns the text of a file that reads back as this scenario. `machine` names the preset or file of its machine.
    pub fn to_yaml(&self, machine: &str) -> String {
        let mut lines = vec![
            format!("version: {VERSION}"),
            format!("machine: {}", json!(machine)),
            format!("gpus: {}", self.machine.gpu_count()),
            format!("nodes: {}", self.nodes),
            format!("network: {}", self.network.name()),
            format!("device: {}", self.device.name()),
            format!("environment: {}", map(&self.environment)),
        ];
        let traits = &self.machine.network.net;
        lines.extend((*traits != NetTraits::default()).then(|| format!("plugin: {}", json!(traits))));
        for (key, faults) in [("faults", &self.faults), ("optional_faults", &self.optional_faults)] {
            let texts: Vec<_> = faults.iter().map(Fault::to_string).collect();
            lines.extend((!texts.is_empty()).then(|| format!("{key}: {}", json!(texts))));
        }
        lines.extend(self.fixed_size.as_ref().map(|reason| format!("fixed_size: {}", json!(reason))));
        lines.extend((!self.must_log.is_empty()).then(|| format!("must_log: {}", json!(self.must_log))));
        for (key, steps) in [("before_init", &self.before_init), ("steps", &self.steps)] {
            lines.extend((!steps.is_empty()).then(|| format!("{key}:{}", list(steps, "  "))));
        }
        lines.join("\n") + "\n"
    }
}

/// Formats variables as a YAML map. Strings are quoted as JSON, which is valid YAML.
fn map(variables: &BTreeMap<String, String>) -> String {
    let pairs: Vec<_> = variables.iter().map(|(name, value)| format!("{}: {}", json!(name), json!(value))).collect();
    format!("{{{}}}", pairs.join(", "))
}

fn list(steps: &[Step], indent: &str) -> String {
    let item = |step: &Step| {
        let (action_kind, mut keys) = action_keys(&step.action, indent);
        keys.splice(..0, (step.repeat != 1).then(|| format!("repeat: {}", step.repeat)));
        let of_job =
            |(ranks, period): &(Ranks, usize)| [format!("job_ranks: \"{ranks}\""), format!("period: {period}")];
        keys.splice(..0, step.job_ranks.iter().flat_map(of_job));
        keys.splice(..0, (step.ranks != Ranks::default()).then(|| format!("ranks: \"{}\"", step.ranks)));
        keys.splice(..0, (!step.blocking).then(|| "blocking: false".to_owned()));
        keys.splice(..0, step.comm.iter().map(|name| format!("comm: {}", json!(name))));
        keys.insert(0, format!("do: {}", action_kind.name()));
        match action_kind {
            ActionKind::Group | ActionKind::Split | ActionKind::Shrink => {
                format!("\n{indent}- {}", keys.join(&format!("\n{indent}  ")))
            }
            _ => format!("\n{indent}- {{{}}}", keys.join(", ")),
        }
    };
    if steps.is_empty() { " []".to_owned() } else { steps.iter().map(item).collect() }
}

fn action_keys(action: &Action, indent: &str) -> (ActionKind, Vec<String>) {
    let nested = |steps| format!("steps:{}", list(steps, &format!("{indent}    ")));
    let named = |name: &Option<String>| name.as_ref().map(|name| format!("name: {}", json!(name)));
    match action {
        Action::Transfer(transfer) => (ActionKind::Transfer(transfer.kind), transfer_keys(transfer)),
        Action::Group(steps) => (ActionKind::Group, vec![nested(steps)]),
        Action::Split(split) => {
            let keys = [
                Some(format!("colors: {}", split.colors)),
                split.block.map(|block| format!("block: {block}")),
                Some(format!("reverse: {}", split.reverse)),
                Some(nested(&split.steps)),
            ];
            (ActionKind::Split, named(&split.name).into_iter().chain(keys.into_iter().flatten()).collect())
        }
        Action::Shrink(shrink) => {
            let keys = [format!("recover: {}", shrink.recover), nested(&shrink.steps)];
            (ActionKind::Shrink, named(&shrink.name).into_iter().chain(keys).collect())
        }
        Action::Wait => (ActionKind::Wait, Vec::new()),
        Action::Idle(time) => (ActionKind::Idle, vec![format!("time: {}", Span(*time))]),
        Action::End(ending, after) => {
            (ActionKind::End(*ending), after.iter().map(|&time| format!("after: {}", Span(time))).collect())
        }
        Action::Leak => (ActionKind::Leak, Vec::new()),
        Action::Set(variables) => (ActionKind::Set, vec![format!("environment: {}", map(variables))]),
    }
}

fn transfer_keys(transfer: &Transfer) -> Vec<String> {
    let kind = transfer.kind;
    let amount = match transfer.amount {
        Amount::Count(count) => format!("count: {count}"),
        Amount::Bytes(bytes) => format!("bytes: {}", Size(bytes)),
    };
    let keys = [
        (kind != Kind::Barrier, amount),
        (kind != Kind::Barrier, format!("type: {}", transfer.datatype)),
        (kind.reduces(), format!("op: {}", transfer.op.name())),
        (kind.has_root(), format!("root: {}", transfer.peer)),
        (kind.has_peer(), format!("peer: {}", transfer.peer)),
        (transfer.in_place && matches!(kind, Kind::Collective(_)), "in_place: true".to_owned()),
        (transfer.inexact && kind.reduces(), "inexact: true".to_owned()),
        (transfer.stream != 0, format!("stream: {}", transfer.stream)),
        (transfer.bias, "bias: true".to_owned()),
        (transfer.receive_input, "receive_input: true".to_owned()),
        (transfer.send_output, "send_output: true".to_owned()),
        (transfer.via_world, "via_world: true".to_owned()),
    ];
    keys.into_iter().filter_map(|(applies, key)| applies.then_some(key)).collect()
}
