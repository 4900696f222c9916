//! How a runtime or a library of NVIDIA's reaches the driver.

use std::ffi::CString;

use crate::call::Call;
use crate::hook::{self, hooks};
use crate::real::{Library, Outcome};
use crate::{contexts, modules};

hooks! {
    0, for_all: true;
    Driver: cuGetProcAddress cuGetProcAddress_v2 => get_proc_address;
    Driver: cuGetExportTable => export_table;
    Nvml: nvmlInternalGetExportTable => export_table;
    Driver: cuCtxSetCurrent => set_current;
    Driver: cuCtxPushCurrent cuCtxPushCurrent_v2 => |call| {
        call.arguments[0] = contexts::in_place_of(call.arguments[0])?;
        call.forward()
    };
    Driver: cuCtxDestroy cuCtxDestroy_v2 => |call| {
        call.forward().inspect(|()| drop(contexts::remove(call.arguments[0])))
    };
}

/// The driver chooses among a function's versions, and the address that it gives shows which.
fn get_proc_address(call: &mut Call) -> Outcome {
    call.forward()?;
    let (name, address) = (CString::new(call.text(0)?).unwrap_or_default(), call.read::<usize>(1, 0)?);
    let mut versions = hook::all().filter(|hook| {
        hook.function.library == Library::Driver && hook.function.name.to_bytes().starts_with(name.to_bytes())
    });
    let hook = versions.find(|hook| address != 0 && hook.function.address() == address);
    hook.map_or(Ok(()), |hook| call.write(1, 0, hook.entry as usize))
}

fn export_table(call: &mut Call) -> Outcome {
    modules::show_real(call.caller);
    call.forward()
}

/// To a module that sees the real GPUs, choosing the GPU that the thread is on already changes nothing.
fn set_current(call: &mut Call) -> Outcome {
    let context = contexts::in_place_of(call.arguments[0])?;
    call.arguments[0] = context;
    if call.sees_real
        && context != 0
        && let Some(current) = contexts::current().ok().and_then(contexts::known_owner).filter(|it| !it.is_first)
        && contexts::device_of(context).is_ok_and(|chosen| chosen.is_first && chosen.real == current.real)
    {
        return Ok(());
    }
    call.forward()
}
