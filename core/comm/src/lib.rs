//! Communicators for real threads and processes. This is the only part of the core that has threads, blocks or sleeps.
//!
//! Programs use [`Communicator`]. A simulator, or any other driver that owns its own time, polls the same engine through
//! [`polled`].

mod communicator;
mod notify;
mod parameters;
mod platform;
mod shared;
mod sync;
mod unreported;
mod vendor;
mod wait;

pub use communicator::{Communicator, DeviceComm};
pub use notify::report_bystander;
pub use parameters::{CHECKS, COMM_BLOCKING, WIN_ENABLE, parameters};
pub use platform::Platform;
pub use ringlab_base::{Blame, Error, ErrorKind, Reason, Result};
pub use ringlab_control::{AbortFlag, RANKS_MAX, UniqueId};
pub use ringlab_engine::{Buffers, DataPath, GpuBytes, Group, Operation, Progress, Registration, Spec, check_settings};
pub use ringlab_net::Lifetime;
pub use ringlab_reduce::{DataType, ReduceOp, Scalar};
pub use ringlab_schedule::{Block, Collective};
pub use vendor::load as load_gpu_runtime;

/// The core as futures that never block, sleep or spawn. See [`ringlab_base::task`] for how to poll them.
pub mod polled {
    use ringlab_base::Result;
    pub use ringlab_control::Root;
    use ringlab_control::UniqueId;
    pub use ringlab_engine::Member;
    use ringlab_engine::Seams;

    /// Makes the id of a new communicator, and its root, which this process must then [serve](Root::serve).
    ///
    /// With `NCCL_COMM_ID` every process makes the same id for itself, and there is no root yet: rank 0 serves it in init.
    pub fn unique_id(platform: &Seams) -> Result<(UniqueId, Option<Root>)> {
        ringlab_control::unique_id(platform.context())
    }
}
