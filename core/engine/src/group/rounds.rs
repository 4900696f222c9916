//! Ordering one group's calls on different communicators, where they use each other's buffers.

use std::collections::BTreeMap;

use ringlab_base::{Error, ErrorKind, Result};

use crate::launch::Launcher;
use crate::operation::stages::depends;
use crate::operation::{Kind, Operation};

/// What the matching calls of all ranks have in common: their communicator, how many collectives come before them
/// there, and whether they are transfers.
type Key = (u64, usize, bool);

/// The round of each of a group's calls, which are given in the program's order. Each round must have ended, or be on
/// the stream, before the next starts. Where one thread drives several ranks, their matching calls share a round.
pub(super) fn rounds(calls: &[(Option<&Launcher>, &Operation<'_>)]) -> Result<Vec<usize>> {
    let mut collectives = BTreeMap::<_, usize>::new();
    let mut describe = |&(launcher, operation): &(Option<&Launcher>, &Operation<'_>)| {
        let (number, rank) = (launcher?.number(), launcher?.rank);
        let op = operation.op(rank, launcher?.ranks).ok()?;
        let (before, is_transfer) = (collectives.entry((number, rank)).or_default(), op.kind == Kind::Transfer);
        let key: Key = (number, *before, is_transfer);
        *before += usize::from(!is_transfer);
        Some((key, op))
    };
    let calls: Vec<_> = calls.iter().map(&mut describe).collect();
    let known: Vec<_> = calls.iter().flatten().collect();
    if known.iter().all(|(key, _)| key.0 == known[0].0.0) {
        return Ok(vec![0; calls.len()]);
    }
    let mut waits = Vec::new();
    for (index, (later, op)) in known.iter().enumerate() {
        let awaited = known[..index].iter().filter(|(earlier, other)| earlier.0 != later.0 && depends(op, other));
        waits.extend(awaited.map(|(earlier, _)| (*later, *earlier)));
    }
    let (mut rounds, mut last) = (BTreeMap::<Key, usize>::new(), 0);
    for (key, _) in &known {
        if !rounds.contains_key(key) {
            last +=
                usize::from(waits.iter().any(|(later, earlier)| later == key && rounds.get(earlier) == Some(&last)));
            rounds.insert(*key, last);
        }
    }
    if waits.iter().any(|(later, earlier)| rounds[later] <= rounds[earlier]) {
        let cause = "calls on different communicators use each other's buffers in a way that one group cannot \
                         order; end the group between them";
        return Err(Error::new(ErrorKind::InvalidUsage, cause));
    }
    Ok(calls.iter().map(|call| call.map_or(last, |(key, _)| rounds[&key])).collect())
}
