//! The NCCL 2.32 and RCCL C API, as `include/nccl.h` declares it. It only translates: the work is `ringlab-comm`'s.
//!
//! Every function is exported under its own name, with `p` in front for profilers, and with `ringlab_` in front for
//! the jumps of `librccl.so.1`.

mod api;
mod arguments;
mod boundary;
mod call_log;
mod coll_config;
mod comm;
mod config;
mod gpu;
mod group;
mod handle;
mod memory_reserve;
mod params;
mod reduction;
mod request;

use std::sync::LazyLock;

use ringlab_comm::Platform;

pub use api::*;
pub use boundary::Status;
pub use config::{Config, VERSION};
pub use handle::Handle;

/// Made on first use, so that a process which only has the library preloaded reads no file.
static PLATFORM: LazyLock<Platform> = LazyLock::new(Platform::real);
