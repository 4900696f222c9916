//! Microtests of HIP as a GPU runtime, its gates, and the fakes of HIP and ROCr.

mod bench;
mod cumem;
mod dmabuf;
mod fake_hip;
mod kernel;
mod loading;
mod runtime;
