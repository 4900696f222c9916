//! Making communicators.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::Arc;

use ringlab_comm::{Communicator, Progress, RANKS_MAX, Result, UniqueId};
use ringlab_monitor::{Call, Origin, Watched};

use crate::arguments::{Out, array, invalid, misuse, natural};
use crate::boundary::export;
use crate::comm::{Comm, State};
use crate::config::{Config, Options};
use crate::handle::Handle;
use crate::{PLATFORM, call_log, gpu, group};

const NO_COLOR: c_int = -1;
const SHRINK_ABORT: c_int = 1;

thread_local! {
    /// What a front end calls the next communicator that this thread makes: a noun, and a name if it has one.
    pub(super) static NEXT_NAME: Cell<Option<(String, Option<String>)>> = const { Cell::new(None) };
}

/// `ncclUniqueId`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Id(pub [u8; UniqueId::BYTES]);

export! {
    /// Makes the id of one new communicator.
    fn ncclGetUniqueId(id: *mut Id) {
        // SAFETY: the caller vouches for the pointer.
        let out = unsafe { Out::new("the id", id)? };
        Communicator::unique_id(&PLATFORM).map(|id| out.set(Id(id.to_bytes())))
    }

    /// Joins a communicator.
    fn ncclCommInitRank(comm: *mut Handle, ranks: c_int, id: Id, rank: c_int) {
        // SAFETY: the caller vouches for the pointer.
        group::member(|| unsafe { join(&new_handle(comm)?, id, rank, ranks, Options::read(std::ptr::null())?) })
    }

    /// Joins a communicator, with options.
    fn ncclCommInitRankConfig(comm: *mut Handle, ranks: c_int, id: Id, rank: c_int, config: *const Config) {
        // SAFETY: the caller vouches for the pointers.
        group::member(|| unsafe { join(&new_handle(comm)?, id, rank, ranks, Options::read(config)?) })
    }

    /// Joins a communicator whose ranks all give the same list of ids. They meet at the first.
    fn ncclCommInitRankScalable(
        comm: *mut Handle, ranks: c_int, rank: c_int, id_count: c_int, ids: *const Id, config: *const Config,
    ) {
        group::member(|| {
            // SAFETY: the caller vouches for the pointers.
            let (out, options) = unsafe { (new_handle(comm)?, Options::read(config)?) };
            if !(1..=ranks).contains(&id_count) {
                return Err(invalid(format_args!("{ranks} ranks cannot have {id_count} ids")));
            }
            // SAFETY: the caller vouches for the array.
            let ids = unsafe { array("the list of ids", ids, id_count as usize)? };
            release_spare_id(ids, natural("the rank", rank)?)?;
            join(&out, ids[0], rank, ranks, options)
        })
    }

    /// Makes all ranks of a communicator in this process.
    fn ncclCommInitAll(comms: *mut Handle, ranks: c_int, devices: *const c_int) {
        // SAFETY: the caller vouches for both arrays.
        group::member(|| unsafe { init_all(comms, natural("the number of ranks", ranks)?, devices) })
    }

    /// Makes one communicator for each colour.
    fn ncclCommSplit(comm: Handle, color: c_int, key: c_int, child: *mut Handle, config: *const Config) {
        group::member(|| {
            // SAFETY: the caller vouches for the pointer.
            let (out, parent) = (unsafe { new_handle(child)? }, comm.comm()?);
            parent.check_parent()?;
            // SAFETY: the caller vouches for the pointer.
            let options = unsafe { parent.options.for_child(config)? };
            // NCCL takes any other negative number for a colour.
            let color = (color != NO_COLOR).then_some(color.cast_unsigned());
            let core = match parent.options.blocking && !group::is_open() {
                _ if parent.state() == State::Revoked => {
                    check_shrink(&parent)?;
                    parent.core.split_revoked(&parent.options.platform(), color, key)?
                }
                true => parent.core.split(color, key)?,
                false => parent.core.start_split(color, key)?,
            };
            group::with_open(|group| group.parents.push(comm));
            core.into_iter().for_each(|core| drop(publish(&out, core, options.clone(), parent.device, Some(&parent))));
            Ok(if parent.options.blocking || group::is_open() { Progress::Idle } else { parent.usage.give(Progress::InProgress) })
        })
    }

    /// Makes a communicator of all ranks but some, which do not call.
    fn ncclCommShrink(
        comm: Handle, excluded: *const c_int, excluded_count: c_int, child: *mut Handle, config: *const Config,
        flags: c_int,
    ) {
        group::member(|| {
            // SAFETY: the caller vouches for the pointer.
            let (out, parent) = (unsafe { new_handle(child)? }, comm.comm()?);
            let excluded_count = natural("the number of excluded ranks", excluded_count)?;
            // SAFETY: the caller vouches for the array.
            let excluded = unsafe { array("the list of excluded ranks", excluded, excluded_count)? };
            // SAFETY: the caller vouches for the pointer.
            let options = unsafe { parent.options.for_child(config)? };
            let excluded = excluded.iter().map(|&rank| natural("an excluded rank", rank)).collect::<Result<Vec<_>>>()?;
            if flags & !SHRINK_ABORT != 0 {
                return Err(invalid(format_args!("{flags:#x} holds unknown shrink flags")));
            }
            check_shrink(&parent)?;
            let core = parent.core.shrink(&options.platform(), &excluded, flags == SHRINK_ABORT)?;
            publish(&out, core, options, parent.device, Some(&parent));
            Ok(())
        })
    }
}

