//! Buffers whose size a user decides, so that running out of memory is an error and no abort.

use crate::{Error, Result};

/// Allocates `bytes` zeros. `purpose` completes "allocating 100 bytes for".
#[track_caller]
pub fn zeros(bytes: usize, purpose: &str) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(bytes).map_err(|_| Error::out_of_memory(bytes, purpose))?;
    buffer.resize(bytes, 0);
    Ok(buffer)
}

/// Reserves space for `more` further elements.
#[inline]
pub fn reserve<T>(list: &mut Vec<T>, more: usize, purpose: &str) -> Result<()> {
    list.try_reserve(more)
        .map_err(|_| Error::out_of_memory((list.len() + more).saturating_mul(size_of::<T>()), purpose))
}
