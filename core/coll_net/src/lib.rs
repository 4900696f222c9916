//! The CollNet transport: collectives that the network computes.
//!
//! Each rank opens a [`Session`] and tells the others its [`Capabilities`]. From those all ranks work out one
//! [`Layout`], in which a few ranks of each host are *heads*. The heads in the same place on every host form a group,
//! and each then holds a [`Proxy`]. In a schedule the network is one more peer, whose number equals the number of
//! ranks.
//!
//! The provider's calls carry no tag, so the caller must know that all ranks agree before it starts a proxy.

mod device;
mod group;
mod layout;
pub mod plugin;
mod pool;
mod proxy;
mod registry;
mod route;
pub mod seam;
mod session;

pub use group::{Group, Listening, PendingGroup, Spawn};
pub use layout::{Capabilities, Layout, Position};
pub use pool::SLOTS;
pub use proxy::Proxy;
pub use registry::Registration;
pub use route::{Algorithm, Route};
pub use session::Session;
