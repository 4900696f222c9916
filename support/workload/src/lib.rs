//! What `ringlab bench` and the GPU suites put through collectives.

mod buffer;
mod data;

pub use buffer::GpuBuffer;
pub use data::{Data, POISON};
