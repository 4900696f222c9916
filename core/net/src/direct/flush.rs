//! The flush that makes a NIC's writes visible to the GPU.

use ringlab_base::Result;
use ringlab_base::log::Subsystem;

use super::end::End;
use super::header::PAYLOAD_TAG;
use super::signal::Signal;
use crate::gdr::{self, PAGE_BYTES};
use crate::seam::{Part, RecvComm};

/// How a receiver flushes each step that is not empty.
pub(super) enum Flush {
    None,
    /// The provider's `iflush` is called.
    Provider,
    /// The CPU reads a word of GPU memory, and that read cannot pass the NIC's writes.
    Read(Signal),
    /// The NIC writes this word behind the payload, and the stream waits for it.
    Flag(Signal, Part),
}

impl Flush {
    pub(super) fn choose(end: &End<dyn RecvComm>, provider_writes_flags: bool) -> Result<Self> {
        let (gpu, context) = (&end.location.gpu, &end.transport.context);
        if !end.location.is_gdr() || !gdr::needs_flush(gpu, &end.transport.devices[end.setup.device]) {
            return Ok(Self::None);
        }
        if gdr::flushes_by_read(gpu) {
            return Signal::mapped(gpu).map(Self::Read);
        }
        if !provider_writes_flags || !gdr::wants_flush_flag(context, &gpu.info().architecture) {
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
        let flag = Signal::mapped(&end.location.gpu)?;
        // SAFETY: the receiver stops its port before it drops its flush.
        let mr = unsafe { end.register(flag.buffer(PAGE_BYTES)) }?;
        let part = Part { buffer: flag.buffer(size_of::<u64>()), tag: PAYLOAD_TAG, mr };
        Ok(Self::Flag(flag, part))
    }
}
