//! GPU buffers.

mod kernels_loopback;
mod loopback;
