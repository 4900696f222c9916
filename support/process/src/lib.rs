//! The one way to start, meter and end a process group, for the launcher, the gate and `plugin-check`.

mod group;
mod reaper;
mod signals;
mod wait;

pub use group::{ProcessGroup, Usage};
pub use signals::{Caught, ENDING, Signals, is_interrupted};
pub use wait::wait_for;
