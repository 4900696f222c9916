//! Generates the inputs of a reduction, and computes the expected result.
//!
//! Integers are random in every bit. Floats are small whole numbers, and most are the neutral value, so that every
//! order of combining is exact in the type. Float averages and sums marked `inexact` do round, so they are checked
//! against an error bound instead.

use std::hint::select_unpredictable;

use ringlab_reduce::DataType;

use super::buffer::{Difference, RANDOM_BITS, first_difference, map_with_random, read_elements, write_elements};
use super::float::Format;
use super::{Call, Key};
use crate::Op;

/// Products of this many factors of 2 or 1/2 are normal in every format.
const DOUBLINGS_MAX: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Reduction {
    key: Key,
    datatype: DataType,
    op: Op,
    ranks: usize,
    inexact: bool,
}

pub(super) enum Expected {
    Bits(Vec<u8>),
    /// Each element's exact value, and the largest error that rounding can cause.
    Near(Format, Vec<(f64, f64)>),
}

impl Expected {
    pub(super) fn first_difference(&self, found: &[u8], size: usize) -> Option<Difference> {
        let (format, values) = match self {
            Self::Bits(expected) => return first_difference(found, expected, size),
            Self::Near(format, values) => (format, values),
        };
        let mut first = None;
        read_elements(found, size, |index, bits| {
            let (found, (value, tolerance)) = (format.decode(bits), values[index]);
            if first.is_none() && !(value - tolerance..=value + tolerance).contains(&found) {
                let expected = format!("within {tolerance:.1e} of {value}");
                first = Some(Difference { index, found: found.to_string(), expected });
            }
        });
        first
    }
}

impl Reduction {
    pub(super) fn new(key: Key, call: &Call, ranks: usize, inexact: bool) -> Self {
        Self { key, datatype: call.datatype, op: call.op, ranks, inexact }
    }

    /// A rank's scalar in a pre-multiplied sum, as one element.
    pub(super) fn factor(&self, rank: usize) -> Vec<u8> {
        let mut element = vec![0; self.datatype.size_bytes()];
        let bits = Format::of(self.datatype).map_or(self.integer_factor(rank), |f| f.encode(self.float_factor(rank)));
        write_elements(&mut element, self.datatype.size_bytes(), |_| bits);
        element
    }

    /// Writes one block of a rank's input.
    pub(super) fn input(&self, rank: usize, block: usize, bytes: &mut [u8]) {
        let (own, size) = (self.key.with(block).with(rank), self.datatype.size_bytes());
        match Format::of(self.datatype) {
            Some(format) => self.float_input(format, rank, block, bytes),
            // Factors are odd, because an even factor would shift the bits of the other factors out of the product.
            None if self.op == Op::Prod => write_elements(bytes, size, |index| own.word(index) | 1),
            None => own.fill(bytes),
        }
    }

    /// The reduction of one block of every rank's input.
    pub(super) fn expected(&self, block: usize, count: usize) -> Expected {
        match Format::of(self.datatype) {
            Some(format) => self.expected_floats(format, block, count),
            None => self.expected_integers(block, count),
        }
    }

    fn integer_factor(&self, rank: usize) -> u64 {
        if self.op == Op::PreMulSum { self.key.word(rank) | 1 } else { 1 }
    }

    fn float_factor(&self, rank: usize) -> f64 {
        match self.op {
            Op::PreMulSum => [1.0, -1.0, 2.0, -2.0][self.key.below(rank, 4)],
            Op::Avg => 1.0 / self.ranks as f64,
            _ => 1.0,
        }
    }

    /// How many ranks give each element something other than the neutral value.
    fn contributors(&self, format: Format) -> usize {
        self.ranks.min(if self.op == Op::Prod { DOUBLINGS_MAX } else { format.whole_max() / 2 })
    }

    /// Writes one block of floats. Generating inputs is the checker's main cost, so one random word serves four
    /// elements and no code branches on that word.
    fn float_input(&self, format: Format, rank: usize, block: usize, bytes: &mut [u8]) {
        let (shared, contributors) = (self.key.with(block), self.contributors(format));
        let (own, size) = (shared.with(rank), self.datatype.size_bytes());
        let up_to = |max: usize| move |random: u16| f64::from(1 + ((usize::from(random) * max) >> RANDOM_BITS) as i32);
        match self.op {
            Op::Max | Op::Min => return fill_random_floats(format, own, size, bytes, up_to(format.whole_max())),
            Op::Prod => fill_random_floats(format, own, size, bytes, |random| {
                [0.5, 2.0][usize::from(random >> (RANDOM_BITS - 1))]
            }),
            _ if self.inexact => write_elements(bytes, size, |index| {
                let word = own.word(index);
                format.encode(f64::from_bits((word << 63) | 1.0_f64.to_bits() | (word >> 12)))
            }),
            // Half of the exact range is left free, because a pre-multiplied sum may double each term.
            _ => fill_random_floats(format, own, size, bytes, up_to(format.whole_max() / 2 / contributors)),
        }
        if contributors < self.ranks {
            let (neutral, sign) = (format.encode(if self.op == Op::Prod { 1.0 } else { 0.0 }), format.encode(-0.0));
            let ranks = self.ranks;
            map_with_random(bytes, size, shared, move |bits, random| {
                let turn = rank + ((usize::from(random) * ranks) >> RANDOM_BITS);
                select_unpredictable(turn.min(turn.wrapping_sub(ranks)) < contributors, bits, (bits & sign) | neutral)
            });
        }
    }

