//! Runs all ranks' lanes on symbolic values, in an order that a seed picks, and enforces the execution model.
//!
//! It shares nothing with the schedule crate but the `Step` type.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use ringlab_schedule::{Place, Schedule, Step};

use crate::value::Value;

/// The executor's choices.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Executor {
    pub(crate) chunk: usize,
    pub(crate) depth: usize,
    pub(crate) seed: u64,
}

/// One rank: its program and its memory, in which the two buffers may overlap.
#[derive(Clone, Debug)]
pub(crate) struct Rank {
    pub(crate) lanes: Vec<Vec<Step>>,
    has_scratch: bool,
    memory: Vec<Value>,
    input: Range<usize>,
    output: Range<usize>,
}

impl Rank {
    pub(crate) fn new(rank: usize, schedule: &Schedule, input: Range<usize>, output: Range<usize>) -> Self {
        let mut memory = vec![Value::Unset; input.end.max(output.end)];
        for (index, element) in memory[input.clone()].iter_mut().enumerate() {
            *element = Value::Raw { rank, index };
        }
        let lanes = schedule.lanes().map(<[Step]>::to_vec).collect();
        Self { lanes, has_scratch: schedule.needs_scratch(), memory, input, output }
    }

    pub(crate) fn output(&self) -> &[Value] {
        &self.memory[self.output.clone()]
    }

    /// The addresses of elements `chunk` of the range at `place`; `None` for scratch.
    fn addresses(&self, place: Place, chunk: &Range<usize>) -> Result<Option<Range<usize>>, String> {
        let (buffer, offset) = match place {
            Place::Input(offset) => (&self.input, offset),
            Place::Output(offset) => (&self.output, offset),
            Place::Scratch if self.has_scratch => return Ok(None),
            Place::Scratch => return Err(format!("{place} is out of bounds")),
        };
        ensure(offset + chunk.end <= buffer.len(), || format!("{place} is out of bounds"))?;
        Ok(Some(buffer.start + offset + chunk.start..buffer.start + offset + chunk.end))
    }

    /// Checks the promises that hold whatever the order of execution.
    fn check_form(&self, rank: usize) -> Result<(), String> {
        let mut owners = BTreeMap::new();
        for (lane, steps) in self.lanes.iter().enumerate() {
            ensure(!steps.is_empty(), || "an empty lane".into())?;
            for step in steps {
                self.check_step(rank, step).map_err(|error| format!("rank {rank}, `{step}`: {error}"))?;
                let scratch = (step.store == Some(Place::Scratch)).then_some(0);
                for (kind, id) in [("send to", step.send), ("receive from", step.recv), ("use scratch", scratch)] {
                    let shared = id.filter(|&id| *owners.entry((kind, id)).or_insert(lane) != lane);
                    ensure(shared.is_none(), || format!("two lanes of rank {rank} {kind} {shared:?}"))?;
                }
            }
        }
        Ok(())
    }

    fn check_step(&self, rank: usize, step: &Step) -> Result<(), String> {
        ensure(step.recv != Some(rank) && step.send != Some(rank), || "its own peer".into())?;
        ensure(step.recv.is_some() || step.local.is_some(), || "no source".into())?;
        ensure(step.send.is_some() || step.store.is_some(), || "no destination".into())?;
        ensure(!matches!(step.store, Some(Place::Input(_))), || "writes the input".into())?;
        let reads_input = matches!(step.local, Some(Place::Input(_)));
        ensure(reads_input || !step.operand_is_input, || "the operand is not the input".into())?;
        let whole = |place: Option<Place>| place.map_or(Ok(None), |place| self.addresses(place, &(0..step.count)));
        if let (Some(from), Some(to)) = (whole(step.local)?, whole(step.store)?) {
            ensure(from == to || from.end <= to.start || to.end <= from.start, || "partial overlap".into())?;
            let computes = step.recv.is_some() || step.operand_is_input || step.finishes;
            ensure(from != to || computes, || "copies onto itself".into())?;
        }
        Ok(())
    }
}

fn ensure(holds: bool, error: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(error()) }
}

/// How far a lane has come.
struct Cursor {
    rank: usize,
    lane: usize,
    round: usize,
    rounds: usize,
    step: usize,
    scratch: HashMap<Place, Vec<Value>>,
}

type Fifos = BTreeMap<(usize, usize), VecDeque<Vec<Value>>>;

impl Cursor {
    fn done(&self) -> bool {
        self.round == self.rounds
    }

