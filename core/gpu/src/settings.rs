//! The parameters of the GPU path.

use ringlab_base::params::Param;
use ringlab_base::{Context, Error, ErrorKind, Result};

use crate::Gpu;

/// The parameters that this crate reads.
pub const PARAMETERS: &[Param] = &[MODE, HOST_BYTES, SLOT_BYTES, P2P_DISABLE];

/// Every runtime reads this parameter for [`Features::dmabuf`](crate::Features::dmabuf).
pub const DMABUF_ENABLE: Param =
    Param::integer("NCCL_DMABUF_ENABLE", 1, "0 turns DMA-BUF off, unless cuMem is on or it is forced");
/// Every runtime reads this parameter for [`Features::launch_blocking`](crate::Features::launch_blocking).
pub const LAUNCH_BLOCKING: Param =
    Param::text("CUDA_LAUNCH_BLOCKING", "Other than 0 makes a call on GPU buffers return only when it has run");

const MODE: Param = Param::text("RINGLAB_GPU_MODE", "stream (CUDA's default) or staged (HIP's): how GPU buffers move");
const HOST_BYTES: Param = Param::integer(
    "RINGLAB_GPU_HOST_BYTES",
    -1,
    "A stream program leaves calls up to this size to the host; -1 chooses",
);
const SLOT_BYTES: Param =
    Param::integer("RINGLAB_GPU_SLOT_BYTES", 0, "The most bytes in one message between streams; 0 chooses");
const P2P_DISABLE: Param = Param::integer("NCCL_P2P_DISABLE", 0, "1 keeps GPUs of one host out of each other's memory");

/// How many bytes a rank of one host can send to all its peers in one step. Each dependent step may cost a time slice.
const LOCAL_STEP_BYTES: usize = 67_108_864;
/// The host takes calls up to this size for each rank of one host, as each adds a turn on a shared GPU to a stream program.
const HOST_BYTES_PER_RANK: usize = 786_432;
const HOST_BYTES_CHOSEN_MAX: usize = 2_097_152;
const HOST_BYTES_BETWEEN_HOSTS: usize = 262_144;
/// Between hosts, small slots let a message cross one connection while the next crosses another.
const NET_SLOT_BYTES: usize = 1_048_576;
const SLOT_BYTES_MAX: i64 = 536_870_912;
/// The runtime's alignment of allocations, which kernels may therefore expect of a slot.
pub(crate) const SLOT_ALIGN: usize = 256;

/// How GPU buffers move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As a stream program. A call returns once it is enqueued.
    Stream,
    /// The caller waits for the stream, and the host does the rest on copies of the buffers.
    Staged,
}

/// The settings of one communicator's GPU path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// How buffers move.
    pub mode: Mode,
    /// The largest call that a stream program leaves to the host.
    pub host_bytes_max: usize,
    /// The most bytes in one message: a multiple of 256.
    pub slot_bytes: usize,
    /// Whether a stream may write to a peer's device memory.
    pub maps_peers: bool,
}

impl Settings {
    /// Reads the settings. `local_ranks` is the number of ranks if all of them share memory, and is the same on every
    /// rank.
    pub fn read(gpu: &Gpu, local_ranks: Option<usize>) -> Result<Self> {
        let context = gpu.context();
        let chosen = |ranks: usize| (LOCAL_STEP_BYTES / (ranks - 1).max(1)).next_multiple_of(NET_SLOT_BYTES);
        let slot_bytes = match bounded(context, &SLOT_BYTES, SLOT_BYTES_MAX)? {
            0 => local_ranks.map_or(NET_SLOT_BYTES, chosen),
            given => given.next_multiple_of(SLOT_ALIGN),
        };
        let host_bytes_max = match context.integer(&HOST_BYTES) {
            -1 => local_ranks
                .map_or(HOST_BYTES_BETWEEN_HOSTS, |ranks| (HOST_BYTES_PER_RANK * ranks).min(HOST_BYTES_CHOSEN_MAX)),
            _ => bounded(context, &HOST_BYTES, i64::MAX)?,
        };
        Ok(Self { mode: mode(gpu)?, host_bytes_max, slot_bytes, maps_peers: !context.enabled(&P2P_DISABLE) })
    }
}

fn mode(gpu: &Gpu) -> Result<Mode> {
    let text = gpu.context().text(&MODE);
    let wants_stream = match text.as_deref().map(|text| text.trim().to_ascii_lowercase()).as_deref() {
        None => gpu.runtime().features().stream_programs_verified,
        Some("stream") => true,
        Some("staged") => false,
        Some(other) => return Err(invalid(&MODE, other, "it must be stream or staged")),
    };
    if wants_stream && !gpu.info().stream_words {
        let index = gpu.index();
        gpu.context()
            .log()
            .warn(format_args!("the streams of {index} cannot wait on words, so its buffers are staged"));
        return Ok(Mode::Staged);
    }
    Ok(if wants_stream { Mode::Stream } else { Mode::Staged })
}

fn bounded(context: &Context, param: &Param, max: i64) -> Result<usize> {
    match context.integer(param) {
        value if (0..=max).contains(&value) => Ok(value as usize),
        value => Err(invalid(param, value, format_args!("it must be from 0 to {max}"))),
    }
}

fn invalid(param: &Param, value: impl std::fmt::Display, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::InvalidUsage, format_args!("{}={value}: {why}", param.name()))
}
