//! `ci/floors.yaml`: the least coverage and mutation score that each unit may have.

use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;
use ringlab_input::yaml::{self, Spanned};
use ringlab_input::{quoted, unknown};
use serde::Deserialize;

use crate::keys::{self, Version1};
use crate::project::Project;
use crate::stop::{Result, Stop};
use crate::workspace::{self, Unit, Workspace};

pub(crate) const PATH: &str = "ci/floors.yaml";
/// For a workspace, or a figure, that the file does not mention.
const DEFAULT_PERCENT: f64 = 95.0;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Floors {
    #[serde(rename = "version")]
    _version: Version1,
    #[serde(default)]
    default: Entry,
    #[serde(default)]
    units: IndexMap<Spanned<String>, Entry>,
    #[serde(default)]
    parts: IndexMap<Spanned<String>, Part>,
    /// For a project of source files, the path that each of `units` stands for.
    #[serde(skip)]
    paths: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    lines: Option<Percent>,
    mutants: Option<Percent>,
    needs_hardware: Option<String>,
}

/// A folder of a crate that is no unit, to be mutated as if it were one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Part {
    source: Spanned<String>,
    filter: Option<String>,
    mutants: Option<Percent>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Percent(f64);

impl TryFrom<f64> for Percent {
    type Error = String;

    fn try_from(value: f64) -> std::result::Result<Self, String> {
        if (0.0..=100.0).contains(&value) { Ok(Self(value)) } else { Err(format!("a floor is 0 to 100, not {value}")) }
    }
}

/// What is asked of one unit.
pub(crate) enum Floor<'a> {
    Percent {
        lines: f64,
        mutants: f64,
    },
    /// The unit's microtests cannot reach its code, for this reason. Its figures are shown, and not judged.
    NeedsHardware(&'a str),
}

impl Floor<'_> {
    pub(crate) fn mutants(&self) -> Option<f64> {
        match *self {
            Self::Percent { mutants, .. } => Some(mutants),
            Self::NeedsHardware(_) => None,
        }
    }
}

impl Floors {
    /// The floors of a workspace's crates. Entries for the paths of its C and C++ files are let be.
    pub(crate) fn read(workspace: &Workspace) -> Result<Self> {
        let is_path = |name: &str| name.contains(['/', '.']) && workspace.root.join(name).exists();
        Self::checked(&workspace.root, &workspace.units(), is_path)
    }

    /// The floors of a project whose units are source files.
    pub(crate) fn of_project(project: &Project) -> Result<Self> {
        let units = project.workspace.as_ref().map(Workspace::units).unwrap_or_default();
        let mut floors = Self::checked(&project.root, &units, |name| project.root.join(name).exists())?;
        let path_of = |name: &str| {
            let unit = units.iter().find(|unit| unit.name == name);
            project.relative(unit.map_or(name.as_ref(), |unit| workspace::folder(unit.code)))
        };
        floors.paths = floors.units.keys().map(|name| path_of(&name.value)).collect();
        Ok(floors)
    }

    fn checked(root: &Path, units: &[Unit], is_path: impl Fn(&str) -> bool) -> Result<Self> {
        let floors: Self = keys::read_if_present(&root.join(PATH))?;
        let is_known = |name: &str| units.iter().any(|unit| unit.name == name) || is_path(name);
        let Some(stray) = floors.units.keys().find(|name| !is_known(&name.value)) else { return Ok(floors) };
        let cause = match units {
            [] => format!("there is no file or folder {}", quoted(&stray.value)),
            _ => unknown("unit", &stray.value, units.iter().map(|unit| unit.name)).to_string(),
        };
        Err(yaml::invalid_at(stray, cause).in_file(PATH).into())
    }

    /// The parts, as units. Each is tested by the microtests of its crate if there are any, and else by the crate's own.
    pub(crate) fn parts<'a>(&'a self, workspace: &'a Workspace) -> Result<Vec<Unit<'a>>> {
        let units = workspace.units();
        let refusal = |place, cause: String| Stop::from(yaml::invalid_at(place, cause).in_file(PATH));
        let parts = self.parts.iter().map(|(name, Part { source, filter, .. })| {
            let (folder, shown) = (Path::new(&source.value), quoted(&source.value));
            let is_plain = folder.components().all(|part| matches!(part, Component::Normal(_)));
            let code = workspace.owner_of(folder).filter(|_| is_plain && workspace.root.join(folder).exists());
            let code = code.ok_or_else(|| refusal(source, format!("{shown} is no path from the root into a crate")))?;
            if let Some(unit) = units.iter().find(|unit| unit.code.id == code.id) {
                return Err(refusal(source, format!("{shown} is mutated already, as a part of {}", unit.name)));
            }
            if units.iter().any(|unit| unit.name == name.value) {
                return Err(refusal(name, format!("{} is the name of a unit", quoted(&name.value))));
            }
            let tests = workspace.microtests_of(code).or(Some(code));
            Ok(Unit { name: &name.value, code, tests, source: Some(folder), filter: filter.as_deref() })
        });
        parts.collect()
    }

    /// The least mutation score of a unit or a part, unless it needs hardware.
    pub(crate) fn of_mutants(&self, unit: &str) -> Option<f64> {
        let part = self.parts.iter().find(|(name, _)| name.value == unit);
        part.and_then(|(_, part)| Some(part.mutants?.0)).or_else(|| self.of(unit).mutants())
    }

    pub(crate) fn of(&self, unit: &str) -> Floor<'_> {
        self.resolve(self.units.iter().find(|(name, _)| name.value == unit).map(|(_, entry)| entry))
    }

    /// The floor of a source file: that of its own entry, or else of the nearest folder that has one.
    pub(crate) fn of_file(&self, file: &Path) -> Floor<'_> {
        let entries = self.paths.iter().zip(self.units.values()).filter(|(path, _)| file.starts_with(path));
        self.resolve(entries.max_by_key(|(path, _)| path.components().count()).map(|(_, entry)| entry))
    }

    /// The files and folders that have entries.
    pub(crate) fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    fn resolve<'a>(&'a self, own: Option<&'a Entry>) -> Floor<'a> {
        let own = own.unwrap_or(&self.default);
        let percent = |own: Option<Percent>, default| own.or(default).map_or(DEFAULT_PERCENT, |percent| percent.0);
        match &own.needs_hardware {
            Some(reason) => Floor::NeedsHardware(reason),
            None => Floor::Percent {
                lines: percent(own.lines, self.default.lines),
                mutants: percent(own.mutants, self.default.mutants),
            },
        }
    }
}
