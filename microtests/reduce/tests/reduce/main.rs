//! Microtests of the data types, the operators and the kernels.

mod datatypes;
mod kernels;
mod numerics;
mod ops;
mod reducer;
mod reference;
