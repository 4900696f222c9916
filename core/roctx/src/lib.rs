//! Range annotations for ROCm's profilers.
//!
//! A process makes one [`Ranges`]. Each call of the API then opens a [`Range`], which closes when it is dropped.

mod message;
mod payload;
mod ranges;
mod seam;

pub use message::{MESSAGE_BYTES_MAX, Message};
pub use payload::{Lifecycle, Payload, Value};
pub use ranges::{PARAMETERS, Range, Ranges};
pub use seam::{LIBRARY_NAMES, Roctx, RoctxLibrary};
