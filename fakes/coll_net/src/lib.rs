//! A fake CollNet plugin that really reduces, and checks that its caller obeys the contract.
//!
//! It says "try again", completes late, and reads and writes buffers only inside `test`. Members whose calls differ are
//! a misuse, and so is a send buffer that changes before its request is done. The machine's `network.coll_net` section
//! says what it can compute, and `network.net` how its NICs behave. Its devices are the machine's RDMA NICs. What it
//! writes to GPU memory shows only after a flush, where the GPU needs one, and it is a misuse to send GPU memory that
//! lacks a needed flush of the host data path.
//!
//! A member that closed or crashed gives the others a remote error or silence, and one that hangs gives silence.
//! `corrupt` on a collective damages the result that this member gets. `connect` is polled, so that one thread can run
//! every member. Bandwidth is not modelled.
//!
//! With `FAKE_NET_IGNORE` set to `coll_net.iflush` or `coll_net.deregMr`, that call does nothing.

mod calls;
mod comm;
mod plugin;
mod switch;

pub use calls::{CALLS, MAKE_V_DEVICE};
pub use plugin::FakeCollNet;
