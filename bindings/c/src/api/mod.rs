//! The exported functions, by topic.

mod collectives;
mod device;
mod init;
mod library;
mod lifetime;
mod resources;

pub use collectives::*;
pub use device::*;
pub use init::*;
pub use library::*;
pub use lifetime::*;
pub use resources::*;
