//! The two C functions that `forwarder.c` calls.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;

use ringlab_fake_amdsmi::c as amdsmi;
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_fake_roctx::FakeRoctx;

use crate::{calls, current, lab, names, session};

const AMDSMI_NOT_SUPPORTED: c_int = 2;
const HSA_NOT_INITIALIZED: c_int = 0x100b;
const HIP_NO_DEVICE: c_int = 100;

/// Points the slot of each modelled function of a library at the fake. This runs while the library is loaded, in every
/// process of a run, so it touches no file.
///
/// # Safety
/// Both arrays have `count` entries, and the names are C strings in ascending order.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_fakes_bind(names: *const *const c_char, slots: *mut *const c_void, count: usize) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        amdsmi::install(current::amd_smi);
        FakeRocm::install(current::rocm);
        FakeRoctx::install(current::roctx);
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(session::on_exit) };
    });
    // SAFETY: the caller guarantees that both arrays have `count` entries.
    let (names, slots) =
        unsafe { (std::slice::from_raw_parts(names, count), std::slice::from_raw_parts_mut(slots, count)) };
    for (name, function) in names::symbols().into_iter().chain(lab::symbols()) {
        // SAFETY: the caller guarantees that the names are C strings.
        let found = names.binary_search_by(|&own| unsafe { CStr::from_ptr(own) }.to_bytes().cmp(name.as_bytes()));
        found.into_iter().for_each(|position| slots[position] = function);
    }
}

/// Handles a call of a function that is not modelled.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_fakes_refuse(name: *const c_char) -> c_int {
    // SAFETY: the caller guarantees that `name` is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let call = names::position(&name).map(|position| &calls()[position]);
    if name.starts_with("amdsmi_") {
        call.zip(current::amd_smi()).map_or(AMDSMI_NOT_SUPPORTED, |(call, fake)| fake.refuse(call).0.cast_signed())
    } else if name.starts_with("hsa_") {
        call.zip(current::rocm()).map_or(HSA_NOT_INITIALIZED, |(call, fake)| fake.refuse_rocr(call))
    } else {
        call.zip(current::rocm()).map_or(HIP_NO_DEVICE, |(call, fake)| fake.refuse_hip(call))
    }
}
