//! A lab's machine as files: in a temporary folder, and on request at the paths where Linux has them.

use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use ringlab_fake_machine::Machine;
use ringlab_fake_machine::description::Node;
use ringlab_input::Invalid;
use tempfile::TempDir;

use super::variables::Variables;

/// A file that every machine has, and that `shim.c` redirects.
const SAMPLE: &str = "/proc/cmdline";

/// A folder with the machine's files, which is removed when this is dropped.
pub(super) struct Sysroot {
    folder: TempDir,
    path: CString,
    /// The process that made the folder. A forked child leaves the folder to that process.
    owner: u32,
}

impl Sysroot {
    pub(super) fn write(machine: &Machine) -> Result<Self, Invalid> {
        let write_in = |parent: PathBuf| {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new()
                .prefix("ringlab-lab-")
                .permissions(private)
                .tempdir_in(parent.canonicalize()?)?;
            machine.files().write_to(folder.path())?;
            Ok(Self { path: CString::new(folder.path().as_os_str().as_bytes())?, folder, owner: std::process::id() })
        };
        // A disk is slow to take thousands of files.
        let first = std::env::var_os("TMPDIR").unwrap_or("/dev/shm".into());
        write_in(first.into()).or_else(|_: io::Error| write_in("/tmp".into())).map_err(cannot_write)
    }

    pub(super) fn path(&self) -> &CStr {
        &self.path
    }

    /// Writes the files that differ between two states of the machine.
    pub(super) fn update(&self, old: &Machine, new: &Machine) -> Result<(), Invalid> {
        let mut changed = new.files().iter().filter(|&(path, node)| old.files().get(path) != Some(node));
        let write = |(path, node): (&Path, &Node)| match node {
            Node::File(bytes) => fs::write(below(self.folder.path(), path), bytes),
            _ => Ok(()),
        };
        changed.try_for_each(write).map_err(cannot_write)
    }
}

impl Drop for Sysroot {
    fn drop(&mut self) {
        self.folder.disable_cleanup(self.owner != std::process::id());
    }
}

fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn cannot_write(error: io::Error) -> Invalid {
    Invalid::new(format_args!("cannot write the machine's files: {error}"))
}

/// Makes `shim.c`, which is part of `libringlab-lab.so`, lead the C library's paths into `root`.
pub(super) fn present(root: &CStr, machine: &Machine, variables: &mut Variables) -> Result<(), Invalid> {
    let root = OsStr::from_bytes(root.to_bytes());
    variables.set("RINGLAB_MACHINE_ROOT".as_ref(), Some(root))?;
    variables.set("RINGLAB_MACHINE_RELEASE".as_ref(), Some(machine.kernel.release.as_ref()))?;
    let identity = |path: &Path| File::open(path).and_then(|file| file.metadata()).ok().map(|it| (it.dev(), it.ino()));
    let sample = Path::new(SAMPLE);
    if identity(sample).is_some_and(|seen| Some(seen) == identity(&below(root.as_ref(), sample))) {
        return Ok(());
    }
    Err(Invalid::new(
        "the machine's files cannot be presented, as libringlab-lab.so was loaded after the C library; link the \
         program itself with it, or name it in LD_PRELOAD",
    ))
}
