//! A target folder of the gate's own, in which only the workspace's crates are compiled differently from usual.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::stop::{AtPath, Result};
use crate::workspace::{self, Workspace};

pub(crate) struct PrivateBuild {
    target: PathBuf,
    wrapper: PathBuf,
}

impl PrivateBuild {
    /// `script` is a line of shell that runs the compiler, `"$@"`, on a crate of the workspace.
    pub(crate) fn new(workspace: &Workspace, target: PathBuf, script: &str) -> Result<Self> {
        if !target.join("debug").exists() {
            // A failed copy is harmless, because cargo builds whatever is missing.
            let _ = copy_outside_crates(workspace, &target.join("debug"));
        }
        // Cargo identifies a wrapper by its path alone, so the path includes a hash of the script.
        let wrapper = target.join(format!("rustc-{:016x}", hash(script)));
        if !wrapper.exists() {
            ringlab_input::write_atomically(&wrapper, format!("#!/bin/sh\n{script}\n"))?;
        }
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).at(&wrapper)?;
        Ok(Self { target, wrapper })
    }

    /// Makes a cargo command build here.
    pub(crate) fn apply(&self, command: &mut Command) {
        command.arg("--target-dir").arg(&self.target).env("RUSTC_WORKSPACE_WRAPPER", &self.wrapper);
    }
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Copies what the ordinary build has made of third-party crates, which would take minutes to compile again.
fn copy_outside_crates(workspace: &Workspace, to: &Path) -> io::Result<()> {
    let from = workspace.target.join("debug");
    let ours: HashSet<&str> = workspace.packages.iter().map(|package| package.name.as_str()).collect();
    // Each of a crate's files is named with a hash, which its fingerprint's folder has too.
    let mut hashes = HashSet::new();
    for entry in from.join(".fingerprint").read_dir()? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        hashes.extend(name.rsplit_once('-').filter(|(name, _)| !ours.contains(name)).map(|(_, hash)| hash.to_owned()));
    }
    // The fingerprints go last: without its own, a crate that was copied in part is not trusted.
    for part in ["deps", "build", ".fingerprint"] {
        for path in workspace::files_under(&from, part.as_ref())? {
            let name = path.iter().nth(1).and_then(|name| Path::new(name).file_stem()?.to_str()).unwrap_or_default();
            if name.rsplit_once('-').is_some_and(|(_, hash)| hashes.contains(hash)) {
                copy_with_time(&from.join(&path), &to.join(&path))?;
            }
        }
    }
    Ok(())
}

fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map(fs::create_dir_all).transpose()?;
    let time = from.metadata()?.modified()?;
    fs::copy(from, to)?;
    File::open(to)?.set_modified(time)
}
