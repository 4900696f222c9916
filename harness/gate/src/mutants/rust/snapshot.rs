//! The workspace's files as they were when the run began, so that its author can go on editing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use crate::stop::{AtPath, Result};
use crate::workspace::{files_under, normalised};

#[derive(Clone)]
pub(super) struct Snapshot(BTreeMap<PathBuf, File>);

#[derive(Clone, PartialEq, Hash)]
enum File {
    Plain { bytes: Vec<u8>, executable: bool },
    Symlink(PathBuf),
}

impl File {
    /// A link to a file is read as that file, so that a mutant is never written through it.
    fn read(path: &Path) -> io::Result<Self> {
        match path.metadata() {
            Ok(metadata) if metadata.is_file() => {
                Ok(Self::Plain { bytes: fs::read(path)?, executable: metadata.permissions().mode() & 0o100 != 0 })
            }
            _ => path.read_link().map(Self::Symlink),
        }
    }

    /// The file at `path`, with the paths that leave `root` made absolute, so that they hold in a copy too.
    fn anchored(self, root: &Path, path: &Path) -> Self {
        static OUTWARD: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(\bpath\s*=\s*)["']([^"']*\.\.[^"']*)["']"#).expect("the expression is valid")
        });
        let outside = |written: &Path| {
            Some(normalised(&root.join(path).with_file_name("").join(written))).filter(|full| !full.starts_with(root))
        };
        match self {
            Self::Symlink(target) => Self::Symlink(outside(&target).unwrap_or(target)),
            Self::Plain { bytes, executable } if path.ends_with("Cargo.toml") => {
                let text = String::from_utf8_lossy(&bytes);
                let anchored = OUTWARD.replace_all(&text, |found: &Captures| match outside(found[2].as_ref()) {
                    // JSON's strings are TOML's too.
                    Some(full) => format!("{}{}", &found[1], serde_json::Value::from(full.to_string_lossy())),
                    None => found[0].to_owned(),
                });
                Self::Plain { bytes: anchored.into_owned().into_bytes(), executable }
            }
            plain => plain,
        }
    }

    fn write(&self, path: &Path) -> io::Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        match self {
            Self::Plain { bytes, executable } => {
                fs::write(path, bytes)?;
                fs::set_permissions(path, Permissions::from_mode(if *executable { 0o755 } else { 0o644 }))
            }
            Self::Symlink(target) => std::os::unix::fs::symlink(target, path),
        }
    }
}

impl Snapshot {
    pub(super) fn take(root: &Path) -> Result<Self> {
        let read = |path: PathBuf| {
            File::read(&root.join(&path)).at(&path).map(|file| (path.clone(), file.anchored(root, &path)))
        };
        files_under(root, "".as_ref()).at(root)?.into_iter().map(read).collect::<Result<_>>().map(Self)
    }

    /// The text of a source file; empty if there is none.
    pub(super) fn text(&self, path: &str) -> &str {
        match self.0.get(Path::new(path)) {
            Some(File::Plain { bytes, .. }) => str::from_utf8(bytes).unwrap_or_default(),
            _ => "",
        }
    }

    /// Puts `text` in the place of a source file.
    pub(super) fn replace(&mut self, path: &str, text: String) {
        self.0.insert(path.into(), File::Plain { bytes: text.into_bytes(), executable: false });
    }

    /// Gives a plain file of the workspace at `root` its earlier contents, or removes it if it had none.
    pub(super) fn revert(&mut self, root: &Path, path: &Path, bytes: Option<Vec<u8>>) {
        let (now, path) = (self.0.remove(path), path.to_owned());
        let executable = matches!(now, Some(File::Plain { executable: true, .. }));
        let before = bytes.map(|bytes| File::Plain { bytes, executable }.anchored(root, &path));
        self.0.extend(before.or(now.filter(|file| matches!(file, File::Symlink(_)))).map(|file| (path, file)));
    }

    /// A hash of the files at or below `inputs`, but for those that `ignored` picks.
    pub(super) fn fingerprint(&self, inputs: &BTreeSet<PathBuf>, ignored: impl Fn(&Path) -> bool) -> u64 {
        let mut hasher = DefaultHasher::new();
        let counts = |path: &Path| !ignored(path) && inputs.iter().any(|input| path.starts_with(input));
        self.0.iter().filter(|(path, _)| counts(path)).for_each(|file| file.hash(&mut hasher));
        hasher.finish()
    }

    /// Makes `tree` hold just these files. Those that are right already are not touched, so cargo keeps their builds.
    pub(super) fn restore(&self, tree: &Path) -> Result<()> {
        for path in files_under(tree, "".as_ref()).at(tree)? {
            let copy = tree.join(&path);
            // Cargo writes a lock file where there is none, and would have to resolve again without it.
            let is_cargos = path == Path::new("Cargo.lock") && !self.0.contains_key(&path);
            if !is_cargos && self.0.get(&path) != Some(&File::read(&copy).at(&copy)?) {
                fs::remove_file(&copy).at(&copy)?;
                // Cargo takes a folder that is left empty for a broken member of the workspace.
                let _ = copy.ancestors().skip(1).take_while(|&folder| folder != tree).try_for_each(fs::remove_dir);
            }
        }
        let absent = self
            .0
            .iter()
            .map(|(path, file)| (tree.join(path), file))
            .filter(|(copy, _)| copy.symlink_metadata().is_err());
        absent.into_iter().try_for_each(|(copy, file)| file.write(&copy).at(&copy))
    }
}
