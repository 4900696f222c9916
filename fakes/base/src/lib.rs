//! A fake operating system for one process of a [`Lab`](ringlab_fake_machine::Lab), and an executor that runs many.
//!
//! [`FakeOs`] implements every seam of [`ringlab_base::os`]. Each call in [`CALLS`] is counted and can be failed, and
//! each descriptor, mapping and library is in the ledger. Seams have no wakers, so the fakes ask the lab to run a
//! process whenever something that it could be waiting for happens; the [`Executor`] follows those requests.

pub mod calls;
mod executor;
mod files;
mod handle;
mod libraries;
mod memory;
mod os;
mod process;
mod sockets;

pub use calls::CALLS;
pub use executor::{Executor, Output, Stop, block_on, sleep};
pub use os::FakeOs;
