//! What the fake GPU tells the collective library of the calls that a process makes, so that it can find races.
//!
//! The two are separate shared libraries of one build.

/// A stream of the fake GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct GpuStream {
    /// The GPU that runs the stream.
    pub gpu: usize,
    /// The stream's number, which is 0 for the GPU's default stream.
    pub number: u64,
    /// Whether the stream synchronises implicitly with the default stream.
    pub is_blocking: bool,
}

/// How work other than a collective uses memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Use {
    /// A copy reads the memory.
    CopyFrom,
    /// A copy reads the memory into ordinary host memory, while the caller waits.
    HostRead,
    /// A copy writes the memory.
    CopyTo,
    /// A fill writes the memory.
    Fill,
    /// The memory is freed.
    Free,
}

/// Something that the calling thread has done.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum GpuEvent {
    /// It has put work on a stream that uses so many bytes at this address.
    Access(GpuStream, Use, u64, u64),
    /// It has freed so many bytes at this address, after waiting for the GPU.
    Freed(u64, u64),
    /// It has recorded this event on a stream.
    Record(GpuStream, u64),
    /// It has made a stream wait for this event.
    WaitEvent(GpuStream, u64),
    /// It has made a stream wait for a word, which anybody may write.
    WaitWord(GpuStream),
    /// It has seen a stream run all its work, or has put work on it through which the host can see that.
    StreamDone(GpuStream),
    /// It has seen this event happen.
    EventDone(u64),
    /// It has waited for all streams of this GPU.
    GpuDone(usize),
    /// It has begun to block until streams move on, or has stopped blocking.
    Blocked(bool),
}
