//! The hooked functions. Layouts and constants are those of the headers of CUDA 12 and 13.

mod allocations;
mod current;
mod identity;
mod locations;
mod nvml;
mod nvml_names;
mod private;
mod refused;

pub(crate) use self::current::note_runtime_error;
use crate::call::Call;
use crate::hook::Hook;
use crate::real::Outcome;

pub(crate) static TABLES: [&[Hook]; 8] = [
    &private::HOOKS,
    &identity::HOOKS,
    &current::HOOKS,
    &allocations::HOOKS,
    &locations::HOOKS,
    &refused::HOOKS,
    &nvml::HOOKS,
    &nvml_names::HOOKS,
];

/// Passes a call on to the real GPU of the device that the argument at `POSITION` numbers.
fn on_gpu<const POSITION: usize>(call: &mut Call) -> Outcome {
    call.make_real(POSITION).and_then(|_| call.forward())
}
