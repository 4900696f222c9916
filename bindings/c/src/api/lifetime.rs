//! Asking about communicators, and ending them.

use std::ffi::c_int;
use std::sync::atomic::Ordering;

use ringlab_comm::{Progress, Result};
use ringlab_monitor::Call;

use crate::arguments::{Out, invalid};
use crate::boundary::{Status, export, remember};
use crate::comm::Comm;
use crate::handle::Handle;
use crate::{PLATFORM, group};

export! {
    /// Gives the number of ranks.
    fn ncclCommCount(comm: Handle, ranks: *mut c_int) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { answer(comm, ranks, |comm| Ok(ready(comm).identity()?.1 as c_int)) }
    }

    /// Gives this rank's number.
    fn ncclCommUserRank(comm: Handle, rank: *mut c_int) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { answer(comm, rank, |comm| Ok(ready(comm).identity()?.0 as c_int)) }
    }

    /// Gives this rank's device.
    fn ncclCommCuDevice(comm: Handle, device: *mut c_int) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { answer(comm, device, |comm| Ok(ready(comm).device)) }
    }

    /// Gives the communicator's failure, or else whether it has work in the background. It never waits.
    fn ncclCommGetAsyncError(comm: Handle, state: *mut Status) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { answer(comm, state, |comm| Ok(state_of(comm))) }
    }

    /// Lets the work in the background end, and refuses any more.
    fn ncclCommFinalize(comm: Handle) {
        group::member(|| match comm == Handle::NULL || put_off(comm, |group| &mut group.to_finalize)? {
            true => Ok(Progress::Idle),
            false => comm.comm()?.finalize(),
        })
    }

    /// Waits for this rank's own work, and releases everything.
    fn ncclCommDestroy(comm: Handle) {
        group::member(|| match comm == Handle::NULL || put_off(comm, |group| &mut group.to_destroy)? {
            true => Ok(()),
            false => comm.retire()?.destroy(),
        })
    }

    /// Ends the work that is under way. The communicator can then only be split, shrunk, destroyed or aborted.
    fn ncclCommRevoke(comm: Handle, flags: c_int) {
        match (comm, flags) {
            (Handle::NULL, _) => Ok(()),
            (_, 0) => comm.comm()?.revoke(),
            _ => Err(invalid(format_args!("{flags:#x} holds unknown revoke flags"))),
        }
    }

    /// Ends every call on the communicator, on any thread, and releases everything. A group does not put it off.
    fn ncclCommAbort(comm: Handle) {
        if comm == Handle::NULL { Ok(()) } else { comm.retire().map(|comm| comm.abort()) }
    }
}

/// # Safety
/// As for [`Out::new`].
unsafe fn answer<T>(comm: Handle, place: *mut T, ask: impl FnOnce(&Comm) -> Result<T>) -> Result<()> {
    // SAFETY: the caller vouches for it.
    let (comm, out) = (comm.comm()?, unsafe { Out::new("the place for the answer", place)? });
    ask(&comm).map(|value| out.set(value))
}

fn ready(comm: &Comm) -> &Comm {
    comm.check_ready();
    comm
}

/// Adds a communicator to a list of the open group, and says whether there is one.
fn put_off(comm: Handle, list: fn(&mut group::Group) -> &mut Vec<Handle>) -> Result<bool> {
    comm.comm()?;
    Ok(group::with_open(|group| list(group).push(comm)).is_some())
}

fn state_of(comm: &Comm) -> Status {
    comm.status().map_or_else(
        |error| {
            // A failure between calls has no call to log it.
            if error.operation().is_none() && !comm.failure_logged.swap(true, Ordering::Relaxed) {
                PLATFORM.context().log().error(&error);
            }
            comm.usage.give(Progress::Idle);
            Call::current().failed(Some(&comm.watched), &error);
            remember(error)
        },
        // Only a call that gave `ncclInProgress` obliges the program to poll.
        |progress| if progress == Progress::Idle { comm.usage.give(progress) } else { progress }.into(),
    )
}
