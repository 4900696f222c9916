//! GPU buffers.

mod launch;
mod planning;
mod polled;
mod teardown;
mod window;
