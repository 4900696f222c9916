//! Text files as editors save them, and reports that are written whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::{Invalid, Size};

/// The largest file that [`read_text`] accepts.
pub const FILE_BYTES_MAX: u64 = 8 << 20;

/// Reads a text file of at most [`FILE_BYTES_MAX`] and decodes it with [`decode_text`].
///
/// A pipe or a device has no size to check first, so it is read only as far as the limit.
pub fn read_text(path: impl AsRef<Path>) -> Result<String, Invalid> {
    let path = path.as_ref();
    read_bounded(path).and_then(|bytes| decode_text(&bytes)).map_err(|error| error.in_file(path.display()))
}

fn read_bounded(path: &Path) -> Result<Vec<u8>, Invalid> {
    let unreadable = |error: io::Error| Invalid::new(format!("cannot be read: {error}"));
    let too_large = || Invalid::new(format!("is too large: the limit on a file's size is {}iB", Size(FILE_BYTES_MAX)));
    let file = File::open(path).map_err(unreadable)?;
    let metadata = file.metadata().map_err(unreadable)?;
    if metadata.is_dir() {
        return Err(Invalid::new("is a directory, not a file"));
    }
    if metadata.len() > FILE_BYTES_MAX {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > FILE_BYTES_MAX { Err(too_large()) } else { Ok(bytes) }
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. The mark is dropped and every line ends in `\n`.
pub fn decode_text(bytes: &[u8]) -> Result<String, Invalid> {
    let (text, is_malformed) = ringlab_text::decode(bytes);
    let malformed = text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed).map(|at| (at, "is not UTF-8"));
    match malformed.or_else(|| text.find('\0').map(|at| (at, "holds a NUL byte, so it is not text"))) {
        Some((at, flaw)) => {
            let line = text[..at].matches('\n').count() as u64 + 1;
            Err(Invalid::new(format_args!("{flaw}; save the file as UTF-8")).at_line(line))
        }
        None => Ok(text),
    }
}

/// Writes a file whole or not at all: after a full disk or Ctrl-C it holds either the old contents or the new.
///
/// Missing folders are made, a link is followed and an existing file keeps its permissions. What cannot be replaced (a
/// device, a pipe, an open descriptor such as `/dev/stdout`) is written to directly.
pub fn write_atomically(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<(), Invalid> {
    let path = path.as_ref();
    replace(path, contents.as_ref())
        .map_err(|error| Invalid::new(format!("cannot be written: {error}")).in_file(path.display()))
}

fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    let target = link_target(path)?.filter(|_| existing.as_ref().is_none_or(fs::Metadata::is_file));
    let Some(target) = target else {
        return OpenOptions::new().append(true).open(path)?.write_all(contents);
    };
    let folder = target.parent().unwrap_or(&target);
    fs::create_dir_all(folder)?;
    let mut draft =
        tempfile::Builder::new().prefix(".ringlab-").permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    existing.iter().try_for_each(|existing| draft.as_file().set_permissions(existing.permissions()))?;
    draft.write_all(contents).and_then(|()| draft.as_file().sync_all())?;
    draft.persist(&target).map(drop).map_err(|failure| failure.error)
}

/// Where `path` leads, whether or not the file is there; `None` if it leads to an open descriptor.
fn link_target(path: &Path) -> io::Result<Option<PathBuf>> {
    const LINKS_MAX: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..LINKS_MAX {
        let Ok(next) = fs::read_link(&path) else { return Ok(Some(path)) };
        path.pop();
        if path.canonicalize()?.starts_with("/proc") {
            return Ok(None);
        }
        path.push(next);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}
