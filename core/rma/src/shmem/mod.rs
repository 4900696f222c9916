//! rocSHMEM's host API, as lists of operations on one window: the symmetric heap.
//!
//! A call that breaks a rule which one rank can check is refused, and reported as a misuse.

mod heap;
mod teams;

use std::fmt::Display;
use std::sync::Arc;

use ringlab_base::{Error, Result};
use ringlab_gpu::DeviceAddress;

use self::heap::{Block, Heap};
use self::teams::Teams;
pub use self::teams::{TEAM_INVALID, TEAM_WORLD};
use crate::{Atomic, Comparison, Completion, Finding, Label, Monitor, Op, Target, Team, Update, WindowId, invalid};

/// The alignment of the heap, and so the largest that a block can have.
pub const HEAP_ALIGNMENT: usize = 2_097_152;

/// Where a rank's heap is.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    /// The rank.
    pub rank: usize,
    /// The number of ranks.
    pub ranks: usize,
    /// The rank's number in the job.
    pub job_rank: usize,
    /// The heap's window.
    pub window: WindowId,
    /// The start of this rank's part.
    pub base: DeviceAddress,
    /// The size of each rank's part.
    pub bytes: usize,
    /// The most teams that a rank may be in, beside the world.
    pub teams_max: usize,
}

/// One call. Addresses are this rank's own, and a `pe` is a rank of the world.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names are rocSHMEM's")]
pub enum Call {
    /// Gives the address, or 0 if there can be no such block.
    Allocate {
        bytes: usize,
        alignment: usize,
        is_zeroed: bool,
    },
    Free {
        address: u64,
    },
    Put {
        dest: u64,
        source: u64,
        bytes: usize,
        pe: i64,
        completion: Completion,
    },
    Get {
        dest: u64,
        source: u64,
        bytes: usize,
        pe: i64,
        completion: Completion,
    },
    PutSignal {
        dest: u64,
        source: u64,
        bytes: usize,
        signal: u64,
        update: Update,
        pe: i64,
    },
    SignalWait {
        signal: u64,
        comparison: Comparison,
        value: u64,
    },
    Atomic {
        dest: u64,
        atomic: Atomic,
        pe: i64,
    },
    Fence,
    Quiet,
    Barrier {
        team: i64,
    },
    Sync {
        team: i64,
    },
    AllToAll {
        team: i64,
        dest: u64,
        source: u64,
        bytes: usize,
    },
    /// The root's own `dest` is not written.
    Broadcast {
        team: i64,
        dest: u64,
        source: u64,
        bytes: usize,
        root: i64,
    },
    /// Gives the new team's handle, or [`SPLIT_FAILED`].
    Split {
        parent: i64,
        start: i64,
        stride: i64,
        size: i64,
    },
    DestroyTeam {
        team: i64,
    },
    /// Gives the number of members, or -1.
    TeamSize {
        team: i64,
    },
    /// Gives the number in `to` of a member of `from`, or -1.
    Translate {
        from: i64,
        pe: i64,
        to: i64,
    },
    Finalize,
}

/// What a split gives if there can be no such team.
pub const SPLIT_FAILED: i64 = -2;

/// What a call comes to.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The operations to run.
    pub ops: Vec<Op>,
    /// The call's result, unless that is what an atomic fetches.
    pub result: Option<i64>,
}

/// One rank's heap and teams.
pub struct Shmem {
    at: Placement,
    heap: Heap,
    teams: Teams,
    monitor: Arc<dyn Monitor>,
}

impl Shmem {
    /// An empty heap, and the team of all ranks.
    pub fn new(at: Placement, monitor: Arc<dyn Monitor>) -> Self {
        Self { at, heap: Heap::new(at.bytes), teams: Teams::new(at.ranks, at.teams_max), monitor }
    }

    /// Checks a call, does its local part, and gives the rest.
    pub fn plan(&mut self, call: Call, label: Label) -> Result<Plan> {
        self.try_plan(call, label).inspect_err(|error| {
            let (rank, place) = (self.at.job_rank, self.monitor.describe(label));
            self.monitor.report(Finding::Misuse, &[rank], &format!("rank {rank} {place}: {}", error.cause()));
        })
    }

