//! Communicators that need no sound parent: `ncclCommShrink`, and `ncclCommSplit` after a revoke.

use std::ffi::c_int;

use ringlab_comm::{Communicator, Result};

use crate::arguments::{invalid, misuse, natural};
use crate::comm::Comm;
use crate::config::Options;
use crate::group;

const SHRINK_ABORT: c_int = 1;

pub(crate) fn shrink(parent: &Comm, excluded: &[c_int], flags: c_int, options: &Options) -> Result<Communicator> {
    let excluded = excluded.iter().map(|&rank| natural("an excluded rank", rank)).collect::<Result<Vec<_>>>()?;
    if flags & !SHRINK_ABORT != 0 {
        return Err(invalid(format_args!("{flags:#x} holds unknown shrink flags")));
    }
    parent.check_parent()?;
    if group::is_open() {
        return Err(misuse("shrinking is not supported in a group"));
    }
    parent.core.shrink(&options.platform(), &excluded, flags == SHRINK_ABORT)
}

/// A revoked parent carries no data, so a copy of it carries the split.
pub(crate) fn split_revoked(parent: &Comm, color: Option<u32>, key: i32) -> Result<Option<Communicator>> {
    let copy = shrink(parent, &[], 0, &parent.options)?;
    let child = copy.split(color, key)?;
    copy.destroy().map(|()| child)
}
