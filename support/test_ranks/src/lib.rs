//! A few ranks on fakes, for the microtests of `control`, `engine` and `comm`.

pub mod cluster;
pub mod tap;
