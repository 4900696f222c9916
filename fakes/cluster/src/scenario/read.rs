//! Reads a scenario file.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use ringlab_fake_machine::description::network::NetTraits;
use ringlab_fake_machine::{Fault, Machine};
use ringlab_input::yaml::{self, Spanned, invalid_at};
use ringlab_input::{Invalid, Size, Span, pick, read_text};
use ringlab_reduce::DataType;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::{
    Action, Amount, Ending, Kind, NODES_DEFAULT, Op, Peer, Ranks, Scenario, Shrink, Split, Step, Transfer, VERSION,
};
use crate::parse_fault;

type Text = Spanned<String>;
type Steps = Vec<Spanned<RawStep>>;

#[derive(Deserialize)]
struct Header {
    version: Spanned<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawScenario {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    #[serde(rename = "description")]
    _description: Option<String>,
    machine: Option<Text>,
    gpus: Option<Spanned<usize>>,
    nodes: Option<Spanned<usize>>,
    network: Option<Text>,
    plugin: Option<Spanned<NetTraits>>,
    device: Option<Text>,
    environment: Option<BTreeMap<String, String>>,
    faults: Option<Vec<Text>>,
    optional_faults: Option<Vec<Text>>,
    fixed_size: Option<String>,
    must_log: Option<Vec<String>>,
    before_init: Option<Steps>,
    steps: Option<Steps>,
}

/// A step as it is written in the file. Each action takes the keys that it understands, and any remaining key is an
/// error.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawStep {
    #[serde(rename = "do", deserialize_with = "yaml::parsed")]
    action_kind: ActionKind,
    ranks: Option<Ranks>,
    job_ranks: Option<Ranks>,
    period: Option<usize>,
    repeat: Option<u64>,
    bytes: Option<Size>,
    count: Option<u64>,
    #[serde(rename = "type")]
    datatype: Option<Named<DataType>>,
    op: Option<Named<Op>>,
    root: Option<Peer>,
    peer: Option<Peer>,
    in_place: Option<bool>,
    inexact: Option<bool>,
    comm: Option<String>,
    stream: Option<u8>,
    bias: Option<bool>,
    receive_input: Option<bool>,
    send_output: Option<bool>,
    via_world: Option<bool>,
    name: Option<String>,
    recover: Option<bool>,
    blocking: Option<bool>,
    steps: Option<Steps>,
    colors: Option<usize>,
    block: Option<usize>,
    reverse: Option<bool>,
    time: Option<Span>,
    after: Option<Span>,
    environment: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy)]
pub(super) enum ActionKind {
    Transfer(Kind),
    Group,
    Split,
    Shrink,
    Wait,
    Idle,
    End(Ending),
    Leak,
    Set,
}

impl ActionKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Transfer(kind) => kind.name(),
            Self::Group => "group",
            Self::Split => "split",
            Self::Shrink => "shrink",
            Self::Wait => "wait",
            Self::Idle => "idle",
            Self::End(Ending::Abort) => "abort",
            Self::End(Ending::Crash) => "crash",
            Self::End(Ending::Hang) => "hang",
            Self::Leak => "leak",
            Self::Set => "set",
        }
    }
}

impl FromStr for ActionKind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let endings = [Ending::Abort, Ending::Crash, Ending::Hang].map(Self::End);
        let others = [Self::Group, Self::Split, Self::Shrink, Self::Wait, Self::Idle, Self::Leak, Self::Set];
        pick(
            "action",
            text,
            Kind::all()
                .map(Self::Transfer)
                .chain(others)
                .chain(endings)
                .map(|action_kind| (action_kind.name(), action_kind)),
        )
    }
}

/// A value that is picked by its name.
struct Named<T>(T);

impl FromStr for Named<DataType> {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        pick("type", text, DataType::WITH_FNUZ.map(|datatype| (datatype.name(), Self(datatype))))
    }
}

impl FromStr for Named<Op> {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        pick("reduction", text, Op::ALL.map(|op| (op.name(), Self(op))))
    }
}

impl<'de, T> Deserialize<'de> for Named<T>
where
    Self: FromStr<Err = Invalid>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::parsed(deserializer)
    }
}

