//! A collective's inputs, and the outputs that they must give.
//!
//! Inputs are small integers, chosen so that the result is exact in any order of reduction. They repeat with a prime
//! period, so that a large buffer is quick to fill and to check, and data in the wrong place still shows.

use ringlab_comm::{Collective, DataType, ReduceOp, Spec};

const PERIOD: usize = 1021;
/// The byte that fills an output before the collective. No correct result of any type consists of it.
pub const POISON: u8 = 0xee;

/// One collective. The factor of a pre-multiplied sum must be a small power of two, the same on all ranks.
#[derive(Clone, Copy, Debug)]
pub struct Data {
    /// What all ranks call.
    pub spec: Spec,
    /// The number of ranks.
    pub ranks: usize,
}

impl Data {
    /// `bytes` is the size of the largest buffer. A block holds at least one element, unless the size is 0.
    pub fn new(collective: Collective, bytes: usize, datatype: DataType, op: ReduceOp, ranks: usize) -> Self {
        let blocks = collective.input_count(1, ranks, true).max(collective.output_count(1, ranks, true)).unwrap_or(1);
        let count = (bytes / datatype.size_bytes() / blocks).max(bytes.min(1));
        Self { spec: Spec::new(collective, count, datatype).with_op(op), ranks }
    }

    /// A rank's whole input.
    pub fn input(&self, rank: usize) -> Vec<u8> {
        let count = self.spec.collective.input_count(self.spec.count, self.ranks, rank == self.spec.root);
        let (period, bytes) = (self.period(Some(rank)), self.bytes(count));
        let mut input = period.repeat(bytes.div_ceil(period.len()));
        input.truncate(bytes);
        input
    }

    /// The size of a rank's output.
    pub fn output_bytes(&self, rank: usize) -> usize {
        self.bytes(self.spec.collective.output_count(self.spec.count, self.ranks, rank == self.spec.root))
    }

    /// How many elements of a rank's output are wrong.
    pub fn wrong(&self, rank: usize, output: &[u8]) -> u64 {
        let Spec { collective, count, datatype, root, .. } = self.spec;
        let size = datatype.size_bytes();
        let wrong_in = |(index, block): (usize, &[u8])| {
            // The rank whose input this block must equal (`None` for the reduction of all), and the block of that
            // input.
            let (source, source_block) = match collective {
                Collective::AllReduce | Collective::Reduce => (None, 0),
                Collective::ReduceScatter => (None, rank),
                Collective::AllGather | Collective::Gather => (Some(index), 0),
                Collective::AllToAll => (Some(index), rank),
                Collective::Broadcast => (Some(root), 0),
                Collective::Scatter => (Some(root), rank),
                Collective::SendRecv => (Some((rank + self.ranks - 1) % self.ranks), 0),
            };
            let mut expected = self.period(source);
            expected.rotate_left(source_block * count % PERIOD * size);
            let differing = block.chunks(expected.len()).filter(|part| !expected.starts_with(part));
            differing
                .flat_map(|part| part.chunks(size).zip(expected.chunks(size)))
                .filter(|(got, right)| got != right)
                .count()
        };
        output.chunks((count * size).max(1)).enumerate().map(wrong_in).sum::<usize>() as u64
    }

    fn bytes(&self, count: Option<usize>) -> usize {
        count.expect("the size has been checked against the memory") * self.spec.datatype.size_bytes()
    }

    /// One period of a rank's input, or of the reduction of all.
    fn period(&self, rank: Option<usize>) -> Vec<u8> {
        let datatype = self.spec.datatype;
        let mut bytes = vec![0; PERIOD * datatype.size_bytes()];
        for (index, element) in bytes.chunks_mut(datatype.size_bytes()).enumerate() {
            datatype.encode(rank.map_or_else(|| self.reduced(index), |rank| self.value(rank, index)), element);
        }
        bytes
    }

    fn value(&self, rank: usize, index: usize) -> f64 {
        // Every integer up to this is exact in the type.
        let limit = match self.spec.datatype {
            DataType::F8E4M3 | DataType::F8E5M2 | DataType::F8E4M3Fnuz | DataType::F8E5M2Fnuz => 8,
            DataType::I8 | DataType::U8 | DataType::Bf16 => 100,
            _ => 2000,
        };
        let noise = ((rank * PERIOD + index + 1) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) as usize >> 40;
        let turn = (rank + index) % self.ranks;
        let value = match self.spec.op {
            _ if !self.spec.collective.reduces() => noise % limit,
            ReduceOp::Max | ReduceOp::Min => noise % limit,
            ReduceOp::Prod => 1 + usize::from(turn < 3 && noise.is_multiple_of(2)),
            // Each input is rounded on its own, so only one may be other than 0.
            ReduceOp::Avg if self.spec.datatype.is_float() => usize::from(turn == 0) << (noise % 4),
            _ if self.ranks > limit => usize::from(turn < limit && noise.is_multiple_of(2)),
            _ => noise % (limit / self.ranks + 1),
        };
        value as f64
    }

    fn reduced(&self, index: usize) -> f64 {
        let (values, datatype) = ((0..self.ranks).map(|rank| self.value(rank, index)), self.spec.datatype);
        match self.spec.op {
            ReduceOp::Max => values.fold(f64::MIN, f64::max),
            ReduceOp::Min => values.fold(f64::MAX, f64::min),
            ReduceOp::Prod => values.product(),
            ReduceOp::Avg if datatype.is_float() => {
                let mut share = [0; 8];
                datatype.encode(1.0 / self.ranks as f64, &mut share);
                values.sum::<f64>() * datatype.decode(&share)
            }
            ReduceOp::Avg => (values.sum::<f64>() / self.ranks as f64).floor(),
            ReduceOp::PreMulSum(factor) => values.sum::<f64>() * datatype.decode(&factor.to_bytes()),
            _ => values.sum(),
        }
    }
}
