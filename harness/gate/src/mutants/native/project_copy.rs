//! A copy of the project, its build folders included, in which mutants are written. The user's files are only read.
//!
//! CMake and others write the project's absolute path into their files. The copy has its own path in those places, so
//! that its build reads and writes the copy. It lies outside the project, where no build that globs can find a mutant.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ringlab_input::Size;
use tempfile::TempDir;

use crate::project::Project;
use crate::stop::{AtPath, Result, Stop};
use crate::{process, workspace};

const PREFIX: &str = "ringlab-copy-";
const LOCK: &str = "lock";
/// A larger folder is more likely a home folder than a project.
const BYTES_MAX: u64 = 32 << 30;
/// A larger file is data, and is not searched for the project's path.
const TEXT_BYTES_MAX: u64 = 256 << 20;
/// How a space in a path is written: plainly, in a makefile, and for Ninja.
const SPACES: [&str; 3] = [" ", "\\ ", "$ "];

pub(super) struct ProjectCopy {
    /// The copy of the project's root.
    pub(super) tree: PathBuf,
    /// Each way to write the project's path, with the copy's path written in the same way.
    spellings: Vec<(String, String)>,
    folder: TempDir,
    _lock: File,
}

pub(super) fn is_folder_of_a_copy(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

impl ProjectCopy {
    pub(super) fn make(project: &Project) -> Result<Self> {
        let (entries, temporary) = (entries(project)?, std::env::temp_dir());
        remove_abandoned(&temporary);
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir().at(&temporary)?;
        let _lock = lock(folder.path()).at(folder.path())?;
        let tree = folder.path().canonicalize().at(folder.path())?.join("tree");

        // The shell's name for the current folder may lead through a link.
        let logical = std::env::var_os("PWD").map(PathBuf::from);
        let logical =
            logical.filter(|path| path.is_absolute() && path.canonicalize().is_ok_and(|it| it == project.root));
        let mut spellings = Vec::new();
        for root in logical.iter().chain([&project.root]) {
            let spelt = |path: &Path, space| workspace::normalised(path).to_string_lossy().replace(' ', space);
            spellings.extend(SPACES.map(|space| (spelt(root, space), spelt(&tree, space))));
        }
        spellings.dedup_by(|later, earlier| later.0 == earlier.0);

        let copy = Self { tree, spellings, folder, _lock };
        fs::create_dir(&copy.tree).at(&copy.tree)?;
        for (path, metadata) in &entries {
            process::check_interrupt()?;
            match copy.add(&project.root, path, metadata) {
                // An editor or a build has removed the file since it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other.map_err(|error| io::Error::other(format!("cannot be copied: {error}"))).at(path)?,
            }
        }
        Ok(copy)
    }

    /// A path beside the tree, which is removed with it.
    pub(super) fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces a file of the copy, unless it has these bytes already.
    pub(super) fn write(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let path = self.tree.join(file);
        if fs::read(&path).is_ok_and(|present| present == bytes) {
            return Ok(());
        }
        // The file may be read-only. The kernel's own time for a write is coarse, and could equal the last build's.
        let written = fs::remove_file(&path).and_then(|()| fs::write(&path, bytes));
        written.and_then(|()| File::open(&path)?.set_modified(SystemTime::now())).at(&path)
    }

    /// `text` with the copy's path in the place of the project's.
    pub(super) fn relocated(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.relocated_bytes(text.as_bytes())).into_owned()
    }

    fn relocated_bytes(&self, text: &[u8]) -> Vec<u8> {
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-+".contains(byte) || !byte.is_ascii();
        let mut found = Vec::new();
        for (from, to) in &self.spellings {
            // A flag such as `-I` may come right before the path, but the rest of a longer path may not.
            let is_whole = |&start: &usize| {
                text[..start].iter().rfind(|byte| !is_in_name(byte)) != Some(&b'/')
                    && !text.get(start + from.len()).is_some_and(is_in_name)
            };
            found.extend(memchr::memmem::find_iter(text, from).filter(is_whole).map(|start| (start, from.len(), to)));
        }
        found.sort();
        let (mut relocated, mut done) = (Vec::with_capacity(text.len()), 0);
        for (start, length, to) in found {
            if start >= done {
                relocated.extend_from_slice(&text[done..start]);
                relocated.extend_from_slice(to.as_bytes());
                done = start + length;
            }
        }
        relocated.extend_from_slice(&text[done..]);
        relocated
    }

    /// Copies one entry. A file keeps its time, so the build redoes only what a mutant needs.
    fn add(&self, root: &Path, path: &Path, metadata: &Metadata) -> io::Result<()> {
        let (from, to) = (root.join(path), self.tree.join(path));
        if metadata.is_dir() {
            return fs::create_dir(to);
        }
        if metadata.is_symlink() {
            let written = from.read_link()?;
            let target = workspace::normalised(&from.with_file_name("").join(&written));
            let target = match target.strip_prefix(root) {
                Ok(inside) => self.tree.join(inside),
                Err(_) => self.relocated(&target.to_string_lossy()).into(),
            };
            return symlink(target, to);
        }
        let mut start = Vec::new();
        File::open(&from)?.take(4096).read_to_end(&mut start)?;
        if start.contains(&0) || metadata.len() > TEXT_BYTES_MAX {
            fs::copy(&from, &to)?;
        } else {
            fs::write(&to, self.relocated_bytes(&fs::read(&from)?))?;
        }
        fs::set_permissions(&to, fs::Permissions::from_mode(metadata.mode() & 0o777 | 0o600))?;
        File::open(&to)?.set_modified(metadata.modified()?)
    }
}

