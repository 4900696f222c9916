//! The step FIFO: the one interface between a rank and a transport.
//!
//! A FIFO carries messages one way through [`STEPS`] slots in a zeroed block of memory, which two processes may share.
//! Exactly one end writes (a [`Producer`], or a proxy's [`Inbound`]) and exactly one reads (a [`Consumer`], or a
//! proxy's [`Outbound`]). No call blocks, and only the constructors allocate.
//!
//! Each message states its own [`Protocol`], length and [`Tag`], so the reader need not know what comes next.

mod consumer;
mod corrupt;
mod filler;
mod layout;
mod memory;
mod producer;
mod proxy;
mod ring;
mod stores;
mod wire;

pub use consumer::{Consumer, Message};
pub use corrupt::{Corrupt, Damage};
pub use filler::SlotCopier;
pub use layout::{Capacities, Layout, STEPS, Span};
pub use memory::{Memory, Region};
pub use producer::{Producer, Slot};
pub use proxy::{Inbound, Outbound};
pub use stores::Stores;
pub use wire::{Protocol, Tag};
