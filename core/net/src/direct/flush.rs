//! What makes a NIC's writes visible to the GPU, and a GPU's writes to the NIC.

use std::ptr::NonNull;

use ringlab_base::Result;
use ringlab_base::log::Subsystem;

use super::end::End;
use super::header::PAYLOAD_TAG;
use super::home::Home;
use super::word::Signal;
use crate::gdr::PAGE_BYTES;
use crate::seam::{Part, RecvComm};
use crate::transport::Shared;
use crate::{Path, params};

/// GPUs whose writes reach a NIC with no flush of the host data path.
const COHERENT: [&str; 4] = ["gfx90a", "gfx942", "gfx950", "gfx1250"];
/// GPUs that see what a NIC wrote in the order of writing.
const ORDERED: [&str; 2] = ["gfx942", "gfx950"];

/// How a receiver flushes each step that is not empty.
pub(super) enum Flush {
    None,
    /// With `iflush`.
    Provider,
    /// The CPU reads a word of GPU memory, and that read cannot pass the NIC's writes.
    Read(Signal),
    /// The NIC writes this word behind the payload, and the stream waits for it.
    Flag(Signal, Part),
}

impl Flush {
    pub(super) fn choose(end: &End<dyn RecvComm>) -> Result<Self> {
        let (gpu, context) = (&end.home.gpu, &end.transport.context);
        let is_forced = end.transport.devices[end.setup.device].force_flush || context.enabled(&params::FORCE_FLUSH);
        if !end.home.is_gdr() || !(is_forced || gpu.info().needs_flush) {
            return Ok(Self::None);
        }
        if end.home.has_gdrcopy() && context.enabled(&params::GDRCOPY_FLUSH) {
            return Signal::mapped(gpu).map(Self::Read);
        }
        let wants_flag = context.enabled(&params::FLUSH_FLAG) && ORDERED.contains(&&*gpu.info().architecture);
        if !wants_flag || !end.call("net.accept", |comm| Ok(comm.writes_flags()))? {
            return Ok(Self::Provider);
        }
        Ok(Self::flag(end).unwrap_or_else(|error| {
            context.log().info(Subsystem::Net, format_args!("NET: flushing in the ordinary way: {error}"));
            Self::Provider
        }))
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::None => "no flush",
            Self::Provider => "iflush",
            Self::Read(_) => "a GDRCOPY read",
            Self::Flag(..) => "the flush flag",
        }
    }

    fn flag(end: &End<dyn RecvComm>) -> Result<Self> {
        let flag = Signal::mapped(&end.home.gpu)?;
        // SAFETY: the receiver stops its port before it drops its flush.
        let mr = unsafe { end.register(flag.buffer(PAGE_BYTES)) }?;
        let part = Part { buffer: flag.buffer(size_of::<u64>()), tag: PAYLOAD_TAG, mr };
        Ok(Self::Flag(flag, part))
    }
}

/// The register that flushes the host data path of the GPU that holds the slots, where that is needed.
pub(super) struct Hdp(Option<NonNull<u32>>);

// SAFETY: the register is mapped for the whole process.
unsafe impl Send for Hdp {}

impl Hdp {
    pub(super) fn of_sender(home: &Home) -> Result<Self> {
        Self::new(home, !COHERENT.contains(&&*home.gpu.info().architecture))
    }

    pub(super) fn of_receiver(home: &Home) -> Result<Self> {
        Self::new(home, home.gpu.context().enabled(&params::HDP_FLUSH))
    }

    pub(super) fn flush(&self, transport: &Shared) {
        if let Some(register) = self.0 {
            // SAFETY: the runtime gave this register, for this write.
            unsafe { register.write_volatile(1) };
            transport.take(Path::HdpFlush);
        }
    }

    fn new(home: &Home, is_needed: bool) -> Result<Self> {
        if !is_needed || !home.is_gdr() {
            return Ok(Self(None));
        }
        home.gpu.runtime().hdp_flush_register(home.gpu.index()).map(Self)
    }
}
