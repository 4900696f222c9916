//! Scenarios with fewer or simpler steps.

use super::changed;
use crate::{Action, Amount, Ranks, Scenario, Step, Transfer};

/// The size that all steps are first tried with.
const LITTLE_BYTES: u64 = 64;

/// Gives lists that are smaller than one list of steps.
type Edit<'a> = &'a dyn Fn(&[Step]) -> Vec<Vec<Step>>;

pub(super) fn count(steps: &[Step]) -> usize {
    steps.iter().map(|step| 1 + step.nested().map_or(0, count)).sum()
}

/// Applies an edit to each list of steps, the outer ones first.
fn edited(scenario: &Scenario, edit: Edit<'_>) -> Vec<Scenario> {
    fn variants(steps: &[Step], edit: Edit<'_>) -> Vec<Vec<Step>> {
        let mut all = edit(steps);
        for (index, nested) in steps.iter().enumerate().filter_map(|(index, step)| Some((index, step.nested()?))) {
            all.extend(variants(nested, edit).into_iter().map(|variant| {
                let mut steps = steps.to_vec();
                *steps[index].nested_mut().expect("the step has a list") = variant;
                steps
            }));
        }
        all
    }
    let main = variants(&scenario.steps, edit).into_iter().map(|steps| changed(scenario, |it| it.steps = steps));
    let early = variants(&scenario.before_init, edit).into_iter();
    main.chain(early.map(|steps| changed(scenario, |it| it.before_init = steps))).collect()
}

/// Lists in which one step has been replaced by what `replacements` gives for it.
fn replacing(steps: &[Step], replacements: impl Fn(&Step) -> Vec<Vec<Step>>) -> Vec<Vec<Step>> {
    let at = |index: usize| {
        replacements(&steps[index]).into_iter().map(move |new| [&steps[..index], &new, &steps[index + 1..]].concat())
    };
    (0..steps.len()).flat_map(at).collect()
}

/// Leaves out all of a list, then each half, each quarter, and so on. Later steps go first, which leaves the earlier run alone.
pub(super) fn with_fewer(scenario: &Scenario) -> Vec<Scenario> {
    /// A long list is first cut in large parts only, as every variant is a copy.
    const PARTS_MAX: usize = 64;
    edited(scenario, &|steps| {
        let lengths = std::iter::successors(Some(steps.len()), |&length| (length > 1).then(|| length.div_ceil(2)));
        let without = |length: usize| {
            let starts = (0..steps.len()).step_by(length).rev();
            starts.map(move |start| [&steps[..start], &steps[(start + length).min(steps.len())..]].concat())
        };
        lengths.filter(|&length| length > 0 && steps.len() / length <= PARTS_MAX).flat_map(without).collect()
    })
}

/// Puts a step's own steps in its place, or takes away one of its options.
pub(super) fn simplified(scenario: &Scenario) -> Vec<Scenario> {
    let simpler = |step: &Step| {
        let mut options = vec![
            step.clone().times(1),
            step.clone().times(step.repeat.div_ceil(2)),
            Step { comm: None, ..step.clone() },
            Step { blocking: true, ..step.clone() },
            Step { job_ranks: None, ..step.clone() }.on(Ranks::default()),
        ];
        if let Action::Transfer(own) = step.action {
            let plain = Transfer::new(own.kind);
            let transfers = [
                Transfer { amount: own.amount, peer: own.peer, ..plain },
                Transfer { datatype: plain.datatype, op: plain.op, inexact: false, ..own },
                Transfer { in_place: false, ..own },
                Transfer { stream: 0, ..own },
                Transfer { receive_input: false, send_output: false, via_world: false, ..own },
            ];
            options.extend(transfers.map(|transfer| Step { action: transfer.into(), ..step.clone() }));
        }
        let options = options.into_iter().filter(|option| option != step).map(|option| vec![option]);
        step.nested().map(<[Step]>::to_vec).into_iter().chain(options).collect()
    };
    edited(scenario, &|steps| replacing(steps, simpler))
}

/// The same step with a smaller amount of data, if `smaller` gives one.
fn resized(step: &Step, smaller: impl Fn(u64) -> u64) -> Step {
    let mut step = step.clone();
    if let Action::Transfer(Transfer { amount: Amount::Count(amount) | Amount::Bytes(amount), .. }) = &mut step.action {
        *amount = smaller(*amount).min(*amount);
    }
    step
}

/// Makes all steps small at once, which makes every later run quick.
pub(super) fn with_little_data(scenario: &Scenario) -> Vec<Scenario> {
    fn little(steps: &[Step]) -> Vec<Step> {
        let one = |step| {
            let mut step = resized(step, |_| LITTLE_BYTES);
            step.nested_mut().into_iter().for_each(|nested| *nested = little(nested));
            step
        };
        steps.iter().map(one).collect()
    }
    let steps = little(&scenario.steps);
    (steps != scenario.steps).then(|| changed(scenario, |it| it.steps = steps)).into_iter().collect()
}

pub(super) fn with_less_data(scenario: &Scenario) -> Vec<Scenario> {
    let smaller = |step: &Step| {
        let options = [16, 2].map(|divisor| resized(step, |amount| (amount / divisor).max(LITTLE_BYTES)));
        options.into_iter().filter(|option| option != step).map(|option| vec![option]).collect()
    };
    edited(scenario, &|steps| replacing(steps, smaller))
}