/// The folders, files and links to copy, each after the folder that holds it.
fn entries(project: &Project) -> Result<Vec<(PathBuf, Metadata)>> {
    if project.root.parent().is_none() {
        return Err(Stop::unusable("the current folder is copied, so it cannot be /; run from the project's root"));
    }
    let (mut entries, mut pending, mut bytes) = (Vec::new(), vec![PathBuf::new()], 0);
    while let Some(folder) = pending.pop() {
        let full = project.root.join(&folder);
        for entry in full.read_dir().at(&full)? {
            let entry = entry.at(&full)?;
            let (name, Ok(metadata)) = (entry.file_name(), entry.metadata()) else { continue };
            let is_plain = metadata.is_dir() || metadata.is_file() || metadata.is_symlink();
            if is_plain && name != ".git" && !is_folder_of_a_copy(&name) && entry.path() != project.output {
                bytes += metadata.len();
                pending.extend(metadata.is_dir().then(|| folder.join(&name)));
                entries.push((folder.join(name), metadata));
            }
        }
        if bytes > BYTES_MAX {
            let (root, most) = (project.root.display(), Size(BYTES_MAX));
            return Err(Stop::unusable(format!("{root} holds more than {most}iB, which is too much to copy")));
        }
    }
    Ok(entries)
}

/// Locks a new copy. The lock gets its name only once it is held, so no other run takes the copy for abandoned.
fn lock(folder: &Path) -> io::Result<File> {
    let draft = folder.join("draft");
    let file = File::create(&draft)?;
    file.lock().and_then(|()| fs::rename(draft, folder.join(LOCK))).map(|()| file)
}

/// Removes this user's copies that a killed run has left behind.
fn remove_abandoned(temporary: &Path) {
    for entry in temporary.read_dir().into_iter().flatten().flatten() {
        let is_own = |metadata: Metadata| metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw();
        if is_folder_of_a_copy(&entry.file_name())
            && entry.metadata().is_ok_and(is_own)
            && let Ok(lock) = File::open(entry.path().join(LOCK))
            && lock.try_lock().is_ok()
        {
            // What cannot be removed now only takes up room.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
