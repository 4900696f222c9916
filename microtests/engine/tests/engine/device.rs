//! GPU buffers.

mod graphs;
mod launch;
mod planning;
mod polled;
mod teardown;
mod window;
