//! What differs between a base revision and the working tree, from git.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

use ringlab_input::quoted;

use crate::process;
use crate::stop::{Result, Stop};

pub(crate) struct Change {
    root: PathBuf,
    /// The commit that the change starts from; for a first commit, the empty tree.
    pub(crate) base: String,
    /// Every path that was added, edited or removed, committed or not. A moved file counts under both names.
    pub(crate) paths: Vec<String>,
    untracked: Vec<String>,
    /// The plain files of the base.
    base_files: HashSet<PathBuf>,
}

fn git(root: &Path, arguments: &[&str]) -> Result<String> {
    process::stdout_of(Command::new("git").current_dir(root).arg("--literal-pathspecs").args(arguments))
}

fn revision(root: &Path, arguments: &[&str]) -> Option<String> {
    git(root, arguments).ok().map(|id| id.trim().to_owned())
}

/// The files under `root` that git tracks or would track, if it is in a repository. A submodule is one entry.
pub(crate) fn unignored_files(root: &Path) -> Option<Vec<PathBuf>> {
    let list = git(root, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"]).ok()?;
    Some(list.split_terminator('\0').map(PathBuf::from).collect())
}

impl Change {
    /// The change since the work left `base`. With no base: since it left the main branch; on that branch, what is not
    /// committed; and with everything committed, the last commit.
    pub(crate) fn since(root: &Path, base: Option<&str>) -> Result<Self> {
        git(root, &["rev-parse", "--git-dir"])?;
        let empty = || git(root, &["hash-object", "-t", "tree", "/dev/null"]).map(|id| id.trim().to_owned());
        let fork = |base: &str| revision(root, &["merge-base", "--end-of-options", base, "HEAD"]);
        if let Some(base) = base {
            let tree = || revision(root, &["rev-parse", "--verify", "--end-of-options", &format!("{base}^{{tree}}")]);
            let unknown = || Stop::unusable(format!("--base: git knows no revision {}", quoted(base)));
            return Self::from(root, fork(base).or_else(tree).ok_or_else(unknown)?);
        }
        let start = ["origin/main", "main", "origin/HEAD", "HEAD"].into_iter().find_map(fork);
        let change = Self::from(root, start.map_or_else(empty, Ok)?)?;
        if change.paths.is_empty() { Self::from(root, fork("HEAD~1").map_or_else(empty, Ok)?) } else { Ok(change) }
    }

    fn from(root: &Path, base: String) -> Result<Self> {
        let list = |arguments: &[&str]| -> Result<Vec<String>> {
            Ok(git(root, arguments)?.split_terminator('\0').map(str::to_owned).collect())
        };
        let untracked = list(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        let mut paths = list(&["diff", "-z", "--name-only", "--no-renames", "--relative", &base, "--"])?;
        paths.extend(untracked.iter().cloned());
        paths.sort();
        // An entry is `MODE TYPE ID\tPATH`. Links and submodules have other modes.
        let entries = list(&["ls-tree", "-r", "-z", &base])?;
        let files = entries.iter().filter_map(|entry| entry.strip_prefix("100")?.split_once('\t'));
        let base_files = files.map(|(_, path)| path.into()).collect();
        Ok(Self { root: root.to_owned(), base, paths, untracked, base_files })
    }

    /// What `path` held before the change, if it was a plain file.
    pub(crate) fn before(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let mut git = Command::new("git");
        git.current_dir(&self.root).args(["cat-file", "blob", &format!("{}:./{}", self.base, path.display())]);
        self.base_files.contains(path).then(|| process::bytes_of(&mut git)).transpose()
    }

    /// The lines of `path`, as it is now, that the change wrote. A removal counts as the lines on either side of it.
    pub(crate) fn lines(&self, path: &str) -> Result<Vec<RangeInclusive<usize>>> {
        if self.untracked.iter().any(|new| new == path) {
            return Ok(vec![1..=usize::MAX]);
        }
        let plain = ["diff", "--unified=0", "--inter-hunk-context=0", "--no-color", "--no-ext-diff", "--no-textconv"];
        let diff = git(&self.root, &[&plain[..], &[&self.base, "--", path]].concat())?;
        Ok(diff.lines().filter_map(hunk_lines).collect())
    }
}

/// Reads `@@ -OLD +START[,COUNT] @@`.
fn hunk_lines(line: &str) -> Option<RangeInclusive<usize>> {
    let new = line.strip_prefix("@@ -")?.split(' ').nth(1)?.strip_prefix('+')?;
    let (start, count) = new.split_once(',').unwrap_or((new, "1"));
    let (start, count): (usize, usize) = (start.parse().ok()?, count.parse().ok()?);
    Some(if count == 0 { start..=start + 1 } else { start..=start + count - 1 })
}
