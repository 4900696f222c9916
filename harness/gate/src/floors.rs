//! `ci/floors.yaml`: the least coverage and mutation score that each unit may have.

use indexmap::IndexMap;
use ringlab_input::unknown;
use ringlab_input::yaml::{self, Spanned};
use serde::Deserialize;

use crate::keys::{self, Version1};
use crate::stop::Result;
use crate::workspace::Workspace;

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
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    lines: Option<Percent>,
    mutants: Option<Percent>,
    needs_hardware: Option<String>,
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

impl Floors {
    pub(crate) fn read(workspace: &Workspace) -> Result<Self> {
        let floors: Self = keys::read_if_present(&workspace.root.join(PATH))?;
        let units = workspace.units();
        if let Some(stray) = floors.units.keys().find(|name| units.iter().all(|unit| unit.name != name.value)) {
            let error = unknown("unit", &stray.value, units.iter().map(|unit| unit.name));
            return Err(yaml::invalid_at(stray, error).in_file(PATH).into());
        }
        Ok(floors)
    }

    pub(crate) fn of(&self, unit: &str) -> Floor<'_> {
        let own = self.units.iter().find(|(name, _)| name.value == unit).map_or(&self.default, |(_, entry)| entry);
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
