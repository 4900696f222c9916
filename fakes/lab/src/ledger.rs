//! The list of every handle, descriptor, mapping and registration that a fake has given out.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use crate::Journal;

/// The ledger's id for a resource that a fake gave out. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    serial: u64,
    kind: &'static str,
}

impl Resource {
    /// A number from 1 that no other resource of the lab has, fit to serve as a handle.
    pub fn serial(self) -> u64 {
        self.serial
    }
}

/// A resource that has been given out and not released.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The rank that holds the resource.
    pub rank: usize,
    /// The kind of resource, such as `socket` or `mapping`.
    pub kind: &'static str,
    /// The call that gave out the resource, and the number of that use of the call.
    pub origin: Option<(&'static str, u64)>,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe_leak(f, self.rank, self.kind, self.origin)
    }
}

/// Resources of one kind, from one call, that a rank never released.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Leak {
    /// The rank that held the resources.
    pub rank: usize,
    /// The kind of resource, such as `device allocation`.
    pub kind: String,
    /// The call that gave out the resources.
    pub call: &'static str,
    /// The number of the use of `call` that gave out the first resource.
    pub first_use: u64,
    /// How many resources leaked.
    pub count: usize,
}

impl Leak {
    /// Groups what was never released. Each item has the rank, the kind, the call and the use of that call.
    pub fn group(held: impl IntoIterator<Item = (usize, String, &'static str, u64)>) -> Vec<Self> {
        let mut leaks = BTreeMap::new();
        for (rank, kind, call, nth) in held {
            let leak =
                leaks.entry((rank, call, kind.clone())).or_insert(Self { rank, kind, call, first_use: nth, count: 0 });
            (leak.first_use, leak.count) = (nth.min(leak.first_use), leak.count + 1);
        }
        leaks.into_values().collect()
    }
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe_leak(f, self.rank, &self.kind, Some((self.call, self.first_use)))?;
        if self.count > 1 { write!(f, ", nor {} more like it", self.count - 1) } else { Ok(()) }
    }
}

fn describe_leak(f: &mut fmt::Formatter<'_>, rank: usize, kind: &str, origin: Option<(&str, u64)>) -> fmt::Result {
    write!(f, "rank {rank} never released a {kind}")?;
    origin.map_or(Ok(()), |(call, nth)| write!(f, " (from {call}#{nth})"))
}

/// A breach of a seam's contract by its caller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Misuse {
    /// The rank that broke the contract.
    pub rank: usize,
    /// A description of the breach.
    pub message: String,
}

impl Misuse {
    /// Describes a breach by `rank`.
    pub fn new(rank: usize, message: String) -> Self {
        Self { rank, message }
    }
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}: {}", self.rank, self.message)
    }
}

pub(crate) struct Ledger {
    journal: Option<Arc<dyn Journal>>,
    serial_last: u64,
    pub(crate) held: BTreeMap<Resource, Entry>,
    pub(crate) misuses: Vec<Misuse>,
}

impl Ledger {
    pub(crate) fn new(journal: Option<Arc<dyn Journal>>) -> Self {
        Self { journal, serial_last: 0, held: BTreeMap::new(), misuses: Vec::new() }
    }

    pub(crate) fn acquire(&mut self, entry: Entry) -> Resource {
        // A real process may keep a handle from one lab to the next, where it must not stand for something else.
        static SERIAL_LAST_IN_PROCESS: AtomicU64 = AtomicU64::new(0);
        self.serial_last =
            1 + if self.journal.is_some() { SERIAL_LAST_IN_PROCESS.fetch_add(1, Relaxed) } else { self.serial_last };
        let resource = Resource { serial: self.serial_last, kind: entry.kind };
        if let Some(journal) = &self.journal {
            journal.acquired(resource, &entry);
        }
        self.held.insert(resource, entry);
        resource
    }

    pub(crate) fn release(&mut self, rank: usize, resource: Resource) {
        if self.held.remove(&resource).is_none() {
            self.misuse(rank, format!("released a {} twice", resource.kind));
        } else if let Some(journal) = &self.journal {
            journal.released(resource);
        }
    }

    pub(crate) fn check(&mut self, rank: usize, resource: Resource) -> bool {
        let held = self.held.contains_key(&resource);
        if !held {
            self.misuse(rank, format!("used a {} after releasing it", resource.kind));
        }
        held
    }

    pub(crate) fn misuse(&mut self, rank: usize, message: String) {
        let misuse = Misuse { rank, message };
        match &self.journal {
            Some(journal) => journal.misuse(&misuse),
            None => self.misuses.push(misuse),
        }
    }
}
