//! Common prerequisites, for [`require!`](crate::require). Build a [`Missing`] yourself for any other.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Missing;

/// A program on `PATH`; `install` is the command that installs it.
pub fn program(name: &str, install: &str) -> Result<PathBuf, Missing> {
    let executable = |path: &PathBuf| path.metadata().is_ok_and(|m| m.is_file() && m.permissions().mode() & 0o111 != 0);
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join(name))
        .find(executable)
        .ok_or_else(|| Missing::tool(format!("`{name}`"), install))
}

/// A tool that is there if `probe` succeeds, such as a Python module or a C++ header.
pub fn working(what: &str, probe: &mut Command, install: &str) -> Result<(), Missing> {
    match probe.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => Ok(()),
        _ => Err(Missing::tool(what, install)),
    }
}

/// A device node, such as `/dev/kfd`, that this user can open.
pub fn device(path: impl AsRef<Path>) -> Result<(), Missing> {
    let path = path.as_ref();
    let opened = std::fs::File::options().read(true).write(true).open(path);
    opened.map(drop).map_err(|error| Missing::hardware(format!("cannot open {}: {error}", path.display())))
}
