//! The NET transport: it carries messages between hosts, through a provider.
//!
//! A communicator opens one [`Transport`]. For each one-way connection the receiver listens, its [`Handle`] travels out
//! of band, and the sender connects. For host buffers each side then holds one end of a FIFO and a proxy; for GPU
//! buffers it holds a [`Port`](ringlab_gpu::Port). Nothing here blocks or owns a thread: whoever holds a proxy or a
//! port calls `progress`.

mod connect;
mod connection;
mod direct;
pub mod gdr;
mod hints;
mod host;
mod nics;
mod params;
mod paths;
pub mod plugin;
pub mod seam;
mod setup;
mod socket;
mod transport;

pub use direct::{GpuTransport, Lifetime, PendingPort, Registration};
pub use hints::Traffic;
pub use host::{Accepting, Connecting, RecvProxy, SendProxy};
pub use nics::{NicMake, Nics};
pub use params::{FORCE_FLUSH, PARAMETERS};
pub use paths::Path;
pub use setup::{Handle, Setup};
pub use socket::SocketProvider;
pub use transport::{Config, Transport};
