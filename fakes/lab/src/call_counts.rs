//! How often one process has made each call.

use std::collections::BTreeMap;

use crate::Call;

/// The count for each call. Counting is the simulator's most frequent work, so each use moves its entry towards the
/// front, where the search finds it sooner.
#[derive(Default)]
pub(crate) struct CallCounts(Vec<Entry>);

struct Entry {
    digest: u64,
    name: &'static str,
    count: u64,
}

impl CallCounts {
    /// Counts a use of a call, and returns the number of that use, from 1.
    #[inline]
    pub(crate) fn add(&mut self, call: &Call) -> u64 {
        let (digest, name) = (call.digest(), call.name());
        let is_it = |entry: &Entry| entry.digest == digest && (std::ptr::eq(entry.name, name) || entry.name == name);
        let position = self.0.iter().position(is_it).unwrap_or_else(|| {
            self.0.push(Entry { digest, name, count: 0 });
            self.0.len() - 1
        });
        self.0.swap(position, position / 2);
        let entry = &mut self.0[position / 2];
        entry.count += 1;
        entry.count
    }

    pub(crate) fn by_name(&self) -> BTreeMap<&'static str, u64> {
        self.0.iter().map(|entry| (entry.name, entry.count)).collect()
    }
}
