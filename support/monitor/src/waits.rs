//! Who waits for whom, and whether any of them can ever go on. This module only computes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

/// A cycle's waits beyond this many are not spelt out.
const SHOWN_MAX: usize = 12;

/// What a process with a lasting wait tells the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The id of the process.
    pub process: u64,
    /// Grows each time that the process has looked at itself again, whether or not it found another state.
    pub version: u64,
    /// What the process found.
    pub state: State,
    /// The deadlock, with its ranks, once the process is certain of one.
    pub verdict: Option<(Vec<usize>, String)>,
}

/// What a process is waiting for, and what it has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct State {
    /// Whether a thread may make another call, or a call may end, without the help of another rank.
    pub can_go_on: bool,
    /// The process's ranks. It may have several of one communicator.
    pub members: Vec<Member>,
}

/// One rank of one communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// The number of the communicator.
    pub comm: u64,
    /// The rank there.
    pub rank: usize,
    /// The rank in the job.
    pub job_rank: usize,
    /// How many collectives it has started.
    pub collectives: u32,
    /// For each peer, how many sends and receives it has started.
    pub transfers: Vec<(usize, u32, u32)>,
    /// For each peer, how many messages of tagged transfers it has sent and received.
    pub messages: Vec<(usize, u64, u64)>,
    /// Its calls that have not moved for a while.
    pub waits: Vec<Wait>,
}

/// A call that has not moved for a while.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wait {
    /// What kind of work the call is at.
    pub kind: WaitKind,
    /// The peers without which it cannot move.
    pub peers: Vec<usize>,
    /// The call's line, name and communicator.
    pub place: String,
    /// Orders the process's calls that do not block.
    pub turn: u64,
    /// Tells this wait from an earlier one at the same place.
    pub since: u64,
    /// Whether no data can be on its way and no stream can be busy, so that only a call of a peer can end the wait.
    pub is_exact: bool,
}

/// What kind of work a call is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WaitKind {
    /// The member's last collective. No later operation of the member starts before it has ended.
    Collective,
    /// NCCL's sends and receives. No later operation of the member starts before they have ended.
    Transfers,
    /// Work that is on a GPU stream, behind whatever else the stream holds.
    Stream,
    /// A tagged send or receive, which holds up only its thread.
    Tagged,
}

/// Ranks that wait for each other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cycle {
    /// The ranks, as the job numbers them.
    pub ranks: Vec<usize>,
    /// Who waits for whom, and where.
    pub text: String,
    /// Whether nothing can end the wait that the search began at.
    pub is_certain: bool,
    /// The processes whose reports the result rests on.
    pub processes: BTreeSet<u64>,
}

/// A wait: its process, the position of its member there, and its position in the member.
pub type WaitId = (u64, usize, usize);

/// A wait, with the rank that it needs and the waits that hold that rank up.
struct Edge {
    from: WaitId,
    awaited: usize,
    to: Vec<WaitId>,
    /// Whether the rank has not got to the call. Otherwise it is in the same collective, or its data may be on the way.
    is_missing: bool,
}

/// The reports, as a graph of waits.
pub struct Graph<'a> {
    reports: &'a BTreeMap<u64, Report>,
    /// The process and the position of each member, by its communicator and rank.
    members: BTreeMap<(u64, usize), (u64, usize)>,
}

/// All that one wait depends on.
#[derive(Default)]
struct Closure {
    edges: Vec<Edge>,
    processes: BTreeSet<u64>,
    may_end: bool,
}

fn counts<T: Copy + Default>(list: &[(usize, T, T)], peer: usize) -> (T, T) {
    list.iter().find(|entry| entry.0 == peer).map(|entry| (entry.1, entry.2)).unwrap_or_default()
}

