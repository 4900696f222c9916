//! `ncclCommShrink`. The ranks that leave do not call, so it cannot be a split: the first of those that stay sends
//! the others a new id.

use std::collections::BTreeSet;
use std::ffi::c_int;

use ringlab_comm::{Communicator, DataType, Operation, Progress, Result, UniqueId};

use crate::arguments::{invalid, misuse, natural};
use crate::comm::Comm;
use crate::config::Options;
use crate::group;

const SHRINK_ABORT: c_int = 1;

pub(crate) fn shrink(parent: &Comm, excluded: &[c_int], flags: c_int, options: &Options) -> Result<Communicator> {
    let (old_rank, old_ranks) = parent.identity()?;
    let excluded: BTreeSet<_> =
        excluded.iter().map(|&rank| natural("an excluded rank", rank)).collect::<Result<_>>()?;
    if let Some(rank) = excluded.range(old_ranks..).next() {
        return Err(invalid(format_args!("excluded rank {rank} is not one of the {old_ranks} ranks")));
    }
    let staying: Vec<_> = (0..old_ranks).filter(|rank| !excluded.contains(rank)).collect();
    let rank = staying.binary_search(&old_rank).map_err(|_| invalid("a rank that calls cannot exclude itself"))?;
    check_state(parent, flags)?;

    let (platform, mut id) = (options.platform(), [0; UniqueId::BYTES]);
    if rank == 0 {
        id = Communicator::unique_id(&platform)?.to_bytes();
        let sends: Vec<_> = staying[1..].iter().map(|&peer| Operation::send(peer, DataType::U8, &id)).collect();
        parent.core.run(&sends)?;
    } else {
        parent.core.run(&[Operation::recv(staying[0], DataType::U8, &mut id)])?;
    }
    Communicator::init(&platform, &UniqueId::from_bytes(id), rank, staying.len())
}

fn check_state(parent: &Comm, flags: c_int) -> Result<()> {
    if flags & !SHRINK_ABORT != 0 {
        return Err(invalid(format_args!("{flags:#x} holds unknown shrink flags")));
    }
    parent.check_open()?;
    match parent.core.status() {
        _ if group::is_open() => Err(misuse("shrinking is not supported in a group")),
        Err(error) => Err(misuse(format_args!("shrinking a communicator that has failed is not supported: {error}"))),
        Ok(Progress::InProgress) if flags == SHRINK_ABORT => {
            Err(misuse("NCCL_SHRINK_ABORT is not supported while operations are under way"))
        }
        Ok(_) => Ok(()),
    }
}
