//! The result as one JSON object.

use ringlab_fake_cluster::{BuiltIn, Failure, Report, Summary, calls, paths};
use serde_json::{Map, Value, json};

use super::{Args, Replay, Smallest};

pub(super) fn list() -> String {
    let scenarios = BuiltIn::ALL.map(|one| json!({"name": one.name(), "summary": one.summary()}));
    let calls = calls().iter().map(|call| {
        let statuses: Vec<_> = call.statuses().iter().map(|(name, _)| name).collect();
        json!({"name": call.name(), "moves_data": call.moves_data(), "statuses": statuses})
    });
    format!("{:#}", json!({"version": 1, "scenarios": scenarios, "calls": calls.collect::<Vec<_>>()}))
}

/// The keys of a single run describe the first failure, or else the first run.
pub(super) fn summary(args: &Args, summary: &Summary, replay: &Replay, smallest: Option<&Smallest>) -> String {
    let failure = summary.failures.first();
    let shown = failure.map(|failure| &failure.report).or(summary.first.as_ref());
    let describe = |failure: &Failure| {
        let Report { seed, outcome, findings, .. } = &failure.report;
        let fault = failure.fault.map(|fault| fault.to_string());
        json!({"seed": seed, "fault": fault, "outcome": outcome.name(), "findings": findings, "symptom": failure.report.symptom(), "replay": replay.of(failure)})
    };
    let failures: Vec<_> = summary.failures.iter().map(describe).collect();
    let outcomes: Map<_, _> =
        summary.outcomes.iter().map(|(outcome, runs)| (outcome.to_string(), json!(runs))).collect();
    let each = |list: fn(&Report) -> Vec<Value>| shown.map(list).unwrap_or_default();
    let object = json!({
        "version": 1,
        "ok": summary.is_ok(),
        "outcome": shown.map(|report| report.outcome.name()),
        "ranks": shown.map_or(0, |report| report.ranks),
        "nodes": shown.map_or(0, |report| report.nodes),
        "seed": shown.map_or(args.seed, |report| report.seed),
        "runs": summary.runs(),
        "trace_hash": format!("{:016x}", summary.trace_hash),
        "virtual_time_us": shown.map(|report| report.time.as_micros() as u64),
        "polls": shown.map(|report| report.polls),
        "calls_checked": shown.map(|report| report.calls_checked),
        "bytes_checked": shown.map(|report| report.bytes_checked),
        "causes": each(|report| report.causes.iter().map(|cause| json!(cause)).collect()),
        "findings": each(|report| report.findings.iter().map(|finding| json!(finding)).collect()),
        "errors": each(errors),
        "waits": each(waits),
        "replay": failure.map(|failure| replay.of(failure)),
        "outcomes": outcomes,
        "failures": failures,
        "symptoms": summary.symptoms,
        "minimized": smallest.map(minimized),
        "paths": Map::from_iter(paths().into_iter().map(|path| (path.clone(), json!(summary.paths.get(&path).unwrap_or(&0))))),
        "sweep": {"points": summary.points, "failures": if args.sweep { &failures[..] } else { &[] }},
    });
    format!("{object:#}")
}

fn minimized(Smallest { minimized, text, replay }: &Smallest) -> Value {
    let Report { ranks, seed, .. } = minimized.report;
    json!({"ranks": ranks, "steps": minimized.steps(), "seed": seed, "scenario": text, "replay": replay})
}

fn errors(report: &Report) -> Vec<Value> {
    let errors = report.errors.iter();
    errors.map(|error| json!({"rank": error.rank, "message": error.message, "result": error.kind.code()})).collect()
}

fn waits(report: &Report) -> Vec<Value> {
    report.waits.iter().map(|wait| json!({"rank": wait.rank, "in": wait.activity, "absent": wait.absent})).collect()
}
