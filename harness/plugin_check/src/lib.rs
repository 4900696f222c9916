//! Checks a net plugin against the contract.
//!
//! [`check`] never loads the plugin. It starts a process for each [`Rule`], which calls [`work`], so a crash or a hang
//! is a finding. A check depends on as little of the contract as it can, and names the rules that it cannot do without.

mod active_calls;
mod coll_net;
mod memory;
mod net;
mod probe;
mod report;
mod rule;
mod supervisor;
mod worker;

pub use report::{Finding, Identity, Report, Status};
pub use rule::{Rule, rules};
pub use supervisor::{Options, check};
pub use worker::work;
