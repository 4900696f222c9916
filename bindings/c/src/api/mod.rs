//! The exported functions, by topic.

mod collectives;
mod init;
mod library;
mod lifetime;
mod resources;

pub use collectives::*;
pub use init::*;
pub use library::*;
pub use lifetime::*;
pub use resources::*;
