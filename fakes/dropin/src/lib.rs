//! The fakes, exported under the real libraries' C names.
//!
//! Built as `libringlab-fakes.so`, this crate holds all the fake state of a process. The files with vendors' names are
//! made from the lists in `exports/` and from `forwarder.c`, and only jump here. A name that no fake models gives its
//! library's "not supported".
//!
//! The processes of a run share a [`Folder`], which the launcher owns. The machine, the fault plan, the counts of
//! calls, the ledgers and device memory all lie there, so they outlive a crash.
//!
//! A test can instead open a lab inside its own process, through the headers in `include/ringlab`.

mod current;
mod entry;
mod fakes;
mod findings;
mod folder;
mod fork;
mod journal;
mod lab;
mod memory;
mod names;
mod races;
mod session;

pub use findings::{Findings, Use};
pub use folder::{FOLDER_VARIABLE, Folder};
pub use names::calls;
