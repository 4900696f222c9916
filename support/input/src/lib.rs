//! Reads what people type and writes what they read.
//!
//! Every reader of a file, name, size or duration goes through this crate, so all of them accept the same spellings,
//! obey the same limits and refuse with the same error, [`Invalid`]. It depends on no other ringlab crate.

mod escape;
mod file;
mod invalid;
mod quantity;
mod shard;
mod words;
pub mod yaml;

pub use escape::{escape_markup, shell_join};
pub use file::{FILE_BYTES_MAX, decode_text, read_text, write_atomically};
pub use invalid::Invalid;
pub use quantity::{Size, Span};
pub use shard::Shard;
pub use words::{edits, nearest, pick, quoted, unknown};
