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
    /// Opens a device node for reading and writing, and closes it again.
    fn probe(&self, path: &Path) -> io::Result<()> {
        if self.exists(path) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }
    /// Opens a file for appending, and creates it if it is missing.
    fn append(&self, path: &Path) -> io::Result<Box<dyn io::Write + Send>>;
    /// Replaces a file's contents, and creates it if it is missing.
    fn write(&self, _path: &Path, _bytes: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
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
    /// Sets a variable that is unset, for the libraries that this process has loaded.
    fn export(&self, _name: &str, _value: &str) {}
}

/// The real clock takes a longer gap between two readings for time in which the process was stopped, and skips it. So
/// whoever waits for a moment must read the clock at least this often.
pub const CLOCK_GAP_MAX: Duration = Duration::from_millis(100);

/// A monotonic clock, which stands still while the process is stopped: see [`CLOCK_GAP_MAX`].
pub trait Clock: Send + Sync {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;
    /// Says that the caller has something to do at `time` even if nothing else happens before.
    ///
    /// A virtual clock jumps straight to such moments. A real driver polls outstanding work often enough to ignore it.
    fn wake_at(&self, time: Duration);
    /// The time since 1970 began, for the log.
    fn time_of_day(&self) -> Duration {
        self.now()
    }
}

/// A source of bytes that are fit for secrets.
pub trait Entropy: Send + Sync {
    /// Fills the whole buffer.
    fn fill(&self, buffer: &mut [u8]) -> io::Result<()>;
}

/// The dynamic loader.
pub trait Libraries: Send + Sync {
    /// Loads a library by name or path, binding all its symbols at once. The error holds the loader's own message.
    fn open(&self, name: &str) -> io::Result<Arc<dyn Library>>;
    /// Whether the process has loaded a library of this name already.
    fn is_loaded(&self, _name: &str) -> bool {
        false
    }
    /// The running program, with everything that is loaded globally.
    fn program(&self) -> Arc<dyn Library>;
}

impl dyn Libraries + '_ {
    /// The names of a library's releases, with any that is loaded in front. A second copy would have a state of its
    /// own.
    pub fn loaded_first<T: AsRef<str>>(&self, names: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut names: Vec<_> = names.into_iter().collect();
        names.sort_by_cached_key(|name| !self.is_loaded(name.as_ref()));
        names
    }
}

/// A loaded library. Its symbols are valid until the last reference goes.
pub trait Library: Send + Sync {
    /// The address of a function or a data symbol.
    fn symbol(&self, name: &str) -> Option<NonNull<c_void>>;
}

/// Where launchers put a process's rank: ringlab and torchrun, Open MPI, PMIx, MPICH, and Slurm. A launcher that runs
/// inside another comes first.
pub const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
