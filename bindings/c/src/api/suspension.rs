//! Giving GPU memory back for a while, and saying how much there is.

use std::ffi::c_int;

use ringlab_comm::{DeviceComm, Result};

use crate::arguments::{Out, invalid, misuse};
use crate::boundary::export;
use crate::comm::State;
use crate::group;
use crate::handle::Handle;

const SUSPEND_MEM: c_int = 1;

export! {
    /// Frees the communicator's GPU memory, once every rank has called this. Without the flag it does nothing.
    fn ncclCommSuspend(comm: Handle, flags: c_int) {
        group::member(|| match flags {
            0 => comm.comm().map(drop),
            SUSPEND_MEM => change(comm, State::Active, State::Suspended),
            _ => Err(invalid(format_args!("{flags:#x} holds unknown suspend flags"))),
        })
    }

    /// Lets it work again, once every rank has called this. Memory is allocated as calls need it.
    fn ncclCommResume(comm: Handle) {
        group::member(|| change(comm, State::Suspended, State::Active))
    }

    /// Gives one of the figures of `ncclCommMemStat_t`.
    fn ncclCommMemStats(comm: Handle, stat: c_int, value: *mut u64) {
        // SAFETY: the caller vouches for the pointer.
        let (comm, out) = (comm.comm()?, unsafe { Out::new("the place for the answer", value)? });
        let bytes = comm.core.gpu_bytes();
        let persistent = bytes.persistent + comm.device_comms.lock().iter().map(DeviceComm::window_bytes).sum::<usize>();
        let figures = [bytes.releasable, (comm.state() == State::Suspended).into(), persistent, bytes.releasable + persistent];
        let figure = usize::try_from(stat).ok().and_then(|stat| figures.get(stat));
        figure.map(|&figure| out.set(figure as u64)).ok_or_else(|| invalid(format_args!("{stat} is no memory statistic")))
    }
}

fn change(handle: Handle, from: State, to: State) -> Result<()> {
    let comm = handle.comm()?;
    comm.check_ready();
    if group::with_open(|group| group.suspended_or_resumed.contains(&handle)) == Some(true) {
        return Err(misuse("one group cannot both suspend and resume a communicator, or do either twice"));
    }
    if !comm.enter(to, &[from]) {
        return Err(misuse(comm.describe_state()));
    }
    group::with_open(|group| group.suspended_or_resumed.push(handle))
        .map_or_else(|| group::suspend_or_resume(&[handle]), Ok)
}
