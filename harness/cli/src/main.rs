//! The `ringlab` command.

mod bench;
mod libs;
mod manual;
mod params;
mod plugin_check;
mod run;
mod sim;
mod topo;

use std::error::Error;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    Run(run::Args),
    Topo(topo::Args),
    PluginCheck(plugin_check::Args),
    Bench(bench::Args),
    #[command(flatten)]
    Gate(ringlab_gate::Command),
    Libs(libs::Args),
    Params(params::Args),
    Completions(manual::Completions),
    Manual(manual::Manual),
}

fn main() -> ExitCode {
    let Cli { json, command } = ringlab_gate::parse();
    let outcome = match command {
        Command::Sim(args) => sim::run(args, json),
        Command::Run(args) => run::run(args, json),
        Command::Topo(args) => topo::run(args, json),
        Command::PluginCheck(args) => plugin_check::run(args, json),
        Command::Bench(args) => bench::run(args, json),
        Command::Gate(command) => ringlab_gate::run(command, json),
        Command::Libs(args) => libs::run(args, json),
        Command::Params(args) => params::run(args, json),
        Command::Completions(args) => manual::completions(args, Cli::command(), json),
        Command::Manual(args) => manual::manual(args, Cli::command(), json),
    };
    outcome.unwrap_or_else(|error| ringlab_gate::refuse(error, json))
}

/// Prints a line on standard output. A reader that has gone away, as `head` does, is no error, but a full disk is.
fn print(line: impl std::fmt::Display) {
    use std::io::Write;
    if let Err(error) = writeln!(std::io::stdout(), "{line}")
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        eprintln!("error: standard output cannot be written: {error}");
        std::process::exit(2);
    }
}
