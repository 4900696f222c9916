//! Data types and vectorised reductions, with NCCL's numerical behaviour.

mod datatype;
mod narrow;
mod op;

pub use datatype::DataType;
pub use op::{ReduceOp, Scalar};
