//! What a test tells the runner, as one line of its output.

use std::io::Write;

const SKIPPED: &str = "[ringlab: skipped] ";
const KNOWN_BUG: &str = "[ringlab: known bug] ";

/// Why a test that did not fail is still not a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Note {
    /// The test did not run, for this reason.
    Skipped(String),
    /// The test saw the wrong result that it pins; this gives the ticket and both results.
    KnownBug(String),
}

impl Note {
    /// The notes in a test's captured output.
    pub fn find(output: &str) -> impl Iterator<Item = Self> {
        output.lines().filter_map(|line| {
            let after = |mark| line.strip_prefix(mark).map(str::to_owned);
            after(SKIPPED).map(Self::Skipped).or_else(|| after(KNOWN_BUG).map(Self::KnownBug))
        })
    }

    pub(crate) fn leave(&self) {
        let (mark, word, text) = match self {
            Self::Skipped(reason) => (SKIPPED, "SKIPPED", reason),
            Self::KnownBug(pin) => (KNOWN_BUG, "KNOWN BUG", pin),
        };
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        // `println!` is captured with the test that called it, which tells the runner whose note this is.
        println!("\n{mark}{text}");
        // The harness hides a passing test's output, so people get a copy that goes round the capture.
        let notice = format!("{word} {}: {text}\n", std::thread::current().name().unwrap_or("a test"));
        let _ = std::io::stderr().write_all(notice.as_bytes());
    }
}
