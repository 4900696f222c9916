//! What the GPU suites stand on. All of it is inside the test binary, which needs only the `ringlab` command beside it.
//!
//! A test describes a [`Job`]. The job starts its ranks under a launcher, each with a time limit and a log. A rank is
//! another program, or this same test again, in which [`Job::run`] does not launch but is the rank.

mod job;
mod nccl;
mod rank;
mod site;
mod toolchain;

pub use job::{Job, Logs, Seating};
pub use nccl::{Comm, Failure, Nccl};
pub use rank::{Rank, Seat};
pub use site::{Site, python_with};
pub use toolchain::Toolchain;
