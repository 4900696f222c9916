//! Microtests of `ringlab-rma`.

mod atomics;
mod deadlocks;
mod delays;
mod failures;
mod job;
mod races;
mod sharing;
mod shmem;
mod streams;
mod transfers;
mod waits;
