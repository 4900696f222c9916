//! The machine's `/sys`, `/proc`, `/dev` and `/boot`, as plain data.
//!
//! It holds what the core, AMD's tools, hwloc and libibverbs read, where Linux puts it. Device nodes are empty files.

mod amdgpu;
mod kfd;
mod nic;
mod pci;
mod system;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use super::Machine;

/// Creating inodes takes most of a fake machine's start-up time, so up to this many threads share the work.
const WRITERS_MAX: usize = 4;
const WRITER_NODES_MIN: usize = 500;

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// A file, with its bytes.
    File(Vec<u8>),
    /// A directory, with the names in it.
    Directory(Vec<String>),
    /// A symbolic link. It is relative, so the tree works under any root.
    Link(PathBuf),
}

impl Node {
    /// Writes the node, and creates its parent directories if another writer thread has not done so yet.
    fn write_with_parents(&self, path: &Path) -> io::Result<()> {
        let write = || match self {
            Self::File(bytes) => fs::write(path, bytes),
            Self::Directory(_) => fs::create_dir_all(path),
            Self::Link(target) => std::os::unix::fs::symlink(target, path),
        };
        write().or_else(|error| match (error.kind(), path.parent()) {
            (io::ErrorKind::NotFound, Some(parent)) => fs::create_dir_all(parent).and_then(|()| write()),
            _ => Err(error),
        })
    }
}

/// Files, directories and links by their absolute paths.
pub struct FileTree(BTreeMap<String, Node>);

impl Machine {
    /// The machine's file tree. It is built on the first call, so change the machine before then, or change a clone.
    pub fn files(&self) -> &FileTree {
        self.files.0.get_or_init(|| {
            let mut tree = FileTree(BTreeMap::from([("/".to_owned(), Node::Directory(Vec::new()))]));
            system::add(&mut tree, self);
            pci::add_bridges(&mut tree, self);
            nic::add(&mut tree, self);
            if self.wsl2 {
                pci::add_wsl2_adapter(&mut tree, self);
            } else if !self.gpus.is_empty() {
                amdgpu::add(&mut tree, self);
                kfd::add(&mut tree, self);
            }
            tree
        })
    }
}

impl FileTree {
    /// What is at an absolute path that has no link, `.` or `..` on the way.
    pub fn get(&self, path: &Path) -> Option<&Node> {
        self.0.get(path.to_str()?)
    }

    /// Everything, each directory before what it holds.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.0.iter().map(|(path, node)| (Path::new(path), node))
    }

    /// Writes the tree under `root`, which must hold none of it yet.
    pub fn write_to(&self, root: &Path) -> io::Result<()> {
        let nodes: Vec<_> = self.0.iter().collect();
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let share = nodes.len().div_ceil(cores.min(WRITERS_MAX)).max(WRITER_NODES_MIN);
        let write = |nodes: &[(&String, &Node)]| {
            nodes.iter().try_for_each(|(path, node)| node.write_with_parents(&root.join(&path[1..])))
        };
        std::thread::scope(|scope| {
            let start = |nodes| std::thread::Builder::new().spawn_scoped(scope, move || write(nodes));
            let writers = nodes.chunks(share).map(start).collect::<io::Result<Vec<_>>>()?;
            writers.into_iter().try_for_each(|writer| writer.join().expect("writing does not panic"))
        })
    }

    /// Adds a node and the directories above it. An existing node at the path is kept.
    fn put(&mut self, path: &str, node: Node) {
        if self.0.contains_key(path) {
            return;
        }
        let (parent, name) = path.rsplit_once('/').unwrap_or_default();
        let parent = if parent.is_empty() { "/" } else { parent };
        match self.0.get_mut(parent) {
            Some(Node::Directory(names)) => {
                names.push(name.to_owned());
                self.0.insert(path.to_owned(), node);
            }
            Some(_) => {}
            None => {
                self.directory(parent);
                if self.0.contains_key(parent) {
                    self.put(path, node);
                }
            }
        }
    }

    fn directory(&mut self, path: &str) {
        self.put(path, Node::Directory(Vec::new()));
    }

    fn empty(&mut self, path: &str) {
        self.put(path, Node::File(Vec::new()));
    }

    /// Adds files of one value and a newline each.
    fn values(&mut self, folder: &str, files: &[(&str, &dyn Display)]) {
        for (name, value) in files {
            self.put(&format!("{folder}/{name}"), Node::File(format!("{value}\n").into_bytes()));
        }
    }

    fn link(&mut self, path: &str, target: &str) {
        let (from, to): (Vec<_>, Vec<_>) = (path.split('/').collect(), target.split('/').collect());
        // As in sysfs, the link always names its target, even where that is a directory above it.
        let (from, above_target) = (&from[..from.len() - 1], &to[..to.len() - 1]);
        let shared = from.iter().zip(above_target).take_while(|(a, b)| a == b).count();
        self.put(path, Node::Link(("../".repeat(from.len() - shared) + &to[shared..].join("/")).into()));
    }

    /// Adds the entry `name` of a sysfs class to a device, and returns the entry's folder.
    fn class_device(&mut self, device: &str, class: &str, name: &str) -> String {
        let folder = format!("{device}/{class}/{name}");
        self.link(&format!("{folder}/device"), device);
        self.link(&format!("{folder}/subsystem"), &format!("/sys/class/{class}"));
        self.link(&format!("/sys/class/{class}/{name}"), &folder);
        folder
    }
}

/// Caches the file tree. Comparisons of machines ignore the cache, and a clone starts with an empty one.
#[derive(Default)]
pub(super) struct Cache(OnceLock<FileTree>);

impl Clone for Cache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Cache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
