//! One rank of a communicator, as a polled state machine. It has no thread and reads no clock but through a seam.
//!
//! A [`Member`] is the rank: it makes connections, checks that ranks agree and moves data. A *driver* owns members and
//! polls them. `ringlab-comm` is the driver with real threads, and the simulator is the other. Through the [`Driver`]
//! trait both get the same [`launch`], which keeps calls in their streams' order, and the same [`Group`].
//!
//! Each module uses only those that come before it here: `errors`, `operation`, `signature`, `settings`, `seams`,
//! `coll_net`, `network`, `connections`, `executor`, `gpu`, `member`, `launch`, `group`.

mod coll_net;
mod connections;
mod errors;
mod executor;
mod gpu;
mod group;
mod launch;
mod member;
mod network;
mod operation;
mod seams;
mod settings;
mod signature;

pub use coll_net::Registration;
pub use errors::report;
pub use executor::Phase;
pub use group::{Group, Progress};
pub use launch::{
    DataPath, Driver, GpuBytes, Launcher, MemberGuard, Part, all_reduce_with_bias, copy_in_stream_order, launch,
    run_together,
};
pub use member::{Activity, Member, Observer, Started, Unfinished};
pub use operation::{Buffers, Label, Operation, Spec};
pub use seams::{Seams, Spawn};
pub use settings::check_settings;

use ringlab_base::params::Param;

/// A future that was compiled in this crate. An `async fn` would be compiled again in each crate that polls it.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + 'a>>;

/// Every parameter that this unit itself reads.
pub const PARAMETERS: [&[Param]; 3] = [settings::PARAMETERS, settings::ALGORITHM_PARAMETERS, coll_net::PARAMETERS];
