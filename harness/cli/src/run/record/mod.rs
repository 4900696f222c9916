//! `--record`: a job's calls as a scenario.
//!
//! Each rank's calls become a list of steps, and the lists are merged into one. In a larger job, each further run of as
//! many ranks does the same again. That needs groups that a split can make; with any other the scenario has a `fixed_size`.

mod groups;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ringlab_findings::Kind;
use ringlab_run::{Recorded, Recording, Report};
use serde_json::{Value, json};

use self::groups::Groups;
use super::report::say;

/// The scenario's machine, and its GPUs.
const MACHINE: (&str, usize) = ("mi300x-8", 8);

/// One operation, in words that are the same on each rank that makes it alike.
#[derive(Clone, PartialEq)]
struct Operation {
    family: usize,
    keys: Value,
}

/// What a rank does next.
#[derive(Clone, PartialEq)]
enum Step {
    /// One operation or a group, and whether the rank waits for it.
    Run(Vec<Operation>, bool),
    Wait,
}

/// A step, with the line of its first call.
type Line<'a> = (Step, &'a str);

pub(super) fn render(job: &Report, nodes: usize) -> Result<String, String> {
    let recording = &job.recording;
    if let Some(any) = recording.calls.iter().find(|it| it.call.operation == "recv" && it.call.peer.is_none()) {
        return Err(format!("the receive at {} names no sender, and a scenario cannot say that", any.call.site));
    }
    if recording.calls.is_empty() || recording.left_out > 0 {
        let count = if recording.calls.is_empty() { "no operation" } else { "more operations than a recording holds" };
        return Err(format!("the program made {count}"));
    }
    let ranks = recording.comms.iter().flat_map(|comm| &comm.job_ranks).max().map_or(1, |last| last + 1);
    // Where all ranks keep one order, waiting for each call at once changes nothing.
    let keeps_waits = job.findings.iter().any(|finding| matches!(finding.kind, Kind::Deadlock | Kind::Order));
    let (steps, fixed_size) = match steps(recording, ranks, true, keeps_waits) {
        Ok(steps) => (steps, String::new()),
        Err(reason) => {
            say(format_args!("the recording cannot be scaled beyond {ranks} ranks: {reason}"));
            (steps(recording, ranks, false, keeps_waits)?, format!("fixed_size: {}\n", json!(reason)))
        }
    };
    let local = if ranks.is_multiple_of(nodes) { ranks / nodes } else { ranks };
    let gpus = (1..=MACHINE.1).rfind(|&gpus| local.is_multiple_of(gpus)).unwrap_or(1);
    let (machine, nodes) = (MACHINE.0, ranks / gpus);
    Ok(format!(
        "version: 1\ndescription: recorded by `ringlab run`\nmachine: {machine}\ngpus: {gpus}\nnodes: {nodes}\n{fixed_size}steps:\n{steps}"
    ))
}

/// The scenario's steps. With `scales`, an error says why they would not do for more ranks.
fn steps(recording: &Recording, ranks: usize, scales: bool, keeps_waits: bool) -> Result<String, String> {
    let groups = Groups::of(recording, ranks, scales)?;
    let mut by_rank = BTreeMap::<usize, Vec<&Recorded>>::new();
    recording.calls.iter().for_each(|recorded| by_rank.entry(recorded.call.rank).or_default().push(recorded));
    let mut rows: Vec<_> = by_rank.into_iter().map(|(rank, calls)| (rank, row(calls, &groups, keeps_waits))).collect();
    let mut lines: Vec<(Value, &str, u64)> =
        groups.families.iter().filter_map(|it| Some((it.step.clone()?, "", 1))).collect();
    while let Some((step, site, takers)) = take_next(&mut rows) {
        let value = write(&step, &takers, &groups, ranks);
        match lines.last_mut() {
            Some((last, last_site, repeat)) if *last == value && *last_site == site => *repeat += 1,
            _ => lines.push((value, site, 1)),
        }
    }
    let line = |(mut value, site, repeat): (Value, &str, u64)| {
        if repeat > 1 {
            value["repeat"] = repeat.into();
        }
        let comment = if site.is_empty() { String::new() } else { format!("  # {}", site.escape_debug()) };
        format!("  - {value}{comment}\n")
    };
    Ok(lines.into_iter().map(line).collect())
}

