//! The NET transport: it carries a FIFO's messages between hosts, through a provider.
//!
//! A communicator opens one [`Transport`]. For each one-way connection the receiver listens, its [`Handle`] travels out
//! of band, and the sender connects. Each side then holds one end of a FIFO and a proxy. Nothing here blocks or owns a
//! thread: whoever holds a proxy calls `progress`.

mod params;
pub mod plugin;
mod proxy;
pub mod seam;
mod setup;
mod socket;
mod transport;

pub use params::PARAMETERS;
pub use proxy::{Accepting, Connecting, RecvProxy, SendProxy};
pub use setup::{Handle, Setup};
pub use socket::SocketProvider;
pub use transport::{Config, Transport};
