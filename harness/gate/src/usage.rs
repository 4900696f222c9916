//! Bad usage and bad input, for every command.

use std::fmt::Display;
use std::process::ExitCode;

use crate::console;

/// Reads the command line. Help, the version and bad usage are printed, and end the process.
pub fn parse<P: clap::Parser>() -> P {
    P::try_parse().unwrap_or_else(|error| {
        let mut own = std::env::args_os().take_while(|argument| argument != "--");
        if error.use_stderr() && own.any(|argument| argument == "--json") {
            let text = error.to_string();
            print_object(text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default());
        }
        error.exit()
    })
}

/// Says why a command could not do its work, with a JSON object too if `json` is set, and gives the status 2.
pub fn refuse(error: impl Display, json: bool) -> ExitCode {
    eprintln!("error: {error}");
    if json {
        print_object(error);
    }
    ExitCode::from(2)
}

fn print_object(error: impl Display) {
    // A failed write is ignored, because standard error and the exit status also report the error.
    let _ = console::print(&format!("{}\n", serde_json::json!({ "ok": false, "error": error.to_string() })));
}
