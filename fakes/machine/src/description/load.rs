//! Presets and machine files.
//!
//! A file is read twice. Reading it as a [`Machine`] gives typed values, and errors with line numbers. Reading it as a
//! plain tree shows which keys were written, and only those keys override the preset that the file extends.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::OnceLock;

use ringlab_base::pci::PciAddress;
use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{Invalid, pick, read_text};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::check::{CheckError, at_most};
use super::{GPUS_MAX, Gpu, LinkRule, Machine, NICS_MAX, Nic, VERSION, xml};

macro_rules! presets {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../../presets/", $name, ".yaml")))),+] };
}

/// The name and text of each preset. The first is the default.
const PRESETS: &[(&str, &str)] = presets!(
    "mi300x-8",
    "mi300x-8-cpx",
    "mi300x-8-vm",
    "mi325x-8",
    "mi355x-8",
    "mi300a-4",
    "mi250x-8",
    "mi210-8",
    "radeon",
    "wsl2",
    "fabric-4",
    "cpu-only"
);

impl Machine {
    /// The names of the presets.
    pub fn preset_names() -> impl Iterator<Item = &'static str> + Clone {
        PRESETS.iter().map(|&(name, _)| name)
    }

    /// A preset by its name, in any letter case, or else a file by its path: a machine file, or the topology XML of
    /// RCCL or NCCL.
    pub fn load(name_or_path: impl AsRef<OsStr>) -> Result<Self, Invalid> {
        let path = Path::new(&name_or_path);
        let text = path.to_string_lossy();
        match preset_index(&text) {
            Ok(index) => Ok(preset(index)),
            Err(unknown) if !path.exists() && !text.contains(['/', '.']) => Err(unknown),
            Err(_) => match read_text(path)? {
                file if file.trim_start().starts_with('<') => xml::read(&file, &text),
                file => Self::from_yaml(&file, &text),
            },
        }
    }

    /// Reads the text of a machine file. Errors name `origin`, which also names a machine that has no name.
    pub fn from_yaml(text: &str, origin: &str) -> Result<Self, Invalid> {
        let tree = layered(text, origin)?;
        let mut machine = resolve(tree).map_err(|error| place(&error, text).in_file(origin))?;
        if machine.name.is_empty() {
            machine.name = Path::new(origin).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        Ok(machine)
    }

    /// A machine file that loads as this machine. It extends nothing, and leaves out the values that are defaults.
    pub fn to_yaml(&self) -> String {
        let mut tree = json!(self);
        leave_out(&mut tree, &json!(Self::bare()));
        let mut file = json!({ "version": VERSION });
        for (key, mut value) in tree.as_object_mut().map(std::mem::take).unwrap_or_default() {
            let (defaults_key, default) = match key.as_str() {
                "gpus" => (Some("gpu_defaults"), json!(Gpu::default())),
                "nics" => (Some("nic_defaults"), json!(Nic::default())),
                "links" => (None, json!(LinkRule::default())),
                _ => (None, Value::Null),
            };
            let entries = value.as_array_mut().map(Vec::as_mut_slice).unwrap_or_default();
            entries.iter_mut().for_each(|entry| leave_out(entry, &default));
            let defaults = defaults_key.filter(|_| entries.len() > 1).map(|key| (key, take_common(entries)));
            if let Some((key, common)) = defaults.filter(|(_, common)| !common.is_empty()) {
                file[key] = Value::Object(common);
            }
            file[key] = value;
        }
        yaml::to_string(&file)
    }
}

fn leave_out(value: &mut Value, default: &Value) {
    if let Some(map) = value.as_object_mut() {
        map.retain(|key, value| default.get(key) != Some(value));
        map.iter_mut().for_each(|(key, value)| leave_out(value, &default[key]));
    }
}

/// Removes the keys that have one value in all the entries, and gives them.
fn take_common(entries: &mut [Value]) -> Map<String, Value> {
    let mut common = entries[0].as_object().cloned().unwrap_or_default();
    common.retain(|key, value| entries.iter().all(|entry| entry.get(key) == Some(value)));
    for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
        entry.retain(|key, _| !common.contains_key(key));
    }
    common
}

/// The `mi300x-8` preset.
impl Default for Machine {
    fn default() -> Self {
        preset(0)
    }
}

fn preset_index(name: &str) -> Result<usize, Invalid> {
    pick("preset", name, Machine::preset_names().zip(0..))
}

fn preset(index: usize) -> Machine {
    static LOADED: [OnceLock<Machine>; PRESETS.len()] = [const { OnceLock::new() }; PRESETS.len()];
    let (name, text) = PRESETS[index];
    LOADED[index].get_or_init(|| Machine::from_yaml(text, name).expect("every preset is valid")).clone()
}

