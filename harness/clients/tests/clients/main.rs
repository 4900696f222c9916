//! One module for each family of clients. Their programs are in `programs/`.

mod cudarc;
mod mpi;
mod nccl_header;
mod python_bindings;
mod rocm;
mod torch;
mod wheel;

/// The interpreter's arguments for a run of the pytest plugin.
const PYTEST: [&str; 6] = ["-m", "pytest", "--ringlab", "--color=no", "-p", "no:cacheprovider"];
