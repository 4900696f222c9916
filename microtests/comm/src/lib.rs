//! `ringlab-comm`'s own sources, compiled once more with their threads and locks under shuttle's scheduler.

#[path = "../../../core/comm/src/communicator/mod.rs"]
mod communicator;
#[path = "../../../core/comm/src/notify.rs"]
mod notify;
#[path = "../../../core/comm/src/platform.rs"]
mod platform;
#[path = "../../../core/comm/src/shared/mod.rs"]
mod shared;
mod sync;
#[path = "../../../core/comm/src/unreported.rs"]
mod unreported;
#[path = "../../../core/comm/src/wait.rs"]
mod wait;

mod vendor {
    pub(crate) use ringlab_comm::load_gpu_runtime as load;
}

pub use communicator::{Communicator, DeviceComm};
pub use notify::report_bystander;
pub use platform::Platform;
pub use shared::OneSidedSettings;
pub use sync::{set_lab, step};
