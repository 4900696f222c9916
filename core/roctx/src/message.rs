//! A range's text, in a buffer that it cannot outgrow.

use std::ffi::CStr;
use std::fmt::{self, Display, Write};

/// The most bytes in a message, with its terminator.
pub const MESSAGE_BYTES_MAX: usize = 1024;

/// Text for C, on the stack.
pub struct Message {
    bytes: [u8; MESSAGE_BYTES_MAX],
    len: usize,
}

impl Message {
    /// As much of `text` as fits, cut between characters. A NUL in it becomes a space.
    pub fn new(text: impl Display) -> Self {
        let mut message = Self { bytes: [0; MESSAGE_BYTES_MAX], len: 0 };
        // An error only says that the text was cut, and stops the rest from being formatted.
        let _ = write!(MessageWriter(&mut message), "{text}");
        message
    }

    /// The text, with its terminator.
    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).expect("the last byte is never written")
    }
}

struct MessageWriter<'a>(&'a mut Message);

impl Write for MessageWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Message { bytes, len } = self.0;
        let kept = &text[..text.floor_char_boundary(MESSAGE_BYTES_MAX - 1 - *len)];
        for (to, from) in bytes[*len..].iter_mut().zip(kept.bytes()) {
            *to = if from == 0 { b' ' } else { from };
        }
        *len += kept.len();
        if kept.len() == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
