//! An in-memory file tree with symbolic links: one process's changes, over the files of its machine.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ringlab_fake_machine::{Machine, description};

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
pub(crate) enum FinalLink {
    Follow,
    Keep,
}

/// The file tree of one process. Every path that it stores is absolute and free of links.
pub(crate) struct Tree {
    machine: Arc<Machine>,
    /// The nodes that the process has added or changed. The keys are bytes, which compare much faster than paths.
    own: BTreeMap<OsString, Node>,
    /// The machine's files at and below these paths are gone.
    removed: Vec<PathBuf>,
    denied: BTreeSet<PathBuf>,
}

impl Tree {
    pub(crate) fn new(machine: Arc<Machine>) -> Self {
        Self { machine, own: BTreeMap::new(), removed: Vec::new(), denied: BTreeSet::new() }
    }

    /// Returns the resolved path and the node that is there. Relative paths start at the root.
    pub(crate) fn find(&self, path: &Path, last: FinalLink) -> io::Result<(PathBuf, Kind<'_>)> {
        let real = self.walk(path, last, false)?;
        let kind = self.get(&real).ok_or_else(|| errno(libc::ENOENT))?;
        Ok((real, kind))
    }

    /// Like `find`, but follows a final link and checks the permission to read.
    pub(crate) fn open(&self, path: &Path) -> io::Result<(PathBuf, Kind<'_>)> {
        let (real, kind) = self.find(path, FinalLink::Follow)?;
        if self.denied.contains(&real) { Err(errno(libc::EACCES)) } else { Ok((real, kind)) }
    }

    pub(crate) fn children(&self, real: &Path) -> BTreeSet<String> {
        let own = self.own.keys().map(Path::new).filter(|path| path.parent() == Some(real));
        let mut names: BTreeSet<_> =
            own.filter_map(Path::file_name).map(|name| name.to_string_lossy().into()).collect();
        if let Some(description::Node::Directory(inherited)) = self.inherited(real) {
            names.extend(inherited.iter().filter(|name| !self.removed.contains(&real.join(name))).cloned());
        }
        names
    }

    /// Makes a file to append to, as a program would: its directory must exist.
    pub(crate) fn touch(&mut self, path: &Path) -> io::Result<PathBuf> {
        let real = self.walk(path, FinalLink::Follow, false)?;
        let bytes = match self.get(&real) {
            _ if self.denied.contains(&real) => return Err(errno(libc::EACCES)),
            None => Vec::new(),
            Some(Kind::File(bytes)) => bytes.to_vec(),
            Some(_) => return Err(errno(libc::EISDIR)),
        };
        self.own.insert(real.clone().into(), Node::File(bytes));
        Ok(real)
    }

    /// Appends to a file. The bytes are dropped if the file has been removed.
    pub(crate) fn append(&mut self, real: &Path, more: &[u8]) {
        if let Some(Node::File(bytes)) = self.own.get_mut(real.as_os_str()) {
            bytes.extend_from_slice(more);
        }
    }

    /// Puts a node at a path, with any directories that are missing above it.
    pub(crate) fn put(&mut self, path: &Path, node: Node) -> io::Result<()> {
        let real =
            self.walk(path, if matches!(node, Node::Link(_)) { FinalLink::Keep } else { FinalLink::Follow }, true)?;
        for directory in real.ancestors().skip(1) {
            if self.get(directory).is_none() {
                self.own.insert(directory.into(), Node::Directory);
            }
        }
        self.own.insert(real.into(), node);
        Ok(())
    }

    pub(crate) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let (real, _) = self.find(path, FinalLink::Keep)?;
        self.own.retain(|path, _| !Path::new(path).starts_with(&real));
        self.denied.retain(|path| !path.starts_with(&real));
        self.removed.push(real);
        Ok(())
    }

    pub(crate) fn deny(&mut self, path: &Path) -> io::Result<()> {
        let (real, _) = self.find(path, FinalLink::Follow)?;
        self.denied.insert(real);
        Ok(())
    }

    fn get(&self, real: &Path) -> Option<Kind<'_>> {
        Some(match self.own.get(real.as_os_str()) {
            Some(Node::File(bytes)) => Kind::File(bytes),
            Some(Node::Directory) => Kind::Directory,
            Some(Node::Link(target)) => Kind::Link(target),
            None => match self.inherited(real)? {
                description::Node::File(bytes) => Kind::File(bytes),
                description::Node::Directory(_) => Kind::Directory,
                description::Node::Link(target) => Kind::Link(target),
            },
        })
    }

    fn inherited(&self, real: &Path) -> Option<&description::Node> {
        self.machine.files().get(real).filter(|_| !self.removed.iter().any(|removed| real.starts_with(removed)))
    }

    /// Resolves the links in a path. The last component need not exist and, with `creating`, neither need the
    /// directories.
    fn walk(&self, path: &Path, last: FinalLink, creating: bool) -> io::Result<PathBuf> {
        if path.as_os_str().is_empty() {
            return Err(errno(libc::ENOENT));
        }
        let (mut real, mut rest, mut links) = (PathBuf::from("/"), Vec::new(), 0);
        let mut here = Some(Kind::Directory);
        push_reversed(&mut rest, path);
        while let Some(name) = rest.pop() {
            match here {
                None if !creating => return Err(errno(libc::ENOENT)),
                Some(Kind::File(_)) => return Err(errno(libc::ENOTDIR)),
                _ if !creating && self.denied.contains(&real) => return Err(errno(libc::EACCES)),
                _ if name == ".." => drop(real.pop()),
                _ => real.push(name),
            }
            here = self.get(&real);
            if let Some(Kind::Link(target)) = here.filter(|_| last == FinalLink::Follow || !rest.is_empty()) {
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

fn push_reversed<'a>(names: &mut Vec<&'a OsStr>, path: &'a Path) {
    names.extend(path.components().rev().filter(|part| *part != Component::CurDir).map(Component::as_os_str));
}
