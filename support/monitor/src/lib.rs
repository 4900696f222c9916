//! Finds a program's deadlocks, races and misuse, from inside the C library.
//!
//! The C API opens a [`Call`] for each function that the program calls, and gives each communicator a [`Watched`]. A call
//! that goes well costs a few stores. A thread of the monitor's own looks for waits that have lasted, and only then do the
//! monitors of the ranks talk to each other. `docs/internals/findings.md` explains the method.

mod call;
mod cut;
mod deadlock;
mod fake_gpu;
mod message;
mod order;
mod process;
mod python;
pub mod races;
mod requests;
mod shapes;
mod site;
mod tasks;
mod thread;
pub mod waits;
mod watched;
mod watcher;

pub use call::{Call, Operation, Record, Transfer};
pub use cut::cutting_links;
pub use fake_gpu::{Buffer, watch_fake_gpu};
pub use process::{checks, keep_going, rank, report, set_checks, take_findings};
pub use python::{DescribeThread, set_python_hook};
pub use requests::{Contents, Ticket};
pub use site::{Place, Site};
pub use watched::{Origin, Watched};
