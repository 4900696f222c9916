//! The two ways to copy bytes.

/// How a copy writes its destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stores {
    /// Into this core's cache, which first has to fetch each line from whoever holds it.
    #[default]
    Cached,
    /// Past the caches, into memory. Only x86-64 has this; elsewhere it is `Cached`.
    Streaming,
}

impl Stores {
    /// Copies `from` to `to`.
    ///
    /// # Panics
    /// If `to` and `from` differ in length.
    #[inline]
    pub fn copy(self, to: &mut [u8], from: &[u8]) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Streaming => stream(to, from),
            _ => to.copy_from_slice(from),
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn stream(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    /// Streaming only part of a cache line is slow.
    #[repr(C, align(64))]
    struct Line([__m128i; 4]);

    assert_eq!(to.len(), from.len(), "the buffers differ in length");
    // SAFETY: any bytes are a line, and any line is bytes.
    let (head, lines, tail) = unsafe { to.align_to_mut::<Line>() };
    let (head_data, rest) = from.split_at(head.len());
    let (line_data, tail_data) = rest.split_at(size_of_val(lines));
    head.copy_from_slice(head_data);
    tail.copy_from_slice(tail_data);
    // SAFETY: every x86-64 processor has SSE2, each address is that of an aligned vector or of a line's worth of bytes,
    // and the fence orders the streaming stores before any other access.
    unsafe {
        for (Line(line), data) in lines.iter_mut().zip(line_data.as_chunks::<{ size_of::<Line>() }>().0) {
            let [first, second, third, fourth] = data.as_ptr().cast::<[__m128i; 4]>().read_unaligned();
            _mm_stream_si128(&raw mut line[0], first);
            _mm_stream_si128(&raw mut line[1], second);
            _mm_stream_si128(&raw mut line[2], third);
            _mm_stream_si128(&raw mut line[3], fourth);
        }
        _mm_sfence();
    }
}
