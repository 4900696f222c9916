//! GPU buffers.

mod loopback;
mod polled;
