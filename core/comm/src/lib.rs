//! Communicators: bootstrap, connections, groups, split, agreement and liveness.
//!
//! Programs use [`Communicator`]. A simulator, or any other driver that owns its own time, polls the same code through
//! [`polled`].

mod abort;
mod algorithms;
mod bootstrap;
mod coll_net;
mod connections;
mod control;
mod deadline;
mod device;
mod driver;
mod executor;
mod id;
mod job;
mod member;
mod network;
mod operation;
mod platform;
mod roster;
mod secret;
mod settings;
mod signature;
mod stages;
mod vendor;

pub use abort::AbortFlag;
pub use bootstrap::RANKS_MAX;
pub use coll_net::Registration;
pub use driver::{Communicator, DeviceComm, GpuBytes, Progress, report_bystander};
pub use id::UniqueId;
pub use operation::{Buffers, Operation, Spec};
pub use platform::Platform;
pub use ringlab_base::{Blame, Error, ErrorKind, Reason, Result};
pub use ringlab_net::Lifetime;
pub use ringlab_reduce::{DataType, ReduceOp, Scalar};
pub use ringlab_schedule::{Block, Collective};
pub use settings::{COMM_BLOCKING, WIN_ENABLE, check_settings};
pub use vendor::load as load_gpu_runtime;

use ringlab_base::params::Param;

/// The core as futures that never block, sleep or spawn. See [`ringlab_base::task`] for how to poll them.
pub mod polled {
    pub use crate::bootstrap::{Root, unique_id};
    pub use crate::member::Member;
}

/// Every parameter that a communicator reads, sorted by name.
pub fn parameters() -> Vec<Param> {
    let mut all = [
        ringlab_amdsmi::PARAMETERS,
        &ringlab_base::log::PARAMETERS,
        ringlab_base::params::PARAMETERS,
        ringlab_cudawrap::PARAMETERS,
        ringlab_gpu::PARAMETERS,
        ringlab_topo::PARAMETERS,
        ringlab_net::PARAMETERS,
        ringlab_net::plugin::PARAMETERS,
        ringlab_rocmwrap::PARAMETERS,
        ringlab_roctx::PARAMETERS,
        algorithms::PARAMETERS,
        coll_net::PARAMETERS,
        settings::PARAMETERS,
        vendor::PARAMETERS,
    ]
    .concat();
    all.sort_by_key(Param::name);
    all.dedup_by_key(|param| param.name());
    all
}
