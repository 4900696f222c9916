//! Generates what goes wrong: ranks that end, disagree or starve, links that are cut, and calls that fail.

use std::collections::BTreeSet;
use std::time::Duration;

use ringlab_fake_machine::{Call, Effect, Fault, Uses};
use ringlab_input::Invalid;
use ringlab_reduce::DataType;
use ringlab_schedule::Collective;

use super::Generator;
use super::focus::{Focus, ROOTED};
use crate::{
    Action, Ending, Kind, Op, Peer, Ranks, Report, Scenario, Shrink, Simulation, Step, Transfer, calls, parse_fault,
};

/// Longer than any time-out that a seed sets.
const LASTING_CUT: Duration = Duration::from_secs(3600);

/// The calls that move bytes over a socket that stands.
const SOCKET_CALLS: [&str; 3] = ["recv", "send", "sendmsg"];

#[derive(Clone, Copy)]
enum Harm {
    None,
    Ending,
    Recovery,
    Mismatch,
    Cut,
    Faults,
}

impl Generator {
    /// Adds any of the harmless disturbances, and in most runs one kind of harm.
    pub(super) fn disturb(&mut self, scenario: &mut Scenario, seed: u64) -> Result<(), Invalid> {
        let ranks = scenario.ranks();
        if self.one_in(4) {
            scenario.before_init.push(Step::new(Action::Idle(self.time())).on(self.random.usize(..ranks)));
        }
        if self.one_in(6) {
            let clog = Step::new(Action::Cut(self.time())).on(self.random.usize(..ranks));
            self.aim(scenario, clog);
        }
        if self.one_in(6) {
            let starvation = format!("poll@{}=delay:{}us", self.random.usize(..ranks), self.spread(10..=500));
            scenario.optional_faults.push(parse_fault(&starvation)?);
        }
        let harms = [Harm::None, Harm::Ending, Harm::Recovery, Harm::Mismatch, Harm::Cut, Harm::Faults];
        let shares = match self.focus {
            Focus::Mixed => [5, 3, 1, 1, 1, 5],
            Focus::Sockets => [0, 0, 0, 0, 0, 1],
            Focus::Membership => [0, 4, 1, 4, 1, 6],
            Focus::SharedStream => [20, 3, 1, 1, 1, 5],
        };
        match self.pick_by_share(&Vec::from_iter(harms.into_iter().zip(shares))) {
            Harm::Ending if ranks > 1 => self.ending(scenario),
            Harm::Recovery if ranks > 1 => self.recovery(scenario),
            Harm::Mismatch if ranks > 1 => self.mismatch(scenario),
            Harm::Cut if scenario.nodes > 1 => {
                let cut = Step::new(Action::Cut(LASTING_CUT)).on(self.random.usize(..ranks));
                self.aim(scenario, cut);
            }
            Harm::Faults => self.faults(scenario, seed)?,
            _ => {}
        }
        Ok(())
    }

    /// Puts a step anywhere, and most often just before one that makes a communicator or a window, or before the teardown.
    fn aim(&mut self, scenario: &mut Scenario, step: Step) {
        let phases: Vec<_> =
            (0..=scenario.steps.len()).filter(|&at| scenario.steps.get(at).is_none_or(is_phase)).collect();
        match self.random.u8(..6) {
            0 if self.focus == Focus::Membership => scenario.steps.insert(0, step),
            0 => scenario.before_init.push(step),
            1 | 2 => self.insert(scenario, [step]),
            _ => scenario.steps.insert(self.pick(&phases), step),
        }
    }

    fn ending(&mut self, scenario: &mut Scenario) {
        let ending = self.pick(&[Ending::Abort, Ending::Crash, Ending::Hang]);
        let after =
            (self.one_in(3) == (self.focus == Focus::Membership)).then(|| Duration::from_micros(self.spread(1..=2000)));
        let rank = self.random.usize(..scenario.ranks());
        self.aim(scenario, Step::new(Action::End(ending, after)).on(rank));
        // This step ends the rank if the other steps finish before the delayed ending is due.
        scenario.steps.extend(after.map(|_| Step::new(Action::End(ending, None)).on(rank)));
    }

    /// Adds steps in which one rank ends, and the others shrink the communicator and continue.
    fn recovery(&mut self, scenario: &mut Scenario) {
        let (ranks, ending) = (scenario.ranks(), self.pick(&[Ending::Abort, Ending::Crash, Ending::Hang]));
        let (lost, barrier) = (self.random.usize(..ranks), Step::new(Transfer::new(Kind::Barrier)));
        let shrink = Step::new(Shrink::new(self.steps(1, ranks - 1)).recovering()).on(Ranks::except(lost));
        let end = Step::new(Action::End(ending, None)).on(lost);
        scenario.steps.extend([Step::new(Action::Wait), barrier.clone(), end, barrier, shrink]);
    }

