//! HIP as a GPU runtime, and the gates that decide about cuMem and DMA-BUF.
//!
//! [`hip::Hip`] and [`rocr::Rocr`] are the seams, and mirror the C interfaces. [`Rocm`] runs the gates over them once,
//! and is the [`GpuRuntime`](ringlab_gpu::GpuRuntime). [`kernel`] needs neither library.

mod calls;
mod cumem;
mod dmabuf;
mod graph;
pub mod hip;
pub mod kernel;
mod params;
mod rocm;
pub mod rocr;
mod runtime;

pub use params::PARAMETERS;
pub use rocm::{Rocm, Seams};