impl Member {
    /// Whether `other` has started an operation whose counterpart this rank has not.
    fn is_behind(&self, other: &Self) -> bool {
        let is_less = |own: u32, others: u32| own.wrapping_sub(others).cast_signed() < 0;
        let (own, others) = (counts(&self.transfers, other.rank), counts(&other.transfers, self.rank));
        is_less(self.collectives, other.collectives) || is_less(own.0, others.1) || is_less(own.1, others.0)
    }

    /// Whether every message of tagged transfers between the two has arrived.
    fn has_heard_all(&self, other: &Self) -> bool {
        let (sent, received) = counts(&self.messages, other.rank);
        (received, sent) == counts(&other.messages, self.rank)
    }

    /// The wait that keeps the member from starting any other operation of NCCL's.
    fn holding_wait(&self) -> Option<usize> {
        self.waits.iter().position(|wait| matches!(wait.kind, WaitKind::Collective | WaitKind::Transfers))
    }
}

impl<'a> Graph<'a> {
    /// The graph of these reports, which are filed under their processes.
    pub fn new(reports: &'a BTreeMap<u64, Report>) -> Self {
        let of = |(&process, report): (&u64, &'a Report)| {
            let members = report.state.members.iter().enumerate();
            members.map(move |(position, member)| ((member.comm, member.rank), (process, position)))
        };
        Self { reports, members: reports.iter().flat_map(of).collect() }
    }

    /// The waits of a process, the one that was called first in front.
    pub fn waits_of(&self, process: u64) -> Vec<WaitId> {
        let members = self.reports[&process].state.members.iter().enumerate();
        let mut all: Vec<_> =
            members.flat_map(|(at, member)| (0..member.waits.len()).map(move |wait| (process, at, wait))).collect();
        // A call that blocks has no turn, and is the last that its thread made.
        all.sort_by_key(|&id| self.wait(id).turn.wrapping_sub(1));
        all
    }

