//! A fake net plugin that uses every freedom that the contract gives it, and checks that its caller obeys the contract.
//!
//! The plugin says "try again", completes late, may refuse a send until the receive is posted, and moves data only
//! inside `test`. The machine's `network.net` section can fix any of those choices, and the seed makes the others.
//! After an answer of "not yet", the process is woken when the answer can change, and not before.
//!
//! Its devices are the machine's NICs. What it writes to GPU memory shows only after a flush, where the GPU needs one.
//! It is a misuse to send GPU memory that lacks a needed flush of the host data path, or to change it during the send.
//!
//! It is also a misuse for a simulated process to free host memory that is still registered.
//!
//! A peer that closed or crashed gives a remote error, and one that hangs gives silence. `corrupt` on `net.isend` or
//! `net.irecv` damages the bytes that are delivered. Bandwidth is not modelled.
//!
//! In a real process, a handle also works in another process of the host, and any change to a posted buffer is a misuse.
//!
//! With `FAKE_NET_IGNORE` set to `net.iflush` or `net.deregMr`, that call does nothing, as if the core had left it out.

mod calls;
mod connection;
mod decoys;
mod devices;
mod endpoint;
mod env;
mod hdp;
mod link;
mod net;
mod object;
mod posted;
mod recv;
mod registrations;
mod send;
mod virtual_devices;

pub use calls::{CALLS, MAKE_V_DEVICE};
pub use decoys::expect_device;
pub use env::{last_flush, waived_completions};
pub use net::FakeNet;

/// The building blocks that the fake CollNet plugin shares with this one.
pub mod parts {
    pub use crate::calls::plugin_call;
    pub use crate::env::PluginEnv;
    pub use crate::object::PluginObject;
    pub use crate::posted::Role;
    pub use crate::registrations::Registrations;
    pub use crate::virtual_devices::VirtualDevices;
}