    /// The place on a rank of an address that lies in the heap.
    pub fn target(&self, address: u64, pe: i64) -> Option<Target> {
        let rank = usize::try_from(pe).ok().filter(|&rank| rank < self.at.ranks)?;
        Some(Target { rank, window: self.at.window, offset: self.offset(address)? })
    }

    fn try_plan(&mut self, call: Call, label: Label) -> Result<Plan> {
        let (own, remote) = (self.at.rank as i64, Completion::Remote);
        let answer = |result| Ok(Plan { ops: Vec::new(), result: Some(result) });
        let ops = match call {
            Call::Allocate { bytes, alignment, is_zeroed } => {
                return Ok(self.allocate(bytes, alignment, is_zeroed, label));
            }
            Call::Free { address: 0 } => Vec::new(),
            Call::Free { address } => self.free(address, label)?,
            Call::Put { dest, source, bytes, pe, completion } => self.put(dest, source, bytes, pe, completion)?,
            Call::Get { bytes: 0, pe, .. } => self.rank(pe).map(|_| Vec::new())?,
            Call::Get { dest, source, bytes, pe, completion } => {
                let (from, to) =
                    (self.symmetric("the source", source, bytes, pe)?, self.local("the destination", dest, bytes)?);
                vec![Op::Get { to, from, bytes, completion }]
            }
            Call::PutSignal { dest, source, bytes, signal, update, pe } => {
                let atomic = Atomic { update, is_wide: true, fetches: false };
                let (mut ops, at) =
                    (self.put(dest, source, bytes, pe, remote)?, self.word("the signal", signal, atomic, pe)?);
                if signal.max(dest) < (signal + atomic.bytes() as u64).min(dest + bytes as u64) {
                    return Err(invalid("the signal lies within the destination"));
                }
                ops.push(Op::Atomic { at, atomic, completion: remote });
                ops
            }
            Call::SignalWait { signal, comparison, value } => {
                vec![Op::Wait {
                    at: self.word("the signal", signal, Atomic::LOAD, own)?,
                    comparison,
                    value,
                    sender: None,
                }]
            }
            Call::Atomic { dest, atomic, pe } => {
                vec![Op::Atomic { at: self.word("the word", dest, atomic, pe)?, atomic, completion: Completion::Local }]
            }
            Call::Fence => vec![Op::Fence],
            Call::Quiet => vec![Op::Quiet { is_barrier: false }],
            Call::Barrier { team } => {
                self.teams.get(team)?.map(|team| self.barrier(team, "a barrier")).unwrap_or_default()
            }
            Call::Sync { team } => self.teams.get(team)?.map(|team| sync(team, "a sync")).into_iter().collect(),
            Call::AllToAll { team, dest, source, bytes } => self.all_to_all(team, dest, source, bytes)?,
            Call::Broadcast { team, dest, source, bytes, root } => self.broadcast(team, dest, source, bytes, root)?,
            Call::Split { parent, start, stride, size } => {
                // Members may give different triplets, which rocSHMEM allows and OpenSHMEM does not.
                let ops = self.teams.get(parent)?.map(|team| sync(team, "a split")).into_iter().collect();
                let made = self.teams.split(self.at.rank, parent, [start, stride, size]);
                return Ok(Plan { ops, result: Some(made.unwrap_or(SPLIT_FAILED)) });
            }
            Call::DestroyTeam { team } => self.teams.destroy(team).map(|()| Vec::new())?,
            Call::TeamSize { team } => return answer(self.teams.get(team)?.map_or(-1, |it| it.members.len() as i64)),
            Call::Translate { from, pe, to } => {
                let (from, to) = (self.teams.get(from)?, self.teams.get(to)?);
                let position = || to?.members.iter().position(|&rank| Some(rank) == from.and_then(|it| member(it, pe)));
                return answer(position().map_or(-1, |position| position as i64));
            }
            Call::Finalize => self.barrier_all("finalize"),
        };
        Ok(Plan { ops, result: None })
    }

