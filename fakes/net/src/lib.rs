//! A fake net plugin that uses every freedom of the contract, and holds its caller to the rest.
//!
//! It says "try again", completes late, may refuse a send until its receive is posted, and moves data only inside
//! `test`. The machine's `network.net` section fixes any of those choices, and the seed makes the others. Whenever it
//! says "not yet", the process is woken once that can change, and not before.
//!
//! Its devices are the machine's NICs. What it writes to GPU memory shows only after a flush, where the GPU needs one.
//!
//! A peer that closed or crashed gives a remote error, and one that hangs gives silence. `corrupt` on `net.isend` or
//! `net.irecv` damages the bytes that are delivered. Bandwidth and virtual devices are not modelled.
//!
//! With `FAKE_NET_IGNORE` set to `net.iflush` or `net.deregMr`, that call does nothing, as if the core had left it out.

mod calls;
mod devices;
mod end;
mod held;
mod net;
mod nic;
mod recv;
mod registrations;
mod send;
mod wire;

pub use calls::CALLS;
pub use net::FakeNet;

/// What the fake CollNet plugin is built from too.
pub mod parts {
    pub use crate::calls::plugin_call;
    pub use crate::held::Held;
    pub use crate::nic::Nic;
    pub use crate::registrations::Registrations;
}
