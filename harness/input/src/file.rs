//! Text files as editors save them, and reports that are written whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags, linkat};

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
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
            let at = error.valid_up_to();
            Invalid::new(format!("byte {:#04x} is not UTF-8; save the file as UTF-8", bytes[at]))
                .at_line(line_after(&bytes[..at]))
        })?,
    };
    if let Some(at) = text.find('\0') {
        let cause = "holds a NUL byte, so it is not text; save the file as UTF-8";
        return Err(Invalid::new(cause).at_line(line_after(&text.as_bytes()[..at])));
    }
    Ok(normalise(&text))
}

pub(crate) fn normalise(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

fn line_after(bytes: &[u8]) -> u64 {
    bytes.iter().filter(|&&byte| byte == b'\n').count() as u64 + 1
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Invalid> {
    let (pairs, odd) = bytes.as_chunks();
    let text: Option<String> = char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).collect();
    text.filter(|_| odd.is_empty()).ok_or_else(|| Invalid::new("is broken UTF-16; save the file as UTF-8"))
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
    let fill = |mut draft: &File| {
        existing.iter().try_for_each(|existing| draft.set_permissions(existing.permissions()))?;
        draft.write_all(contents).and_then(|()| draft.sync_all())
    };
    let mut names = tempfile::Builder::new();
    names.prefix(".ringlab-").permissions(Permissions::from_mode(0o666));
    // A file that has no name until it is whole leaves nothing behind, however the process ends.
    let nameless = OpenOptions::new().write(true).custom_flags(OFlags::TMPFILE.bits().cast_signed()).open(folder);
    if let Ok(draft) = nameless {
        fill(&draft)?;
        let open = format!("/proc/self/fd/{}", draft.as_raw_fd());
        if let Ok(named) = names.make_in(folder, |name| Ok(linkat(CWD, &open, CWD, name, AtFlags::SYMLINK_FOLLOW)?)) {
            return named.persist(&target).map_err(|failure| failure.error);
        }
    }
    // Not every file system has such files.
    let draft = names.tempfile_in(folder)?;
    fill(draft.as_file())?;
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
