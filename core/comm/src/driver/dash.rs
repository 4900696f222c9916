//! The start of a call on host buffers, which is all of it if its messages are small and its peers prompt.
//!
//! It makes the same passes as [`Member::run`], with no future and no clock, and hands over to that as soon as the call
//! has to rest or to look at the control plane.

use ringlab_base::Result;
use ringlab_base::backoff::Backoff;

use super::wait::{block_on, carry_on};
use crate::member::{BUSY_PASSES_MAX, Member};
use crate::operation::{Operation, name_of};

/// Runs a group to its end.
#[inline]
pub(super) fn run(member: &mut Member, operations: &[Operation<'_>]) -> Result<()> {
    if member.needs_only_passes() {
        dash(member, operations).map_err(|error| member.report(name_of(operations), error))
    } else {
        out_of_line(|| block_on(member.run(operations)))
    }
}

#[inline]
fn dash(member: &mut Member, operations: &[Operation<'_>]) -> Result<()> {
    member.begin(operations)?;
    let (mut backoff, mut busy_passes) = (Backoff::default(), 0..BUSY_PASSES_MAX);
    let trouble = loop {
        let goes_on = match member.pass(operations) {
            Err(trouble) => break Some(trouble),
            Ok(_) if member.end_if_done() => {
                backoff.end();
                return Ok(());
            }
            Ok(true) => {
                backoff.end();
                busy_passes.next().is_some() && !member.abort.is_raised()
            }
            Ok(false) => backoff.spin(),
        };
        if !goes_on {
            break None;
        }
    };
    out_of_line(|| carry_on(backoff, member.drive(operations, trouble)))
}

/// Futures are large, and would slow down every call of a function that merely had room for one.
#[inline(never)]
fn out_of_line<T>(body: impl FnOnce() -> T) -> T {
    body()
}
