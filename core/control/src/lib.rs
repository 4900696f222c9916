//! The control plane: how ranks find each other, what they say beside data, and whom they blame for a wait that does
//! not end. It knows nothing of collectives, transports or GPUs, and never blocks.
//!
//! A [`Root`] and each rank's [`RootConnection`] give every rank the [`Peers`]. From then on a rank's [`Control`]
//! carries [`PeerMessage`]s, notices peers that have gone, and spreads the first [`Diagnosis`] of a failure.

mod abort;
mod bootstrap;
pub mod deadline;
mod diagnosis;
mod endpoint;
mod id;
mod message;
mod peers;
mod plane;
mod process;
mod secret;
mod settings;
mod socket;

pub use abort::AbortFlag;
pub use bootstrap::{InitFailure, Joined, LATE_GRACES, RANKS_MAX, Root, RootAddress, RootConnection, unique_id};
pub use diagnosis::Diagnosis;
pub use endpoint::Endpoint;
pub use id::{Rendezvous, UniqueId};
pub use message::{Channel, ConnectInfo, GpuSlots, Invitation, PeerMessage};
pub use peers::{PeerInfo, PeerTable, Peers, RankName, launched_rank};
pub use plane::{Control, Stall, Wait};
pub use process::{ProcessComms, Stalled};
pub use secret::{Secret, random};
pub use settings::{PARAMETERS, Timeouts};
