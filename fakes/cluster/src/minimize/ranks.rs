//! Scenarios with fewer ranks. Each rank of the smaller cluster takes the part of one rank of the larger.

use std::collections::BTreeSet;
use std::sync::Arc;

use ringlab_fake_machine::Fault;

use crate::{Action, Peer, Ranks, Scenario, Step, Transfer};

/// Up to this many ranks, each one is also left out by itself.
const ONE_BY_ONE_MAX: usize = 8;

pub(super) fn with_fewer(scenario: &Scenario) -> Vec<Scenario> {
    let (ranks, named) = (scenario.ranks(), named_ranks(scenario));
    let sizes =
        BTreeSet::from([1, 2, 3, 4, named.len() + 1, ranks / 2, ranks - scenario.machine.gpu_count(), ranks - 1]);
    let mut choices: Vec<BTreeSet<usize>> = Vec::new();
    for size in sizes.into_iter().filter(|size| (1..ranks).contains(size)) {
        let others = (0..ranks).filter(|rank| !named.contains(rank));
        choices.extend([
            named.iter().copied().chain(others).take(size).collect(),
            (0..size).collect(),
            (ranks - size..ranks).collect(),
        ]);
    }
    choices.extend(
        (0..ranks)
            .filter(|_| (2..=ONE_BY_ONE_MAX).contains(&ranks))
            .map(|gone| (0..ranks).filter(|&rank| rank != gone).collect()),
    );
    let mut seen = BTreeSet::new();
    let choices = choices.into_iter().filter(|kept| seen.insert(kept.clone())).map(Vec::from_iter);
    let on_each_layout = |kept: Vec<usize>| {
        let gpus = BTreeSet::from([kept.len(), kept.len() / 2, scenario.machine.gpu_count(), 1]);
        let fits = |gpus: &usize| (1..=scenario.machine.gpu_count()).contains(gpus) && kept.len().is_multiple_of(*gpus);
        Vec::from_iter(gpus.into_iter().rev().filter(fits).filter_map(|gpus| keeping(scenario, &kept, gpus)))
    };
    choices.flat_map(on_each_layout).collect()
}

/// The ranks that a fault or a step singles out.
fn named_ranks(scenario: &Scenario) -> BTreeSet<usize> {
    fn add(steps: &[Step], ranks: usize, named: &mut BTreeSet<usize>) {
        for step in steps.iter().filter(|step| step.comm.is_none()) {
            let (takers, others): (Vec<_>, Vec<_>) = (0..ranks).partition(|&rank| step.is_for(rank, rank));
            let few = if takers.len() <= others.len() { &takers } else { &others };
            named.extend(few.first().into_iter().chain(few.last()));
            match &step.action {
                Action::Transfer(it) if it.kind.has_peer() && takers.len() == 1 => {
                    _ = named.insert(it.peer.seen_from(takers[0], ranks))
                }
                Action::Group(steps) => add(steps, ranks, named),
                _ => {}
            }
        }
    }
    let mut named = scenario.faults.iter().chain(&scenario.optional_faults).filter_map(|fault| fault.rank).collect();
    [&scenario.before_init, &scenario.steps].into_iter().for_each(|steps| add(steps, scenario.ranks(), &mut named));
    named
}

/// The scenario of only these ranks, on nodes of `gpus`. There is none if a fault's rank would be lost.
fn keeping(scenario: &Scenario, kept: &[usize], gpus: usize) -> Option<Scenario> {
    let moved = |fault: &Fault| match fault.rank {
        Some(rank) => Some(fault.on_rank(kept.binary_search(&rank).ok()?)),
        None => Some(*fault),
    };
    Some(Scenario {
        machine: Arc::new(scenario.machine.with_gpus(gpus)),
        nodes: kept.len() / gpus,
        faults: scenario.faults.iter().map(moved).collect::<Option<_>>()?,
        optional_faults: scenario.optional_faults.iter().map(moved).collect::<Option<_>>()?,
        before_init: renumbered(&scenario.before_init, kept, scenario.ranks()),
        steps: renumbered(&scenario.steps, kept, scenario.ranks()),
        ..scenario.clone()
    })
}

/// Steps of the communicator of all ranks, for those that are kept. Other communicators keep their own numbers.
fn renumbered(steps: &[Step], kept: &[usize], ranks: usize) -> Vec<Step> {
    let those = |is_in: &dyn Fn(usize) -> bool| match Vec::from_iter((0..kept.len()).filter(|&new| is_in(kept[new]))) {
        all if all.len() == kept.len() => Some(Ranks::default()),
        some => (!some.is_empty()).then(|| some.into_iter().collect()),
    };
    let renumber = |old: &Step| {
        let mut step = old.clone();
        if let Some((job_ranks, period)) = &old.job_ranks {
            step.job_ranks = Some((those(&|rank| job_ranks.contains(rank % period))?, kept.len()));
        }
        if old.comm.is_some() {
            return Some(step);
        }
        step.ranks = those(&|rank| old.ranks.contains(rank))?;
        let mut takers = (0..ranks).filter(|&rank| old.is_for(rank, rank));
        let only_taker = takers.next().filter(|_| takers.next().is_none());
        match &mut step.action {
            Action::Transfer(Transfer { peer, .. }) if matches!(peer, Peer::Rank(_)) || only_taker.is_some() => {
                let meant = peer.seen_from(only_taker.unwrap_or(0), ranks);
                *peer = Peer::Rank(kept.partition_point(|&rank| rank < meant).min(kept.len() - 1));
            }
            Action::Group(steps) => *steps = renumbered(steps, kept, ranks),
            _ => {}
        }
        Some(step)
    };
    steps.iter().filter_map(renumber).collect()
}
