//! The program and the libraries that it has loaded, and which of them see the real GPUs.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use crate::real::dlsym;

/// NVIDIA's own libraries start like this. They take their device from the current context.
const VENDORS_PREFIXES: &str = "libcuda. libcudart libcudadebugger libcublas libcudnn libcudss libcufft libcufile \
    libcupti libcurand libcusolver libcusparse libcutensor libnccl libnpp libnvblas libnvcuvid libnvidia- libnvJitLink \
    libnvjpeg libnvperf libnvrtc libnvshmem";

/// The modules that have asked for a private interface of the driver or of NVML.
static SEE_REAL: RwLock<Vec<Range<usize>>> = RwLock::new(Vec::new());

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Module {
    pub(crate) path: CString,
    /// What is added to the addresses in the module's file.
    pub(crate) bias: usize,
    pub(crate) range: Range<usize>,
}

impl Module {
    /// The name of the module's file.
    pub(crate) fn name(&self) -> String {
        self.path.to_string_lossy().rsplit('/').next().unwrap_or_default().into()
    }

    /// What a message calls the module.
    pub(crate) fn title(&self) -> String {
        let program = (*self.path == *PROGRAM).then(std::env::current_exe).and_then(Result::ok);
        program.and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned())).unwrap_or_else(|| self.name())
    }

    pub(crate) fn is_vendors(&self) -> bool {
        let name = self.name();
        VENDORS_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
    }

    /// The address of a function in this library or in one that it needs, or 0. The library then stays loaded.
    pub(crate) fn find(&self, name: &CStr) -> usize {
        // SAFETY: both names are C strings.
        unsafe {
            let handle = libc::dlopen(self.path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() { 0 } else { dlsym()(handle, name.as_ptr()) }
        }
    }
}

const PROGRAM: &CStr = c"/proc/self/exe";

/// Calls `visit` for each module, until it returns false.
fn each(mut visit: impl FnMut(&libc::dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn one(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid description, and the pointer that it was given below.
        unsafe { (!(*visit.cast::<Visit>())(&*info)).into() }
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(one), (&raw mut visit).cast()) };
}

pub(crate) fn loaded() -> Vec<Module> {
    let mut modules = Vec::new();
    each(|info| {
        // SAFETY: the loader gives a name, and that many program headers.
        let (name, headers) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let (bias, segments) =
            (info.dlpi_addr as usize, headers.iter().filter(|header| header.p_type == libc::PT_LOAD));
        let start = segments.clone().map(|segment| segment.p_vaddr).min().unwrap_or(0) as usize;
        let end = segments.map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0) as usize;
        let path = if name.is_empty() { PROGRAM } else { name }.into();
        modules.push(Module { path, bias, range: bias + start..bias + end });
        true
    });
    modules
}

/// How many modules have ever been loaded, and how many unloaded.
pub(crate) fn changes() -> (u64, u64) {
    let mut counts = (0, 0);
    each(|info| {
        counts = (info.dlpi_adds, info.dlpi_subs);
        false
    });
    counts
}

pub(crate) fn holding(address: usize) -> Option<Module> {
    loaded().into_iter().find(|module| module.range.contains(&address))
}

pub(crate) fn is_in_same_module(one: usize, other: usize) -> bool {
    holding(one).is_some_and(|module| module.range.contains(&other))
}

pub(crate) fn sees_real(address: usize) -> bool {
    SEE_REAL.read().unwrap_or_else(PoisonError::into_inner).iter().any(|range| range.contains(&address))
}

/// From now on, the functions that the module has looked up show it the real GPUs.
pub(crate) fn show_real(module: Module) {
    SEE_REAL.write().unwrap_or_else(PoisonError::into_inner).push(module.range);
}

/// Forgets the modules that have been unloaded, as others may take their addresses.
pub(crate) fn keep_only(modules: &[Module]) {
    let is_loaded = |range: &Range<usize>| modules.iter().any(|module| module.range == *range);
    SEE_REAL.write().unwrap_or_else(PoisonError::into_inner).retain(is_loaded);
}
