//! Input as people write it, and its limits.

mod escape;
mod file;
mod quantity;
mod words;
mod yaml;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}
