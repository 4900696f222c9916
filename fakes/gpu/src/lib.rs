//! Fake GPUs: device memory, bounded asynchronous streams, and what a NIC sees of them.
//!
//! This crate models the hardware and its driver, without any vendor's API. A vendor's fake counts and fails the calls,
//! and forwards them to [`FakeGpu`]. A fake NIC uses [`Dma`]. GPUs are numbered as in the machine description.
//!
//! - Device memory holds true data, and costs nothing until it is touched. Its addresses fault on the host, are never
//!   used twice, and mean nothing in another process or in a later lab.
//! - A stream runs its work in order, later, at a pace that the lab's seed decides. See [`FakeGpu::drive`].
//! - A stream can be captured into a graph, whose branches run side by side at each launch.
//! - Where the machine says so, what a NIC writes stays invisible to the GPU until it is flushed.
//!
//! The model leaves out caches, time slices between processes, and every kernel but ringlab's own.

mod block;
mod capture;
mod dma;
mod driver;
mod engine;
mod graph;
mod host_range;
mod kernel;
mod memory;
mod observer;
mod sharing;
mod state;
mod stream;
mod virtual_memory;
mod work;

pub use dma::{Dma, Pin};
pub use driver::{Backing, Driver, User};
pub use engine::Engine;
pub use memory::{Allocation, Kind, PAGE_BYTES};
pub use observer::observe;
pub use state::{FakeGpu, Refusal};
pub use stream::{QUEUE_DEPTH, StreamId};
pub use virtual_memory::{GRANULE_BYTES, HostAccess};
pub use work::{Comparison, Work};
