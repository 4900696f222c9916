//! The fake behind amd_smi's C functions.
//!
//! `amdsmi_init` has no argument that could select a fake. So a call goes to the fake that its thread has
//! [bound](bind), as tests do, or else to the fake that the process has [installed](install), as a drop-in library
//! does. With neither, a call fails with `AMDSMI_STATUS_NOT_INIT`.
//!
//! # Safety
//! Every function needs each pointer to be null, which is `AMDSMI_STATUS_INVAL`, or valid for what amdsmi.h says.
#![allow(clippy::missing_safety_doc, reason = "the module states the one contract")]

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::{Arc, OnceLock};

use ringlab_amdsmi::sys::{EnumerationInfo, FirmwareInfo, Handle, Status, Telemetry, Version};
use ringlab_amdsmi::{AmdSmi, NameForm, Reply};

use crate::FakeAmdSmi;

const INTERNAL_EXCEPTION: Status = Status(16);

static INSTALLED: OnceLock<fn() -> Option<Arc<FakeAmdSmi>>> = OnceLock::new();

thread_local! {
    static BOUND: RefCell<Option<Arc<FakeAmdSmi>>> = const { RefCell::new(None) };
}

/// Makes the C functions get their fake from `find` on threads with no bound fake. Only the first call has an effect.
pub fn install(find: fn() -> Option<Arc<FakeAmdSmi>>) {
    INSTALLED.get_or_init(|| find);
}

/// Sends this thread's calls to a fake until the guard is dropped.
pub fn bind(fake: Arc<FakeAmdSmi>) -> Bound {
    Bound { previous: BOUND.replace(Some(fake)), _thread: PhantomData }
}

/// Restores the thread's earlier binding when it is dropped.
#[must_use]
pub struct Bound {
    previous: Option<Arc<FakeAmdSmi>>,
    _thread: PhantomData<*const ()>,
}

impl Drop for Bound {
    fn drop(&mut self) {
        BOUND.set(self.previous.take());
    }
}

fn current() -> Option<Arc<FakeAmdSmi>> {
    // A program may call from an exit handler, after its thread-local values are destroyed.
    BOUND.try_with(|bound| bound.borrow().clone()).ok().flatten().or_else(|| INSTALLED.get()?())
}

/// Shows the lab the arguments of the C function that is about to be served.
pub(crate) fn show_arguments(call: &'static str, arguments: &[(&'static str, &dyn Any)]) {
    current().inspect(|fake| fake.process().show_arguments(call, arguments));
}

/// Runs the body of a C function on the fake that it is meant for.
pub fn serve(body: impl FnOnce(&FakeAmdSmi) -> Reply<()>) -> Status {
    let served = || current().ok_or(Status::NOT_INIT).and_then(|fake| body(&fake));
    // A panic is a defect of the fake, and must not reach the caller.
    catch_unwind(AssertUnwindSafe(served)).unwrap_or(Err(INTERNAL_EXCEPTION)).err().unwrap_or(Status::SUCCESS)
}

/// The functions of the seam that a fake's release has, by name.
pub fn symbols(fake: &FakeAmdSmi) -> Vec<(&'static str, *const c_void)> {
    of_seam().into_iter().filter(|(name, _)| fake.has(name)).collect()
}

/// Every function of any release. One that the machine's release lacks gives `AMDSMI_STATUS_FAIL_LOAD_SYMBOL`.
pub fn all_symbols() -> Vec<(&'static str, *const c_void)> {
    [of_seam(), crate::further::symbols()].concat()
}

fn non_null<T>(pointer: *mut T) -> Reply<NonNull<T>> {
    NonNull::new(pointer).ok_or(Status::INVAL)
}

/// Serves a call that has one result. `out` is null or valid for a write.
unsafe fn answer<T>(out: *mut T, call: impl FnOnce(&FakeAmdSmi) -> Reply<T>) -> Status {
    serve(|fake| {
        let out = non_null(out)?;
        // SAFETY: `out` is not null, so the caller guarantees that it is valid for a write.
        call(fake).map(|value| unsafe { out.write(value) })
    })
}

unsafe fn answer_both<A, B>(a: *mut A, b: *mut B, call: impl FnOnce(&FakeAmdSmi) -> Reply<(A, B)>) -> Status {
    serve(|fake| {
        let (a, b) = (non_null(a)?, non_null(b)?);
        // SAFETY: neither pointer is null, so the caller guarantees that both are valid for a write.
        call(fake).map(|values| unsafe { (a.write(values.0), b.write(values.1)).1 })
    })
}

