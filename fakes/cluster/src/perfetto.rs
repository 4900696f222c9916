//! A run's timeline in the Trace Event Format: a process for each node, and a thread for each rank.

use std::time::Duration;

use ringlab_fake_machine::Event;
use serde_json::{Value, json};

use crate::Scenario;
use crate::check::Span;

/// Seam calls beyond this many are left out, unless a fault hit them. Perfetto is slow on larger files.
const EVENTS_MAX: usize = 1_000_000;

#[derive(Default)]
pub(crate) struct Timeline {
    events: Vec<Event>,
    left_out: u64,
}

impl Timeline {
    pub(crate) fn add(&mut self, events: Vec<Event>) {
        for event in events {
            if self.events.len() < EVENTS_MAX || event.effect.is_some() && self.events.len() < 2 * EVENTS_MAX {
                self.events.push(event);
            } else {
                self.left_out += 1;
            }
        }
    }

    pub(crate) fn render(&self, scenario: &Scenario, spans: &[Span]) -> String {
        // Perfetto takes id 0 for the kernel's idle task, so ids count from 1.
        let on = |rank: usize, mut event: Value| {
            event["pid"] = json!(rank / scenario.machine.gpu_count() + 1);
            event["tid"] = json!(scenario.nodes + rank + 1);
            event.to_string()
        };
        let label =
            |rank, kind, name: String| on(rank, json!({"ph": "M", "name": kind, "ts": 0, "args": {"name": name}}));
        let firsts = (0..scenario.ranks()).step_by(scenario.machine.gpu_count()).enumerate();
        let nodes = firsts.map(|(node, rank)| label(rank, "process_name", format!("node{node}")));
        let ranks = (0..scenario.ranks()).map(|rank| label(rank, "thread_name", format!("rank {rank}")));
        let spans = spans.iter().map(|Span { rank, name, start, end }| {
            on(
                *rank,
                json!({"ph": "X", "cat": "rank", "name": name, "ts": micros(*start), "dur": micros(*end - *start)}),
            )
        });
        let calls = self.events.iter().map(|&Event { time, rank, call, nth, effect, .. }| {
            let (category, name) =
                effect.map_or(("seam", call.to_owned()), |e| ("fault", format!("{call}={}", e.name())));
            on(
                rank,
                json!({"ph": "i", "s": "t", "cat": category, "name": name, "ts": micros(time), "args": {"use": nth}}),
            )
        });
        let events = nodes.chain(ranks).chain(spans).chain(calls).collect::<Vec<_>>().join(",\n");
        let notes = json!({"version": 1, "seam_calls_left_out": self.left_out});
        format!("{{\"displayTimeUnit\":\"ns\",\"otherData\":{notes},\"traceEvents\":[\n{events}\n]}}\n")
    }
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1000.0
}
