//! What can be checked of the device code with no GPU.

mod kernels;
mod toolchain;
