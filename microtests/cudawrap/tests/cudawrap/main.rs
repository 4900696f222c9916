//! Microtests of CUDA as a GPU runtime. What NVIDIA's driver really does is for the GPU suites to check.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the arguments are the driver's, and the fake checks handles")]

mod driver;
mod runtime;
