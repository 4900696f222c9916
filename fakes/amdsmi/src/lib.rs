//! A fake amd_smi library, which answers from the machine description.
//!
//! It models starting and stopping, sockets and processors, addresses, links, firmware, the fabric in each of its
//! layouts, and telemetry. Each call in [`CALLS`] is counted and can be failed. A start and a telemetry buffer are in
//! the ledger, and a call before the start, or with a handle that was never given out, is a misuse.
//!
//! [`FakeAmdSmi`] is the seam in Rust, and [`c`] is the same fake behind the library's C functions. Those
//! include what monitors ask and the core does not, in [`FURTHER_CALLS`]: identity, sensors, memory in use and
//! processes.

pub mod c;
pub mod calls;
mod fabric;
mod fake;
mod further;
mod telemetry;

pub use calls::CALLS;
pub use fake::FakeAmdSmi;
pub use further::FURTHER_CALLS;