/// The keys that a file writes, laid over those of the preset that it extends.
fn layered(text: &str, origin: &str) -> Result<Value, Invalid> {
    let refuse = |key, cause: String| place(&CheckError::new(key, None, cause), text).in_file(origin);
    let written: Value = yaml::from_str(text, origin)?;
    let Some(keys) = written.as_object() else {
        let advice = "a machine file is a map of keys, such as `version: 1` and `extends: mi300x-8`";
        return Err(Invalid::new(advice).in_file(origin));
    };
    // The version is checked before the keys, because another version may have other keys.
    if let Some(version) = keys.get("version").filter(|&version| *version != VERSION) {
        return Err(refuse("version", format!("this build reads version {VERSION}, not {version}")));
    }
    let machine: Machine = yaml::from_str(text, origin)?;
    let mut own = json!(machine);
    keep_written(&mut own, &written);
    let Some(base) = &machine.extends else { return Ok(own) };
    let (name, base) = PRESETS[preset_index(base).map_err(|error| refuse("extends", error.to_string()))?];
    let mut tree = layered(base, name)?;
    overlay(&mut tree, json!({ "name": "", "summary": "" }));
    if keys.contains_key("gpus") {
        forget_missing_gpus(&mut tree, machine.gpus.iter().map(|gpu| usize::from(gpu.partitions.unwrap_or(1))).sum());
    }
    overlay(&mut tree, own);
    Ok(tree)
}

/// Removes missing GPUs from the preset's link rules, so that a file with fewer GPUs than its preset stays valid.
fn forget_missing_gpus(tree: &mut Value, count: usize) {
    let rules = tree.get_mut("links").and_then(Value::as_array_mut).into_iter().flatten();
    for among in rules.filter_map(|rule| rule.get_mut("among")?.as_array_mut()) {
        among.retain(|gpu| gpu.as_u64() < Some(count as u64));
    }
}

fn keep_written(value: &mut Value, written: &Value) {
    match value {
        Value::Object(map) => {
            map.retain(|key, _| written.get(key).is_some());
            map.iter_mut().for_each(|(key, value)| keep_written(value, &written[key]));
        }
        Value::Array(items) => items.iter_mut().zip(0..).for_each(|(item, index)| keep_written(item, &written[index])),
        _ => {}
    }
}

fn overlay(base: &mut Value, top: Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            top.into_iter().for_each(|(key, value)| overlay(base.entry(key).or_insert(Value::Null), value));
        }
        (base, top) => *base = top,
    }
}

/// Spells out the file's shorthands, and checks the result.
fn resolve(mut tree: Value) -> Result<Machine, CheckError> {
    for (list, defaults, limit) in [("gpus", "gpu_defaults", GPUS_MAX), ("nics", "nic_defaults", NICS_MAX)] {
        let defaults = tree[defaults].take();
        let entries = tree.get_mut(list).and_then(Value::as_array_mut).map(Vec::as_mut_slice).unwrap_or_default();
        at_most(list, entries.len(), limit)?;
        for entry in entries {
            let own = std::mem::replace(entry, defaults.clone());
            overlay(entry, own);
        }
    }
    let mut machine = Machine::deserialize(tree).expect("the tree is made of parts of machines");
    machine.extends = None;
    let (gpus, entries) = split_partitions(&machine.gpus)?;
    machine.gpus = gpus;
    machine.validate().map_err(|mut error| {
        error.index = error.index.map(|index| if error.section == "gpus" { entries[index] } else { index });
        error
    })?;
    match machine.gpu_count.take() {
        Some(count) if count > machine.gpus.len() => Err(CheckError::new(
            "gpu_count",
            None,
            format!("{count} is more than the {} in `gpus`", machine.gpus.len()),
        )),
        Some(count) => Ok(machine.with_gpus(count)),
        None => Ok(machine),
    }
}

/// Every GPU, with the number of the entry that it came from.
fn split_partitions(entries: &[Gpu]) -> Result<(Vec<Gpu>, Vec<usize>), CheckError> {
    let mut gpus = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let whole = Gpu { partitions: None, ..entry.clone() };
        match entry.partitions {
            None | Some(1) => gpus.push((whole, index)),
            Some(count @ 2..=8) if entry.bdf.function() == 0 => gpus.extend((0..count).map(|partition| {
                let bdf = PciAddress::from_location(entry.bdf.domain(), entry.bdf.location() + u16::from(partition));
                (Gpu { bdf, partition, ..whole.clone() }, index)
            })),
            Some(_) => return Err(CheckError::new("gpus", Some(index), "`partitions` is from 1 to 8, at function 0")),
        }
    }
    Ok(gpus.into_iter().unzip())
}

/// Converts a failed check to an error. The error has a line number if the part comes from the file and not its preset.
fn place(error: &CheckError, text: &str) -> Invalid {
    type Place = Spanned<IgnoredAny>;
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Lists {
        numa_nodes: Vec<Place>,
        gpus: Vec<Place>,
        nics: Vec<Place>,
        links: Vec<Place>,
    }
    let Lists { numa_nodes, gpus, nics, links } = yaml::from_str(text, "").unwrap_or_default();
    let lists = BTreeMap::from([("numa_nodes", numa_nodes), ("gpus", gpus), ("nics", nics), ("links", links)]);
    let sections: BTreeMap<String, Place> = yaml::from_str(text, "").unwrap_or_default();
    let entry = error.index.and_then(|index| lists.get(error.section)?.get(index));
    match entry.or(sections.get(error.section)) {
        Some(place) => yaml::invalid_at(place, error.invalid()),
        None => error.invalid(),
    }
}