/// The place for a new communicator's handle, which holds null until there is one.
///
/// # Safety
/// As for [`Out::new`].
unsafe fn new_handle(place: *mut Handle) -> Result<Out<Handle>> {
    // SAFETY: the caller vouches for it.
    unsafe { Out::new("the place for the communicator", place) }.inspect(|out| out.set(Handle::NULL))
}

fn check_shrink(parent: &Comm) -> Result<()> {
    parent.check_parent()?;
    if group::is_open() { Err(misuse("shrinking is not supported in a group")) } else { Ok(()) }
}

/// An id's maker serves it until it has been used. So the rank of its number uses it up, in a communicator of one.
fn release_spare_id(ids: &[Id], rank: usize) -> Result<()> {
    match ids.get(rank).filter(|id| rank > 0 && !ids[..rank].contains(id)) {
        Some(id) => Communicator::init(&PLATFORM, &UniqueId::from_bytes(id.0), 0, 1)?.destroy(),
        None => Ok(()),
    }
}

fn join(out: &Out<Handle>, id: Id, rank: c_int, ranks: c_int, options: Options) -> Result<Progress> {
    let (rank, ranks) = (natural("the rank", rank)?, natural("the number of ranks", ranks)?);
    let (waits, deferred) = (options.blocking && !group::is_open(), group::is_open());
    let init = if waits { Communicator::init } else { Communicator::start_init };
    let device = options.gpu.as_ref().map_or(0, |gpu| gpu.index().0 as c_int);
    let comm =
        publish(out, init(&options.platform(), &UniqueId::from_bytes(id.0), rank, ranks)?, options, device, None);
    Ok(if waits || deferred { Progress::Idle } else { comm.usage.give(Progress::InProgress) })
}

/// # Safety
/// Both arrays are null or have `ranks` elements.
unsafe fn init_all(comms: *mut Handle, ranks: usize, devices: *const c_int) -> Result<()> {
    if !(1..=RANKS_MAX).contains(&ranks) {
        return Err(invalid(format_args!("a communicator has from 1 to {RANKS_MAX} ranks, not {ranks}")));
    }
    // SAFETY: the caller vouches for the array. A null one ends the loop at its first element.
    let outs: Vec<_> = (0..ranks).map(|rank| unsafe { new_handle(comms.wrapping_add(rank)) }).collect::<Result<_>>()?;
    // SAFETY: the caller vouches for the array.
    let devices = unsafe { array("the devices", devices, if devices.is_null() { 0 } else { ranks })? };
    let gpus = gpu::count();
    let placements = (0..ranks).map(|rank| {
        // With no list, more ranks than GPUs share them.
        let unlisted = || Ok(rank.checked_rem(gpus).unwrap_or(rank));
        let device = devices.get(rank).map_or_else(unlisted, |&device| natural("a device", device))?;
        // SAFETY: null is allowed.
        let mut options = unsafe { Options::read(std::ptr::null())? };
        options.gpu = (gpus > 0).then(|| gpu::open(device)).transpose()?;
        Ok((options, device as c_int))
    });
    let (placements, id): (Vec<_>, _) = (placements.collect::<Result<_>>()?, Communicator::unique_id(&PLATFORM)?);
    let cores = placements
        .iter()
        .enumerate()
        .map(|(rank, placement)| Communicator::start_init(&placement.0.platform(), &id, rank, ranks));
    let cores: Vec<_> = cores.collect::<Result<_>>()?;
    cores.iter().try_for_each(Communicator::wait)?;
    for ((out, core), (options, device)) in outs.iter().zip(cores).zip(placements) {
        publish(out, core, options, device, None);
    }
    Ok(())
}

/// Hands a communicator to the caller. If a group is open, its end waits for the communicator.
fn publish(out: &Out<Handle>, core: Communicator, options: Options, device: c_int, parent: Option<&Comm>) -> Arc<Comm> {
    let (rank, ranks) = core.identity().unwrap_or_default();
    let number = core.number().unwrap_or_default();
    let (noun, name) = match NEXT_NAME.try_with(Cell::take).ok().flatten() {
        Some((noun, name)) => (Some(noun), name),
        None => (parent.and_then(|parent| parent.watched.origin().noun.clone()), options.name.clone()),
    };
    let comm = Comm::new(core, Watched::new(Origin { place: Call::current().place(), name, noun }), options, device);
    let handle = Handle::of(comm.clone());
    call_log::trace(format_args!("ncclCommInitRank({:#x}, {ranks}, {number:#x}, {rank}, {device})", handle.0));
    group::with_open(|group| group.started.push(handle));
    out.set(handle);
    comm
}
