//! The cargo workspace round the current folder, and its units.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Component, Path, PathBuf};

use cargo_metadata::{DependencyKind, Metadata, Package};
use ringlab_input::pick;

use crate::change::Change;
use crate::stop::{AtPath, Result, Stop};
use crate::{cargo, process};

pub(crate) struct Workspace {
    pub(crate) root: PathBuf,
    pub(crate) target: PathBuf,
    pub(crate) packages: Vec<Package>,
}

/// A crate in `core/`, and the crate of the same name in `microtests/`.
#[derive(Clone, Copy)]
pub(crate) struct Unit<'a> {
    pub(crate) name: &'a str,
    pub(crate) core: &'a Package,
    pub(crate) microtests: Option<&'a Package>,
}

impl<'a> Unit<'a> {
    /// What messages call the unit's tests.
    pub(crate) fn tests_name(&self) -> String {
        format!("the microtests of {}", self.name)
    }

    pub(crate) fn required_microtests(&self) -> Result<&'a Package> {
        self.microtests
            .ok_or_else(|| Stop::Failed(format!("{0} has no microtests: there is no microtests/{0}", self.name)))
    }
}

pub(crate) fn folder(package: &Package) -> &Path {
    package.manifest_path.as_std_path().parent().expect("a manifest lies in a folder")
}

impl Workspace {
    pub(crate) fn find() -> Result<Self> {
        let needs_one = |cause: &dyn std::fmt::Display| {
            Stop::unusable(format!("this command needs a cargo workspace, such as a checkout of ringlab: {cause}"))
        };
        let here = std::env::current_dir()?;
        if !here.ancestors().any(|folder| folder.join("Cargo.toml").is_file()) {
            return Err(needs_one(&format!("there is no Cargo.toml in {} or above it", here.display())));
        }
        let json = process::stdout_of(cargo::command(&here).args(["metadata", "--no-deps", "--format-version=1"]))?;
        let metadata: Metadata = serde_json::from_str(&json).map_err(|error| needs_one(&error))?;
        Ok(Self {
            root: metadata.workspace_root.into(),
            target: metadata.target_directory.into(),
            packages: metadata.packages,
        })
    }

    /// A place for results, logs and the gate's own builds.
    pub(crate) fn output(&self, name: &str) -> PathBuf {
        self.target.join("ringlab").join(name)
    }

    pub(crate) fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    /// The packages directly in the folder `top`, each with the name of its own folder.
    pub(crate) fn packages_under(&self, top: &'static str) -> impl Iterator<Item = (&str, &Package)> {
        let inside =
            self.packages.iter().filter(move |package| self.relative(folder(package)).parent() == Some(top.as_ref()));
        inside.filter_map(|package| Some((folder(package).file_name()?.to_str()?, package)))
    }

    /// Every unit, by name.
    pub(crate) fn units(&self) -> Vec<Unit<'_>> {
        let microtests = |name| self.package_in(&self.root.join("microtests").join(name));
        let cores = self.packages_under("core");
        let mut units: Vec<_> = cores.map(|(name, core)| Unit { name, core, microtests: microtests(name) }).collect();
        units.sort_by_key(|unit| unit.name);
        units
    }

    /// The units that `names` pick, or all if there are no names.
    pub(crate) fn units_named(&self, names: &[String]) -> Result<Vec<Unit<'_>>> {
        let mut units = self.units();
        if units.is_empty() {
            return Err(Stop::unusable(format!("{} has no units: no crate lies in core/", self.root.display())));
        }
        let choices = || units.iter().map(|unit| (unit.name, unit.name));
        let picked = names.iter().map(|name| Ok(pick("unit", name, choices())?)).collect::<Result<Vec<_>>>()?;
        units.retain(|unit| picked.is_empty() || picked.contains(&unit.name));
        Ok(units)
    }

    /// The files and folders, relative to the root, that can alter what a unit's microtests do.
    pub(crate) fn inputs(&self, unit: Unit) -> BTreeSet<PathBuf> {
        let mut inputs = BTreeSet::from(["Cargo.toml", "Cargo.lock", ".cargo"].map(PathBuf::from));
        let targets = unit.microtests.iter().flat_map(|package| &package.targets);
        inputs.extend(targets.map(|target| format!("categories/{}.yaml", target.name).into()));
        // Development dependencies count only for the package whose tests run.
        let mut pending: Vec<_> = [(unit.core, false)].into_iter().chain(unit.microtests.map(|p| (p, true))).collect();
        while let Some((package, tested)) = pending.pop() {
            if inputs.insert(self.relative(folder(package)).to_owned()) {
                let used = package.dependencies.iter().filter(|on| tested || on.kind != DependencyKind::Development);
                let ours = used.filter_map(|on| self.package_in(on.path.as_ref()?.as_std_path()));
                pending.extend(ours.map(|package| (package, false)));
            }
        }
        inputs
    }

    /// Whether `change` can alter what the unit's microtests do.
    pub(crate) fn touches(&self, change: &Change, unit: Unit) -> bool {
        let inputs = self.inputs(unit);
        change.paths.iter().any(|path| inputs.iter().any(|input| Path::new(path).starts_with(input)))
    }

    fn package_in(&self, wanted: &Path) -> Option<&Package> {
        self.packages.iter().find(|package| folder(package) == wanted)
    }
}

/// The files at or below `root/path`, relative to `root` and in order, without version control or build output.
pub(crate) fn files_under(root: &Path, path: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        let full = root.join(&path);
        let Ok(metadata) = full.symlink_metadata() else { continue };
        let foreign = [".git", "target", "node_modules", "__pycache__"].iter().any(|name| path.ends_with(name))
            || ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"].iter().any(|mark| full.join(mark).exists());
        if foreign {
            continue;
        }
        if metadata.is_dir() {
            for entry in full.read_dir()? {
                pending.push(path.join(entry?.file_name()));
            }
        } else if metadata.is_file() || metadata.is_symlink() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Makes `folder` exist and hold nothing.
pub(crate) fn emptied(folder: PathBuf) -> Result<PathBuf> {
    if folder.exists() {
        fs::remove_dir_all(&folder).at(&folder)?;
    }
    fs::create_dir_all(&folder).at(&folder)?;
    Ok(folder)
}

/// Turns arbitrary text into a safe file name.
pub(crate) fn file_name(words: &str) -> String {
    words.chars().take(100).map(|c| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' }).collect()
}

/// An absolute path without `.` and `..`, going by its text alone.
pub(crate) fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// Locks the first numbered folder in `parent` that no other run is using.
pub(crate) fn claim(parent: &Path) -> Result<(PathBuf, File)> {
    let mut index = 0;
    loop {
        let folder = parent.join(index.to_string());
        let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join("lock"))).at(&folder)?;
        match lock.try_lock() {
            Ok(()) => return Ok((folder, lock)),
            Err(TryLockError::WouldBlock) => index += 1,
            Err(TryLockError::Error(error)) => return Err(error).at(&folder),
        }
    }
}
