//! `ncclConfig_t`, of any release's size.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::NonNull;

use ringlab_comm::{COMM_BLOCKING, Platform, Result};
use ringlab_gpu::Gpu;

use crate::arguments::{MAGIC, invalid, versioned};
use crate::{PLATFORM, gpu, memory_reserve};

/// `NCCL_VERSION_CODE`.
pub const VERSION: c_int = 23207;
const TRAFFIC_CLASS_SINCE: c_uint = 22600;
const UNSET: c_int = c_int::MIN;

/// The start of `ncclConfig_t`, as far as ringlab reads it. A caller's may be shorter or longer.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Config {
    /// The bytes of the caller's structure.
    pub size: usize,
    magic: c_uint,
    version: c_uint,
    /// 0 makes calls return `ncclInProgress` and go on in the background.
    pub blocking: c_int,
    cga_cluster_size: c_int,
    min_ctas: c_int,
    max_ctas: c_int,
    /// The network that must carry data between hosts, or null.
    pub net_name: *const c_char,
    split_share: c_int,
    traffic_class: c_int,
    comm_name: *const c_char,
    collnet_enable: c_int,
}

impl Default for Config {
    /// `NCCL_CONFIG_INITIALIZER`.
    fn default() -> Self {
        Self {
            size: size_of::<Self>(),
            magic: MAGIC,
            version: VERSION.cast_unsigned(),
            blocking: UNSET,
            cga_cluster_size: UNSET,
            min_ctas: UNSET,
            max_ctas: UNSET,
            net_name: std::ptr::null(),
            split_share: UNSET,
            traffic_class: UNSET,
            comm_name: std::ptr::null(),
            collnet_enable: UNSET,
        }
    }
}

/// What a configuration asks for, and the GPU of the thread that gave it.
#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) blocking: bool,
    pub(crate) gpu: Option<Gpu>,
    net_name: Option<String>,
    traffic_class: Option<c_int>,
    uses_coll_net: bool,
}

impl Options {
    /// # Safety
    /// `config` is null, or valid for as many bytes as its first field says.
    pub(crate) unsafe fn read(config: *const Config) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let copy = |given| unsafe { versioned(given, Config::default(), "NCCL_CONFIG_INITIALIZER") };
        let mut config = NonNull::new(config.cast_mut()).map_or(Ok(Config::default()), copy)?;
        // In releases before this field's, its place was padding.
        if config.version < TRAFFIC_CLASS_SINCE {
            config.traffic_class = UNSET;
        }
        memory_reserve::check()?;
        for (field, value) in [("blocking", config.blocking), ("collnetEnable", config.collnet_enable)] {
            if ![UNSET, 0, 1].contains(&value) {
                return Err(invalid(format_args!("{field} is {value} in the configuration, not 0 or 1")));
            }
        }
        let blocking = match PLATFORM.context().integer(&COMM_BLOCKING) {
            forced @ (0 | 1) => forced == 1,
            _ => config.blocking != 0,
        };
        // SAFETY: the caller vouches for the text that its configuration points to.
        let net_name = (!config.net_name.is_null()).then(|| unsafe { CStr::from_ptr(config.net_name) });
        let net_name = net_name.map(|name| name.to_string_lossy().into_owned());
        let traffic_class = Some(config.traffic_class).filter(|&class| class >= 0);
        Ok(Self { blocking, gpu: gpu::current()?, net_name, traffic_class, uses_coll_net: config.collnet_enable == 1 })
    }

    /// The options of a split or a shrink, which stays on its parent's GPU.
    ///
    /// # Safety
    /// As for [`Self::read`].
    pub(crate) unsafe fn for_child(&self, config: *const Config) -> Result<Self> {
        if config.is_null() {
            return Ok(self.clone());
        }
        // SAFETY: the caller vouches for it.
        Ok(Self { gpu: self.gpu.clone(), ..unsafe { Self::read(config) }? })
    }

    /// The platform on which to make a communicator with these options.
    pub(crate) fn platform(&self) -> Platform {
        let platform =
            PLATFORM.on_network(self.net_name.clone(), self.traffic_class).using_coll_net(self.uses_coll_net);
        self.gpu.iter().fold(platform, |platform, gpu| platform.on_device(gpu.index().0))
    }
}
