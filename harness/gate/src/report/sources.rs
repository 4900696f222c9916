//! Fingerprints of the sources that a result is about, by which the page tells results that are out of date.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use crate::floors;
use crate::stop::{AtPath, Result};
use crate::workspace::{self, Workspace, files_under};

/// The workspace's sources at one moment.
pub(super) struct Sources<'a> {
    workspace: &'a Workspace,
    /// A hash of each package's folder, and of each other file or folder that can alter a result.
    inputs: BTreeMap<PathBuf, u64>,
}

impl<'a> Sources<'a> {
    pub(super) fn read(workspace: &'a Workspace) -> Result<Self> {
        let packages = workspace.packages.iter().map(|package| workspace.relative(workspace::folder(package)).into());
        let of_units = workspace.units().into_iter().flat_map(|unit| workspace.inputs(unit));
        let mut inputs = BTreeMap::new();
        for input in
            packages.chain(of_units).chain(["categories".into()]).collect::<std::collections::BTreeSet<PathBuf>>()
        {
            let mut hasher = DefaultHasher::new();
            for file in files_under(&workspace.root, &input).at(&input)? {
                // The lock file is left out, because Cargo writes it during a run. The manifests are counted.
                if file != Path::new("Cargo.lock") && file != Path::new(floors::PATH) {
                    (std::fs::read(workspace.root.join(&file)).ok(), file).hash(&mut hasher);
                }
            }
            inputs.insert(input, hasher.finish());
        }
        Ok(Self { workspace, inputs })
    }

    /// A hash of all that a unit's tests depend on. For any other binary, the hash covers every input.
    pub(super) fn fingerprint(&self, name: &str) -> String {
        let own =
            self.workspace.units().into_iter().find(|unit| unit.name == name).map(|unit| self.workspace.inputs(unit));
        let counts = |input: &PathBuf| own.as_ref().is_none_or(|own| own.contains(input));
        let mut hasher = DefaultHasher::new();
        self.inputs.iter().filter(|(input, _)| counts(input)).for_each(|input| input.hash(&mut hasher));
        format!("{:016x}", hasher.finish())
    }
}
