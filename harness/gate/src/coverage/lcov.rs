//! Counts from an lcov tracefile.

use std::collections::BTreeMap;
use std::path::PathBuf;

/// What ran in one source file. A line or branch counts if any instantiation of it ran.
#[derive(Default)]
pub(super) struct Trace {
    pub(super) lines: BTreeMap<usize, bool>,
    pub(super) branches: BTreeMap<String, bool>,
}

pub(super) fn parse(tracefile: &str) -> BTreeMap<PathBuf, Trace> {
    let mut traces = BTreeMap::new();
    for section in tracefile.split("end_of_record") {
        let records = || section.lines().filter_map(|line| line.split_once(':'));
        let Some((_, path)) = records().find(|&(kind, _)| kind == "SF") else { continue };
        let trace: &mut Trace = traces.entry(path.into()).or_default();
        for (kind, fields) in records() {
            let Some((place, count)) = fields.rsplit_once(',') else { continue };
            let ran = count != "0" && count != "-";
            match (kind, place.parse()) {
                ("DA", Ok(line)) => *trace.lines.entry(line).or_default() |= ran,
                ("BRDA", _) => *trace.branches.entry(place.to_owned()).or_default() |= ran,
                _ => {}
            }
        }
    }
    traces
}

/// The section for a file that was never compiled: all its lines unrun, but for comments, attributes and imports.
pub(super) fn unrun_section(path: &std::path::Path, source: &str) -> String {
    let holds_code = |line: &str| {
        !line.trim().is_empty() && !["//", "#[", "use "].iter().any(|start| line.trim_start().starts_with(start))
    };
    let lines: Vec<_> =
        (1..).zip(source.lines()).filter(|(_, line)| holds_code(line)).map(|(n, _)| format!("DA:{n},0\n")).collect();
    format!("SF:{}\n{}LF:{}\nLH:0\nend_of_record\n", path.display(), lines.concat(), lines.len())
}