impl Scenario {
    /// Reads a scenario file. A machine file that the scenario names is looked up in the same folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Invalid> {
        Self::from_yaml(&read_text(&path)?, path)
    }

    /// Reads the text of a scenario file that is, or could be, at `path`.
    ///
    /// This does not check that the steps fit the cluster, because the caller may still change the cluster. Use
    /// [`Scenario::check`] for that.
    pub fn from_yaml(text: &str, path: impl AsRef<Path>) -> Result<Self, Invalid> {
        read(text, path.as_ref()).map_err(|invalid| invalid.in_file(path.as_ref().display()))
    }
}

fn read(text: &str, path: &Path) -> Result<Scenario, Invalid> {
    // The version is checked before the keys, because another version may have other keys.
    if let Ok(Header { version }) = yaml::from_str(text, path.display())
        && version.value != VERSION
    {
        return Err(invalid_at(&version, format_args!("this build reads version {VERSION}, not {}", version.value)));
    }
    let raw: RawScenario = yaml::from_str(text, path.display())?;
    yaml::from_str::<Header>(text, path.display())?;
    let mut scenario = Scenario::new(machine(&raw, path)?, NODES_DEFAULT);
    if let Some(nodes) = &raw.nodes {
        scenario.nodes = nodes.value;
        scenario.check_cluster().map_err(|invalid| invalid_at(nodes, invalid))?;
    }
    scenario.network = raw.network.map(|name| at(&name, str::parse)).transpose()?.unwrap_or_default();
    scenario.device = raw.device.map(|name| at(&name, str::parse)).transpose()?.unwrap_or_default();
    scenario.environment = raw.environment.unwrap_or_default();
    scenario.faults = faults(raw.faults)?;
    scenario.optional_faults = faults(raw.optional_faults)?;
    scenario.fixed_size = raw.fixed_size;
    scenario.must_log = raw.must_log.unwrap_or_default();
    scenario.before_init = steps(raw.before_init)?;
    scenario.steps = steps(raw.steps)?;
    Ok(scenario)
}

