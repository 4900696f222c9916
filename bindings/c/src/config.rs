//! `ncclConfig_t`, of any release's size.

use std::ffi::{c_char, c_int, c_uint};
use std::ops::RangeInclusive;
use std::ptr::NonNull;

use ringlab_comm::{COMM_BLOCKING, Platform, Result};
use ringlab_gpu::Gpu;
use ringlab_monitor::Call;

use crate::arguments::{MAGIC, invalid, text, versioned};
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
    /// From `CTAPolicy` to `graphStreamOrdering`.
    tuning: [c_int; TUNING.len()],
}

/// The fields that ringlab has no use for, each with the release that brought it and the values that NCCL takes.
const TUNING: [(&str, c_uint, RangeInclusive<c_int>); 9] = [
    ("CTAPolicy", 22700, 0..=3),
    ("shrinkShare", 22700, 0..=1),
    ("nvlsCTAs", 22700, 1..=c_int::MAX),
    ("nChannelsPerNetPeer", 22800, 1..=64),
    ("nvlinkCentricSched", 22800, 0..=1),
    ("graphUsageMode", 22900, 0..=2),
    ("numRmaCtx", 22900, 0..=c_int::MAX),
    ("maxP2pPeers", 23000, 1..=c_int::MAX),
    ("graphStreamOrdering", 23005, 0..=1),
];

impl Config {
    /// Reports the values that NCCL refuses and ringlab ignores.
    fn report_misuse(&self) {
        let older = [
            (&("cgaClusterSize", 0, 0..=c_int::MAX), self.cga_cluster_size),
            (&("maxCTAs", 0, 1..=c_int::MAX), self.max_ctas),
            // NCCL compares the two even if only the smaller is set.
            (&("minCTAs", 0, 1..=self.max_ctas), self.min_ctas),
            (&("splitShare", 21800, 0..=1), self.split_share),
        ];
        for ((field, since, allowed), value) in older.into_iter().chain(TUNING.iter().zip(self.tuning)) {
            if self.version >= *since && value != UNSET && !allowed.contains(&value) {
                let hint =
                    if *field == "minCTAs" { ": it must be from 1 to maxCTAs, which must be set too" } else { "" };
                Call::current().misuse(None, format_args!("NCCL refuses {field} = {value} in the configuration{hint}"));
            }
        }
    }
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
            tuning: [UNSET; TUNING.len()],
        }
    }
}

/// What a configuration asks for, and the GPU of the thread that gave it.
#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) blocking: bool,
    pub(crate) gpu: Option<Gpu>,
    /// What the program calls the communicator.
    pub(crate) name: Option<String>,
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
        config.report_misuse();
        // SAFETY: the caller vouches for the texts that its configuration points to.
        let (name, net_name) = unsafe { (text(config.comm_name), text(config.net_name)) };
        let traffic_class = Some(config.traffic_class).filter(|&class| class >= 0);
        let uses_coll_net = config.collnet_enable == 1;
        Ok(Self { blocking, gpu: gpu::current()?, name, net_name, traffic_class, uses_coll_net })
    }

    /// The options of a split or a shrink, which stays on its parent's GPU.
    ///
    /// # Safety
    /// As for [`Self::read`].
    pub(crate) unsafe fn for_child(&self, config: *const Config) -> Result<Self> {
        if config.is_null() {
            return Ok(Self { name: None, ..self.clone() });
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
