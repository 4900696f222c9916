//! How ranks find each other.
//!
//! Each rank proves itself to the root, whose address is in the unique id, and hands in its [`PeerInfo`](crate::PeerInfo).
//! When all have, the root sends everyone the whole list, and the ranks connect in a ring. The root relays any failure
//! until the whole ring stands, so init succeeds on all ranks or on none. After that the ring relays failures, and the
//! root is gone.

mod rank;
mod root;

pub use rank::{InitFailure, Joined, RootAddress, RootConnection};
pub use root::{Root, unique_id};

/// The most ranks in one communicator.
pub const RANKS_MAX: usize = 65_536;

/// A rank may be late for a shrink or a grow because a frozen rank holds it up on another communicator. The others wait
/// this many graces beyond the timeout, so that the late rank can find that cause and pass it on.
pub const LATE_GRACES: u32 = 3;
