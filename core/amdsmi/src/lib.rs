//! The machine's AMD GPUs: their addresses, links, firmware and fabric.
//!
//! [`Smi`] answers from one of three backends: sysfs, the amd_smi library, or under WSL2 the GPU runtime. Only the list
//! of GPUs is read when it opens, as every process of a job does that. The rest is read when it is first asked for.

mod backend;
mod binding;
mod fabric;
pub mod host;
mod library;
mod link;
mod nvml;
mod runtime;
mod seam;
mod smi;
pub mod sys;
mod sysfs;
pub mod telemetry;

pub use binding::Binding;
pub use fabric::{AddressMode, Fabric, FabricKind, FabricState};
pub use link::{Link, LinkKind};
use ringlab_base::params::Param;
pub use seam::{AmdSmi, NameForm, Reply};
pub use smi::{Device, Seams, Smi, Source};
pub use sysfs::sort_by_package;

/// The parameters that this crate reads.
pub const PARAMETERS: &[Param] = &[USE_LIBRARY];

const USE_LIBRARY: Param =
    Param::integer("RCCL_USE_AMD_SMI_LIB", 0, "Other than 0, GPUs are found through the amd_smi library, not sysfs");
