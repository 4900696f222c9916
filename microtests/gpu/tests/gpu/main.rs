//! Microtests of stream programs, their relay and ports, and of the fake GPU.

#![allow(clippy::undocumented_unsafe_blocks, reason = "the fake checks every handle and address")]

mod abort;
mod collectives;
mod fake;
mod fixture;
mod graphs;
mod library;
mod loading;
mod ports;
mod resource_use;
mod seam;
mod sharing;
mod writer;
