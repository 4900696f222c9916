//! What a run of mutants found.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Serialize;

use super::comparison::Comparison;
use super::equivalents::{self, Equivalent};
use super::mutant::Mutant;
use super::trial::MutantResult;
use crate::Findings;
use crate::console::{self, show_percent};

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Counts {
    caught: usize,
    missed: usize,
    equivalent: usize,
    timeouts: usize,
    unviable: usize,
    /// The number of mutants on lines that no test reaches, going by the given coverage. They are not built.
    unreached: usize,
    /// The number of mutants that were selected but not tested.
    left: usize,
}

impl Counts {
    /// Caught mutants among the viable ones. Equivalent and unreached mutants count against it, and time-outs neither way.
    fn score(&self) -> Option<f64> {
        console::percent(self.caught, self.caught + self.missed + self.equivalent + self.unreached)
    }

    fn tested(&self) -> usize {
        self.all().iter().sum::<usize>() - self.left
    }

    fn all(&self) -> [usize; 7] {
        [self.caught, self.missed, self.equivalent, self.timeouts, self.unviable, self.unreached, self.left]
    }
}

#[derive(Serialize)]
struct Survivor {
    name: String,
    diff: String,
    /// Why the mutant is equivalent, if it is listed as such.
    reason: Option<String>,
    /// The test that caught the mutant until a change removed or altered that test.
    caught_before_by: Option<String>,
    #[serde(skip)]
    entry: String,
}

#[derive(Serialize)]
struct Bug {
    patch: String,
    caught_by: Option<String>,
}

#[derive(Default, Serialize)]
pub(super) struct UnitSummary {
    name: String,
    #[serde(flatten)]
    counts: Counts,
    score_percent: Option<f64>,
    /// How many mutants the unit has, selected or not.
    unit_mutants: usize,
    /// Whether the score covers fewer than `unit_mutants` mutants.
    is_selection: bool,
    /// The unit's floor. It is set only if every mutant was tested, because only then is the score judged.
    floor: Option<f64>,
    survivors: Vec<Survivor>,
    timed_out: Vec<String>,
    not_reached: Vec<String>,
    bugs: Vec<Bug>,
    /// What became of the tests that a change removed or altered.
    changed_tests: Option<String>,
    pub(super) problems: Vec<String>,
    /// The list of equivalent mutants.
    #[serde(skip)]
    list: PathBuf,
}

impl UnitSummary {
    pub(super) fn new(unit: &str, list: PathBuf) -> Self {
        Self { name: unit.to_owned(), list, ..Self::default() }
    }

    pub(super) fn count_unreached(&mut self, mutant: &Mutant) {
        self.counts.unreached += 1;
        self.score_percent = self.counts.score();
        self.not_reached.push(mutant.name.clone());
    }

    /// Makes unreached mutants a problem, for a run that no floor judges.
    pub(super) fn refuse_unreached(&mut self) {
        if self.counts.unreached > 0 {
            let mutants = console::counted(self.counts.unreached, "mutant");
            self.problems.push(format!("no test reaches the changed lines of {mutants} of {}", self.name));
        }
    }

    /// Adds what the changed tests caught before the change. `mutants` are all the unit's.
    pub(super) fn add_comparison(&mut self, comparison: &Comparison, mutants: &[Mutant]) {
        let Comparison { is_needed, untried, caught, obstacle } = comparison;
        let killers: HashMap<_, _> = caught.iter().map(|(&number, test)| (&mutants[number].name, test)).collect();
        for survivor in &mut self.survivors {
            survivor.caught_before_by = killers.get(&survivor.name).map(|&test| test.clone());
        }
        self.counts.left += untried.len();
        let (name, caught) = (&self.name, console::counted(caught.len(), "mutant"));
        let left = if untried.is_empty() { String::new() } else { format!(", with {} left to try", untried.len()) };
        self.changed_tests = is_needed.then(|| match obstacle {
            Some(why) => format!("the changed tests of {name} are NOT COMPARED: before the change, {why}"),
            None => format!("the changed tests of {name} used to catch {caught} of unchanged lines{left}"),
        });
    }

    pub(super) fn count(&mut self, mutant: &Mutant, result: Option<&MutantResult>, listed: Option<&Equivalent>) {
        if mutant.is_bug() {
            return self.count_bug(&mutant.name, result);
        }
        let counts = &mut self.counts;
        *match result {
            Some(MutantResult::Caught(_)) => &mut counts.caught,
            Some(MutantResult::Survived) if listed.is_some() => &mut counts.equivalent,
            Some(MutantResult::Survived) => &mut counts.missed,
            Some(MutantResult::TimedOut) => &mut counts.timeouts,
            Some(MutantResult::Unviable) => &mut counts.unviable,
            None => &mut counts.left,
        } += 1;
        self.score_percent = counts.score();

        let name = mutant.name.clone();
        match (result, listed) {
            (Some(MutantResult::Survived), _) => {
                let (reason, entry) = (listed.map(|entry| entry.reason.clone()), equivalents::entry_for(&mutant.key));
                self.survivors.push(Survivor {
                    name,
                    diff: mutant.diff.clone(),
                    reason,
                    caught_before_by: None,
                    entry,
                });
            }
            (Some(MutantResult::TimedOut), _) => self.timed_out.push(name),
            (Some(MutantResult::Caught(test)), Some(entry)) => {
                self.problems.push(format!("{}: this mutant is not equivalent, as {test} catches it", entry.place));
            }
            (Some(MutantResult::Unviable), Some(entry)) => {
                self.problems.push(format!("{}: this mutant no longer compiles; remove the entry", entry.place));
            }
            _ => {}
        }
    }