    fn allocate(&mut self, bytes: usize, alignment: usize, is_zeroed: bool, label: Label) -> Plan {
        if bytes == 0 {
            return Plan { ops: Vec::new(), result: Some(0) };
        }
        let is_sound = alignment.is_power_of_two() && (size_of::<usize>()..=HEAP_ALIGNMENT).contains(&alignment);
        let offset = is_sound.then(|| self.heap.allocate(bytes, alignment, label)).flatten();
        let at = offset.map(|offset| Target { rank: self.at.rank, window: self.at.window, offset });
        let mut ops: Vec<_> = at.filter(|_| is_zeroed).map(|at| Op::Zero { at, bytes }).into_iter().collect();
        let aligned = if alignment == size_of::<usize>() { String::new() } else { format!(" aligned to {alignment}") };
        ops.extend(self.barrier_all(format_args!("an allocation of {bytes} bytes{aligned}")));
        Plan { ops, result: Some(offset.map_or(0, |offset| (self.at.base + offset).0.cast_signed())) }
    }

    fn free(&mut self, address: u64, label: Label) -> Result<Vec<Op>> {
        let (start, block) = self.block("the address", address, 1)?;
        if Some(start) != self.offset(address) {
            return Err(invalid(format_args!("the address is not the start of {}", self.name(block))));
        }
        self.heap.free(start, label);
        Ok(self.barrier_all(format_args!("a free of the {} bytes at offset {start}", block.bytes)))
    }

    fn put(&self, dest: u64, source: u64, bytes: usize, pe: i64, completion: Completion) -> Result<Vec<Op>> {
        if bytes == 0 {
            return self.rank(pe).map(|_| Vec::new());
        }
        let (to, from) =
            (self.symmetric("the destination", dest, bytes, pe)?, self.local("the source", source, bytes)?);
        Ok(vec![Op::Put { to, from, bytes, completion }])
    }

    fn all_to_all(&self, team: i64, dest: u64, source: u64, bytes: usize) -> Result<Vec<Op>> {
        let (team, own) = self.collective_team(team)?;
        let call = self.collective(team, "an all-to-all", dest, source, bytes.saturating_mul(team.members.len()))?;
        let at = |base: u64, block: usize| base + (block * bytes) as u64;
        let puts =
            team.members.iter().enumerate().map(|(block, &rank)| {
                self.put(at(dest, own), at(source, block), bytes, rank as i64, Completion::Remote)
            });
        Ok([vec![call.clone()], puts.collect::<Result<Vec<_>>>()?.concat(), vec![call]].concat())
    }

    fn broadcast(&self, team: i64, dest: u64, source: u64, bytes: usize, root: i64) -> Result<Vec<Op>> {
        let (team, _) = self.collective_team(team)?;
        let no_root = || invalid(format_args!("the root {root} is not among the team's {} PEs", team.members.len()));
        let sender = member(team, root).ok_or_else(no_root)?;
        let call = self.collective(team, format_args!("a broadcast from root {root}"), dest, source, bytes)?;
        let receivers = team.members.iter().filter(|&&rank| sender == self.at.rank && rank != sender);
        let puts = receivers.map(|&rank| self.put(dest, source, bytes, rank as i64, Completion::Remote));
        Ok([vec![call.clone()], puts.collect::<Result<Vec<_>>>()?.concat(), vec![call]].concat())
    }

    /// A team that moves data, and this rank's number in it.
    fn collective_team(&self, handle: i64) -> Result<(&Team, usize)> {
        let team = self.teams.get(handle)?;
        let own = team.and_then(|team| team.members.iter().position(|&rank| rank == self.at.rank));
        team.zip(own).ok_or_else(|| invalid("the team is ROCSHMEM_TEAM_INVALID"))
    }