fn at<T>(text: &Text, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<T, Invalid> {
    parse(&text.value).map_err(|invalid| invalid_at(text, invalid))
}

fn machine(raw: &RawScenario, path: &Path) -> Result<Machine, Invalid> {
    let load = |name: &str| {
        let beside = path.with_file_name("").join(name);
        let is_preset = pick("preset", name, Machine::preset_names().zip(0..)).is_ok();
        let is_file = !is_preset && (beside.exists() || name.contains(['/', '.']));
        Machine::load(if is_file { beside.as_os_str() } else { name.as_ref() })
    };
    let mut machine = raw.machine.as_ref().map(|name| at(name, load)).transpose()?.unwrap_or_default();
    if let Some(traits) = &raw.plugin {
        machine.network.net = traits.value.clone();
        machine.check().map_err(|invalid| invalid_at(traits, invalid.cause()))?;
    }
    match &raw.gpus {
        Some(gpus) if (1..=machine.gpu_count()).contains(&gpus.value) => Ok(machine.with_gpus(gpus.value)),
        Some(gpus) => Err(invalid_at(gpus, format_args!("`gpus` is from 1 to the machine's {}", machine.gpu_count()))),
        None => Ok(machine),
    }
}

fn faults(texts: Option<Vec<Text>>) -> Result<Vec<Fault>, Invalid> {
    texts.iter().flatten().map(|text| at(text, parse_fault)).collect()
}

fn steps(raw: Option<Steps>) -> Result<Vec<Step>, Invalid> {
    let step = |raw: Spanned<RawStep>| {
        let line = raw.line;
        raw.value.into_step(line).map_err(|error| if error.line().is_some() { error } else { error.at_line(line) })
    };
    raw.into_iter().flatten().map(step).collect()
}

impl RawStep {
    fn into_step(mut self, line: u64) -> Result<Step, Invalid> {
        let action = self.take_action()?;
        let is_call = matches!(action, Action::Transfer(_) | Action::Group(_));
        let blocking = self.blocking.take_if(|_| is_call).unwrap_or(true);
        if let Some(key) = self.spare_key() {
            return Err(Invalid::new(format_args!("`{}` takes no `{key}`", self.action_kind.name())));
        }
        let (ranks, repeat) = (self.ranks.unwrap_or_default(), self.repeat.unwrap_or(1));
        let job_ranks = match (self.job_ranks, self.period) {
            (None, None) => None,
            (Some(ranks), Some(period)) if is_call || action == Action::Wait => Some((ranks, period)),
            _ => return Err(Invalid::new("`job_ranks` and `period` go together, on a call, a group or a wait")),
        };
        Ok(Step { action, ranks, job_ranks, repeat, comm: self.comm, blocking, line: Some(line) })
    }

    fn take_action(&mut self) -> Result<Action, Invalid> {
        let action_kind = self.action_kind;
        Ok(match action_kind {
            ActionKind::Transfer(kind) => self.take_transfer(kind)?.into(),
            ActionKind::Group => Action::Group(steps(Some(needed(action_kind, "steps", &mut self.steps)?))?),
            ActionKind::Split => Action::Split(Split {
                colors: needed(action_kind, "colors", &mut self.colors)?,
                block: self.block.take(),
                reverse: self.reverse.take().unwrap_or_default(),
                steps: steps(self.steps.take())?,
                name: self.name.take(),
            }),
            ActionKind::Shrink => Action::Shrink(Shrink {
                recover: self.recover.take().unwrap_or_default(),
                steps: steps(self.steps.take())?,
                name: self.name.take(),
            }),
            ActionKind::Wait => Action::Wait,
            ActionKind::Idle => Action::Idle(needed(action_kind, "time", &mut self.time)?.0),
            ActionKind::End(ending) => Action::End(ending, self.after.take().map(|span| span.0)),
            ActionKind::Leak => Action::Leak,
            ActionKind::Set => Action::Set(needed(action_kind, "environment", &mut self.environment)?),
        })
    }

    fn take_transfer(&mut self, kind: Kind) -> Result<Transfer, Invalid> {
        let mut transfer = Transfer { stream: self.stream.take().unwrap_or_default(), ..Transfer::new(kind) };
        if kind == Kind::Barrier {
            return Ok(transfer);
        }
        transfer.amount = match (self.bytes.take(), self.count.take()) {
            (Some(_), Some(_)) => return Err(Invalid::new("give `bytes` or `count`, not both")),
            (Some(Size(bytes)), None) => Amount::Bytes(bytes),
            (None, count) => count.map_or(transfer.amount, Amount::Count),
        };
        transfer.datatype = self.datatype.take().map_or(transfer.datatype, |named| named.0);
        transfer.op = self.op.take_if(|_| kind.reduces()).map_or(transfer.op, |named| named.0);
        transfer.inexact = self.inexact.take_if(|_| kind.reduces()).unwrap_or_default();
        let flag = |key: &mut Option<bool>| key.take_if(|_| matches!(kind, Kind::Collective(_))).unwrap_or_default();
        (transfer.in_place, transfer.bias) = (flag(&mut self.in_place), flag(&mut self.bias));
        (transfer.receive_input, transfer.send_output) = (flag(&mut self.receive_input), flag(&mut self.send_output));
        transfer.via_world = flag(&mut self.via_world);
        transfer.peer = match kind.has_peer() {
            true => needed(self.action_kind, "peer", &mut self.peer)?,
            false => self.root.take_if(|_| kind.has_root()).unwrap_or(transfer.peer),
        };
        Ok(transfer)
    }

    fn spare_key(&self) -> Option<&'static str> {
        let keys = [
            ("bytes", self.bytes.is_some()),
            ("count", self.count.is_some()),
            ("type", self.datatype.is_some()),
            ("op", self.op.is_some()),
            ("root", self.root.is_some()),
            ("peer", self.peer.is_some()),
            ("in_place", self.in_place.is_some()),
            ("inexact", self.inexact.is_some()),
            ("stream", self.stream.is_some()),
            ("bias", self.bias.is_some()),
            ("receive_input", self.receive_input.is_some()),
            ("send_output", self.send_output.is_some()),
            ("via_world", self.via_world.is_some()),
            ("name", self.name.is_some()),
            ("recover", self.recover.is_some()),
            ("blocking", self.blocking.is_some()),
            ("steps", self.steps.is_some()),
            ("colors", self.colors.is_some()),
            ("block", self.block.is_some()),
            ("reverse", self.reverse.is_some()),
            ("time", self.time.is_some()),
            ("after", self.after.is_some()),
            ("environment", self.environment.is_some()),
        ];
        keys.into_iter().find_map(|(key, given)| given.then_some(key))
    }
}

fn needed<T>(action_kind: ActionKind, key: &str, value: &mut Option<T>) -> Result<T, Invalid> {
    value.take().ok_or_else(|| Invalid::new(format_args!("`{}` needs `{key}`", action_kind.name())))
}
