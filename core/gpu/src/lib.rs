//! The GPU runtime seam, and schedules as stream programs.
//!
//! [`GpuRuntime`] is what HIP and CUDA have in common, in plain handles. [`Gpu`] is one device of a runtime, and gives
//! out values that release what they hold when they are dropped.
//!
//! A rank's calling thread puts work on a stream through a [`Feeder`]. The stream waits on and writes only words of its
//! own rank, and the progress thread carries those to and from the peers through the [`Relay`], with no call of the
//! runtime. Each direction of a connection is a [`Port`]: [`near`] makes them within a host.

pub mod binding;
mod commons;
mod handle;
pub mod kernel;
pub mod library;
pub mod near;
mod owned;
mod port;
mod program;
mod relay;
mod runtime;
mod settings;
mod share;

pub use commons::Commons;
pub use handle::{DeviceAddress, DeviceIndex, EventHandle, IpcHandle, KernelsHandle, Stream, WordHandle};
pub use owned::{DeviceMemory, DmaBuf, Event, Gpu, Kernels, OwnedStream, PeerMemory, PinnedMemory, Word};
pub use port::{Link, Mark, Port, Turn};
pub use program::{Feeder, Program, Task, WINDOW_COMMANDS, collective_steps, in_stream_order, stream_algorithm};
pub use relay::Relay;
pub use runtime::{DeviceInfo, Export, Exporter, Features, GpuRuntime, Placement, Residence};
pub use settings::{DMABUF_ENABLE, LAUNCH_BLOCKING, Mode, PARAMETERS, Settings};
pub use share::Key;
