//! The proxy: it connects, moves a FIFO's slots through the provider, and tears down.

mod connect;
mod link;
mod recv;
mod send;

pub use connect::{Accepting, Connecting};
pub use recv::RecvProxy;
pub use send::SendProxy;
