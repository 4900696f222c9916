//! Rust's own test harness, through its JSON events.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use ringlab_testkit::{Note, is_pin_name};
use serde::Deserialize;

use super::{Batch, BatchResult, Binary, Case, Listed, Setup, Verdict};
use crate::process::{self, Excerpt};
use crate::stop::Result;

pub(super) const INTERFERING_VARIABLES: &[&str] =
    &["RUST_TEST_NOCAPTURE", "RUST_TEST_SHUFFLE", "RUST_TEST_SHUFFLE_SEED"];
const EVENT_START: &str = r#"{ "type": ""#;

/// Whether a file holds the harness, going by the name of a variable that it reads.
pub(super) fn is_in(path: &Path) -> bool {
    super::holds_any(path, &["RUST_TEST_NOCAPTURE"])
}

pub(super) fn list(binary: &Binary, setup: &Setup) -> Result<Vec<Listed>> {
    let listing = binary.run_for_listing(setup, &["--list", "--format=terse"])?;
    let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
    Ok(names.map(|name| Listed { name: name.to_owned(), is_disabled: false }).collect())
}

#[derive(Deserialize)]
struct Event {
    event: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    stdout: String,
    message: Option<String>,
}

pub(super) fn run(binary: &Binary, batch: &Batch, on_case: &dyn Fn(&Case) -> ControlFlow<()>) -> Result<BatchResult> {
    let mut command = binary.command(batch.setup, &["-Zunstable-options", "--format=json", "--show-output", "--exact"]);
    command.args(batch.tests);
    // The harness offers events and shuffling whenever `RUSTC_BOOTSTRAP` is set. To a compiler that a test starts, the
    // value is only the name of a crate that does not exist.
    command.env("RUSTC_BOOTSTRAP", std::env::var_os("RUSTC_BOOTSTRAP").unwrap_or("libtest_events".into()));
    // Unlike the flags, variables do not upset a harness that only imitates this one.
    if let Some(seed) = batch.shuffle_seed {
        command.env("RUST_TEST_SHUFFLE_SEED", seed.to_string());
    }
    if batch.one_at_a_time {
        command.env("RUST_TEST_THREADS", "1");
    }

    let mut awaited: HashSet<&str> = batch.tests.iter().map(String::as_str).collect();
    let (mut cases, mut running, mut stray) = (Vec::new(), IndexMap::new(), Excerpt::default());
    // Where output is not captured, a note goes to the next test that ends well, so a skip is still not a pass.
    let mut uncaptured_note = None;
    let ending = process::run(command, batch.run_options, |line| {
        // Output that escaped capture may have left its line open.
        let event = line.find(EVENT_START).and_then(|at| serde_json::from_str::<Event>(&line[at..]).ok());
        let Some(event) = event else {
            uncaptured_note = Note::find(line).next().or(uncaptured_note.take());
            stray.push(line);
            return ControlFlow::Continue(());
        };
        if event.event == "started" && awaited.contains(event.name.as_str()) {
            running.insert(event.name, Instant::now());
        } else if let Some(verdict) =
            verdict(&event, &mut uncaptured_note).filter(|_| awaited.remove(event.name.as_str()))
        {
            let time = running.shift_remove(&event.name).map_or(Duration::ZERO, |start| start.elapsed());
            let mut output = Excerpt::default();
            output.push(&event.stdout);
            let case = Case::new(&event.name, verdict, time, output.take());
            let flow = on_case(&case);
            cases.push(case);
            return flow;
        }
        ControlFlow::Continue(())
    })?;
    // Each test's event is complete by itself, so the run counts as complete without libtest's final event.
    Ok(BatchResult { ending, cases, running: running.into_keys().collect(), output: stray.take(), is_complete: true })
}

fn verdict(event: &Event, uncaptured_note: &mut Option<Note>) -> Option<Verdict> {
    let message = |default: &str| event.message.clone().unwrap_or_else(|| default.to_owned());
    Some(match event.event.as_str() {
        "failed" => Verdict::Failed(message("failed")),
        "ignored" => Verdict::Skipped(message("ignored, with no reason given")),
        "ok" => match Note::find(&event.stdout).last().or_else(|| uncaptured_note.take()) {
            Some(Note::Skipped(reason)) => Verdict::Skipped(reason),
            Some(Note::KnownBug(pin)) => Verdict::KnownBug(pin),
            _ if is_pin_name(&event.name) => {
                Verdict::Failed("is named as a pin, but never calls `KnownBug::pin`".to_owned())
            }
            _ => Verdict::Passed,
        },
        _ => return None,
    })
}
