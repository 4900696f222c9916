//! The GPU runtime seam, and schedules as stream programs.
//!
//! [`GpuRuntime`] is what HIP and CUDA have in common, in plain handles. [`Gpu`] is one device of a runtime, and gives
//! out values that release what they hold when they are dropped.
//!
//! A rank's calling thread puts work on a stream through a [`StreamWriter`]. The stream waits on and writes only words
//! of its own rank, and the progress thread carries those to and from the peers through the [`Relay`], with no call of
//! the runtime. Each direction of a connection is a [`Port`]: [`intra_node`] makes them within a host.
//! A call on a stream that is being captured goes through a [`GraphWriter`] instead.

pub mod binding;
mod graph;
mod handle;
pub mod host_node;
pub mod intra_node;
pub mod kernel;
pub mod library;
mod owned;
mod port;
mod process;
mod program;
mod relay;
mod runtime;
mod settings;
mod share;

pub use graph::{Copy, GraphWriter, LaunchOrder, ReplayPlan, Replays, Wake};
pub use handle::{DeviceAddress, DeviceIndex, EventHandle, GraphHandle, IpcHandle, KernelsHandle, Stream, WordHandle};
pub use owned::{DeviceMemory, DmaBuf, Event, Gpu, Graph, Kernels, OwnedStream, PeerMemory, PinnedMemory, Word};
pub use port::{ConnectionId, Mark, Port, SlotAccess, SlotOwner};
pub use process::ProcessResources;
pub use program::{Program, StreamWriter, Task, WINDOW_COMMANDS, collective_steps, in_stream_order, stream_algorithm};
pub use relay::Relay;
pub use runtime::{CaptureMode, DeviceInfo, Export, Exporter, Features, GpuRuntime, Placement, Residence};
pub use settings::{DMABUF_ENABLE, LAUNCH_BLOCKING, Mode, PARAMETERS, Settings};
pub use share::Key;
