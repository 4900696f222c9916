//! The deterministic simulator: the production core on a cluster of fakes, with true data and independent checkers.
//!
//! A [`Scenario`] says what the cluster is and what its ranks do. A [`Simulation`] runs it on one thread under one
//! seed, and gives a [`Report`]. A [`Campaign`] runs many seeds, or sweeps faults over every call, on all cores.
//!
//! ```
//! use ringlab_fake_cluster::{Collective, Machine, Outcome, Scenario, Simulation, Transfer, parse_fault};
//!
//! let scenario = Scenario::new(Machine::default().with_gpus(2), 2)
//!     .step(Transfer::collective(Collective::AllReduce).bytes(4096))
//!     .fault(parse_fault("mmap@3#1=crash")?);
//! let report = Simulation::new(&scenario, 7).run()?;
//! assert_eq!(report.outcome, Outcome::CleanError);
//! # Ok::<(), ringlab_fake_cluster::Invalid>(())
//! ```

mod campaign;
mod check;
mod perfetto;
mod platform;
mod rank;
mod report;
mod scenario;
mod simulation;

pub use campaign::{Campaign, Failure, Summary};
pub use platform::{calls, parse_fault};
pub use report::{Outcome, RankError, Report, Wait};
pub use ringlab_fake_machine::{Effect, Fault, Machine};
pub use ringlab_input::Invalid;
pub use ringlab_reduce::DataType;
pub use ringlab_schedule::Collective;
pub use scenario::{
    Access, Action, Amount, BYTES_MAX, BuiltIn, Device, Ending, Grow, Kind, NODES_MAX, Network, OneSided, Op, Options,
    Peer, RANKS_MAX, Ranks, Scenario, Shrink, Source, Split, Step, Transfer, meant_variable,
};
pub use simulation::Simulation;
