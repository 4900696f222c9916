//! Pins: tests that hold a wrong result in place until it is fixed.

use std::fmt::Debug;

use crate::Note;

/// A bug that is ticketed and not fixed yet, for a test named `known_bug_...`.
#[derive(Clone, Copy, Debug)]
pub struct KnownBug<'a, T> {
    /// Where the bug is tracked.
    pub ticket: &'a str,
    /// The wrong result that the code gives today.
    pub today: T,
    /// The result that the code ought to give.
    pub right: T,
}

impl<T: PartialEq + Debug> KnownBug<'_, T> {
    /// Counts the test as a known bug if `actual` is today's wrong result.
    ///
    /// # Panics
    /// On any other result; if it is the right one, the message says to promote the pin. Also if the pin has no ticket,
    /// its two results are the same, or the test is not named `known_bug_...`.
    #[track_caller]
    pub fn pin(self, actual: T) {
        let Self { ticket, today, right } = self;
        assert!(!ticket.trim().is_empty(), "a pin needs a ticket");
        assert!(today != right, "{ticket} pins nothing: today's result and the right one are both {right:?}");
        // The harness names each test's thread after the test.
        if let Some(test) = std::thread::current().name().filter(|&name| name != "main") {
            assert!(is_pin_name(test), "`{test}` pins {ticket}, so its name must start with `known_bug_`");
        }
        assert!(
            actual != right,
            "{ticket} is fixed: the result is now {right:?}. Promote this pin: drop `known_bug_` from the test's name \
             and assert the right result."
        );
        assert!(
            actual == today,
            "{ticket} has changed: got {actual:?}, but today's result is {today:?} and the right one {right:?}"
        );
        Note::KnownBug(format!("{ticket}: gives {today:?}, should give {right:?}")).leave();
    }
}

/// Whether a Rust test's full name (`a::b` or `a.b`) marks it as a pin. Cases under a pin's name are pins too.
pub fn is_pin_name(test: &str) -> bool {
    test.split([':', '.']).any(|part| part.starts_with("known_bug_"))
}
