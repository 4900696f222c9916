//! The check that no real ROCm library would answer in a lab's place.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ringlab_input::Invalid;

const VENDOR_LIBRARIES: [&str; 4] = ["libamdhip64.so", "libamd_smi.so", "libhsa-runtime64.so", "libroctx64.so"];
/// The file that lies beside every fake library.
const FAKES: &str = "libringlab-fakes.so";

/// Fails if the process has loaded one of the vendor's own libraries. Its calls would pass the lab by, and a test would
/// find nothing wrong with them.
pub(super) fn refuse_real_rocm() -> Result<(), Invalid> {
    let mut loaded: Vec<PathBuf> = Vec::new();
    // SAFETY: `add` takes its last argument for this vector.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut loaded).cast()) };
    // A relative path may have been meant for another working directory.
    let real = loaded.iter().find(|path| path.exists() && !path.with_file_name(FAKES).exists());
    real.map_or(Ok(()), |path| {
        let advice = "link the program with ringlab's libraries, and load them before any other ROCm";
        Err(Invalid::new(format_args!("{} is loaded, and is not ringlab's; {advice}", path.display())))
    })
}

/// Adds a loaded library to a `Vec<PathBuf>`, if it has a vendor's name.
unsafe extern "C" fn add(library: *mut libc::dl_phdr_info, _: usize, loaded: *mut c_void) -> c_int {
    // SAFETY: the loader gives a valid record with a C string, and passes on the caller's vector.
    let (name, loaded) = unsafe { (CStr::from_ptr((*library).dlpi_name), &mut *loaded.cast::<Vec<PathBuf>>()) };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    let file = path.file_name().unwrap_or_default().as_bytes();
    if VENDOR_LIBRARIES.iter().any(|vendor| file.starts_with(vendor.as_bytes())) {
        loaded.push(path.to_owned());
    }
    0
}
