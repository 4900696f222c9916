//! The cargo workspace round the current folder, and its units.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Component, Path, PathBuf};

use cargo_metadata::{DependencyKind, Metadata, Package, Target};
use ringlab_input::pick;

use crate::change::Change;
use crate::stop::{AtPath, Result, Stop};
use crate::{cargo, process};

pub(crate) struct Workspace {
    pub(crate) root: PathBuf,
    pub(crate) target: PathBuf,
    pub(crate) packages: Vec<Package>,
}

/// A crate whose tests the gate judges.
#[derive(Clone, Copy)]
pub(crate) struct Unit<'a> {
    pub(crate) name: &'a str,
    pub(crate) code: &'a Package,
    /// The package that holds the unit's tests: its microtests in a paired workspace, and otherwise its own.
    pub(crate) tests: Option<&'a Package>,
    /// The folder that is the unit, if it is only a part of its package.
    pub(crate) source: Option<&'a Path>,
    /// A GoogleTest filter that selects the tests that count. With none, all do.
    pub(crate) filter: Option<&'a str>,
}

impl<'a> Unit<'a> {
    fn whole(name: &'a str, code: &'a Package, tests: Option<&'a Package>) -> Self {
        Self { name, code, tests, source: None, filter: None }
    }

    /// Whether a file of the unit's package, given from the root, belongs to the unit.
    pub(crate) fn includes(&self, file: &str) -> bool {
        self.source.is_none_or(|source| Path::new(file).starts_with(source))
    }

    pub(crate) fn holds_its_tests(&self) -> bool {
        self.tests.is_some_and(|tests| tests.id == self.code.id)
    }

    /// What messages call the unit's tests.
    pub(crate) fn tests_name(&self) -> String {
        format!("the {} of {}", if self.holds_its_tests() { "tests" } else { "microtests" }, self.name)
    }

    pub(crate) fn required_tests(&self) -> Result<&'a Package> {
        self.tests.ok_or_else(|| Stop::Failed(format!("{0} has no microtests: there is no microtests/{0}", self.name)))
    }
}

/// Whether a target is a library or a program, as opposed to a test, an example, a benchmark or a build script.
pub(crate) fn is_product(target: &Target) -> bool {
    !(target.is_test() || target.is_example() || target.is_bench() || target.is_custom_build())
}

pub(crate) fn folder(package: &Package) -> &Path {
    package.manifest_path.as_std_path().parent().expect("a manifest lies in a folder")
}

impl Workspace {
    pub(crate) fn find() -> Result<Self> {
        Self::round(&std::env::current_dir()?)
    }

    /// The workspace that holds the folder `here`.
    pub(crate) fn round(here: &Path) -> Result<Self> {
        let needs_one =
            |cause: &dyn std::fmt::Display| Stop::unusable(format!("this command needs a cargo workspace: {cause}"));
        if !here.ancestors().any(|folder| folder.join("Cargo.toml").is_file()) {
            return Err(needs_one(&format!("there is no Cargo.toml in {} or above it", here.display())));
        }
        let json = process::stdout_of(cargo::command(here).args(["metadata", "--no-deps", "--format-version=1"]))?;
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

    /// Whether the crates in `core/` are the units, each with its tests in the crate of its name in `microtests/`.
    fn is_paired(&self) -> bool {
        ["core", "microtests"].into_iter().all(|top| self.packages_under(top).next().is_some())
    }

    /// A folder that holds every unit's code.
    pub(crate) fn units_folder(&self) -> PathBuf {
        if self.is_paired() { self.root.join("core") } else { self.root.clone() }
    }

    /// Whether every test must be in a category. An ordinary workspace opts in with its first category file.
    pub(crate) fn uses_categories(&self) -> bool {
        let mut files = self.root.join("categories").read_dir().into_iter().flatten().flatten();
        self.is_paired() || files.any(|file| file.path().extension().is_some_and(|kind| kind == "yaml"))
    }

    /// Every unit, by name. Unless the workspace is paired, each package with a library or a program is one.
    pub(crate) fn units(&self) -> Vec<Unit<'_>> {
        let mut units: Vec<_> = if self.is_paired() {
            self.packages_under("core").map(|(name, code)| Unit::whole(name, code, self.microtests_of(code))).collect()
        } else {
            let products = self.packages.iter().filter(|package| package.targets.iter().any(is_product));
            products.map(|code| Unit::whole(&code.name, code, Some(code))).collect()
        };
        units.sort_by_key(|unit| unit.name);
        units
    }

    /// The package in `microtests/` whose folder has the same name as that of `code`.
    pub(crate) fn microtests_of(&self, code: &Package) -> Option<&Package> {
        self.package_in(&self.root.join("microtests").join(folder(code).file_name()?))
    }

    /// The package that a file belongs to: the innermost whose folder holds it.
    pub(crate) fn owner_of(&self, file: &Path) -> Option<&Package> {
        let file = self.root.join(file);
        let holders = self.packages.iter().filter(|package| file.starts_with(folder(package)));
        holders.max_by_key(|package| folder(package).components().count())
    }

    /// The units that `names` pick, or all if there are no names.
    pub(crate) fn units_named(&self, names: &[String]) -> Result<Vec<Unit<'_>>> {
        self.pick(self.units(), names)
    }

    /// Those of `units` that `names` pick, or all if there are no names.
    pub(crate) fn pick<'a>(&self, mut units: Vec<Unit<'a>>, names: &[String]) -> Result<Vec<Unit<'a>>> {
        if units.is_empty() {
            return Err(Stop::unusable(format!(
                "{} has no units: no package has a library or a program",
                self.root.display()
            )));
        }
        let choices = || units.iter().map(|unit| (unit.name, unit.name));
        let picked = names.iter().map(|name| Ok(pick("unit", name, choices())?)).collect::<Result<Vec<_>>>()?;
        units.retain(|unit| picked.is_empty() || picked.contains(&unit.name));
        Ok(units)
    }

    /// The files and folders, relative to the root, that can alter what a unit's tests do.
    pub(crate) fn inputs(&self, unit: Unit) -> BTreeSet<PathBuf> {
        let mut inputs = BTreeSet::from(["Cargo.toml", "Cargo.lock", ".cargo"].map(PathBuf::from));
        let targets = unit.tests.iter().flat_map(|package| &package.targets);
        inputs.extend(targets.map(|target| format!("categories/{}.yaml", target.name).into()));
        // Development dependencies count only for the package whose tests run.
        let mut pending: Vec<_> = [(unit.code, false)].into_iter().chain(unit.tests.map(|p| (p, true))).collect();
        while let Some((package, tested)) = pending.pop() {
            if inputs.insert(self.relative(folder(package)).to_owned()) {
                let used = package.dependencies.iter().filter(|on| tested || on.kind != DependencyKind::Development);
                let ours = used.filter_map(|on| self.package_in(on.path.as_ref()?.as_std_path()));
                pending.extend(ours.map(|package| (package, false)));
            }
        }
        inputs
    }

    /// Whether `change` can alter what the unit's tests do.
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
        // Elsewhere, `target` may be a module's folder.
        let is_output = path.ends_with("target") && full.with_file_name("Cargo.toml").exists();
        let foreign = is_output
            || [".git", "node_modules", "__pycache__"].iter().any(|name| path.ends_with(name))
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
