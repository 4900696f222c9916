//! A copied tree, as the file system of the machine that it came from.
//!
//! Links are followed here and not by the kernel, so that an absolute one, or a `..` too many, stays in the copy. What
//! the host has at the same path is never taken for the copied machine's.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ringlab_base::os::{Files, Libraries, Library, Os};
use ringlab_input::Invalid;

const FOLDERS: [&str; 6] = ["sys", "proc", "boot", "usr", "lib", "dev"];
/// Linux's limit on the links in one path.
const LINKS_MAX: usize = 40;

pub(crate) struct Sysroot {
    root: PathBuf,
    host: Os,
}

impl Sysroot {
    pub(crate) fn new(root: &Path, host: &Os) -> Result<Self, Invalid> {
        let refuse = |cause: String| Invalid::new(cause).in_file(root.display());
        fs::read_dir(root).map_err(|error| refuse(format!("cannot be read as a directory: {error}")))?;
        let sysroot = Self { root: fs::canonicalize(root).unwrap_or_else(|_| root.to_owned()), host: host.clone() };
        if !FOLDERS.iter().any(|folder| sysroot.exists(Path::new(folder))) {
            let line = format!("warning: {} holds none of {}\n", root.display(), FOLDERS.join(", "));
            host.environment.write_diagnostic(&line);
        }
        Ok(sysroot)
    }

    /// Where a path leads, relative to the root.
    fn walk(&self, path: &Path) -> io::Result<PathBuf> {
        let names = |path: &Path| {
            let parts = path.components().rev().filter(|part| *part != Component::CurDir);
            parts.map(|part| part.as_os_str().to_owned()).collect::<Vec<OsString>>()
        };
        let (mut real, mut rest, mut links) = (PathBuf::new(), names(path), 0);
        while let Some(name) = rest.pop() {
            match name.to_str() {
                Some("/") => real.clear(),
                Some("..") => drop(real.pop()),
                _ if self.root.join(&real).join(&name).symlink_metadata()?.is_symlink() => {
                    links += 1;
                    if links > LINKS_MAX {
                        return Err(io::Error::other("too many levels of symbolic links"));
                    }
                    let target = fs::read_link(self.root.join(&real).join(name))?;
                    // A link may also give the place of its target in the copy.
                    rest.extend(names(
                        &target.strip_prefix(&self.root).map_or(target.clone(), |own| Path::new("/").join(own)),
                    ));
                }
                _ => real.push(name),
            }
        }
        Ok(real)
    }

    fn on_host(&self, path: &Path) -> io::Result<PathBuf> {
        if !FOLDERS.iter().any(|folder| path.strip_prefix("/").unwrap_or(path).starts_with(folder)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(self.root.join(self.walk(path)?))
    }
}

impl Files for Sysroot {
    fn read(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        let path = self.on_host(path)?;
        // Opening a pipe or a device could wait for ever.
        if !path.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        self.host.files.read(&path, bytes_max)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.host.files.list(&self.on_host(path)?)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        fs::read_link(self.on_host(path.parent().unwrap_or(path))?.join(path.file_name().unwrap_or_default()))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(Path::new("/").join(self.walk(path)?))
    }

    fn exists(&self, path: &Path) -> bool {
        self.on_host(path).is_ok()
    }

    /// Only the log is written, and that is the user's file.
    fn append(&self, path: &Path) -> io::Result<Box<dyn io::Write + Send>> {
        self.host.files.append(path)
    }
}

impl Libraries for Sysroot {
    fn open(&self, name: &str) -> io::Result<Arc<dyn Library>> {
        Err(io::Error::other(format!("{name}: a copied tree has no libraries")))
    }

    fn program(&self) -> Arc<dyn Library> {
        self.host.libraries.program()
    }
}