    fn count_bug(&mut self, patch: &str, result: Option<&MutantResult>) {
        let (caught_by, problem) = match result {
            Some(MutantResult::Caught(test)) => (Some(test.clone()), None),
            Some(MutantResult::Survived) => (None, Some("no test catches this bug")),
            Some(MutantResult::TimedOut) => (None, Some("the tests time out on this bug, and must fail on it")),
            Some(MutantResult::Unviable) => {
                (None, Some("the patch no longer applies or compiles; bring it up to date"))
            }
            None => return self.counts.left += 1,
        };
        self.problems.extend(problem.map(|problem| format!("{patch}: {problem}")));
        self.bugs.push(Bug { patch: patch.to_owned(), caught_by });
    }

    /// Adds the problems that the totals show. `floor` is given if all of the unit's mutants were selected.
    pub(super) fn conclude(mut self, tests_name: &str, floor: Option<f64>, unit_mutants: usize) -> Self {
        (self.unit_mutants, self.is_selection) = (unit_mutants, self.counts.tested() < unit_mutants);
        if self.counts.missed > 0 {
            self.problems.push(format!("{} of {} survived", console::counted(self.counts.missed, "mutant"), self.name));
        }
        self.floor = floor.filter(|_| self.counts.left == 0);
        let score = self.score_percent.unwrap_or(0.0);
        if let Some(floor) = self.floor.filter(|&floor| score < floor && unit_mutants > 0) {
            self.problems.push(format!("{tests_name} catch {score:.2}% of mutants, below the floor of {floor}%"));
        }
        self
    }

    fn details(&self) -> String {
        let missed = self.survivors.iter().filter(|survivor| survivor.reason.is_none()).map(|survivor| {
            let changed = survivor.diff.lines().skip(2).filter(|line| line.starts_with(['-', '+']));
            let (diff, entry) =
                (console::indented(&changed.collect::<Vec<_>>().join("\n")), console::indented(&survivor.entry));
            let before =
                survivor.caught_before_by.as_ref().map(|test| format!("  Before the change, {test} caught it.\n"));
            let before = before.unwrap_or_default();
            format!(
                "MISSED {}\n{diff}{before}  Add a test that catches it. If none can, say why in {}:\n{entry}\n",
                survivor.name,
                self.list.display()
            )
        });
        let timed_out = self.timed_out.iter().map(|name| format!("TIMEOUT {name}\n"));
        let not_reached = self.not_reached.iter().map(|name| format!("NOT REACHED {name}\n"));
        let bugs = self
            .bugs
            .iter()
            .filter_map(|bug| Some(format!("{} is caught by {}\n", bug.patch, bug.caught_by.as_ref()?)));
        let selection = (self.is_selection && self.score_percent.is_some()).then(|| {
            let (name, tested, all) = (&self.name, self.counts.tested(), self.unit_mutants);
            format!("the score of {name} is of a selection, {tested} of its {all} mutants, and not the unit's\n")
        });
        let changed_tests = self.changed_tests.iter().map(|line| format!("{line}\n"));
        missed.chain(timed_out).chain(not_reached).chain(bugs).chain(changed_tests).chain(selection).collect()
    }

    fn row(&self) -> [String; 9] {
        let Counts { caught, missed, equivalent, timeouts, unviable, unreached, left } = self.counts;
        let verdict = if self.problems.is_empty() { "ok" } else { "FAIL" }.to_owned();
        [
            self.name.clone(),
            caught.to_string(),
            if unreached > 0 { format!("{missed} + {unreached} not reached") } else { missed.to_string() },
            equivalent.to_string(),
            timeouts.to_string(),
            unviable.to_string(),
            left.to_string(),
            show_percent(self.score_percent)
                + if self.is_selection && self.score_percent.is_some() { " of a selection" } else { "" },
            verdict,
        ]
    }
}

#[derive(Default, Serialize)]
pub(crate) struct Summary {
    #[serde(flatten)]
    counts: Counts,
    /// How many of the results come from an earlier run of the same sources.
    pub(super) resumed: usize,
    units: Vec<UnitSummary>,
    pub(super) report: Option<PathBuf>,
    /// The selection, if it was only listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) mutants: Option<Vec<String>>,
}

impl Summary {
    pub(super) fn add(&mut self, unit: UnitSummary) {
        let Counts { caught, missed, equivalent, timeouts, unviable, unreached, left } = &mut self.counts;
        [caught, missed, equivalent, timeouts, unviable, unreached, left]
            .into_iter()
            .zip(unit.counts.all())
            .for_each(|(sum, more)| *sum += more);
        self.units.push(unit);
    }
}

impl Findings for Summary {
    fn problems(&self) -> Vec<String> {
        self.units.iter().flat_map(|unit| unit.problems.iter().cloned()).collect()
    }

    fn text(&self) -> String {
        if let Some(names) = &self.mutants {
            return names.iter().map(|name| format!("{name}\n")).collect();
        }
        let Some(report) = &self.report else { return "the change touches no unit that can be mutated\n".to_owned() };
        let details: String = self.units.iter().map(UnitSummary::details).collect();
        let header = ["unit", "caught", "missed", "equivalent", "timeouts", "unviable", "left", "score", ""];
        let table = console::table(header, self.units.iter().map(UnitSummary::row));
        let Counts { caught, missed, equivalent, timeouts, unviable, unreached, left } = self.counts;
        let unreached = if unreached > 0 { format!(", {unreached} not reached") } else { String::new() };
        let resumed = if self.resumed > 0 { format!(" ({} from earlier runs)", self.resumed) } else { String::new() };
        format!(
            "{details}{table}report: {}\n{caught} caught, {missed} missed, {equivalent} equivalent, {timeouts} timed out, \
             {unviable} unviable{resumed}{unreached}; {left} left untested\n",
            report.display()
        )
    }
}
