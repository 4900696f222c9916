//! The rules, and what a check can end in.

use ringlab_net::plugin::raw::Failure;

use crate::probe::Probe;
use crate::{coll_net, net};

/// A part of the contract that can be observed with host memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// The rule's name, such as `empty-message`.
    pub name: &'static str,
    /// The rule's clause in the written contract, such as `N23` for `ncclNet` or `C7` for `ncclCollNet`.
    pub clause: &'static str,
    /// What the rule demands.
    pub text: &'static str,
    /// The earlier rules that this rule's check depends on. If one of them fails, a failure of this rule becomes a
    /// skip.
    pub(crate) needs: &'static [&'static str],
    pub(crate) check: fn(&'static Probe) -> Step,
}

impl Rule {
    pub(crate) const fn new(
        (clause, name): (&'static str, &'static str),
        check: fn(&'static Probe) -> Step,
        needs: &'static [&'static str],
        text: &'static str,
    ) -> Self {
        Self { name, clause, text, needs, check }
    }

    pub(crate) fn is_coll_net(&self) -> bool {
        self.clause.starts_with('C')
    }
}

/// The first rule. Its check is the loading that every check starts with.
pub(crate) const LOADS: Rule =
    Rule::new(("N0", "loads"), |_| Ok(()), &[], "The library loads, and its initialisers return.");

/// Every rule, each after those that it needs.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [&LOADS].into_iter().chain(net::RULES).chain(coll_net::RULES)
}

/// A step of a check.
pub(crate) type Step<T = ()> = Result<T, Stop>;

/// Why a check ends early.
#[derive(Debug)]
pub(crate) enum Stop {
    /// A call failed, which some checks expect.
    Call(Failure),
    /// The plugin broke the rule, as the message describes.
    Violation(String),
    /// The rule does not apply, for this reason.
    Skip(String),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Call(failure)
    }
}

/// Fails the check with a message unless the condition holds.
macro_rules! demand {
    ($condition:expr, $($seen:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::rule::Stop::Violation(format!($($seen)+))),
        }
    };
}

/// Skips the check with a reason unless the condition holds.
macro_rules! only_if {
    ($condition:expr, $($reason:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::rule::Stop::Skip(format!($($reason)+))),
        }
    };
}

pub(crate) use {demand, only_if};
