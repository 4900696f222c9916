//! The result as people read it.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use ringlab_fake_cluster::{BuiltIn, Ranks, Report, Summary, calls, paths};

use super::{Args, Replay, Smallest};

/// A list shows no more lines than this. `--json` has them all.
const LINES_MAX: usize = 8;
const PATHS_MAX: usize = 12;
/// A path is rare if fewer than one run in so many takes it.
const RARE_ODDS: u64 = 100;

pub(super) fn list() -> String {
    let mut lines = vec!["Scenarios:".to_owned()];
    lines.extend(BuiltIn::ALL.map(|one| format!("  {:20}{}", one.name(), one.summary())));
    lines.push("\nCalls that can be failed, with the status of a bare `error`:".to_owned());
    let width = calls().iter().map(|call| call.name().len()).max().unwrap_or_default();
    lines.extend(calls().iter().map(|call| {
        let usual = call.statuses().iter().find(|&&(_, status)| status == call.usual_status());
        let status = usual.map_or_else(|| call.usual_status().to_string(), |(name, _)| (*name).to_owned());
        format!("  {:width$}  {status}{}", call.name(), if call.moves_data() { "; also takes `corrupt`" } else { "" })
    }));
    lines.join("\n")
}

pub(super) fn summary(args: &Args, summary: &Summary, replay: &Replay, smallest: Option<&Smallest>) -> String {
    let mut lines = match (&summary.first, summary.failures.first()) {
        (None, _) => {
            return format!(
                "nothing was selected: {}",
                if args.sweep { "the sweep, or its shard, has no point" } else { "the shard holds no seed" }
            );
        }
        (_, Some(failure)) => run(&failure.report),
        (Some(only), None) if summary.runs() == 1 => run(only),
        (Some(_), None) => Vec::new(),
    };
    lines.extend(summary.failures.first().map(|failure| format!("replay: {}", replay.of(failure))));
    if let Some(Smallest { minimized, text, replay }) = smallest {
        let (ranks, steps) = (several(minimized.report.ranks, "rank"), several(minimized.steps(), "step"));
        lines.push(format!("the smallest scenario that was found to fail in this way has {ranks} and {steps}:"));
        lines.extend(text.iter().flat_map(|text| text.lines()).map(|line| format!("  {line}")));
        lines.extend(
            text.as_ref().map(|_| {
                format!("{}: {replay}", if args.minimize.is_some() { "replay" } else { "save it, and replay" })
            }),
        );
    }
    if summary.runs() > 1 {
        section(&mut lines, "failures, by symptom", by_symptom(summary, replay));
        if args.scenario.as_ref().is_some_and(|name| name.as_os_str().eq_ignore_ascii_case(BuiltIn::Random.name())) {
            lines.extend(rare_paths(summary));
        }
        let verdict = if summary.is_ok() { "ok" } else { "FAILED" };
        let points =
            if args.sweep { format!(", {} of them points of the sweep", summary.points) } else { String::new() };
        let outcomes: Vec<_> = summary.outcomes.iter().map(|(outcome, runs)| format!("{runs} {outcome}")).collect();
        lines.push(format!("{verdict}: {} runs{points}: {}", summary.runs(), outcomes.join(", ")));
        lines.push(format!("  trace hash {:016x}", summary.trace_hash));
    }
    lines.join("\n")
}

/// Each symptom once, with its first run.
fn by_symptom(summary: &Summary, replay: &Replay) -> Vec<String> {
    let mut unnamed = summary.symptoms.clone();
    let firsts =
        summary.failures.iter().filter_map(|failure| Some((unnamed.remove_entry(&failure.report.symptom())?, failure)));
    firsts
        .map(|((symptom, runs), first)| format!("{symptom} ({}): {}", several(runs as usize, "run"), replay.of(first)))
        .collect()
}

fn rare_paths(summary: &Summary) -> Vec<String> {
    let runs_of = |path: &String| summary.paths.get(path).copied().unwrap_or(0);
    let (mut rare, never): (Vec<_>, Vec<_>) = paths()
        .into_iter()
        .filter(|path| runs_of(path) * RARE_ODDS < summary.runs())
        .partition(|path| runs_of(path) > 0);
    rare.sort_by_key(runs_of);
    let rare = rare.iter().map(|path| format!("{path} ({})", runs_of(path))).collect();
    let line = |(title, paths): (&str, Vec<String>)| {
        let more =
            paths.len().checked_sub(PATHS_MAX + 1).map(|more| format!(" and {} more", more + 1)).unwrap_or_default();
        (!paths.is_empty()).then(|| format!("{title}: {}{more}", paths[..paths.len().min(PATHS_MAX)].join(", ")))
    };
    [("rarely reached", rare), ("never reached", never)].into_iter().filter_map(line).collect()
}

fn run(report: &Report) -> Vec<String> {
    let Report { outcome, ranks, nodes, seed, calls_checked, time, trace_hash, .. } = report;
    let (verdict, bytes) = (if outcome.is_ok() { "ok" } else { "FAILED" }, HumanBytes(report.bytes_checked));
    let mut lines = vec![
        format!("{verdict}: {outcome}, with {} on {}, seed {seed}", several(*ranks, "rank"), several(*nodes, "node")),
        format!("  checked {calls_checked} calls and {bytes} of results, in {time:.2?} of virtual time"),
        format!("  trace hash {trace_hash:016x}"),
    ];
    section(&mut lines, "injected", report.causes.clone());
    section(&mut lines, "found", report.findings.clone());
    let errors = report.errors.iter().map(|error| {
        (error.rank, error.message.strip_prefix(&format!("rank {}: ", error.rank)).unwrap_or(&error.message).to_owned())
    });
    section(&mut lines, "errors", by_ranks(errors));
    let waits = report.waits.iter().map(|wait| match wait.absent.as_slice() {
        [] => (wait.rank, format!("in {}", wait.activity)),
        absent => (wait.rank, format!("in {}, waiting on {}", wait.activity, Ranks::phrase(absent.iter().copied()))),
    });
    section(&mut lines, "who waited on whom", by_ranks(waits));
    lines
}

fn several(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// One line for all ranks that have the same text.
fn by_ranks(texts: impl Iterator<Item = (usize, String)>) -> Vec<String> {
    let mut groups: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    texts.for_each(|(rank, text)| groups.entry(text).or_default().push(rank));
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, ranks)| ranks[0]);
    groups.into_iter().map(|(text, ranks)| format!("{}: {text}", Ranks::phrase(ranks))).collect()
}

fn section(lines: &mut Vec<String>, title: &str, items: Vec<String>) {
    lines.extend((!items.is_empty()).then(|| format!("{title}:")));
    lines.extend(items.iter().take(LINES_MAX).map(|item| format!("  {item}")));
    lines.extend((items.len() > LINES_MAX).then(|| format!("  and {} more", items.len() - LINES_MAX)));
}
