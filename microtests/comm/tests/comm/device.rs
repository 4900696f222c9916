//! GPU buffers.

mod kernels_loopback;
mod loopback;
mod planning;
mod polled;
mod teardown;
