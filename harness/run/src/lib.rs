//! Starts a program, alone or as the ranks of one host, and ends all of it after a failure.
//!
//! A [`Job`] runs any commands. [`Rendezvous`] gives them torchrun's variables, and [`use_libraries`] puts shared
//! libraries in the place of a vendor's. A [`Stage`] is a fake machine for them to run on. Only that
//! changes the state of the calling process.

mod environment;
mod gpus;
mod job;
mod mailbox;
mod namespace;
mod output;
mod port;
mod stage;
mod supervisor;

pub use environment::{Rendezvous, keep_on_loopback, use_libraries};
pub use gpus::nvidia_gpus;
pub use job::{Ending, Job, Report};
pub use output::{Sinks, undefined_nccl_symbol};
pub use stage::{Presentation, Stage};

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
