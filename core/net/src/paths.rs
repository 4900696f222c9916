//! The optional code paths of the transport, so that a run can show which ones it took.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use ringlab_base::Context;
use ringlab_base::log::Subsystem;

/// A code path that the transport takes only on some machines or with some settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Path {
    /// The provider was told about the traffic to come.
    Hints,
    /// The provider was given a device handle.
    Offload,
    /// A GPU step's slot lay in pinned host memory.
    PinnedSlots,
    /// A GPU step's slot lay in GPU memory.
    Gdr,
    /// A GPU step's slot lay in the memory of another GPU, which is nearer to the NIC.
    Pxn,
    /// A GPU step's slot was its connection's own.
    DedicatedSlots,
    /// A GPU step's slot was borrowed from a pool.
    SharedPool,
    /// A step's header and payload were received with one request.
    GroupedReceive,
    /// GPU memory was registered by its address.
    PeerMemory,
    /// GPU memory was registered as a DMA-BUF from the runtime's virtual memory management.
    DmaBufCuMem,
    /// GPU memory was registered as a DMA-BUF from HSA.
    DmaBufHsa,
    /// A step used a registered buffer in place of a slot.
    UserBuffer,
    /// A step used a buffer that is registered for a graph.
    GraphBuffer,
    /// A stream waited on a word in GPU memory that the CPU writes.
    GdrcopySync,
    /// A receive was flushed by the provider.
    ProviderFlush,
    /// A receive was flushed by a CPU read of GPU memory.
    GdrcopyFlush,
    /// A receive was followed by a flag, in place of a flush.
    FlushFlag,
    /// The GPU's host data path was flushed.
    HdpFlush,
}

impl Path {
    /// Every path, with its name.
    pub const ALL: [(&str, Self); 18] = [
        ("hints", Self::Hints),
        ("offload", Self::Offload),
        ("pinned-slots", Self::PinnedSlots),
        ("gdr", Self::Gdr),
        ("pxn", Self::Pxn),
        ("dedicated-slots", Self::DedicatedSlots),
        ("shared-pool", Self::SharedPool),
        ("grouped-receive", Self::GroupedReceive),
        ("peer-memory", Self::PeerMemory),
        ("dmabuf-cumem", Self::DmaBufCuMem),
        ("dmabuf-hsa", Self::DmaBufHsa),
        ("user-buffer", Self::UserBuffer),
        ("graph-buffer", Self::GraphBuffer),
        ("gdrcopy-sync", Self::GdrcopySync),
        ("provider-flush", Self::ProviderFlush),
        ("gdrcopy-flush", Self::GdrcopyFlush),
        ("flush-flag", Self::FlushFlag),
        ("hdp-flush", Self::HdpFlush),
    ];
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::ALL[*self as usize].0)
    }
}

#[derive(Default)]
pub(crate) struct Paths([AtomicBool; Path::ALL.len()]);

impl Paths {
    /// Notes a path, and logs its first use.
    pub(crate) fn record(&self, context: &Context, path: Path) {
        if !self.0[path as usize].swap(true, Ordering::Relaxed) {
            context.log().info(Subsystem::Net, format_args!("NET path taken: {path}"));
        }
    }

    pub(crate) fn taken(&self) -> Vec<Path> {
        Path::ALL
            .into_iter()
            .map(|(_, path)| path)
            .filter(|&path| self.0[path as usize].load(Ordering::Relaxed))
            .collect()
    }
}
