//! Teams, by the numbers under which a program knows them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ringlab_base::Result;

use crate::{Team, invalid};

/// The handle of the team of all ranks.
pub const TEAM_WORLD: i64 = 0;
/// The handle that a rank has for a team which it is not in.
pub const TEAM_INVALID: i64 = -1;

pub(super) struct Teams {
    /// Each team, and how often it has been split.
    live: BTreeMap<i64, (Team, u64)>,
    last_handle: i64,
    teams_max: usize,
}

impl Teams {
    pub(super) fn new(ranks: usize, teams_max: usize) -> Self {
        let world = Team { key: 0, members: (0..ranks).collect() };
        Self { live: [(TEAM_WORLD, (world, 0))].into(), last_handle: TEAM_WORLD, teams_max }
    }

    /// A team, or none for [`TEAM_INVALID`].
    pub(super) fn get(&self, handle: i64) -> Result<Option<&Team>> {
        match self.live.get(&handle) {
            None if handle != TEAM_INVALID => Err(invalid(format_args!("{handle} is no team, or has been destroyed"))),
            found => Ok(found.map(|(team, _)| team)),
        }
    }

    /// Makes the team of `size` members of a parent, from `start` on and `stride` apart. Gives its handle on `rank`, or
    /// nothing if there can be no such team.
    pub(super) fn split(&mut self, rank: usize, parent: i64, [start, stride, size]: [i64; 3]) -> Option<i64> {
        let is_full = self.live.len() > self.teams_max;
        let (parent, splits) = self.live.get_mut(&parent)?;
        *splits += 1;
        let is_sound = size == 1 || (size > 1 && stride != 0);
        let member = |index: i64| {
            let position = index.checked_mul(stride)?.checked_add(start)?;
            parent.members.get(usize::try_from(position).ok()?).copied()
        };
        let members: std::sync::Arc<[usize]> = (0..size).map(member).collect::<Option<_>>().filter(|_| is_sound)?;
        if !members.contains(&rank) {
            return Some(TEAM_INVALID);
        }
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one((parent.key, *splits, &members));
        (!is_full).then(|| {
            self.last_handle += 1;
            self.live.insert(self.last_handle, (Team { key, members }, 0));
            self.last_handle
        })
    }

    pub(super) fn destroy(&mut self, handle: i64) -> Result<()> {
        if self.get(handle)?.is_some() && handle != TEAM_WORLD {
            self.live.remove(&handle);
        }
        Ok(())
    }
}
