//! Keys, from which any rank can compute the same pseudo-random data.

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Identifies something, such as a communicator or a call, and seeds an endless sequence of random words for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(u64);

impl Key {
    /// Derives a child key.
    #[must_use]
    pub(crate) fn with(self, part: usize) -> Self {
        Self(mix(self.word(part) ^ GOLDEN))
    }

    /// The random word at `index`, computed with SplitMix64.
    #[inline]
    pub(crate) fn word(self, index: usize) -> u64 {
        mix(self.0.wrapping_add((index as u64).wrapping_add(1).wrapping_mul(GOLDEN)))
    }

    /// A random number below `bound`, taken from the word at `index`.
    #[inline]
    pub(crate) fn below(self, index: usize, bound: usize) -> usize {
        ((u128::from(self.word(index)) * bound as u128) >> 64) as usize
    }

    pub(crate) fn fill(self, bytes: &mut [u8]) {
        let (words, rest) = bytes.as_chunks_mut();
        for (index, word) in words.iter_mut().enumerate() {
            *word = self.word(index).to_ne_bytes();
        }
        rest.copy_from_slice(&self.word(words.len()).to_ne_bytes()[..rest.len()]);
    }
}

#[inline]
fn mix(word: u64) -> u64 {
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}