    fn mismatch(&mut self, scenario: &mut Scenario) {
        let choices = if self.focus == Focus::Membership { &ROOTED[..] } else { &Collective::ALL };
        let (ranks, collective) = (scenario.ranks(), self.collective.unwrap_or(self.pick(choices)));
        let root = if collective.has_root() { self.random.usize(..ranks) } else { 0 };
        let usual = self.data(Kind::Collective(collective));
        let usual = if collective.has_root() { usual.peer(Peer::Rank(root)) } else { usual };
        let (usual, count) = (usual.count(usual.count_on(ranks)), usual.count_on(ranks));
        let other = match self.random.u8(..6) {
            0 => Transfer { kind: Kind::Collective(self.pick(&Collective::ALL)), ..usual }.bytes(usual.bytes_on(ranks)),
            1 => usual.of(self.pick(&DataType::ALL)),
            2 if collective.reduces() => usual.op(self.pick(&Op::ALL)),
            2 | 3 if collective.has_root() => usual.peer(Peer::Rank((root + self.random.usize(1..ranks)) % ranks)),
            4 => usual.count(count + 1),
            _ => usual.bytes(self.spread(0..=self.bytes_max)),
        };
        let odd = self.random.usize(..ranks);
        let steps = [Step::new(other).on(odd), Step::new(usual).on(Ranks::except(odd))];
        let Some(change) = scenario.steps.iter().position(is_phase).filter(|_| self.focus == Focus::Membership) else {
            return self.insert(scenario, steps);
        };
        scenario.steps.splice(change..change, steps);
    }

    /// Plans up to three faults, from a dry run that shows when a rank makes which seam call.
    fn faults(&mut self, scenario: &mut Scenario, seed: u64) -> Result<(), Invalid> {
        let rank = self.random.usize(..scenario.ranks());
        let dry_run = Simulation::new(scenario, seed).logging(rank).run()?;
        // If the dry run fails, no fault is added, so that its failure is the one reported.
        let count = if dry_run.outcome.is_ok() { self.pick(&[1, 1, 1, 1, 1, 2, 2, 3]) } else { 0 };
        // At least one rank must survive to be checked.
        let mut spare_ranks = 1..scenario.ranks();
        for index in 0..count {
            let other = self.random.usize(..scenario.ranks());
            let fault =
                match self.uses_in_a_phase(&dry_run, rank).filter(|_| index == 0 && self.focus != Focus::Sockets) {
                    Some(uses) => self.fault(&uses).on_rank(rank),
                    None => self.fault(&uses_between(&Counts::new(), &dry_run.calls[other])).on_rank(other),
                };
            if !matches!(fault.effect, Effect::Crash | Effect::Hang) || spare_ranks.next().is_some() {
                scenario.optional_faults.push(fault);
            }
        }
        Ok(())
    }

    /// The uses of seam calls in one of the logged rank's activities. Each kind of activity is as likely as any other.
    fn uses_in_a_phase(&mut self, dry_run: &Report, rank: usize) -> Option<Vec<CallUses>> {
        let log = &dry_run.activities;
        let kind = self.random.choice(BTreeSet::from_iter(log.iter().map(|(kind, _)| *kind)))?;
        let index = self.pick(&Vec::from_iter((0..log.len()).filter(|&index| log[index].0 == kind)));
        let end = log.get(index + 1).map_or(&dry_run.calls[rank], |(_, counts)| counts);
        Some(uses_between(&log[index].1, end)).filter(|uses| !uses.is_empty())
    }

    fn fault(&mut self, choices: &[CallUses]) -> Fault {
        let on_sockets: Vec<_> = choices.iter().filter(|(call, _)| SOCKET_CALLS.contains(&call.name())).collect();
        if self.focus == Focus::Sockets && !on_sockets.is_empty() {
            let each_use = on_sockets.iter().flat_map(|(call, uses)| uses.clone().map(|nth| (*call, nth)));
            let (call, nth) = self.pick(&Vec::from_iter(each_use));
            let uses = if self.one_in(6) { Uses::From(nth) } else { Uses::Only(nth) };
            return Fault::new(call, Effect::Error(None)).at(uses);
        }
        let (call, uses) = self.pick(choices);
        let nth = self.random.u64(uses);
        let transient = call.statuses().iter().find(|(name, _)| *name == "EINTR").map(|&(_, status)| status);
        let (uses, effect) = match self.random.u8(..9) {
            0 | 1 => (Uses::Only(nth), Effect::Crash),
            2 | 3 => (Uses::Only(nth), Effect::Hang),
            4 if self.focus != Focus::Membership => (Uses::Only(nth), Effect::Delay(self.time())),
            4 | 5 => (Uses::From(nth), Effect::Error(None)),
            6 => (Uses::Only(nth), Effect::Error(transient)),
            _ => (Uses::Only(nth), Effect::Error(None)),
        };
        Fault::new(call, effect).at(uses)
    }
}

/// Whether a step is other than an ordinary call, such as one that makes a communicator.
fn is_phase(step: &Step) -> bool {
    !matches!(step.action, Action::Transfer(_) | Action::Group(_) | Action::Wait | Action::Idle(_))
}

type Counts = std::collections::BTreeMap<&'static str, u64>;
/// A seam call, and the numbers of some of its uses.
type CallUses = (Call, std::ops::RangeInclusive<u64>);

fn uses_between(before: &Counts, after: &Counts) -> Vec<CallUses> {
    let uses = |call: &Call| Some((*call, before.get(call.name()).unwrap_or(&0) + 1..=*after.get(call.name())?));
    calls().iter().filter_map(uses).filter(|(_, uses)| !uses.is_empty()).collect()
}
