//! Remote memory access: windows, and puts, gets, signals and atomics on them.
//!
//! An [`Endpoint`] is one rank's side. It touches no connection: its driver carries its messages and polls it, also while
//! the rank is in no call, because the target of an operation takes no part. Where a peer's window is mapped, an operation
//! needs no message. NCCL's one-sided calls are lists of [`Op`]s, and [`shmem`] turns rocSHMEM's into such lists.
//!
//! `docs/internals/rma.md` explains the protocol and the checks.

mod checks;
mod deadlock;
mod endpoint;
mod memory;
mod message;
mod monitor;
mod op;
mod share;
pub mod shmem;
mod stream;
mod window;

pub use deadlock::Blocked;
pub use endpoint::{Call, Endpoint, Failure, Motion, Options, Queue, Ticket};
pub use memory::View;
pub use message::{MESSAGE_BYTES_MAX, PIECE_BYTES};
pub use monitor::{Finding, Label, Monitor};
pub use op::{Atomic, Comparison, Completion, Op, Target, Team, Update};
pub use share::{DeviceShare, SharedMemory, device_header};
pub use stream::{Streams, Turn};
pub use window::{Window, WindowId};

#[track_caller]
fn invalid(cause: impl std::fmt::Display) -> ringlab_base::Error {
    ringlab_base::Error::new(ringlab_base::ErrorKind::InvalidArgument, cause)
}
