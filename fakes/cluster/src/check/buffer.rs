//! A rank's buffer, with guard bytes on both sides, and helpers that read and write its elements.

use super::Key;

/// How many random bits [`map_with_random`] gives each element.
pub(super) const RANDOM_BITS: u32 = u16::BITS;
/// The value of every byte that must not be written.
const POISON: u8 = 0xa5;
const GUARD_BYTES: usize = 64;

pub(super) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    /// Creates a poisoned buffer. `skew` is the number of bytes by which it is moved off the allocator's alignment.
    pub(super) fn new(bytes: usize, skew: usize) -> Self {
        let start = GUARD_BYTES + skew;
        Self { bytes: vec![POISON; start + bytes + GUARD_BYTES], start }
    }

    pub(super) fn inside(&mut self) -> &mut [u8] {
        let end = self.bytes.len() - GUARD_BYTES;
        &mut self.bytes[self.start..end]
    }

    /// All bytes, with the guards.
    pub(super) fn whole(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// The offset of the first byte after the leading guard.
    pub(super) fn start(&self) -> usize {
        self.start
    }

    /// Poisons a range again once it has been checked, so that [`Self::stray_write`] ignores it.
    pub(super) fn mark_checked(&mut self, range: std::ops::Range<usize>) {
        self.inside()[range].fill(POISON);
    }

    /// Finds a byte that was written outside the checked ranges. The offset counts from the end of the leading guard.
    pub(super) fn stray_write(&self) -> Option<isize> {
        const CLEAN: [u8; 1024] = [POISON; _];
        let is_clean = self.bytes.chunks(CLEAN.len()).all(|chunk| *chunk == CLEAN[..chunk.len()]);
        let position = if is_clean { None } else { self.bytes.iter().position(|&byte| byte != POISON) };
        position.map(|position| position as isize - self.start as isize)
    }
}

/// Calls `visit` with the index and the bits of each element.
#[inline]
pub(super) fn read_elements(bytes: &[u8], size: usize, mut visit: impl FnMut(usize, u64)) {
    match size {
        1 => bytes.iter().enumerate().for_each(|(index, &element)| visit(index, element.into())),
        2 => bytes.as_chunks().0.iter().enumerate().for_each(|(i, &e)| visit(i, u16::from_ne_bytes(e).into())),
        4 => bytes.as_chunks().0.iter().enumerate().for_each(|(i, &e)| visit(i, u32::from_ne_bytes(e).into())),
        _ => bytes.as_chunks().0.iter().enumerate().for_each(|(i, &e)| visit(i, u64::from_ne_bytes(e))),
    }
}

/// Sets each element to the low bits of what `value` gives for its index.
#[inline]
pub(super) fn write_elements(bytes: &mut [u8], size: usize, value: impl Fn(usize) -> u64) {
    match size {
        1 => bytes.iter_mut().enumerate().for_each(|(index, element)| *element = value(index) as u8),
        2 => bytes.as_chunks_mut().0.iter_mut().enumerate().for_each(|(i, e)| *e = (value(i) as u16).to_ne_bytes()),
        4 => bytes.as_chunks_mut().0.iter_mut().enumerate().for_each(|(i, e)| *e = (value(i) as u32).to_ne_bytes()),
        _ => bytes.as_chunks_mut().0.iter_mut().enumerate().for_each(|(i, e)| *e = value(i).to_ne_bytes()),
    }
}

/// Replaces each element with the result of `change`, which gets the element's bits and a random number.
#[inline(always)]
pub(super) fn map_with_random(bytes: &mut [u8], size: usize, key: Key, change: impl Fn(u64, u16) -> u64) {
    #[inline(always)]
    fn of_size<const N: usize>(elements: &mut [[u8; N]], key: Key, change: impl Fn(u64, u16) -> u64) {
        let apply = |elements: &mut [[u8; N]], word: u64| {
            for (place, element) in elements.iter_mut().enumerate() {
                let mut bits = [0; 8];
                bits[low_bytes(N)].copy_from_slice(element);
                let changed = change(u64::from_ne_bytes(bits), (word >> (place as u32 * RANDOM_BITS)) as u16);
                element.copy_from_slice(&changed.to_ne_bytes()[low_bytes(N)]);
            }
        };
        let (fours, rest) = elements.as_chunks_mut::<4>();
        fours.iter_mut().enumerate().for_each(|(index, four)| apply(four, key.word(index)));
        apply(rest, key.word(fours.len()));
    }
    match size {
        1 => of_size::<1>(bytes.as_chunks_mut().0, key, change),
        2 => of_size::<2>(bytes.as_chunks_mut().0, key, change),
        4 => of_size::<4>(bytes.as_chunks_mut().0, key, change),
        _ => of_size::<8>(bytes.as_chunks_mut().0, key, change),
    }
}

/// The position of the low `size` bytes within a 64-bit word.
#[inline(always)]
fn low_bytes(size: usize) -> std::ops::Range<usize> {
    if cfg!(target_endian = "little") { 0..size } else { 8 - size..8 }
}

/// An element that differs from its expected value.
pub(super) struct Difference {
    pub(super) index: usize,
    pub(super) found: String,
    pub(super) expected: String,
}

/// The first element that differs in any bit.
pub(super) fn first_difference(found: &[u8], expected: &[u8], size: usize) -> Option<Difference> {
    if found == expected {
        return None;
    }
    let index = found.iter().zip(expected).position(|(found, expected)| found != expected)? / size;
    let show = |bytes: &[u8]| {
        let mut text = String::new();
        read_elements(&bytes[index * size..][..size], size, |_, bits| text = format!("{bits:#0w$x}", w = 2 + 2 * size));
        text
    };
    Some(Difference { index, found: show(found), expected: show(expected) })
}
