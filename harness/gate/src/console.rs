//! The terminal. Results go to standard output; progress and warnings go to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::sync::LazyLock;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints a result. A reader that closes the pipe early, such as `head`, is no error.
pub(crate) fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

pub(crate) fn say(line: impl Display) {
    let _ = BARS.suspend(|| io::stderr().write_all(format!("{line}\n").as_bytes()));
}

pub(crate) fn warn(warning: impl Display) {
    say(format!("warning: {warning}"));
}

/// A bar that is drawn only on a terminal, and is gone once dropped.
pub(crate) fn progress(what: &str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:30}] {pos}/{len}, {eta} left {wide_msg}")
        .expect("the template is valid")
        .progress_chars("=> ");
    let bar = ProgressBar::new(total as u64).with_style(style).with_prefix(what.to_owned());
    BARS.add(bar.with_finish(ProgressFinish::AndClear))
}

/// As [`progress`], for work of unknown length.
pub(crate) fn spinner() -> ProgressBar {
    BARS.add(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear))
}

/// Shows a step of long work beside `spinner` or, where no terminal draws that, as a line.
pub(crate) fn show_step(spinner: &ProgressBar, step: &str) {
    if spinner.is_hidden() { say(step) } else { spinner.set_message(step.to_owned()) }
}

/// A table whose first and last columns are text and whose others are numbers.
pub(crate) fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().take(N - 1).skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.trim_fmt() + "\n"
}

pub(crate) fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}

/// A percentage to two places, rounded down, so that a figure below a floor never reads as the floor.
pub(crate) fn percent(part: usize, whole: usize) -> Option<f64> {
    (part * 10_000).checked_div(whole).map(|hundredths| hundredths as f64 / 100.0)
}

pub(crate) fn show_percent(percent: Option<f64>) -> String {
    percent.map_or("-".to_owned(), |percent| format!("{percent:.2}%"))
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn indented(text: &str) -> String {
    text.trim_matches('\n').lines().map(|line| format!("    {line}\n")).collect()
}

/// Ascending numbers of lines, written as `3, 7-9`.
pub(crate) fn ranges(lines: &[usize]) -> String {
    let runs = lines.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(", ")
}
