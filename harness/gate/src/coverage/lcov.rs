//! Counts from an lcov tracefile, in the format of geninfo(1).

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use ringlab_input::{Invalid, decode_text, quoted};

use crate::console;
use crate::project::Project;
use crate::stop::{AtPath, Result};

/// A tracefile of a large C++ project is far above the limit on files that people write.
const FILE_BYTES_MAX: u64 = 1 << 30;
const HOW_TO_MAKE_ONE: &str = "write one with `lcov --capture`, `gcovr --lcov` or `llvm-cov export -format=lcov`";

/// How often each line and branch of one source file ran, over all their instantiations.
#[derive(Default)]
pub(crate) struct Trace {
    pub(super) lines: BTreeMap<usize, u64>,
    /// By `LINE,BLOCK,BRANCH`.
    pub(super) branches: BTreeMap<String, u64>,
}

impl Trace {
    /// The trace of a file in which none of `lines` ran.
    pub(super) fn unrun(lines: impl Iterator<Item = usize>) -> Self {
        Self { lines: lines.map(|line| (line, 0)).collect(), ..Self::default() }
    }

    /// Whether some of `lines` hold code, and none of them ran.
    pub(crate) fn misses(&self, lines: RangeInclusive<usize>) -> bool {
        let mut counted = self.lines.range(lines).peekable();
        counted.peek().is_some() && counted.all(|(_, &count)| count == 0)
    }

    /// Keeps the lines that `is_wanted` picks, with their branches.
    pub(super) fn retain(&mut self, is_wanted: impl Fn(usize) -> bool) {
        self.lines.retain(|&line, _| is_wanted(line));
        self.branches.retain(|place, _| place.split(',').next().and_then(|it| it.parse().ok()).is_none_or(&is_wanted));
    }

    fn add(&mut self, other: Self) {
        other.lines.into_iter().for_each(|(line, count)| add_count(&mut self.lines, line, count));
        other.branches.into_iter().for_each(|(place, count)| add_count(&mut self.branches, place, count));
    }

    /// Reads `LINE,COUNT[,CHECKSUM]`.
    fn add_line(&mut self, fields: &str) -> Option<()> {
        let mut fields = fields.split(',');
        add_count(&mut self.lines, fields.next()?.trim().parse().ok()?, count(fields.next()?)?);
        Some(())
    }

    /// Reads `LINE,BLOCK,BRANCH,TAKEN`. The branch may be an expression with commas in it.
    fn add_branch(&mut self, fields: &str) -> Option<()> {
        let (place, taken) = fields.rsplit_once(',').filter(|(place, _)| place.matches(',').count() >= 2)?;
        add_count(&mut self.branches, place.to_owned(), if taken.trim() == "-" { 0 } else { count(taken)? });
        Some(())
    }
}

fn add_count<K: Ord>(counts: &mut BTreeMap<K, u64>, place: K, more: u64) {
    let count = counts.entry(place).or_default();
    *count = count.saturating_add(more);
}

/// Counters that threads raced on can come out negative, which proves no run and reads as 0.
fn count(text: &str) -> Option<u64> {
    text.trim().parse::<f64>().ok().filter(|count| count.is_finite()).map(|count| count as u64)
}

/// Reads a user's tracefile. The paths of the project's own files are given from its root.
pub(crate) fn read(path: &Path, project: &Project) -> Result<BTreeMap<PathBuf, Trace>> {
    let refuse = |cause: &str| Invalid::new(cause).in_file(path.display()).into();
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)).at(path)?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(refuse("is too large: the limit on a tracefile's size is 1 GiB"));
    }
    let not_text = |error: Invalid| match bytes.contains(&0) {
        true => Invalid::new(format!("is not text, so it is not an lcov tracefile; {HOW_TO_MAKE_ONE}")),
        false => error,
    };
    let parsed = decode_text(&bytes).map_err(not_text).and_then(|text| parse(&text));
    let mut traces = BTreeMap::<_, Trace>::new();
    for (source, trace) in parsed.map_err(|error| error.in_file(path.display()))? {
        // A relative path starts at the project's root or, failing that, beside the tracefile.
        let beside = Some(path.with_file_name("").join(&source)).filter(|beside| !source.exists() && beside.exists());
        traces.entry(project.relative(&beside.unwrap_or(source))).or_default().add(trace);
    }
    traces.retain(|_, trace| !trace.lines.is_empty());
    if traces.is_empty() {
        return Err(refuse(&format!("counts no line of any file; {HOW_TO_MAKE_ONE}")));
    }
    Ok(traces)
}

/// Warns if `source` was saved after `tracefile`. It is no error, as a fresh checkout makes every file new.
pub(crate) fn warn_if_older(tracefile: &Path, source: &Path) {
    let time = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    if time(tracefile).zip(time(source)).is_some_and(|(traced, saved)| traced < saved) {
        console::warn(format!("{} is older than {}, so its lines may be off", tracefile.display(), source.display()));
    }
}

pub(super) fn parse(tracefile: &str) -> std::result::Result<BTreeMap<PathBuf, Trace>, Invalid> {
    let mut traces = BTreeMap::<_, Trace>::new();
    let mut section: Option<(PathBuf, Trace)> = None;
    let lines = (1..).zip(tracefile.lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let refuse = |fault: &str| Invalid::new(format!("{} {fault}", quoted(line))).at_line(number);
        match (line.split_once(':').unwrap_or((line, "")), &mut section) {
            (("end_of_record", _), _) => {
                section.take().into_iter().for_each(|(path, trace)| traces.entry(path).or_default().add(trace));
            }
            (("SF", ""), _) => return Err(refuse("names no file")),
            (("SF", path), None) => section = Some((path.trim().into(), Trace::default())),
            (("SF", _), Some(_)) => return Err(refuse("comes before the last file's `end_of_record`")),
            (("DA" | "BRDA", _), None) => return Err(refuse("belongs to no file: no `SF:` line comes before it")),
            (("DA", fields), Some((_, trace))) => {
                trace.add_line(fields).ok_or_else(|| refuse("is not `DA:LINE,COUNT`"))?;
            }
            (("BRDA", fields), Some((_, trace))) => {
                trace.add_branch(fields).ok_or_else(|| refuse("is not `BRDA:LINE,BLOCK,BRANCH,TAKEN`"))?;
            }
            // Functions, totals and the like are not needed.
            ((kind, _), _) if line.contains(':') && kind.bytes().all(|byte| byte.is_ascii_uppercase()) => {}
            _ => return Err(refuse(&format!("is not a line of an lcov tracefile; {HOW_TO_MAKE_ONE}"))),
        }
    }
    match section {
        Some((path, _)) => Err(Invalid::new(format!("is cut short: {} has no `end_of_record`", path.display()))),
        None => Ok(traces),
    }
}

/// The tracefile that holds `traces`.
pub(super) fn write(traces: &BTreeMap<PathBuf, Trace>) -> String {
    fn records<K: Display>(counts: &BTreeMap<K, u64>, [record, found, hit]: [&str; 3]) -> String {
        let records: String = counts.iter().map(|(place, count)| format!("{record}:{place},{count}\n")).collect();
        format!("{records}{found}:{}\n{hit}:{}\n", counts.len(), counts.values().filter(|&&count| count > 0).count())
    }
    let section = |(path, trace): (&PathBuf, &Trace)| {
        let (branches, lines) =
            (records(&trace.branches, ["BRDA", "BRF", "BRH"]), records(&trace.lines, ["DA", "LF", "LH"]));
        format!("SF:{}\n{branches}{lines}end_of_record\n", path.display())
    };
    traces.iter().map(section).collect()
}
