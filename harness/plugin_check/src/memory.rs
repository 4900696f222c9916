//! Memory that is lent to the plugin. It is never freed, so a plugin that holds on to it harms no later step.

use std::mem::ManuallyDrop;
use std::slice;

use memmap2::MmapMut;
use ringlab_net::seam::Buffer;

/// The byte that fills memory which the plugin has not written.
pub(crate) const UNTOUCHED: u8 = 0xA5;
/// Untouched bytes after each buffer that the plugin is to fill.
pub(crate) const GUARD_BYTES: usize = 64;

/// New zeroed memory that starts on a page, as NCCL's buffers do.
pub(crate) fn allocate(bytes: usize) -> Buffer {
    Buffer::of_mut(&mut ManuallyDrop::new(MmapMut::map_anon(bytes).expect("there is memory for a check")))
}

/// A range within a buffer.
pub(crate) fn within(buffer: Buffer, range: std::ops::Range<usize>) -> Buffer {
    assert!(range.end <= buffer.bytes, "a check stays within its memory");
    Buffer { address: buffer.address + range.start, bytes: range.len() }
}

/// The buffer's current bytes. Call this again after each call into the plugin.
pub(crate) fn bytes(buffer: Buffer) -> &'static mut [u8] {
    // SAFETY: every buffer comes from `allocate` and is never freed, and a check holds one view of it at a time.
    unsafe { slice::from_raw_parts_mut(buffer.pointer(), buffer.bytes) }
}

/// How far into the buffer something was written, if at all.
pub(crate) fn written_bytes(buffer: Buffer) -> Option<usize> {
    bytes(buffer).iter().rposition(|&byte| byte != UNTOUCHED).map(|last| last + 1)
}

/// Whether something was written in the [`GUARD_BYTES`] after the buffer.
pub(crate) fn is_overrun(Buffer { address, bytes }: Buffer) -> bool {
    written_bytes(Buffer { address: address + bytes, bytes: GUARD_BYTES }).is_some()
}

/// Writes the contents of a message. They differ between messages and between places.
pub(crate) fn write_pattern(buffer: Buffer, message: usize) {
    let (words, tail) = bytes(buffer).as_chunks_mut();
    for (index, own) in words.iter_mut().enumerate() {
        *own = word(message, index);
    }
    tail.copy_from_slice(&word(message, words.len())[..tail.len()]);
}

/// The offset of the first byte that is not the message's.
pub(crate) fn first_wrong_byte(buffer: Buffer, message: usize) -> Option<usize> {
    let bytes = bytes(buffer);
    let right_words = bytes.as_chunks().0.iter().enumerate().take_while(|&(at, own)| *own == word(message, at)).count();
    (right_words * 8..bytes.len()).find(|&at| bytes[at] != word(message, at / 8)[at % 8])
}

/// One word of a message's pattern. Each byte has its top bit clear, so none equals [`UNTOUCHED`].
fn word(message: usize, index: usize) -> [u8; 8] {
    let mixed = (((message as u64 + 1) << 32) + index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((mixed ^ mixed >> 32) & 0x7F7F_7F7F_7F7F_7F7F).to_le_bytes()
}
