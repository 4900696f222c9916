//! The exported functions, by topic.

mod collectives;
mod configured;
mod device;
mod front_end;
mod init;
mod library;
mod lifetime;
mod nccl_device;
mod parameters;
mod resources;
mod suspension;
mod unsupported;

pub use collectives::*;
pub use configured::*;
pub use device::*;
pub use init::*;
pub use library::*;
pub use lifetime::*;
pub use nccl_device::*;
pub use parameters::*;
pub use resources::*;
pub use suspension::*;
pub use unsupported::*;
