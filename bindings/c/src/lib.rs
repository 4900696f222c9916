//! The NCCL 2.32 and RCCL C API, as `include/nccl.h` declares it. It only translates: the work is `ringlab-comm`'s.
//!
//! Every function is exported under its own name, with `p` in front for profilers, and with `ringlab_` in front for
//! the jumps of `librccl.so.1`.

mod api;
mod arguments;
mod background;
mod boundary;
mod call_log;
mod coll_config;
mod comm;
mod config;
mod gpu;
mod group;
mod handle;
mod memory_reserve;
mod misuse;
mod params;
mod reduction;
mod request;

use std::sync::LazyLock;

use ringlab_base::os::Os;
use ringlab_comm::{CHECKS, Platform};

pub use api::*;
pub use boundary::Status;
pub use config::{Config, VERSION};
pub use handle::Handle;

/// Made on first use, so that a process which only has the library preloaded reads no file.
static PLATFORM: LazyLock<Platform> = LazyLock::new(|| {
    let platform = Platform::real_on(ringlab_monitor::cutting_links(Os::real()));
    let is_off = |text: String| ["off", "0"].contains(&text.to_lowercase().as_str());
    ringlab_monitor::set_checks(!platform.context().text(&CHECKS).is_some_and(is_off));
    platform
});
