//! Turns the bytes of a user's file into text. The core and the command both read files through this crate.

/// Decodes UTF-8, or UTF-16 with a byte-order mark. The mark is dropped, and every line ends in `\n`.
///
/// The flag says whether some bytes were not text. Each run of those has become U+FFFD.
pub fn decode(bytes: &[u8]) -> (String, bool) {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    (text.replace("\r\n", "\n").replace('\r', "\n"), is_malformed)
}
