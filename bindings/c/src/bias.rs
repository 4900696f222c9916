//! The all-reduces with a bias that a group holds.

use ringlab_comm::{Bias, Communicator, Group, Progress, Result, Spec};

use crate::arguments::misuse;
use crate::handle::Handle;
use crate::request::Place;

/// The bias of an all-reduce that is among a group's operations.
pub(crate) struct GroupedBias {
    pub(crate) comm: Handle,
    pub(crate) spec: Spec,
    pub(crate) place: Place,
    pub(crate) bias: *const u8,
}

/// Reads the biases before the group runs. They are added after it, so no other call of it may depend on that.
///
/// # Safety
/// The buffers and the streams are valid.
pub(crate) unsafe fn read_all(biases: Vec<GroupedBias>, operations: &Group) -> Result<Vec<(Handle, Bias)>> {
    let read = |GroupedBias { comm, spec, place, bias }| {
        let range = |start: usize| start..start.saturating_add(spec.count * spec.datatype.size_bytes());
        let output = range(place.output.addr());
        if operations.users(&output) > 1 || (bias.addr() != output.start && operations.writes(&range(bias.addr()))) {
            return Err(misuse(
                "another call of the group uses the output of an all-reduce with a bias, or writes the bias",
            ));
        }
        // SAFETY: the contracts are the same.
        let read = unsafe {
            Communicator::read_bias(
                &comm.comm()?.core,
                spec,
                place.output.cast(),
                bias,
                place.stream.expose_provenance(),
            )
        };
        read.map(|bias| (comm, bias))
    };
    biases.into_iter().map(read).collect()
}

/// Adds the biases once the group has been launched, or has been started in the background.
///
/// # Safety
/// The outputs and the streams are valid until that has been done.
pub(crate) unsafe fn add_all(biases: Vec<(Handle, Bias)>, progress: Progress) -> Result<()> {
    biases.into_iter().try_for_each(|(comm, bias)| {
        let comm = comm.comm()?;
        // SAFETY: the contracts are the same.
        unsafe { comm.core.add_bias(bias, comm.options.blocking || progress == Progress::Idle) }
    })
}
