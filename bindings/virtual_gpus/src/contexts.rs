//! Which device a context belongs to, and each device's primary context.
//!
//! The first device of a GPU has the GPU's real primary context, since that is where a runtime puts a thread that has
//! chosen no device. Every other device has an ordinary context that stands for its primary one.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use crate::devices::{self, Device};
use crate::layout::DEVICES_MAX;
use crate::ledger;
use crate::real::{INVALID_DEVICE, Outcome, Status, ask, real};

const INVALID_CONTEXT: Status = 201;
const PEER_ACCESS_ALREADY_ENABLED: Status = 704;
const PEER_ACCESS_NOT_ENABLED: Status = 705;

/// A `CUcontext`, or 0 for none.
pub(crate) type Context = usize;

/// The contexts that were made or retained for a device. Any other belongs to the first device of its GPU.
static OWNERS: RwLock<BTreeMap<Context, &'static Device>> = RwLock::new(BTreeMap::new());
/// The primary contexts that a reset has replaced while a library held them.
static REPLACED: RwLock<BTreeMap<Context, &'static Device>> = RwLock::new(BTreeMap::new());
static PRIMARIES: [Mutex<Primary>; DEVICES_MAX] =
    [const { Mutex::new(Primary { context: 0, references: 0, flags: 0 }) }; _];
/// Each device's primary context, once the runtime holds a reference to it.
static OF_RUNTIME: [AtomicUsize; DEVICES_MAX] = [const { AtomicUsize::new(0) }; _];
/// How often each device's primary context has been replaced.
static RESETS: [AtomicUsize; DEVICES_MAX] = [const { AtomicUsize::new(0) }; _];
/// Each context with those whose memory it has been given access to.
static PEERS: Mutex<BTreeSet<(Context, Context)>> = Mutex::new(BTreeSet::new());

thread_local! {
    /// The device that the runtime last chose for this thread, with its context and its count of resets at that time.
    static CHOSEN: Cell<Option<(&'static Device, Context, usize)>> = const { Cell::new(None) };
}

/// The primary context of a device that is not the first of its GPU.
struct Primary {
    context: Context,
    references: usize,
    flags: u32,
}

fn primary(device: &Device) -> MutexGuard<'static, Primary> {
    PRIMARIES[device.ordinal as usize].lock().unwrap_or_else(PoisonError::into_inner)
}

fn peers() -> MutexGuard<'static, BTreeSet<(Context, Context)>> {
    PEERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn add(context: Context, device: &'static Device) {
    OWNERS.write().unwrap_or_else(PoisonError::into_inner).insert(context, device);
}

/// Forgets a context that has been destroyed or reset, with its allocations, whose addresses it gives.
pub(crate) fn remove(context: Context) -> Vec<usize> {
    OWNERS.write().unwrap_or_else(PoisonError::into_inner).remove(&context);
    peers().retain(|&(user, owner)| user != context && owner != context);
    ledger::remove_context(context)
}

pub(crate) fn known_owner(context: Context) -> Option<&'static Device> {
    OWNERS.read().unwrap_or_else(PoisonError::into_inner).get(&context).copied()
}

pub(crate) fn current() -> Outcome<Context> {
    // SAFETY: the answer is a handle.
    unsafe { ask!(Context, Driver::cuCtxGetCurrent()) }
}

pub(crate) fn device_of(context: Context) -> Outcome<&'static Device> {
    if let Some(device) = known_owner(context) {
        return Ok(device);
    }
    // SAFETY: the driver checks the handle, and the answer is a device.
    let real = within(context, || unsafe { ask!(c_int, Driver::cuCtxGetDevice()) })?;
    devices::first_on(real)
}

/// The thread's device. To the runtime, a thread with no context is on the first.
pub(crate) fn current_device() -> Outcome<&'static Device> {
    match current()? {
        0 => devices::numbered(0),
        context => device_of(context),
    }
}

/// Runs `work` with a context current.
fn within<T>(context: Context, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    if current()? == context {
        return work();
    }
    // SAFETY: the driver checks the handle, and the answer is a handle.
    unsafe {
        real!(Driver::cuCtxPushCurrent_v2(context))?;
        let outcome = work();
        ask!(Context, Driver::cuCtxPopCurrent_v2()).and(outcome)
    }
}

pub(crate) fn retain(device: &'static Device) -> Outcome<Context> {
    if device.is_first {
        // SAFETY: the answer is a handle.
        let retained = unsafe { ask!(Context, Driver::cuDevicePrimaryCtxRetain(device.real)) };
        return retained.inspect(|&context| add(context, device));
    }
    let mut primary = primary(device);
    if primary.context == 0 {
        // SAFETY: both answers are handles. A new context is pushed on the thread's stack.
        primary.context = unsafe {
            ask!(Context, Driver::cuCtxCreate_v2(primary.flags, device.real))?;
            ask!(Context, Driver::cuCtxPopCurrent_v2())?
        };
        add(primary.context, device);
    }
    primary.references += 1;
    Ok(primary.context)
}

/// Gives up a reference. Only a real primary context ends with its last one: the handle of any other would not stay
/// valid, as that of a primary context must.
pub(crate) fn release(device: &Device) -> Outcome {
    if device.is_first {
        // SAFETY: the function takes a device.
        return unsafe { real!(Driver::cuDevicePrimaryCtxRelease_v2(device.real)) };
    }
    let mut primary = primary(device);
    primary.references = primary.references.checked_sub(1).ok_or(INVALID_CONTEXT)?;
    Ok(())
}

