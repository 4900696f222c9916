//! Support code for the GPU suites. It is linked into the test binary, which needs only the `ringlab` command beside
//! it.
//!
//! A test describes a [`Job`]. The job starts its ranks under a launcher, each with a time limit and a log. A rank is
//! another program, or this same test again, in which [`Job::run`] runs the rank's body and launches nothing.

mod job;
mod nccl;
mod rank;
mod test_machine;
mod toolchain;

pub use job::{Job, Logs, RankMode};
pub use nccl::{Comm, Failure, Nccl};
pub use rank::{Rank, RankInfo};
pub use test_machine::{TestMachine, python_with};
pub use toolchain::Toolchain;
