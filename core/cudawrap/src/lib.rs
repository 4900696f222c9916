//! CUDA as a [`GpuRuntime`](ringlab_gpu::GpuRuntime).
//!
//! It needs only NVIDIA's driver, which is loaded at run time. It works in each device's primary context, the one that
//! CUDA's runtime library uses, so it takes that library's streams and memory.

mod cuda;
pub mod driver;
mod runtime;
mod words;

pub use cuda::{Cuda, PARAMETERS};