/// One rank's steps.
fn row<'a>(mut calls: Vec<&'a Recorded>, groups: &Groups, keeps_waits: bool) -> VecDeque<Line<'a>> {
    calls.sort_by_key(|recorded| recorded.call.time);
    let end = |recorded: &Recorded| recorded.end.unwrap_or(u64::MAX);
    let (mut row, mut rest) = (VecDeque::new(), &calls[..]);
    // When the program has waited for all calls that did not block, if there are any.
    let mut all_awaited_at = None;
    while let [first, later @ ..] = rest {
        // Tagged transfers that are under way together run beside each other, as a group's do.
        let is_with_first = |other: &&&Recorded| match first.call.is_tagged {
            true => other.call.is_tagged && other.call.time < end(first),
            false => first.call.group.is_some() && other.call.group == first.call.group,
        };
        let (together, after) = rest.split_at(1 + later.iter().take_while(is_with_first).count());
        if all_awaited_at.take_if(|time| *time < first.call.time).is_some() {
            row.push_back((Step::Wait, first.call.site.as_str()));
        }
        let last_end = together.iter().map(|it| if it.was_awaited { end(it) } else { u64::MAX }).max().unwrap_or(0);
        let is_overtaken = after.first().is_some_and(|next| next.call.time < last_end);
        let blocks = first.call.is_blocking || !is_overtaken || !(keeps_waits || first.call.is_tagged);
        if !blocks {
            all_awaited_at = all_awaited_at.max(Some(last_end));
        }
        row.push_back((
            Step::Run(together.iter().filter_map(|it| operation(it, groups)).collect(), blocks),
            first.call.site.as_str(),
        ));
        rest = after;
    }
    row
}

fn operation(Recorded { call, .. }: &Recorded, groups: &Groups) -> Option<Operation> {
    let group = groups.by_key.get(&(call.comm, call.is_tagged))?;
    let (position, size) = (|rank| group.members.binary_search(&rank).ok(), group.members.len());
    let mut keys = json!({"do": call.operation});
    if call.operation != "barrier" {
        // The simulator checks only NCCL's own float8.
        (keys["count"], keys["type"]) = (call.count.into(), call.datatype.trim_end_matches("fnuz").into());
    }
    call.op.iter().for_each(|op| keys["op"] = op.as_str().into());
    if let Some(other) = call.peer {
        let (other, is_send) = (position(*group.job_ranks.get(other)?)?, call.operation == "send");
        match (other + size - position(call.rank)?) % size {
            _ if !is_send && call.operation != "recv" => keys["root"] = other.into(),
            0 => keys["peer"] = "self".into(),
            ahead if ahead * 2 < size || (ahead * 2 == size && is_send) => {
                keys["peer"] = format!("self+{ahead}").into()
            }
            ahead => keys["peer"] = format!("self-{}", size - ahead).into(),
        }
    }
    Some(Operation { family: group.family, keys })
}

/// Takes a step from all rows that have it in front. It prefers one that no other row has further back, so that ranks which
/// part for a while come together again.
fn take_next<'a>(rows: &mut [(usize, VecDeque<Line<'a>>)]) -> Option<(Step, &'a str, BTreeSet<usize>)> {
    const LOOK_AHEAD: usize = 32;
    let fronts = || rows.iter().filter_map(|(_, row)| row.front());
    let comes_later = |step: &Step| {
        let others = rows.iter().filter(|(_, row)| row.front().is_some_and(|front| front.0 != *step));
        others.flat_map(|(_, row)| row.iter().take(LOOK_AHEAD)).any(|line| line.0 == *step)
    };
    let (step, site) = fronts().find(|front| !comes_later(&front.0)).or_else(|| fronts().next())?.clone();
    let takers =
        rows.iter_mut().filter_map(|(rank, row)| row.pop_front_if(|front| front.0 == step).map(|_| *rank)).collect();
    Some((step, site, takers))
}

/// A step for some of the job's `ranks`.
fn write(step: &Step, takers: &BTreeSet<usize>, groups: &Groups, ranks: usize) -> Value {
    let write_one = |Operation { family, keys }: &Operation| {
        let mut keys = keys.clone();
        groups.families[*family].name.iter().for_each(|name| keys["comm"] = name.as_str().into());
        keys
    };
    let mut value = match step {
        Step::Wait => json!({"do": "wait"}),
        Step::Run(operations, _) if operations.len() == 1 => write_one(&operations[0]),
        Step::Run(operations, _) => json!({"do": "group", "steps": Vec::from_iter(operations.iter().map(write_one))}),
    };
    if takers.len() < ranks {
        (value["job_ranks"], value["period"]) = (json!(takers), ranks.into());
    }
    if matches!(step, Step::Run(_, false)) {
        value["blocking"] = false.into();
    }
    value
}
