//! The shared libraries and their headers, embedded in the program that depends on this crate.
//!
//! The table in `build.rs` lists the files. [`unpack`] puts them in a folder that is the user's own and is named after
//! their content, so that several versions and several runs never disturb each other.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

enum Content {
    Bytes(&'static [u8]),
    Symlink(&'static str),
}

static FILES: &[(&str, Content)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// The error when no folder is usable for the libraries.
#[derive(Debug, thiserror::Error)]
#[error("cannot unpack the libraries; set XDG_CACHE_HOME to a folder of your own{}", .0.concat())]
pub struct Error(Vec<String>);

/// The unpacked files, laid out like a vendor's installation.
#[derive(Clone, Debug)]
pub struct Installation(PathBuf);

impl Installation {
    /// The root folder of the installation.
    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The folder of the shared libraries.
    pub fn lib(&self) -> PathBuf {
        self.0.join("lib")
    }

    /// A folder with only the collective libraries and the plugin, which hides nothing of a real ROCm.
    pub fn collectives(&self) -> PathBuf {
        self.0.join("collectives")
    }

    /// An installation whose collective libraries and headers are those of NCCL 2.28. It has no fake ROCm.
    pub fn nccl_2_28(&self) -> Self {
        Self(self.0.join("2.28"))
    }

    /// The folder of the headers.
    pub fn include(&self) -> PathBuf {
        self.0.join("include")
    }
}

/// Unpacks the files in the user's cache or, if the cache is unusable, in a temporary folder.
pub fn unpack() -> Result<Installation, Error> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = [folder("XDG_CACHE_HOME"), folder("HOME").map(|home| home.join(".cache")), folder("XDG_RUNTIME_DIR")];
    let temporary = [folder("TMPDIR"), Some("/tmp".into()), Some("/var/tmp".into())];
    let own_name = format!("ringlab-{}", rustix::process::geteuid().as_raw());
    let caches = caches.into_iter().flatten().map(|cache| cache.join("ringlab"));
    unpack_in(caches.chain(temporary.into_iter().flatten().map(|shared| shared.join(&own_name))))
}

/// Unpacks the files under the first usable folder of `homes`. Missing or damaged files there are written again.
pub fn unpack_in(homes: impl IntoIterator<Item = PathBuf>) -> Result<Installation, Error> {
    let (mut refusals, name) = (Vec::new(), checksum());
    for home in homes {
        let root = home.join(&name);
        match ensure_private_folder(&home)
            .and_then(|()| FILES.iter().try_for_each(|(name, content)| put(&root.join(name), content)))
        {
            Ok(()) => return Ok(Installation(root)),
            Err(error) => refusals.push(format!("\n  {}: {error}", home.display())),
        }
    }
    Err(Error(refusals))
}

/// Tells the files of different builds apart.
fn checksum() -> String {
    let mut sum = flate2::Crc::new();
    for (name, content) in FILES {
        sum.update(name.as_bytes());
        sum.update(match *content {
            Content::Bytes(bytes) => bytes,
            Content::Symlink(target) => target.as_bytes(),
        });
    }
    format!("{:08x}{:08x}", sum.sum(), sum.amount())
}

/// Makes a private folder, or checks that an existing one is private. Whoever can write there can run code as this
/// user.
fn ensure_private_folder(home: &Path) -> io::Result<()> {
    if home.as_os_str().as_encoded_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        return Err(io::Error::other("the loader cannot take a path with a space, a colon, a semicolon or a dollar"));
    }
    make_folder(home)?;
    let found = home.symlink_metadata()?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is not a folder that only this user can write to"));
    }
    if rustix::fs::statvfs(home)?.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    Ok(())
}

fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Writes a file through an atomic rename, because other runs may be writing the same file or have the old one loaded.
fn put(path: &Path, content: &Content) -> io::Result<()> {
    let folder = path.parent().expect("a file lies in a folder");
    match *content {
        Content::Bytes(bytes) if holds(path, bytes).unwrap_or(false) => Ok(()),
        Content::Symlink(target) if path.read_link().is_ok_and(|found| found == Path::new(target)) => Ok(()),
        Content::Bytes(bytes) => {
            make_folder(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(bytes)?;
            file.as_file().set_permissions(Permissions::from_mode(if folder.ends_with("bin") {
                0o555
            } else {
                0o444
            }))?;
            Ok(file.persist(path).map(drop)?)
        }
        Content::Symlink(target) => {
            make_folder(folder)?;
            Ok(tempfile::Builder::new().make_in(folder, |link| symlink(target, link))?.persist(path)?)
        }
    }
}

/// Whether a file has exactly these bytes. It is read piece by piece, as every run compares all the libraries.
fn holds(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let (mut file, mut buffer) = (File::open(path)?, [0; 1 << 16]);
    for piece in bytes.chunks(buffer.len()) {
        file.read_exact(&mut buffer[..piece.len()])?;
        if buffer[..piece.len()] != *piece {
            return Ok(false);
        }
    }
    Ok(file.metadata()?.len() == bytes.len() as u64)
}