    /// Checks a collective's buffers, and gives the sync that begins and ends it.
    fn collective(&self, team: &Team, name: impl Display, dest: u64, source: u64, bytes: usize) -> Result<Op> {
        if bytes == 0 {
            return Ok(sync(team, format_args!("{name} of no bytes")));
        }
        let own = self.at.rank as i64;
        self.symmetric("the source", source, bytes, own)?;
        let offset = self.symmetric("the destination", dest, bytes, own)?.offset;
        Ok(sync(team, format_args!("{name} of {bytes} bytes to offset {offset}")))
    }

    fn barrier(&self, team: &Team, signature: impl Display) -> Vec<Op> {
        vec![Op::Quiet { is_barrier: team.members.len() == self.at.ranks }, sync(team, signature)]
    }

    fn barrier_all(&self, signature: impl Display) -> Vec<Op> {
        self.teams.get(TEAM_WORLD).ok().flatten().map(|world| self.barrier(world, signature)).unwrap_or_default()
    }

    fn rank(&self, pe: i64) -> Result<usize> {
        let rank = usize::try_from(pe).ok().filter(|&rank| rank < self.at.ranks);
        rank.ok_or_else(|| invalid(format_args!("PE {pe} does not exist among {} PEs", self.at.ranks)))
    }

    fn offset(&self, address: u64) -> Option<usize> {
        Some(address.wrapping_sub(self.at.base.0) as usize).filter(|&offset| offset < self.heap.bytes)
    }

    fn word(&self, what: &str, address: u64, atomic: Atomic, pe: i64) -> Result<Target> {
        let (at, bytes) = (self.symmetric(what, address, atomic.bytes(), pe)?, atomic.bytes());
        let is_aligned = at.offset.is_multiple_of(bytes);
        is_aligned.then_some(at).ok_or_else(|| invalid(format_args!("{what} is not aligned to {bytes} bytes")))
    }

    fn symmetric(&self, what: &str, address: u64, bytes: usize, pe: i64) -> Result<Target> {
        let rank = self.rank(pe)?;
        self.block(what, address, bytes)?;
        Ok(Target { rank, window: self.at.window, offset: (address - self.at.base.0) as usize })
    }

    /// A local buffer may lie anywhere, but in the heap it must lie in a block.
    fn local(&self, what: &str, address: u64, bytes: usize) -> Result<DeviceAddress> {
        if address == 0 {
            return Err(invalid(format_args!("{what} is a null pointer")));
        }
        self.offset(address).map(|_| self.block(what, address, bytes)).transpose().map(|_| DeviceAddress(address))
    }

    /// The live block that holds a range, with its offset.
    fn block(&self, what: &str, address: u64, bytes: usize) -> Result<(usize, Block)> {
        let refuse = |why: &dyn Display| -> Error { invalid(format_args!("{what} {why}")) };
        let offset = self
            .offset(address)
            .ok_or_else(|| refuse(&format_args!("{address:#x} is not in this PE's symmetric heap")))?;
        let (start, block) = self.heap.block_before(offset).ok_or_else(|| refuse(&"lies in no block of the heap"))?;
        let within = offset - start;
        match block.freed {
            Some(freed) if within < block.bytes => Err(refuse(&format_args!(
                "lies in {}, which was freed {}",
                self.name(block),
                self.monitor.describe(freed)
            ))),
            Some(_) => Err(refuse(&"lies in no block of the heap")),
            None if within.saturating_add(bytes) > block.bytes => {
                Err(refuse(&format_args!("of {bytes} bytes at offset {within} passes the end of {}", self.name(block))))
            }
            None => Ok((start, block)),
        }
    }

    fn name(&self, block: Block) -> String {
        format!("the block of {} bytes that was allocated {}", block.bytes, self.monitor.describe(block.allocated))
    }
}

fn sync(team: &Team, signature: impl Display) -> Op {
    Op::Sync { team: team.clone(), signature: signature.to_string() }
}

fn member(team: &Team, pe: i64) -> Option<usize> {
    team.members.get(usize::try_from(pe).ok()?).copied()
}