    /// Runs or skips the next step. Returns false if it has to wait.
    fn advance(&mut self, rank: &mut Rank, fifos: &mut Fifos, executor: Executor) -> Result<bool, String> {
        let step = rank.lanes[self.lane][self.step];
        let chunk = self.round * executor.chunk..((self.round + 1) * executor.chunk).min(step.count);
        if !chunk.is_empty() || self.round == 0 {
            let queued = |link| fifos.get(&link).map_or(0, VecDeque::len);
            if step.recv.is_some_and(|peer| queued((peer, self.rank)) == 0)
                || step.send.is_some_and(|peer| queued((self.rank, peer)) == executor.depth)
            {
                return Ok(false);
            }
            self.execute(&step, &chunk, rank, fifos)
                .map_err(|error| format!("rank {}, `{step}`: {error}", self.rank))?;
        }
        self.step += 1;
        if self.step == rank.lanes[self.lane].len() {
            (self.round, self.step) = (self.round + 1, 0);
            self.scratch.clear();
        }
        Ok(true)
    }

    fn execute(&mut self, step: &Step, chunk: &Range<usize>, rank: &mut Rank, fifos: &mut Fifos) -> Result<(), String> {
        let received = step.recv.and_then(|peer| fifos.get_mut(&(peer, self.rank))?.pop_front());
        let mut local = step.local.map(|place| self.load(place, chunk, rank)).transpose()?;
        for values in received.iter().chain(&local) {
            ensure(values.len() == chunk.len(), || format!("{} elements, not {}", values.len(), chunk.len()))?;
            ensure(!values.contains(&Value::Unset), || "reads unset memory".into())?;
        }
        if step.operand_is_input {
            local = local.map(|values| values.into_iter().map(Value::pre_op).collect()).transpose()?;
        }
        let mut values = match (received, local) {
            (Some(a), Some(b)) => a.into_iter().zip(b).map(|(a, b)| a.reduce(b)).collect::<Result<_, _>>()?,
            (a, b) => a.or(b).expect("the form was checked"),
        };
        if step.finishes {
            values = values.into_iter().map(Value::post_op).collect::<Result<_, _>>()?;
        }
        if let Some(place) = step.store {
            match rank.addresses(place, chunk)? {
                Some(addresses) => rank.memory[addresses].copy_from_slice(&values),
                None => drop(self.scratch.insert(place, values.clone())),
            }
        }
        if let Some(peer) = step.send {
            fifos.entry((self.rank, peer)).or_default().push_back(values);
        }
        Ok(())
    }

    fn load(&self, place: Place, chunk: &Range<usize>, rank: &Rank) -> Result<Vec<Value>, String> {
        match rank.addresses(place, chunk)? {
            Some(addresses) => Ok(rank.memory[addresses].to_vec()),
            None => self.scratch.get(&place).cloned().ok_or_else(|| "reads unset scratch".into()),
        }
    }
}

/// Runs every lane to its end.
///
/// Even seeds take one step of a random lane at a time. Odd seeds run a random lane until it has to wait, which lets
/// some lanes get far ahead of others.
pub(crate) fn run(ranks: &mut [Rank], executor: Executor) -> Result<(), String> {
    let mut ready = Vec::new();
    for (rank, program) in ranks.iter().enumerate() {
        program.check_form(rank)?;
        for (lane, steps) in program.lanes.iter().enumerate() {
            let rounds = steps.iter().map(|step| step.count.div_ceil(executor.chunk)).fold(1, usize::max);
            ready.push(Cursor { rank, lane, round: 0, rounds, step: 0, scratch: HashMap::new() });
        }
    }
    let mut random = fastrand::Rng::with_seed(executor.seed);
    let mut waiting: Vec<Vec<Cursor>> = ranks.iter().map(|_| Vec::new()).collect();
    let mut fifos = Fifos::new();
    let mut stay = false;
    while !ready.is_empty() {
        let pick = if stay { ready.len() - 1 } else { random.usize(..ready.len()) };
        let mut cursor = ready.swap_remove(pick);
        let step = ranks[cursor.rank].lanes[cursor.lane][cursor.step];
        stay = false;
        if !cursor.advance(&mut ranks[cursor.rank], &mut fifos, executor)? {
            waiting[cursor.rank].push(cursor);
            continue;
        }
        step.recv.into_iter().chain(step.send).for_each(|peer| ready.append(&mut waiting[peer]));
        if !cursor.done() {
            ready.push(cursor);
            stay = executor.seed % 2 == 1;
        }
    }
    let stuck: Vec<_> = waiting.iter().flatten().map(|cursor| (cursor.rank, cursor.lane, cursor.step)).collect();
    ensure(stuck.is_empty(), || format!("deadlock at (rank, lane, step) {stuck:?}"))?;
    ensure(fifos.values().all(VecDeque::is_empty), || "a message was never received".into())
}
