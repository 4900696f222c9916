//! How a runtime or a library of NVIDIA's reaches the driver.

use std::ffi::CString;

use crate::call::Call;
use crate::hook::{self, hooks};
use crate::real::{Library, Outcome, say};
use crate::static_runtime::{self, StaticRuntime};
use crate::{contexts, layout, modules};

hooks! {
    0, for_all: true;
    Driver: cuGetProcAddress cuGetProcAddress_v2 => get_proc_address;
    Runtime: cudaGetDriverEntryPoint cudaGetDriverEntryPoint_ptsz cudaGetDriverEntryPointByVersion
        cudaGetDriverEntryPointByVersion_ptsz => get_entry_point;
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
    let Some(hook) = hook else { return Ok(()) };
    let entry = if call.is_from_static_runtime {
        hook.for_static_runtime
    } else if call.is_looked_up || is_vendors(call) {
        hook.entry
    } else {
        // No runtime is linked to the driver, so a caller that is linked to it is the program's own code.
        hook.exported
    };
    call.write(1, 0, entry)
}

/// The program must see the virtual devices, although the runtime that makes the look-up does not.
fn get_entry_point(call: &mut Call) -> Outcome {
    call.forward()?;
    let address = call.read::<usize>(1, 0)?;
    let hook = hook::all().find(|hook| [hook.entry as usize, hook.for_static_runtime as usize].contains(&address));
    let hook = hook.filter(|_| !is_vendors(call));
    hook.map_or(Ok(()), |hook| call.write(1, 0, hook.exported))
}

fn is_vendors(call: &Call) -> bool {
    modules::holding(call.caller).is_some_and(|module| module.is_vendors())
}

/// Every runtime asks for a private table as it starts, and fails if it gets none.
fn export_table(call: &mut Call) -> Outcome {
    let is_known = call.is_from_static_runtime || modules::sees_real(call.caller);
    let Some(module) = (!is_known).then(|| modules::holding(call.caller)).flatten() else {
        return call.forward();
    };
    let (name, devices) = (module.title(), layout::selected());
    let shares_a_gpu = devices.iter().any(|one| devices.iter().any(|other| one != other && one.gpu == other.gpu));
    match static_runtime::of(&module) {
        _ if module.is_vendors() => {}
        StaticRuntime::Hooked(_) => {
            say(format!("{name} uses private interfaces, so the functions that it looks up see only the real GPUs"));
        }
        StaticRuntime::Unhookable(why) if shares_a_gpu => {
            say(format!("the static CUDA runtime of {name} is refused: {why}. Link it with `-cudart shared`"));
            return Err(call.function.library.not_supported());
        }
        _ => say(format!("{name} sees only the real GPUs, and works on the thread's current device")),
    }
    modules::show_real(module);
    call.forward()
}

/// To a module that sees the real GPUs, choosing the GPU that the thread is on already changes nothing.
fn set_current(call: &mut Call) -> Outcome {
    let context = contexts::in_place_of(call.arguments[0])?;
    call.arguments[0] = context;
    if context == 0 {
        contexts::forget_choice();
    }
    if call.sees_real
        && context != 0
        && let Some(current) = contexts::current().ok().and_then(contexts::known_owner).filter(|it| !it.is_first)
        && contexts::device_of(context).is_ok_and(|chosen| chosen.is_first && chosen.real == current.real)
    {
        return Ok(());
    }
    call.forward()
}
