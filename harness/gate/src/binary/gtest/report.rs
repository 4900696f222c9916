//! The JSON file that GoogleTest writes for `--gtest_output`: a list of tests, or their results.

use std::path::Path;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::{NO_REASON, failed, passed};
use crate::binary::{Case, Listed, Verdict};

#[derive(Deserialize)]
pub(super) struct Report {
    testsuites: Vec<ReportedSuite>,
}

#[derive(Deserialize)]
struct ReportedSuite {
    #[serde(deserialize_with = "bytes_as_text")]
    name: String,
    testsuite: Vec<ReportedTest>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReportedTest {
    /// The test's name. It is empty for the entry that holds the failures of a suite's or an environment's own code.
    #[serde(deserialize_with = "bytes_as_text")]
    name: String,
    status: String,
    result: String,
    timestamp: String,
    time: String,
    failures: Vec<Failure>,
}

#[derive(Deserialize)]
struct Failure {
    #[serde(deserialize_with = "bytes_as_text")]
    failure: String,
}

/// The results of one suite.
pub(super) struct Suite {
    pub(super) name: String,
    pub(super) cases: Vec<Case>,
    /// The output of a failure outside the suite's tests.
    pub(super) failure: Option<String>,
}

impl Report {
    /// Reads the report, or gives `None` if the file is absent or truncated.
    pub(super) fn read(path: &Path) -> Option<Self> {
        serde_json::from_str(&String::from_utf8_lossy(&std::fs::read(path).ok()?)).ok()
    }

    pub(super) fn listing(self, runs_disabled: bool) -> Vec<Listed> {
        let is_off = |name: &str| !runs_disabled && (name.starts_with("DISABLED_") || name.contains("/DISABLED_"));
        let tests = self.testsuites.iter().flat_map(|suite| {
            let entry = move |test: &ReportedTest| {
                (format!("{}.{}", suite.name, test.name), is_off(&suite.name) || is_off(&test.name))
            };
            suite.testsuite.iter().map(entry)
        });
        let once: IndexMap<_, _> = tests.collect();
        once.into_iter().map(|(name, is_disabled)| Listed { name, is_disabled }).collect()
    }

    pub(super) fn suites(self) -> impl Iterator<Item = Suite> {
        self.testsuites.into_iter().map(|ReportedSuite { name, testsuite }| {
            let (own, tests): (Vec<_>, Vec<_>) = testsuite.into_iter().partition(|test| test.name.is_empty());
            let failure = own.iter().find(|own| !own.failures.is_empty()).map(ReportedTest::output);
            let cases = tests.iter().filter(|test| test.status == "RUN").map(|test| test.case(&name)).collect();
            Suite { name, cases, failure }
        })
    }
}

impl ReportedTest {
    fn case(&self, suite: &str) -> Case {
        let name = format!("{suite}.{}", self.name);
        // When an environment skips, no test starts, and each is reported as completed at the start of the epoch.
        let never_started = ["1969-", "1970-"].iter().any(|year| self.timestamp.starts_with(year));
        let verdict = if !self.failures.is_empty() {
            failed(&name)
        } else if self.result == "SKIPPED" || never_started {
            Verdict::Skipped(NO_REASON.to_owned())
        } else {
            passed(&name)
        };
        let seconds = self.time.trim_end_matches('s').parse().unwrap_or_default();
        Case::new(&name, verdict, Duration::try_from_secs_f64(seconds).unwrap_or_default(), self.output())
    }

    fn output(&self) -> String {
        self.failures.iter().flat_map(|said| [said.failure.as_str(), "\n"]).collect()
    }
}

/// Where `char` is signed, GoogleTest escapes each byte beyond ASCII as if it were a character of its own.
fn bytes_as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    let bytes = text.chars().map(u8::try_from).collect::<Result<Vec<_>, _>>();
    let is_escaped = std::ffi::c_char::MIN != 0;
    Ok(bytes.ok().filter(|_| is_escaped).map_or(text, |bytes| String::from_utf8_lossy(&bytes).into_owned()))
}