unsafe fn answer_list(
    count: *mut u32,
    array: *mut Handle,
    call: impl FnOnce(&FakeAmdSmi, Option<&mut [Handle]>) -> Reply<u32>,
) -> Status {
    // SAFETY: `answer` runs the closure only if `count` is not null, and a given array has room for that many.
    unsafe {
        answer(count, |fake| call(fake, (!array.is_null()).then(|| slice::from_raw_parts_mut(array, *count as usize))))
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) => $body:expr;)+) => {
        $(
            #[doc = concat!("`", stringify!($name), "`.")]
            #[allow(unused_unsafe, reason = "some functions take no pointer")]
            pub unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                show_arguments(stringify!($name), &[$((stringify!($argument), &$argument as &dyn Any)),*]);
                // SAFETY: the module's contract.
                unsafe { $body }
            }
        )+

        fn of_seam() -> Vec<(&'static str, *const c_void)> {
            vec![
                $((stringify!($name), $name as *const c_void),)+
                ("amdsmi_fabric_telem_id_to_string", amdsmi_fabric_telem_id_to_string as *const c_void),
            ]
        }
    };
}

functions! {
    amdsmi_init(flags: u64) => serve(|fake| fake.init(flags));
    amdsmi_shut_down() => serve(FakeAmdSmi::shut_down);
    amdsmi_status_code_to_string(status: Status, text: *mut *const c_char) =>
        answer(text, |fake| fake.status_text(status).map(CStr::as_ptr));
    amdsmi_get_lib_version(version: *mut Version) =>
        answer(version, |fake| fake.get_lib_version().map(|numbers| Version { numbers, build: c"ringlab".as_ptr() }));
    amdsmi_get_socket_handles(count: *mut u32, sockets: *mut Handle) =>
        answer_list(count, sockets, FakeAmdSmi::get_socket_handles);
    amdsmi_get_processor_handles(socket: Handle, count: *mut u32, processors: *mut Handle) =>
        answer_list(count, processors, |fake, storage| fake.get_processor_handles(socket, storage));
    amdsmi_get_processor_type(processor: Handle, kind: *mut u32) =>
        answer(kind, |fake| fake.get_processor_type(processor));
    amdsmi_get_processor_handle_from_bdf(bdf: u64, processor: *mut Handle) =>
        answer(processor, |fake| fake.get_processor_handle_from_bdf(bdf));
    amdsmi_get_gpu_enumeration_info(gpu: Handle, info: *mut EnumerationInfo) => serve(|fake| {
        let info = non_null(info)?;
        info.write(fake.get_gpu_enumeration_info(gpu)?);
        // Release 27 appends the number of the card's slot, which the machine does not have.
        if fake.is_release_27() {
            info.add(1).cast::<u32>().write(u32::MAX);
        }
        Ok(())
    });
    amdsmi_get_gpu_bdf_id(gpu: Handle, id: *mut u64) => answer(id, |fake| fake.get_gpu_bdf_id(gpu));
    amdsmi_topo_get_link_type(from: Handle, to: Handle, hops: *mut u64, kind: *mut u32) =>
        answer_both(hops, kind, |fake| fake.topo_get_link_type(from, to));
    amdsmi_topo_get_link_weight(from: Handle, to: Handle, weight: *mut u64) =>
        answer(weight, |fake| fake.topo_get_link_weight(from, to));
    amdsmi_get_minmax_bandwidth_between_processors(from: Handle, to: Handle, least: *mut u64, most: *mut u64) =>
        answer_both(least, most, |fake| fake.get_minmax_bandwidth_between_processors(from, to));
    amdsmi_get_fw_info(gpu: Handle, info: *mut FirmwareInfo) => answer(info, |fake| fake.get_fw_info(gpu));
    amdsmi_get_gpu_fabric_info(gpu: Handle, info: *mut u8) => serve(|fake| {
        let info = non_null(info)?;
        fake.fabric_bytes(gpu).map(|bytes| info.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()))
    });
    amdsmi_alloc_fabric_telemetry(gpu: Handle, mask: u32, telemetry: *mut NonNull<Telemetry>) =>
        answer(telemetry, |fake| fake.alloc_fabric_telemetry(gpu, mask));
    amdsmi_get_fabric_telemetry_data(gpu: Handle, telemetry: *mut Telemetry) =>
        serve(|fake| fake.get_fabric_telemetry_data(gpu, non_null(telemetry)?));
    amdsmi_free_fabric_telemetry(gpu: Handle, telemetry: *mut Telemetry) =>
        serve(|fake| fake.free_fabric_telemetry(gpu, non_null(telemetry)?));
}

/// `amdsmi_fabric_telem_id_to_string`, with the signature of the fake's release. From release 27 on, the function
/// stores the name and returns a status. Earlier releases have no second argument, and return the name or null in the
/// same register.
unsafe extern "C" fn amdsmi_fabric_telem_id_to_string(id: u64, stored: *mut *const c_char) -> usize {
    let mut returned = None;
    let status = serve(|fake| {
        let name = fake.telemetry_name(id).map(CStr::as_ptr);
        match fake.name_form() {
            NameForm::Returned => returned = Some(name.unwrap_or(ptr::null())),
            // SAFETY: the module's contract.
            NameForm::Stored => unsafe { non_null(stored)?.write(name?) },
        }
        Ok(())
    });
    returned.map_or(status.0 as usize, |name| name as usize)
}
