//! What every other part of the core stands on: errors, parameters, logging and the operating-system seams.
//!
//! Only [`os::Os::real`] touches the operating system. Everything else reaches it through the traits in [`os`].

pub mod backoff;
mod blame;
pub mod bytes;
mod context;
mod directory;
mod error;
pub mod interface;
pub mod log;
pub mod os;
pub mod params;
pub mod pci;
mod real;
pub mod task;
pub mod timeout;

pub use blame::{Blame, Reason};
pub use context::Context;
pub use directory::Directory;
pub use error::{Error, ErrorKind, Result};
pub use real::fork_depth;
