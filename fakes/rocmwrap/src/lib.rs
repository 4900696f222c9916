//! Fake HIP and ROCr, as seams and as C functions.
//!
//! [`FakeRocm`] is both libraries for one process. It answers from the machine description, honours the visible-device
//! variables, and hands memory and streams to the [fake GPU](ringlab_fake_gpu). Each call in [`CALLS`] is counted and
//! can be failed. It runs ringlab's own kernels, by name, and refuses all others.
//!
//! A C function has no argument that says which process it is for, so it serves the fake that the calling thread has
//! [bound](FakeRocm::bind), or else the one that the whole program has [installed](FakeRocm::install).
//! The C functions include many that the core never calls, which are in [`FURTHER_CALLS`].

pub mod calls;
mod descriptors;
pub mod exports;
mod fake;
mod further;
mod hip;
mod physical;
mod rocr;
mod visible;

pub use calls::{CALLS, FURTHER_CALLS};
pub use exports::Bound;
pub use fake::{CODE_OBJECT, FakeRocm, runtime};
