//! The book of every handle, descriptor, mapping and registration that a fake has given out.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::Outside;

/// The ledger's name for something that a fake gave out. A name is never used twice.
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

/// Something that has been given out and not taken back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Who holds it.
    pub rank: usize,
    /// Such as `socket` or `mapping`.
    pub kind: &'static str,
    /// The call that gave it out, and which use of that call it was.
    pub origin: Option<(&'static str, u64)>,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} never released a {}", self.rank, self.kind)?;
        self.origin.map_or(Ok(()), |(call, nth)| write!(f, " (from {call}#{nth})"))
    }
}

/// A breach of a seam's contract by its caller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misuse {
    /// Who did it.
    pub rank: usize,
    /// What was done.
    pub message: String,
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}: {}", self.rank, self.message)
    }
}

pub(crate) struct Ledger {
    outside: Option<Arc<dyn Outside>>,
    serial_last: u64,
    pub(crate) held: BTreeMap<Resource, Entry>,
    pub(crate) misuses: Vec<Misuse>,
}

impl Ledger {
    pub(crate) fn new(outside: Option<Arc<dyn Outside>>) -> Self {
        Self { outside, serial_last: 0, held: BTreeMap::new(), misuses: Vec::new() }
    }

    pub(crate) fn acquire(&mut self, entry: Entry) -> Resource {
        self.serial_last += 1;
        let resource = Resource { serial: self.serial_last, kind: entry.kind };
        if let Some(outside) = &self.outside {
            outside.acquired(resource, entry.kind);
        }
        self.held.insert(resource, entry);
        resource
    }

    pub(crate) fn release(&mut self, rank: usize, resource: Resource) {
        if self.held.remove(&resource).is_none() {
            self.misuse(rank, format!("released a {} twice", resource.kind));
        } else if let Some(outside) = &self.outside {
            outside.released(resource);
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
        match &self.outside {
            Some(outside) => outside.misuse(&message),
            None => self.misuses.push(Misuse { rank, message }),
        }
    }
}