    /// Visits every rank's input, in the order of the ranks.
    fn fold<T: Clone>(
        &self,
        block: usize,
        count: usize,
        start: T,
        mut add: impl FnMut(usize, &[u8], &mut [T]),
    ) -> Vec<T> {
        let (mut totals, mut input) = (vec![start; count], vec![0; count * self.datatype.size_bytes()]);
        for rank in 0..self.ranks {
            self.input(rank, block, &mut input);
            add(rank, &input, &mut totals);
        }
        totals
    }

    /// Computes the expected integers. Values are shifted to the top of 64 bits, where they wrap and compare as they do
    /// in their own type.
    fn expected_integers(&self, block: usize, count: usize) -> Expected {
        let size = self.datatype.size_bytes();
        let shift = 64 - 8 * size as u32;
        let sign = u64::from(matches!(self.datatype, DataType::I8 | DataType::I32 | DataType::I64)) << 63;
        let start = match self.op {
            Op::Prod => 1 << shift,
            Op::Max => sign,
            Op::Min => !sign,
            _ => 0,
        };
        let totals = self.fold(block, count, start, |rank, input, totals: &mut [u64]| {
            let (factor, ordered) = (self.integer_factor(rank) << shift, |bits: u64| (bits << shift) ^ sign);
            match self.op {
                Op::Prod => read_elements(input, size, |i, bits| totals[i] = totals[i].wrapping_mul(bits)),
                Op::Max => read_elements(input, size, |i, bits| totals[i] = ordered(bits).max(totals[i] ^ sign) ^ sign),
                Op::Min => read_elements(input, size, |i, bits| totals[i] = ordered(bits).min(totals[i] ^ sign) ^ sign),
                _ => {
                    read_elements(input, size, |i, bits| totals[i] = totals[i].wrapping_add(bits.wrapping_mul(factor)))
                }
            }
        });
        let mut bytes = vec![0; count * size];
        write_elements(&mut bytes, size, |index| match self.op {
            Op::Avg if sign != 0 => ((totals[index] as i64 >> shift) / self.ranks as i64) as u64,
            Op::Avg => (totals[index] >> shift) / self.ranks as u64,
            _ => totals[index] >> shift,
        });
        Expected::Bits(bytes)
    }

    /// Each element's total, and the sum of the magnitudes of its terms.
    fn fold_floats(
        &self,
        format: Format,
        block: usize,
        count: usize,
        start: f64,
        combine: impl Fn(f64, f64) -> f64,
    ) -> Vec<(f64, f64)> {
        self.fold(block, count, (start, 0.0), |rank, input, totals| {
            let (factor, combine) = (self.float_factor(rank), &combine);
            read_elements(input, self.datatype.size_bytes(), move |index, bits| {
                let (term, (total, weight)) = (format.decode(bits) * factor, totals[index]);
                totals[index] = (combine(total, term), weight + term.abs());
            });
        })
    }

    fn expected_floats(&self, format: Format, block: usize, count: usize) -> Expected {
        let size = self.datatype.size_bytes();
        let mut totals = match self.op {
            Op::Prod => self.fold_floats(format, block, count, 1.0, |total, term| total * term),
            Op::Max => self.fold_floats(format, block, count, f64::MIN, f64::max),
            Op::Min => self.fold_floats(format, block, count, f64::MAX, f64::min),
            // The sum starts at -0, because only then does a sum of zeros get the sign that any order of adding gives.
            _ => self.fold_floats(format, block, count, -0.0, |total, term| total + term),
        };
        if self.op == Op::Avg || (self.inexact && matches!(self.op, Op::Sum | Op::PreMulSum)) {
            // Each term is rounded when it is scaled and when it is added, and an average's factor is rounded too.
            let roundings = self.contributors(format) as f64 + 2.0;
            let relative = roundings * format.epsilon() + format.quantum() * self.ranks as f64;
            totals.iter_mut().for_each(|(_, weight)| *weight = *weight * relative + roundings * format.quantum());
            return Expected::Near(format, totals);
        }
        let mut bytes = vec![0; count * size];
        write_elements(&mut bytes, size, |index| format.encode(totals[index].0));
        Expected::Bits(bytes)
    }
}

/// Gives each element a random sign, and the magnitude that `magnitude` computes from a random number.
#[inline(always)]
fn fill_random_floats(format: Format, key: Key, size: usize, bytes: &mut [u8], magnitude: impl Fn(u16) -> f64) {
    map_with_random(bytes, size, key, move |_, random| {
        format.encode(f64::from_bits(magnitude(random).to_bits() | (u64::from(random) << 63)))
    });
}
