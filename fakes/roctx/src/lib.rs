//! A fake ROCTx, as a seam and as C functions.
//!
//! It keeps a stack of ranges for each thread, and a record of all of them. An open range is in the ledger, and closing
//! one that is not open is a misuse. The C functions serve the fake that the calling thread has
//! [bound](FakeRoctx::bind), or else the one that was [installed](FakeRoctx::install).

pub mod exports;
mod fake;

pub use exports::Bound;
pub use fake::{CALLS, FakeRoctx, MARK, RANGE_POP, RANGE_PUSH, RANGE_START, RANGE_STOP, Record};
