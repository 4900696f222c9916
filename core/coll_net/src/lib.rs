//! The CollNet transport: collectives that the network computes.

pub mod plugin;
pub mod seam;
