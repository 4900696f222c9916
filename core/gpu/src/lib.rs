//! The GPU runtime seam, and schedules as stream programs.
//!
//! [`GpuRuntime`] is what HIP and CUDA have in common, in plain handles. [`Gpu`] is one device of a runtime, and gives
//! out values that release what they hold when they are dropped.

mod handle;
pub mod kernel;
mod owned;
mod port;
mod runtime;

pub use handle::{DeviceAddress, DeviceIndex, EventHandle, IpcHandle, KernelsHandle, Stream, WordHandle};
pub use owned::{DeviceMemory, DmaBuf, Event, Gpu, Kernels, OwnedStream, PeerMemory, PinnedMemory, Word};
pub use port::{Mark, Port, Turn};
pub use runtime::{DeviceInfo, Export, Exporter, Features, GpuRuntime, Placement, Residence};
