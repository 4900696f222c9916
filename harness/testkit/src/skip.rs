//! Skipping a test, with a reason.

use std::fmt;

use crate::Note;

/// Lists the kinds of prerequisite that must be there: `tools`, `hardware`, or both with a comma.
const REQUIRE: &str = "RINGLAB_REQUIRE";

/// A prerequisite that this machine lacks.
///
/// Where `RINGLAB_REQUIRE` names its kind (`tools`, `hardware`, or both with a comma), the test fails instead of
/// skipping. CI sets `tools`, so a broken installation cannot turn its tests off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    kind: &'static str,
    reason: String,
}

impl Missing {
    const KINDS: [&str; 2] = ["tools", "hardware"];

    /// Software that anybody can install, with the command that does it.
    pub fn tool(what: impl fmt::Display, install: &str) -> Self {
        Self { kind: Self::KINDS[0], reason: format!("{what} is missing; install it with `{install}`") }
    }

    /// Something that only some machines have: a GPU, its driver, a privilege.
    pub fn hardware(reason: impl fmt::Display) -> Self {
        Self { kind: Self::KINDS[1], reason: reason.to_string() }
    }

    /// Counts the running test as skipped and gives the value that it should return at once.
    ///
    /// # Panics
    /// If there is no reason, or `RINGLAB_REQUIRE` refuses the skip.
    #[track_caller]
    pub fn skip<R: Skipped>(self) -> R {
        assert!(!self.reason.trim().is_empty(), "a skip needs a reason");
        let required = std::env::var(REQUIRE).unwrap_or_default().to_lowercase();
        for kind in required.split(',').map(str::trim).filter(|kind| !kind.is_empty()) {
            assert!(Self::KINDS.contains(&kind), "{REQUIRE} holds `{kind}`; it takes `tools` and `hardware`");
            assert!(kind != self.kind, "{REQUIRE}={required} refuses this skip: {self}");
        }
        Note::Skipped(self.reason).leave();
        R::skipped()
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Missing {}

/// What a test function can return when it skips.
pub trait Skipped {
    /// The value that does not fail the test.
    fn skipped() -> Self;
}

impl Skipped for () {
    fn skipped() {}
}

impl<E> Skipped for Result<(), E> {
    fn skipped() -> Self {
        Ok(())
    }
}

/// Unwraps a `Result<T, Missing>`, or skips the test by returning from it. Use it in the test function itself.
#[macro_export]
macro_rules! require {
    ($prerequisite:expr $(,)?) => {
        match $prerequisite {
            ::std::result::Result::Ok(found) => found,
            ::std::result::Result::Err(missing) => return $crate::Missing::skip(missing),
        }
    };
}

/// Skips the test, by returning from it, for want of [hardware](Missing::hardware). The reason is as for `format!`.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {
        return $crate::Missing::hardware(::std::format!($($reason)+)).skip()
    };
}
