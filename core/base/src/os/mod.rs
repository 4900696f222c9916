//! The operating-system seams. No call blocks, except [`Sockets::poll`] when a driver gives it time.

mod memory;
mod sockets;

use std::ffi::c_void;
use std::io;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

pub use memory::{Mapping, Memory, Segment};
pub use sockets::{Address, Descriptor, Interface, Listener, Sockets, Stream, Watch};

/// One implementation of each seam. Start from [`Os::real`] or a fake, and replace single seams as needed.
#[derive(Clone)]
#[allow(missing_docs, reason = "each field is documented by its trait")]
pub struct Os {
    pub files: Arc<dyn Files>,
    pub environment: Arc<dyn Environment>,
    pub clock: Arc<dyn Clock>,
    pub entropy: Arc<dyn Entropy>,
    pub sockets: Arc<dyn Sockets>,
    pub memory: Arc<dyn Memory>,
    pub libraries: Arc<dyn Libraries>,
}

/// The file system.
pub trait Files: Send + Sync {
    /// A whole file. One longer than `bytes_max` is [`io::ErrorKind::FileTooLarge`].
    fn read(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>>;
    /// The names in a directory, in no particular order, without `.` and `..`.
    fn list(&self, path: &Path) -> io::Result<Vec<String>>;
    /// What a symbolic link holds.
    fn read_link(&self, path: &Path) -> io::Result<PathBuf>;
    /// The absolute path with every symbolic link followed.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    /// Whether anything is at this path, after following links.
    fn exists(&self, path: &Path) -> bool;
    /// Opens a file for appending, and creates it if it is missing.
    fn append(&self, path: &Path) -> io::Result<Box<dyn io::Write + Send>>;
}

/// What a process knows about itself.
pub trait Environment: Send + Sync {
    /// An environment variable. Bytes that are not UTF-8 are replaced.
    fn variable(&self, name: &str) -> Option<String>;
    /// The name of the host.
    fn host_name(&self) -> String;
    /// The id of this process.
    fn process_id(&self) -> u32;
    /// Writes one whole line, which ends in a newline, to standard error.
    fn write_diagnostic(&self, line: &str);
}

/// A monotonic clock.
pub trait Clock: Send + Sync {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
    /// Says that the caller has something to do at `time` even if nothing else happens before.
    ///
    /// A virtual clock jumps straight to such moments. A real driver polls outstanding work often enough to ignore it.
    fn wake_at(&self, time: Duration);
}

/// A source of bytes that are fit for secrets.
pub trait Entropy: Send + Sync {
    /// Fills the whole buffer.
    fn fill(&self, buffer: &mut [u8]) -> io::Result<()>;
}

/// The dynamic loader.
pub trait Libraries: Send + Sync {
    /// Loads a library by name or path, binding all its symbols at once. The error holds the loader's own words.
    fn open(&self, name: &str) -> io::Result<Arc<dyn Library>>;
    /// The running program, with everything that is loaded globally.
    fn program(&self) -> Arc<dyn Library>;
}

/// A loaded library. Its symbols are valid until the last reference goes.
pub trait Library: Send + Sync {
    /// The address of a function or a data symbol.
    fn symbol(&self, name: &str) -> Option<NonNull<c_void>>;
}
