//! `--trace`: a job's calls in the Trace Event Format, with a process for each rank and a track for each communicator.

use std::collections::BTreeMap;

use ringlab_run::{Recorded, Report};
use serde_json::{Value, json};

/// The name of a communicator's track.
fn title(job: &Report, number: u64) -> String {
    let name = job.recording.comms.iter().find(|comm| comm.number == number).and_then(|comm| comm.name.clone());
    name.unwrap_or_else(|| format!("communicator {:04x}", number as u16))
}

pub(super) fn render(job: &Report) -> String {
    let mut calls: Vec<_> = job.recording.calls.iter().collect();
    calls.sort_by_key(|recorded| recorded.call.time);
    let start = calls.first().map_or(0, |first| first.call.time);
    // An operation that never ended runs a little past everything else.
    let last = calls.iter().map(|it| it.end.unwrap_or(it.call.time)).max().unwrap_or(start);
    let last = last + ((last - start) / 10).max(1_000_000);
    let micros = |nanos: u64| nanos as f64 / 1000.0;
    // Slices of one track must nest, so operations that overlap take further tracks. Each is kept with its id and its end.
    let (mut tracks, mut events) = (BTreeMap::<(usize, u64), Vec<(usize, u64)>>::new(), Vec::<Value>::new());
    let mut last_track = calls.iter().map(|it| it.call.rank + 1).max().unwrap_or(0);
    for Recorded { call, end, has_failed, .. } in calls {
        // Perfetto takes id 0 for the kernel's idle task, so ids count from 1.
        let (process, own) = (call.rank + 1, tracks.entry((call.rank, call.comm)).or_default());
        let position = own.iter().position(|&(_, free_at)| free_at < call.time).unwrap_or_else(|| {
            last_track += 1;
            let label = |kind, name| json!({"ph": "M", "name": kind, "pid": process, "tid": last_track, "args": {"name": name}});
            events.extend([label("process_name", format!("rank {}", call.rank)), label("thread_name", title(job, call.comm))]);
            own.push((last_track, 0));
            own.len() - 1
        });
        own[position].1 = end.unwrap_or(last).max(call.time);
        let state = if end.is_none() {
            "never ended"
        } else if *has_failed {
            "failed"
        } else {
            "ended"
        };
        events.push(json!({
            "ph": "X", "cat": "call", "name": call.function, "pid": process, "tid": own[position].0,
            "ts": micros(call.time - start), "dur": micros(own[position].1 - call.time),
            "args": {
                "site": call.site, "count": call.count, "type": call.datatype, "op": call.op, "root or peer": call.peer,
                "state": state,
            },
        }));
    }
    let finding = |finding: &ringlab_findings::Finding| {
        let (name, details) = (finding.kind.to_string(), json!({"message": finding.message}));
        json!({"ph": "i", "s": "g", "cat": "finding", "name": name, "ts": micros(last - start), "args": details})
    };
    let events: Vec<_> =
        events.into_iter().chain(job.findings.iter().map(finding)).map(|event| event.to_string()).collect();
    let notes = json!({"version": 1, "calls_left_out": job.recording.left_out});
    format!("{{\"displayTimeUnit\":\"ns\",\"otherData\":{notes},\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
}