/// The device's primary context, to which the runtime keeps one reference.
pub(crate) fn of_runtime(device: &'static Device) -> Outcome<Context> {
    let held = &OF_RUNTIME[device.ordinal as usize];
    if held.load(Ordering::Acquire) == 0 && held.swap(retain(device)?, Ordering::AcqRel) != 0 {
        release(device)?;
    }
    Ok(held.load(Ordering::Acquire))
}

pub(crate) fn make_current(device: &'static Device) -> Outcome {
    let (resets, context) = (resets(device).load(Ordering::Acquire), of_runtime(device)?);
    CHOSEN.set(Some((device, context, resets)));
    // SAFETY: the context is live.
    unsafe { real!(Driver::cuCtxSetCurrent(context)) }
}

fn resets(device: &Device) -> &'static AtomicUsize {
    &RESETS[device.ordinal as usize]
}

/// Keeps the thread on its device after another thread has reset that. The runtime would move it to the first device.
pub(crate) fn follow_reset() {
    if let Some((device, old, count)) = CHOSEN.get()
        && count != resets(device).load(Ordering::Acquire)
        && current().is_ok_and(|context| context == 0 || context == old)
    {
        // The call that follows meets the same error.
        let _ = make_current(device);
    }
}

/// Notes that the thread wants no context.
pub(crate) fn forget_choice() {
    CHOSEN.set(None);
}

/// The flags of a device's primary context, and whether it is active.
pub(crate) fn state(device: &Device) -> Outcome<(u32, bool)> {
    if device.is_first {
        let (mut flags, mut active) = (0u32, 0 as c_int);
        // SAFETY: the answers have the right types.
        unsafe { real!(Driver::cuDevicePrimaryCtxGetState(device.real, &raw mut flags, &raw mut active)) }?;
        return Ok((flags, active != 0));
    }
    let primary = primary(device);
    Ok((primary.flags, primary.references > 0))
}

pub(crate) fn set_flags(device: &Device, flags: u32) -> Outcome {
    if device.is_first {
        // SAFETY: the function takes a device and flags.
        return unsafe { real!(Driver::cuDevicePrimaryCtxSetFlags_v2(device.real, flags)) };
    }
    let mut primary = primary(device);
    if primary.context != 0 {
        // SAFETY: the function takes flags.
        within(primary.context, || unsafe { real!(Driver::cuCtxSetFlags(flags)) })?;
    }
    primary.flags = flags;
    Ok(())
}

/// Destroys all that a device's primary context holds. `reset_real` does that for a real primary context.
///
/// Any other is replaced by a new one. A library may still hold the old handle, so the old context is then only
/// emptied, and its handle [stands for](in_place_of) the new one.
pub(crate) fn reset(device: &'static Device, reset_real: impl FnOnce() -> Outcome) -> Outcome {
    let held = &OF_RUNTIME[device.ordinal as usize];
    if device.is_first {
        let context = of_runtime(device)?;
        reset_real()?;
        held.store(0, Ordering::Release);
        remove(context);
        return Ok(());
    }
    let mut primary = primary(device);
    let (context, was_current) = (primary.context, current()? == primary.context);
    if context == 0 {
        return Ok(());
    }
    let references = primary.references.saturating_sub(usize::from(held.swap(0, Ordering::AcqRel) != 0));
    *primary = Primary { context: 0, references, flags: 0 };
    drop(primary);
    let allocations = remove(context);
    if references == 0 {
        // SAFETY: the context is live, and nobody holds it.
        unsafe { real!(Driver::cuCtxDestroy_v2(context)) }?;
    } else {
        REPLACED.write().unwrap_or_else(PoisonError::into_inner).insert(context, device);
        add(context, device);
        // SAFETY: each address is that of a live allocation. A reset also ends a context that has failed.
        let _ =
            within(context, || allocations.into_iter().try_for_each(|at| unsafe { real!(Driver::cuMemFree_v2(at)) }));
    }
    resets(device).fetch_add(1, Ordering::Release);
    was_current.then(|| make_current(device)).transpose().map(drop)
}

/// The context that a handle stands for, which is another if its device has been reset.
pub(crate) fn in_place_of(context: Context) -> Outcome<Context> {
    let device = REPLACED.read().unwrap_or_else(PoisonError::into_inner).get(&context).copied();
    device.map_or(Ok(context), of_runtime)
}

/// Gives the current context access to the memory of `owner`, or takes it away.
///
/// Contexts of one GPU can always use each other's memory, so for them only the record changes.
pub(crate) fn set_peer_access(owner: Context, is_on: bool) -> Outcome {
    let owner = in_place_of(owner)?;
    let pair = (current()?, owner);
    let (own, peer) = (device_of(pair.0)?, device_of(owner)?);
    if own.ordinal == peer.ordinal {
        return Err(INVALID_DEVICE);
    }
    match (own.real == peer.real, is_on) {
        (true, true) => peers().insert(pair).then_some(()).ok_or(PEER_ACCESS_ALREADY_ENABLED),
        (true, false) => peers().remove(&pair).then_some(()).ok_or(PEER_ACCESS_NOT_ENABLED),
        // SAFETY: the context is live.
        (false, true) => unsafe { real!(Driver::cuCtxEnablePeerAccess(owner, 0)) },
        // SAFETY: as above.
        (false, false) => unsafe { real!(Driver::cuCtxDisablePeerAccess(owner)) },
    }
}