    /// The member that has a wait.
    pub fn member(&self, (process, member, _): WaitId) -> &'a Member {
        &self.reports[&process].state.members[member]
    }

    fn wait(&self, id: WaitId) -> &'a Wait {
        &self.member(id).waits[id.2]
    }

    /// A cycle that a wait depends on, if there is one.
    pub fn cycle(&self, start: WaitId) -> Option<Cycle> {
        let mut closure = self.closure(start);
        closure.edges.sort_by_key(|edge| (self.member(edge.from).job_rank, edge.from, edge.awaited));
        let mut leaving = BTreeMap::<_, Vec<_>>::new();
        closure.edges.iter().for_each(|edge| leaving.entry(edge.from).or_default().push(edge));
        let path = closure.edges.iter().filter(|edge| edge.is_missing).find_map(|edge| path_back(&leaving, edge))?;
        let (ranks, text) = self.describe(&path);
        Some(Cycle { ranks, text, is_certain: !closure.may_end, processes: closure.processes })
    }

    fn closure(&self, start: WaitId) -> Closure {
        let (mut closure, mut seen, mut todo) = (Closure::default(), BTreeSet::from([start]), vec![start]);
        while let Some(id) = todo.pop() {
            closure.processes.insert(id.0);
            let next = self.follow(id, &mut closure);
            todo.extend(next.into_iter().filter(|&next| seen.insert(next)));
        }
        closure
    }

    /// Adds a wait's edges, and gives the waits whose end could end this one.
    fn follow(&self, id: WaitId, closure: &mut Closure) -> Vec<WaitId> {
        let (own, wait, mut next) = (self.member(id), self.wait(id), Vec::new());
        if wait.kind == WaitKind::Stream || wait.peers.is_empty() {
            // The stream may be busy with a long kernel, or be held by another call of the process.
            closure.may_end |= !wait.is_exact || self.reports[&id.0].state.can_go_on;
            next = self.waits_of(id.0);
        }
        for &peer in &wait.peers {
            let Some(&(process, position)) = self.members.get(&(own.comm, peer)) else {
                closure.may_end = true;
                continue;
            };
            let (state, all) = (&self.reports[&process].state, self.waits_of(process));
            let theirs = &state.members[position];
            let is_tagged = wait.kind == WaitKind::Tagged;
            let is_missing = if is_tagged { own.has_heard_all(theirs) } else { theirs.is_behind(own) };
            let mut edge = Edge { from: id, awaited: theirs.job_rank, to: Vec::new(), is_missing };
            closure.processes.insert(process);
            if let Some(held) = theirs.holding_wait().filter(|_| !is_tagged) {
                let kinds = [wait.kind, theirs.waits[held].kind];
                let is_same_call = kinds == [WaitKind::Collective; 2] && own.collectives == theirs.collectives;
                closure.may_end |= !(is_missing || is_same_call || wait.is_exact);
                edge.is_missing &= !is_same_call;
                edge.to.push((process, position, held));
                next.push((process, position, held));
            } else {
                closure.may_end |= state.can_go_on || all.is_empty() || !(is_missing || wait.is_exact);
                edge.to = all.iter().copied().take(if is_missing { usize::MAX } else { 1 }).collect();
                // A call that has been made, but whose stream first has to run a call of another communicator.
                let is_queued = |&first: &WaitId| self.wait(first).turn != 0 && self.member(first).comm != own.comm;
                edge.is_missing |=
                    theirs.waits.iter().any(|it| it.kind == WaitKind::Stream) && all.first().is_some_and(is_queued);
                next.extend(all);
            }
            closure.edges.push(edge);
        }
        next
    }

    /// Says who waits for whom round a path whose first edge leads to a missing rank. Ranks that only pass a wait on within
    /// one collective are left out.
    fn describe(&self, path: &[&Edge]) -> (Vec<usize>, String) {
        let rotated: Vec<_> = path[1..].iter().chain(&path[..1]).collect();
        let runs = rotated.split_inclusive(|edge| edge.is_missing);
        let step = |run: &[&&Edge]| {
            (self.member(run[0].from).job_rank, &self.wait(run[0].from).place, run[run.len() - 1].awaited)
        };
        let mut steps: Vec<_> = runs.map(step).collect();
        let lowest = (0..steps.len()).min_by_key(|&index| steps[index]).unwrap_or(0);
        steps.rotate_left(lowest);
        let mut text = format!("rank {} {} waits for rank {}", steps[0].0, steps[0].1, steps[0].2);
        for (before, &(rank, place, awaited)) in steps.iter().zip(&steps[1..]).take(SHOWN_MAX - 1) {
            let who = if before.2 == rank {
                "which is".to_owned()
            } else {
                format!("whose process is held up as rank {rank}")
            };
            text += &format!(", {who} {place} and waits for rank {awaited}");
        }
        if steps.len() > SHOWN_MAX {
            text += &format!(", and so on round {} ranks", steps.len());
        } else if steps[steps.len() - 1].2 != steps[0].0 {
            let hint =
                "a thread that drives several ranks must put their calls between ncclGroupStart and ncclGroupEnd";
            text += &format!(", whose process is held up as rank {}: {hint}", steps[0].0);
        }
        (steps.iter().flat_map(|step| [step.0, step.2]).collect(), text)
    }
}

/// The shortest path that begins with `first` and comes back to where that begins.
fn path_back<'a>(leaving: &BTreeMap<WaitId, Vec<&'a Edge>>, first: &'a Edge) -> Option<Vec<&'a Edge>> {
    let (mut came_by, mut todo) = (BTreeMap::new(), VecDeque::from([first]));
    while !came_by.contains_key(&first.from) {
        let edge = todo.pop_front()?;
        for &to in &edge.to {
            came_by.entry(to).or_insert_with(|| {
                todo.extend(leaving.get(&to).into_iter().flatten());
                edge
            });
        }
    }
    let mut path = vec![came_by[&first.from]];
    while let Some(last) = path.last().filter(|last| last.from != first.from) {
        path.push(came_by[&last.from]);
    }
    path.reverse();
    Some(path)
}
