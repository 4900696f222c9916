//! Known-bug pins, prerequisites and skips for tests.
//!
//! Rust's test harness knows only passes and failures. A test that skips or pins a bug passes there and leaves a
//! [`Note`]: `cargo test` shows the note, and `ringlab test` counts the test apart from the passes.
//!
//! ```no_run
//! use ringlab_testkit::{KnownBug, need, require};
//!
//! fn the_header_compiles_as_c() {
//!     let compiler = require!(need::program("gcc", "apt-get install gcc"));
//!     assert!(std::process::Command::new(compiler).args(["-fsyntax-only", "nccl.h"]).status().unwrap().success());
//! }
//!
//! fn known_bug_a_short_tail_is_dropped() {
//!     KnownBug { ticket: "LAB-12", today: 2, right: 3 }.pin(10 / 4);
//! }
//! ```

pub mod allocations;
mod keep;
mod known_bug;
pub mod need;
mod note;
mod skip;

pub use keep::keep;
pub use known_bug::{KnownBug, is_pin_name};
pub use note::Note;
pub use skip::{Missing, Skipped};
