//! Bugs that are kept as patches. Each puts back a bug that somebody once had.

use std::path::{Path, PathBuf};
use std::process::Command;

use ringlab_input::read_text;

use super::mutant::{Key, Mutant};
use crate::stop::{AtPath, Result};
use crate::{process, workspace};

/// The patches in `bugs` under `parent`, which is a folder given from `root`.
pub(super) fn read_all(root: &Path, parent: &Path) -> Result<Vec<Mutant>> {
    let folder = parent.join("bugs");
    let bug = |path: &PathBuf| {
        let (name, diff) = (path.display().to_string(), read_text(root.join(path))?);
        // An edited patch is another mutant.
        let key = Key { file: name.clone(), mutant: diff.clone(), line: String::new(), occurrence: 1 };
        Ok(Mutant { name, key, diff, edit: None })
    };
    workspace::files_under(root, &folder).at(&folder)?.iter().filter(|path| is_patch(path)).map(bug).collect()
}

pub(super) fn is_patch(path: &Path) -> bool {
    path.extension().is_some_and(|kind| kind == "patch") && path.parent().is_some_and(|folder| folder.ends_with("bugs"))
}

/// The files that a bug's patch edits, less the first folder of each, as git reads them.
pub(super) fn files(bug: &Mutant) -> impl Iterator<Item = &str> {
    let names = bug.diff.lines().filter_map(|line| line.strip_prefix("+++ ")?.split('\t').next());
    names.map(|name| name.split_once('/').map_or(name, |(_, path)| path).trim_end())
}

/// Applies a bug's patch to `tree`, a copy of the project, and says whether it fitted.
pub(super) fn apply(bug: &Mutant, tree: &Path) -> Result<bool> {
    git_apply(bug, tree, &[])
}

/// Takes a bug's patch out of `tree` again, and says whether that worked.
pub(super) fn revert(bug: &Mutant, tree: &Path) -> Result<bool> {
    git_apply(bug, tree, &["--reverse"])
}

fn git_apply(bug: &Mutant, tree: &Path, flags: &[&str]) -> Result<bool> {
    // Git gets the decoded text and ignores white space, so neither the patch's line ends nor the source's matter.
    let patch = tempfile::NamedTempFile::new()?;
    std::fs::write(&patch, bug.diff.trim_end_matches('\n').to_owned() + "\n").at(patch.path())?;
    let mut git = Command::new("git");
    // Within a repository, git takes paths from its root and passes over those outside this folder.
    git.current_dir(tree).env("GIT_CEILING_DIRECTORIES", tree.parent().unwrap_or(tree)).env_remove("GIT_DIR");
    git.args(["apply", "--ignore-whitespace"]).args(flags).arg("--").arg(patch.path());
    Ok(process::run_for_excerpt(git, process::RunOptions::default())?.0.success())
}
