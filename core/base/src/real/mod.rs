//! The real bindings of the operating-system seams, for Linux.

mod clock;
mod files;
mod fork;
mod libraries;
mod memory;
mod process;
mod sockets;

use std::sync::Arc;

pub use self::fork::fork_depth;
use crate::os::Os;

impl Os {
    /// The operating system that this process runs on.
    pub fn real() -> Self {
        let process = Arc::new(process::Process);
        Self {
            files: Arc::new(files::HostFiles),
            environment: process.clone(),
            clock: Arc::new(clock::RunningTime::new()),
            entropy: process,
            sockets: Arc::new(sockets::HostSockets),
            memory: Arc::new(memory::HostMemory),
            libraries: Arc::new(libraries::Loader),
        }
    }
}
