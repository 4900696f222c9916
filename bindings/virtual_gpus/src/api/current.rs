//! A thread's device, contexts, access between devices, and the runtime's last error.

use std::cell::Cell;
use std::ffi::c_int;

use crate::call::Call;
use crate::contexts::{self, Context};
use crate::devices::Device;
use crate::hook::hooks;
use crate::real::{INVALID_VALUE, Outcome, Status, real};
use crate::runtimes::RUNTIMES_MAX;

/// `cudaDeviceMapHost`, which is always on, and which a primary context does not take as a flag.
const MAP_HOST: u32 = 8;
/// `cudaInitDeviceFlagsAreValid`.
const FLAGS_ARE_VALID: c_int = 1;

thread_local! {
    /// For each runtime, an error that a hook gave and that the runtime itself may not know of.
    static LAST_ERRORS: [Cell<Outcome>; RUNTIMES_MAX] = const { [const { Cell::new(Ok(())) }; _] };
}

hooks! {
    2, for_all: false;
    Runtime: cudaSetDevice => |call| contexts::make_current(call.device(0)?);
    Runtime: cudaGetDevice => |call| call.write(0, 0, current_device(call)?.ordinal);
    Runtime: cudaInitDevice => init_device;
    Runtime: cudaSetDeviceFlags => |call| contexts::set_flags(current_device(call)?, call.int(0) as u32 & !MAP_HOST);
    Runtime: cudaDeviceReset cudaThreadExit => |call| contexts::reset(current_device(call)?, || call.forward());
    Runtime: cudaGetLastError => |call| call.forward().and(LAST_ERRORS.with(|it| it[call.runtime()].replace(Ok(()))));
    Runtime: cudaPeekAtLastError => |call| call.forward().and(LAST_ERRORS.with(|it| it[call.runtime()].get()));

    Driver: cuDevicePrimaryCtxRetain => |call| call.write(0, 0, contexts::retain(call.device(1)?)?);
    Driver: cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2 => |call| contexts::release(call.device(0)?);
    Driver: cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2 => |call| {
        call.make_real(0).and_then(|device| contexts::reset(device, || call.forward()))
    };
    Driver: cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2 => |call| {
        contexts::set_flags(call.device(0)?, call.int(1) as u32)
    };
    Driver: cuDevicePrimaryCtxGetState => |call| {
        let (flags, is_active) = contexts::state(call.device(0)?)?;
        call.write(1, 0, flags).and(call.write(2, 0, c_int::from(is_active)))
    };
    Driver: cuCtxCreate cuCtxCreate_v2 => create::<2>;
    Driver: cuCtxCreate_v3 => create::<4>;
    Driver: cuCtxCreate_v4 => create::<3>;
    Driver: cuCtxGetDevice => |call| context_device(call, 0);
    Driver: cuCtxGetDevice_v2 => |call| context_device(call, call.arguments[1]);
    Driver: cuStreamGetDevice cuStreamGetDevice_ptsz => stream_device;
    Runtime: cudaStreamGetDevice cudaStreamGetDevice_ptsz => stream_device;

    Driver: cuCtxEnablePeerAccess => |call| enable_peer_access(call, call.arguments[0]);
    Driver: cuCtxDisablePeerAccess => |call| contexts::set_peer_access(call.arguments[0], false);
    Runtime: cudaDeviceEnablePeerAccess => |call| enable_peer_access(call, peer(call, 0)?);
    Runtime: cudaDeviceDisablePeerAccess => |call| contexts::set_peer_access(peer(call, 0)?, false);
    Runtime: cudaMemcpyPeer => copy_peer;
    Runtime: cudaMemcpyPeerAsync => copy_peer_async;
}

/// Keeps the error of a hook for `cudaGetLastError`.
pub(crate) fn note_runtime_error(call: &Call, status: Status) {
    if !call.function.name.to_bytes().ends_with(b"LastError") {
        LAST_ERRORS.with(|errors| errors[call.runtime()].set(Err(status)));
    }
}

fn current_device(call: &Call) -> Outcome<&'static Device> {
    call.devices().and_then(|_| contexts::current_device())
}

/// The context of the device that an argument numbers. The thread gets a context too, as in any call of the runtime.
fn peer(call: &Call, position: usize) -> Outcome<Context> {
    let device = call.device(position)?;
    if contexts::current()? == 0 {
        contexts::make_current(contexts::current_device()?)?;
    }
    contexts::of_runtime(device)
}

fn copy_peer(call: &mut Call) -> Outcome {
    let ([to, _, from, _, bytes, ..], to_context, from_context) = (call.arguments, peer(call, 1)?, peer(call, 3)?);
    // SAFETY: the driver's function asks of the ranges what the runtime's does.
    unsafe { real!(Driver::cuMemcpyPeer(to, to_context, from, from_context, bytes)) }
}

fn copy_peer_async(call: &mut Call) -> Outcome {
    let ([to, _, from, _, bytes, stream, ..], to_context) = (call.arguments, peer(call, 1)?);
    let from_context = peer(call, 3)?;
    // SAFETY: the driver's function asks of the ranges and the stream what the runtime's does.
    unsafe { real!(Driver::cuMemcpyPeerAsync(to, to_context, from, from_context, bytes, stream)) }
}

fn enable_peer_access(call: &Call, owner: Context) -> Outcome {
    if call.int(1) == 0 { contexts::set_peer_access(owner, true) } else { Err(INVALID_VALUE) }
}

fn init_device(call: &mut Call) -> Outcome {
    let device = call.device(0)?;
    match call.int(2) {
        0 => {}
        FLAGS_ARE_VALID => contexts::set_flags(device, call.int(1) as u32 & !MAP_HOST)?,
        _ => return Err(INVALID_VALUE),
    }
    contexts::of_runtime(device).map(drop)
}

fn create<const POSITION: usize>(call: &mut Call) -> Outcome {
    let device = call.make_real(POSITION)?;
    call.forward()?;
    call.read(0, 0).map(|context| contexts::add(context, device))
}

/// A context of 0 means the current one.
fn context_device(call: &Call, context: Context) -> Outcome {
    call.forward()?;
    let device = if context == 0 { contexts::current_device() } else { contexts::device_of(context) };
    call.write(0, 0, device?.ordinal)
}

fn stream_device(call: &mut Call) -> Outcome {
    call.forward()?;
    call.write(1, 0, call.devices().and_then(|_| device_of_stream(call.arguments[0]))?.ordinal)
}

pub(super) fn device_of_stream(stream: usize) -> Outcome<&'static Device> {
    let mut context: Context = 0;
    // SAFETY: the driver checks the stream, and the answer is a handle.
    unsafe { real!(Driver::cuStreamGetCtx(stream, &raw mut context)) }?;
    contexts::device_of(context)
}
