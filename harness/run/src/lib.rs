//! Starts a program, alone or as the ranks of one host, and ends all of it after a failure.
//!
//! A [`Job`] runs any commands. [`Rendezvous`] gives them torchrun's variables, and [`use_libraries`] puts shared
//! libraries in the place of a vendor's. A [`FakeMachine`] gives them a machine to run on, and is the only part that
//! changes the state of the calling process.

mod environment;
mod fake_machine;
mod gpus;
mod job;
mod namespace;
mod notices;
mod order;
mod output;
mod port;
mod status_socket;
mod supervisor;

pub use environment::{Rendezvous, keep_on_loopback, put_first, set_default, use_libraries};
pub use fake_machine::{FakeMachine, Presentation};
pub use gpus::nvidia_gpus;
pub use job::{Ending, Job, Report};
pub use notices::{Recorded, Recording};
pub use output::{Sinks, undefined_nccl_symbol};

/// Why a job could not be run.
#[derive(Debug, thiserror::Error)]
#[error("cannot {attempt}: {cause}")]
pub struct Error {
    attempt: String,
    cause: std::io::Error,
}

impl Error {
    fn during<E: Into<std::io::Error>>(attempt: impl Into<String>) -> impl FnOnce(E) -> Self {
        |cause| Self { attempt: attempt.into(), cause: cause.into() }
    }
}
