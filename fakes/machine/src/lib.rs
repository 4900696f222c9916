//! The machine description, fault plan and resource ledger that all fakes share.
//!
//! A [`Lab`] is one world: a machine, a seed, a virtual clock, a fault plan and a ledger. Each fake is made for one
//! [`Process`] of it, announces every seam call with [`Process::enter`], and books every handle that it gives out.

mod call;
pub mod description;
mod fault;
mod heap_pages;
mod lab;
mod ledger;
mod outside;
mod process;
mod record;
mod tally;
mod timeline;
mod trace;

pub use call::{Call, Injected};
pub use description::Machine;
pub use fault::{Effect, Fault, Uses};
pub use heap_pages::HeapPages;
pub use lab::Lab;
pub use ledger::{Entry, Misuse, Resource};
pub use outside::Outside;
pub use process::{Process, Status};
pub use record::Record;
pub use trace::Event;

/// Where launchers put the rank that a fault's `@RANK` means: ringlab and torchrun, Open MPI, PMIx, MPICH, and Slurm.
pub const RANK_VARIABLES: [&str; 5] = ["RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
