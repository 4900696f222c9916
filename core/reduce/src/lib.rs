//! Data types and vectorised reductions, with NCCL's numerical behaviour.
//!
//! A [`Reducer`] combines buffers of one [`DataType`] under one [`ReduceOp`]. The result of a combination depends
//! neither on the order of its two operands nor on the [`InstructionSet`], down to the bits of a NaN or a zero.

mod datatype;
mod element;
mod isa;
mod kernel;
mod narrow;
mod op;
mod reducer;

pub use datatype::DataType;
pub use isa::InstructionSet;
pub use op::{ReduceOp, Scalar};
pub use reducer::{Local, Reducer};
