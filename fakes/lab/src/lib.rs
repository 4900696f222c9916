//! The clock, scheduler, seed, fault plan and ledger that all fakes share, in the simulator and in the drop-in libraries.
//!
//! A [`Lab`] holds one of each. A fake is made for one [`Process`] of a lab. It announces every seam call with
//! [`Process::enter`], and enters every handle that it gives out in the ledger.
//!
//! Both types carry the description of a machine, and never look into it. `ringlab-fake-machine` has that description,
//! and offers everything here under its own name.

mod c_value;
mod call;
mod call_counts;
mod fault;
mod heap_pages;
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
pub use heap_pages::HeapPages;
pub use journal::Journal;
pub use lab::Lab;
pub use ledger::{Entry, Leak, Misuse, Resource};
pub use process::Process;
pub use state::Status;
pub use trace::Event;
