//! One collective on one cluster: its buffers by NCCL's conventions, and a plain reference for its result.

use std::ops::Range;

use ringlab_schedule::Collective::{self, *};
use ringlab_schedule::{Algorithm, Request, Schedule, Shape};

use crate::interpreter::{self, Executor, Rank};
use crate::value::{Value, all_marks};

/// Which ranks work in place.
#[derive(Clone, Copy, Debug)]
pub(crate) enum InPlace {
    Nobody,
    Everybody,
    /// Rank `r` works in place if bit `r % 64` is set.
    Ranks(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub(crate) collective: Collective,
    pub(crate) algorithm: Algorithm,
    pub(crate) hosts: Vec<u64>,
    pub(crate) count: usize,
    pub(crate) root: usize,
    pub(crate) in_place: InPlace,
}

/// `hosts` hosts with `width` consecutive ranks each.
pub(crate) fn grid(hosts: usize, width: usize) -> Vec<u64> {
    (0..hosts * width).map(|rank| (rank / width) as u64).collect()
}

/// One host; a host each; blocks of three; dealt round three hosts; and hosts of unequal sizes with falling ids.
pub(crate) fn layouts(ranks: usize) -> [Vec<u64>; 5] {
    let hosts: [fn(u64) -> u64; 5] = [|_| 7, |r| r, |r| r / 3, |r| r % 3, |r| u64::MAX - r * r % 7];
    hosts.map(|host| (0..ranks as u64).map(host).collect())
}

/// Every collective with every algorithm.
pub(crate) fn pairings() -> impl Iterator<Item = (Collective, Algorithm)> {
    Collective::ALL.into_iter().flat_map(|collective| Algorithm::ALL.map(|algorithm| (collective, algorithm)))
}

impl Case {
    /// Out of place, with root 0.
    pub(crate) fn new(collective: Collective, algorithm: Algorithm, hosts: &[u64], count: usize) -> Self {
        Self { collective, algorithm, hosts: hosts.to_vec(), count, root: 0, in_place: InPlace::Nobody }
    }

    fn request(&self, rank: usize) -> Request {
        let in_place = match self.in_place {
            InPlace::Nobody => false,
            InPlace::Everybody => true,
            InPlace::Ranks(bits) => bits >> (rank % 64) & 1 == 1,
        };
        Request { collective: self.collective, count: self.count, root: self.root, in_place }
    }

    /// Each rank's schedule, in rank order.
    pub(crate) fn schedules(&self) -> impl Iterator<Item = Schedule> {
        let shape = Shape::new(&self.hosts);
        (0..self.hosts.len()).map(move |rank| {
            let mut schedule = Schedule::default();
            schedule.build(&shape, rank, &self.request(rank), self.algorithm);
            schedule
        })
    }

    /// Where the input and the output lie in the memory of `rank`. A buffer that the rank does not use is empty.
    pub(crate) fn buffers(&self, rank: usize) -> (Range<usize>, Range<usize>) {
        let (one, all) = (self.count, self.count * self.hosts.len());
        let at_root = |count| if rank == self.root { count } else { 0 };
        let (input, output) = match self.collective {
            AllReduce | SendRecv => (one, one),
            AllGather => (one, all),
            ReduceScatter => (all, one),
            Broadcast => (at_root(one), one),
            Reduce => (one, at_root(one)),
            AllToAll => (all, all),
            Gather => (one, at_root(all)),
            Scatter => (at_root(all), one),
        };
        let own_block = rank * one..(rank + 1) * one;
        match (self.request(rank).in_place, self.collective) {
            (false, _) => (0..input, input..input + output),
            (true, AllGather | Gather) => (own_block, 0..output),
            (true, ReduceScatter | Scatter) => (0..input, own_block),
            (true, _) => (0..input, 0..output),
        }
    }

    pub(crate) fn ranks(&self) -> Vec<Rank> {
        let load = |(rank, schedule): (usize, Schedule)| {
            assert!(schedule.steps().iter().all(|step| step.count > 0), "an empty step in {self:?}");
            let (input, output) = self.buffers(rank);
            Rank::new(rank, &schedule, input, output)
        };
        self.schedules().enumerate().map(load).collect()
    }

    /// Runs `ranks` and compares every element of every output with the reference.
    pub(crate) fn verify(&self, mut ranks: Vec<Rank>, executor: Executor) -> Result<(), String> {
        interpreter::run(&mut ranks, executor)?;
        let marks = all_marks(ranks.len());
        for (rank, state) in ranks.iter().enumerate() {
            for (at, &value) in state.output().iter().enumerate() {
                let expected = self.expected(rank, at, marks, value);
                if value != expected {
                    return Err(format!("wrong data: rank {rank} has {value:?} at {at}, not {expected:?}"));
                }
            }
            if self.collective == AllReduce && state.output() != ranks[0].output() {
                return Err(format!("ranks 0 and {rank} differ in association"));
            }
        }
        Ok(())
    }

    /// Element `at` of the output of `rank`. Any association is right, so that is taken from `actual`.
    fn expected(&self, rank: usize, at: usize, marks: u64, actual: Value) -> Value {
        let (ranks, block, within) = (self.hosts.len(), at / self.count, at % self.count);
        let association = if let Value::Sum { association, .. } = actual { association } else { 0 };
        let sum = |index| Value::Sum { index, marks, association, finished: true };
        let raw = |rank, index| Value::Raw { rank, index };
        match self.collective {
            AllReduce | Reduce => sum(at),
            ReduceScatter => sum(rank * self.count + at),
            AllGather | Gather => raw(block, within),
            Broadcast => raw(self.root, at),
            AllToAll => raw(block, rank * self.count + within),
            Scatter => raw(self.root, rank * self.count + at),
            SendRecv => raw((rank + ranks - 1) % ranks, at),
        }
    }

    #[track_caller]
    pub(crate) fn check(&self, executor: Executor) {
        assert_eq!(self.verify(self.ranks(), executor), Ok(()), "{self:?} with {executor:?}");
    }
}

/// Proptest's settings for a repeatable run that writes no file.
pub(crate) fn repeatable(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
