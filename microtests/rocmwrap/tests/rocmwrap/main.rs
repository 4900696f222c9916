//! Microtests of HIP as a GPU runtime, its gates, and the fakes of HIP and ROCr.

mod abi;
mod arguments;
mod cumem;
mod dmabuf;
mod fake_hip;
mod fixture;
mod kernel;
mod loading;
mod runtime;
