//! The file system of one process. No other process sees what this process writes.

mod tree;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::os::Files;
use ringlab_fake_machine::Process;
pub(crate) use tree::{FinalLink, Kind, Node, Tree};

use crate::calls;
use crate::handle::{Handle, errno};

pub(crate) struct FakeFiles {
    process: Process,
    pub(crate) tree: Arc<Mutex<Tree>>,
}

impl FakeFiles {
    pub(crate) fn new(process: &Process) -> Self {
        Self { process: process.clone(), tree: Arc::new(Mutex::new(Tree::new(process.lab().machine().clone()))) }
    }
}

impl Files for FakeFiles {
    fn read(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        self.process.enter(&calls::OPEN)?;
        let tree = self.tree.lock();
        let (_, kind) = tree.open(path)?;
        self.process.enter(&calls::READ)?;
        match kind {
            Kind::File(bytes) if bytes.len() <= bytes_max => Ok(bytes.to_vec()),
            Kind::File(_) => Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("longer than {bytes_max} bytes"))),
            _ => Err(errno(libc::EISDIR)),
        }
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.process.enter(&calls::OPENDIR)?;
        let tree = self.tree.lock();
        let (real, Kind::Directory) = tree.open(path)? else { return Err(errno(libc::ENOTDIR)) };
        // The seam promises no order, so the names are shuffled to expose a caller that relies on one.
        let mut names: Vec<_> = tree.children(&real).into_iter().collect();
        names.sort_by_cached_key(|_| self.process.random(..));
        Ok(names)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        self.process.enter(&calls::READLINK)?;
        match self.tree.lock().find(path, FinalLink::Keep)? {
            (_, Kind::Link(target)) => Ok(target.to_owned()),
            _ => Err(errno(libc::EINVAL)),
        }
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.process.enter(&calls::REALPATH)?;
        Ok(self.tree.lock().find(path, FinalLink::Follow)?.0)
    }

    fn exists(&self, path: &Path) -> bool {
        self.process.enter(&calls::STAT).is_ok() && self.tree.lock().find(path, FinalLink::Follow).is_ok()
    }

    fn probe(&self, path: &Path) -> io::Result<()> {
        self.process.enter(&calls::OPEN)?;
        self.tree.lock().open(path).map(drop)
    }

    fn append(&self, path: &Path) -> io::Result<Box<dyn io::Write + Send>> {
        self.process.enter(&calls::OPEN)?;
        let real = self.tree.lock().touch(path)?;
        let handle = Handle::new(&self.process, "file", &calls::CLOSE);
        Ok(Box::new(Appender { tree: self.tree.clone(), real, handle }))
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.process.enter(&calls::OPEN)?;
        let real = self.tree.lock().touch(path)?;
        self.process.enter(&calls::WRITE)?;
        self.tree.lock().put(&real, Node::File(bytes.to_vec()))
    }
}

struct Appender {
    tree: Arc<Mutex<Tree>>,
    real: PathBuf,
    handle: Handle,
}

impl io::Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.handle.process.enter(&calls::WRITE)?;
        self.tree.lock().append(&self.real, bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
