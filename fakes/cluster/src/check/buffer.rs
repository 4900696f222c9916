//! A rank's buffer, with guard bytes on both sides, and the elements in it.

use super::Stream;

/// The size of a lot of [`change_with_lots`].
pub(super) const LOT_BITS: u32 = u16::BITS;
/// What lies wherever nothing should be written.
const POISON: u8 = 0xa5;
const GUARD_BYTES: usize = 64;

pub(super) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    /// `skew` moves it off the allocator's alignment.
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

    /// Where the inside starts.
    pub(super) fn start(&self) -> usize {
        self.start
    }

    /// Marks a range as accounted for.
    pub(super) fn strike_off(&mut self, range: std::ops::Range<usize>) {
        self.inside()[range].fill(POISON);
    }

    /// The offset, from the start of the inside, of a byte that was written and has not been struck off.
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

/// Sets each element to what `change` makes of its bits and of a random lot.
#[inline(always)]
pub(super) fn change_with_lots(bytes: &mut [u8], size: usize, stream: Stream, change: impl Fn(u64, u16) -> u64) {
    #[inline(always)]
    fn of_size<const N: usize>(elements: &mut [[u8; N]], stream: Stream, change: impl Fn(u64, u16) -> u64) {
        let apply = |elements: &mut [[u8; N]], word: u64| {
            for (place, element) in elements.iter_mut().enumerate() {
                let mut bits = [0; 8];
                bits[low_bytes(N)].copy_from_slice(element);
                let changed = change(u64::from_ne_bytes(bits), (word >> (place as u32 * LOT_BITS)) as u16);
                element.copy_from_slice(&changed.to_ne_bytes()[low_bytes(N)]);
            }
        };
        let (fours, rest) = elements.as_chunks_mut::<4>();
        fours.iter_mut().enumerate().for_each(|(index, four)| apply(four, stream.word(index)));
        apply(rest, stream.word(fours.len()));
    }
    match size {
        1 => of_size::<1>(bytes.as_chunks_mut().0, stream, change),
        2 => of_size::<2>(bytes.as_chunks_mut().0, stream, change),
        4 => of_size::<4>(bytes.as_chunks_mut().0, stream, change),
        _ => of_size::<8>(bytes.as_chunks_mut().0, stream, change),
    }
}

/// Where the low `size` bytes of a word lie.
#[inline(always)]
fn low_bytes(size: usize) -> std::ops::Range<usize> {
    if cfg!(target_endian = "little") { 0..size } else { 8 - size..8 }
}

/// An element that is not what it should be.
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
