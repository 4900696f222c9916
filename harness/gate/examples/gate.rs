//! The gate's commands alone. It builds in seconds and depends on no core crate, so it works while the core is broken.
//!
//! `cargo run -p ringlab-gate --example gate -- test --label quick`

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(name = "ringlab")]
struct Arguments {
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: ringlab_gate::Command,
}

fn main() -> ExitCode {
    let Arguments { json, command } = ringlab_gate::parse();
    ringlab_gate::run(command, json).unwrap_or_else(|error| ringlab_gate::refuse(error, json))
}
