//! The list of all parameters, and those that only the C API has a use for.

use ringlab_base::params::Param;

use crate::vendor;

/// Overrides the `blocking` field of every `ncclConfig_t`. Only the C API has such a field.
pub const COMM_BLOCKING: Param =
    Param::integer("NCCL_COMM_BLOCKING", -1, "0 or 1 overrides `blocking` in every ncclConfig_t");

/// Turns the C API's windows off.
pub const WIN_ENABLE: Param = Param::integer("NCCL_WIN_ENABLE", 1, "0 makes ncclCommWindowRegister give no window");

/// Turns off the checks of a program that cost time. Only the C API has such checks.
pub const CHECKS: Param = Param::text("RINGLAB_CHECKS", "`off` turns off the checks for races, order and misuse");

/// Every parameter that a communicator reads, sorted by name.
pub fn parameters() -> Vec<Param> {
    let mut all = [
        ringlab_amdsmi::PARAMETERS,
        &ringlab_base::log::PARAMETERS,
        ringlab_base::params::PARAMETERS,
        ringlab_control::PARAMETERS,
        ringlab_cudawrap::PARAMETERS,
        &ringlab_engine::PARAMETERS.concat(),
        ringlab_gpu::PARAMETERS,
        ringlab_topo::PARAMETERS,
        ringlab_net::PARAMETERS,
        ringlab_net::plugin::PARAMETERS,
        ringlab_rocmwrap::PARAMETERS,
        ringlab_roctx::PARAMETERS,
        vendor::PARAMETERS,
        &[CHECKS, COMM_BLOCKING, WIN_ENABLE],
    ]
    .concat();
    all.sort_by_key(Param::name);
    all.dedup_by_key(|param| param.name());
    all
}
