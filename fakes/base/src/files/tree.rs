//! An in-memory file tree with symbolic links: one process's changes, over the files of its machine.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::handle::errno;

/// Linux's limit on the links in one path.
const LINKS_MAX: usize = 40;

#[derive(Clone)]
pub(crate) enum Node {
    File(Vec<u8>),
    Directory,
    Link(PathBuf),
}

#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    File(&'a [u8]),
    Directory,
    Link(&'a Path),
}

/// Whether a link at the end of a path is followed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Last {
    Follow,
    Keep,
}

/// Every path that it stores is absolute and free of links.
#[derive(Default)]
pub(crate) struct Tree {
    own: BTreeMap<PathBuf, Node>,
    denied: BTreeSet<PathBuf>,
}

impl Tree {
    /// What is at a path, and where that really is. The working directory is the root.
    pub(crate) fn find(&self, path: &Path, last: Last) -> io::Result<(PathBuf, Kind<'_>)> {
        let real = self.walk(path, last, false)?;
        let kind = self.get(&real).ok_or_else(|| errno(libc::ENOENT))?;
        Ok((real, kind))
    }

    /// Like `find`, for a caller who wants the contents.
    pub(crate) fn open(&self, path: &Path) -> io::Result<(PathBuf, Kind<'_>)> {
        let (real, kind) = self.find(path, Last::Follow)?;
        if self.denied.contains(&real) { Err(errno(libc::EACCES)) } else { Ok((real, kind)) }
    }

    pub(crate) fn children(&self, real: &Path) -> BTreeSet<String> {
        let below = self.own.range(real.to_owned()..).map(|(path, _)| path).take_while(|path| path.starts_with(real));
        let names = below.filter(|path| path.parent() == Some(real)).filter_map(|path| path.file_name());
        names.map(|name| name.to_string_lossy().into_owned()).collect()
    }

    /// Makes a file to append to, as a program would: its directory must exist.
    pub(crate) fn touch(&mut self, path: &Path) -> io::Result<PathBuf> {
        let real = self.walk(path, Last::Follow, false)?;
        let bytes = match self.get(&real) {
            _ if self.denied.contains(&real) => return Err(errno(libc::EACCES)),
            None => Vec::new(),
            Some(Kind::File(bytes)) => bytes.to_vec(),
            Some(_) => return Err(errno(libc::EISDIR)),
        };
        self.own.insert(real.clone(), Node::File(bytes));
        Ok(real)
    }

    /// What is written to a file that has been removed is lost.
    pub(crate) fn append(&mut self, real: &Path, more: &[u8]) {
        if let Some(Node::File(bytes)) = self.own.get_mut(real) {
            bytes.extend_from_slice(more);
        }
    }

    /// Puts a node at a path, with any directories that are missing above it.
    pub(crate) fn put(&mut self, path: &Path, node: Node) -> io::Result<()> {
        let real = self.walk(path, if matches!(node, Node::Link(_)) { Last::Keep } else { Last::Follow }, true)?;
        for directory in real.ancestors().skip(1) {
            if self.get(directory).is_none() {
                self.own.insert(directory.to_owned(), Node::Directory);
            }
        }
        self.own.insert(real, node);
        Ok(())
    }

    pub(crate) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let (real, _) = self.find(path, Last::Keep)?;
        self.own.retain(|path, _| !path.starts_with(&real));
        self.denied.retain(|path| !path.starts_with(&real));
        Ok(())
    }

    pub(crate) fn deny(&mut self, path: &Path) -> io::Result<()> {
        let (real, _) = self.find(path, Last::Follow)?;
        self.denied.insert(real);
        Ok(())
    }

    fn get(&self, real: &Path) -> Option<Kind<'_>> {
        match self.own.get(real) {
            Some(Node::File(bytes)) => Some(Kind::File(bytes)),
            Some(Node::Directory) => Some(Kind::Directory),
            Some(Node::Link(target)) => Some(Kind::Link(target)),
            None => real.parent().is_none().then_some(Kind::Directory),
        }
    }

    /// The real path, at whose end there may be nothing. With `creating`, the directories may be missing too.
    fn walk(&self, path: &Path, last: Last, creating: bool) -> io::Result<PathBuf> {
        if path.as_os_str().is_empty() {
            return Err(errno(libc::ENOENT));
        }
        let (mut real, mut rest, mut links) = (PathBuf::from("/"), Vec::new(), 0);
        push_reversed(&mut rest, path);
        while let Some(name) = rest.pop() {
            match self.get(&real) {
                None if !creating => return Err(errno(libc::ENOENT)),
                Some(Kind::File(_)) => return Err(errno(libc::ENOTDIR)),
                _ if !creating && self.denied.contains(&real) => return Err(errno(libc::EACCES)),
                _ if name == ".." => drop(real.pop()),
                _ => real.push(name),
            }
            if let Some(Kind::Link(target)) = self.get(&real).filter(|_| last == Last::Follow || !rest.is_empty()) {
                links += 1;
                if links > LINKS_MAX {
                    return Err(errno(libc::ELOOP));
                }
                real.pop();
                push_reversed(&mut rest, target);
            }
        }
        Ok(real)
    }
}

fn push_reversed(names: &mut Vec<OsString>, path: &Path) {
    let parts = path.components().rev().filter(|part| *part != Component::CurDir);
    names.extend(parts.map(|part| part.as_os_str().to_owned()));
}
