//! The project in the current folder, for the commands that need no cargo. Each of its source files is a unit.

use std::fs;
use std::path::{Path, PathBuf};

use crate::private_build::hash;
use crate::stop::{AtPath, Result};
use crate::workspace::{self, Workspace};

pub(crate) struct Project {
    pub(crate) root: PathBuf,
    /// The folder of results, logs and the report.
    pub(crate) output: PathBuf,
    /// The cargo workspace with the same root, if there is one. The two share their floors and their report.
    pub(crate) workspace: Option<Workspace>,
}

impl Project {
    pub(crate) fn here() -> Result<Self> {
        let root = std::env::current_dir()?;
        let found = root.join("Cargo.toml").is_file().then(Workspace::find).and_then(Result::ok);
        let workspace = found.filter(|workspace| workspace.root == root);
        let output = workspace.as_ref().map_or_else(|| root.join("target/ringlab"), |workspace| workspace.output(""));
        Ok(Self { root, output, workspace })
    }

    /// Makes the output folder, and keeps it out of the project's repository.
    pub(crate) fn create_output(&self) -> Result<()> {
        fs::create_dir_all(&self.output)
            .and_then(|()| fs::write(self.output.join(".gitignore"), "*\n"))
            .at(&self.output)
    }

    /// `path` with its links resolved: from the root if it lies in the project, and otherwise absolute.
    pub(crate) fn relative(&self, path: &Path) -> PathBuf {
        let path = self.root.join(path);
        // The end of the path may not exist yet, as with a program that is still to be built.
        let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
        let resolved = workspace::normalised(&path.ancestors().find_map(resolve).unwrap_or(path.clone()));
        resolved.strip_prefix(&self.root).unwrap_or(&resolved).to_owned()
    }
}

/// A file name for what is kept about the unit `name`. No two units share one.
pub(crate) fn storage_name(name: &str) -> String {
    format!("{}-{:08x}", workspace::file_name(name), hash(name) as u32)
}
