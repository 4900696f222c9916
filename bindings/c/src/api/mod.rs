//! The exported functions, by topic.

mod collectives;
mod configured;
mod device;
mod front_end;
mod init;
mod library;
mod lifetime;
mod nccl_device;
mod one_sided;
mod parameters;
mod resources;
mod shmem;
mod suspension;
mod unsupported;
mod windows;

pub use collectives::*;
pub use configured::*;
pub use device::*;
pub use init::*;
pub use library::*;
pub use lifetime::*;
pub use nccl_device::*;
pub use one_sided::*;
pub use parameters::*;
pub use resources::*;
pub use suspension::*;
pub use unsupported::*;
pub use windows::*;
