//! The clock, scheduler, seed, fault plan and ledger that all fakes share, in the simulator and in the drop-in
//! libraries.
//!
//! A [`Lab`] holds all of that shared state. A fake is made for one [`Process`] of a lab. The fake announces every seam
//! call with [`Process::enter`], and records in the ledger every handle that it gives out.
//!
//! [`Lab`] and [`Process`] carry the description of a machine, but never inspect it. `ringlab-fake-machine` defines
//! that description, and re-exports everything in this crate.

mod c_value;
mod call;
mod call_counts;
mod fault;
mod hdp;
mod heap_pages;
mod host_pin;
mod journal;
mod lab;
mod ledger;
mod plan;
mod process;
mod scheduler;
mod state;
mod trace;

pub use c_value::CValue;
pub use call::{Call, Injected};
pub use fault::{Effect, Fault, Uses};
pub use hdp::HdpRegister;
pub use heap_pages::HeapPages;
pub use host_pin::HostPin;
pub use journal::Journal;
pub use lab::Lab;
pub use ledger::{Entry, Leak, Misuse, Resource};
pub use process::Process;
pub use state::Status;
pub use trace::Event;
