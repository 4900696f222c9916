//! The `ringlab` command.

mod sim;
mod topo;

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// What a command ends with. An error is bad usage or input: it is printed, and the exit status is 2.
type Outcome = Result<ExitCode, Box<dyn Error>>;

/// A test lab for GPU collective communication.
#[derive(Parser)]
#[command(name = "ringlab", version)]
struct Cli {
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Sim(sim::Args),
    Topo(topo::Args),
}

fn main() -> ExitCode {
    let Cli { json, command } = Cli::parse();
    let outcome = match command {
        Command::Sim(args) => sim::run(args, json),
        Command::Topo(args) => topo::run(args, json),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}
