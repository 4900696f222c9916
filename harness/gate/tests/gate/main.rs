//! The gate as its users meet it: a process, run on small workspaces and GoogleTest binaries made for each test.

mod categories;
mod coverage;
mod google_test;
mod gtest_output;
mod lcov;
mod mutants;
mod native_mutants;
mod ordinary;
mod precheckin;
mod rust_tests;
mod sandbox;
mod weakened_tests;
