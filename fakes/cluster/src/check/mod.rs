//! Checks the results of a run. This code shares no arithmetic or schedule with the core, and trusts nothing that the
//! core reports.

mod buffer;
mod call;
mod call_data;
mod causes;
mod checker;
mod float;
mod key;
mod reduction;
mod task;
mod verdict;
mod window;

pub(crate) use call::{Call, CommModel};
pub(crate) use checker::{Checker, Span};
pub(crate) use key::Key;
pub(crate) use task::{Request, Task};
pub(crate) use verdict::judge;
pub(crate) use window::WindowTask;
