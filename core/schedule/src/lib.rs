//! Collectives as pure data: per rank, lanes of send, receive, reduce and copy steps.
//!
//! A [`Shape`] says which ranks share a host, [`choose`] picks an [`Algorithm`], and [`Schedule::build`] writes down
//! what one rank does. Nothing here moves a byte or knows a data type: counts and offsets are in elements.
//!
//! # How a schedule runs
//!
//! The executor picks a chunk size `C`, the same on both ends of every connection. A lane runs in rounds: round `k`
//! runs each of its steps, in order, on elements `k * C .. min((k + 1) * C, count)` of the step's range, and skips
//! steps that have none left. Each run of a step sends at most one message and consumes at most one; a step that does
//! both needs the message and a free slot at once. A step of count 0 runs once and moves an empty message.
//!
//! Every schedule keeps these promises:
//!
//! - It is right and free of deadlock however its lanes interleave, with FIFOs of any depth from 1, and whether or not
//!   the other ranks work in place.
//! - At most one lane sends to a given peer and at most one receives from it. No step names the rank itself.
//! - The operand and the destination of a step are the same memory or do not overlap.
//! - An out-of-place input is never written, and a buffer that only the root uses is untouched on other ranks.
//! - All ranks reduce in the same association, so a commutative reduction gives them all the same bits.

#![forbid(unsafe_code)]

mod algorithm;
mod collective;
mod cost;
mod direct;
mod plan;
mod ring;
mod schedule;
mod selection;
mod shape;
mod step;
mod tree;

pub use algorithm::{Algorithm, Algorithms};
pub use collective::Collective;
pub use cost::{choose, estimate_ns};
pub use schedule::{Block, Request, Schedule};
pub use selection::{Selection, SelectionError};
pub use shape::Shape;
pub use step::{Place, Step};
