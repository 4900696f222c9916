//! The loader of net plugins, in three layers.
//!
//! [`abi`] declares the C types. [`raw`] calls a table of any version from 6 to 12 with the arguments of the newest.
//! [`Plugin`] adapts that to the seam, and [`Plugins`] finds the libraries that the settings name.

pub mod abi;
mod adapter;
mod comm;
mod discovery;
mod library;
mod logger;
pub mod raw;
mod watchdog;

pub use comm::PluginComm;
pub use discovery::{Candidates, PARAMETERS, Plugins};
pub use library::{Plugin, open_library};
