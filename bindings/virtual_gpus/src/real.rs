//! The vendor's own functions, and their statuses.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use crate::modules;

/// A `CUresult`, `cudaError_t` or `nvmlReturn_t`. The first two agree on the values below.
pub(crate) type Status = c_int;
pub(crate) type Outcome<T = ()> = Result<T, Status>;

pub(crate) const INVALID_VALUE: Status = 1;
pub(crate) const INVALID_DEVICE: Status = 101;
const NOT_SUPPORTED: Status = 801;
const NVML_NOT_SUPPORTED: Status = 3;

/// The most arguments of any hooked function. All are integers or pointers, which are passed alike.
pub(crate) const ARGUMENTS_MAX: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Library {
    Driver,
    Runtime,
    Nvml,
}

impl Library {
    /// How the library's file name starts. Wheels add a hash to the runtime's.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Driver => "libcuda.so",
            Self::Runtime => "libcudart",
            Self::Nvml => "libnvidia-ml.so",
        }
    }

    pub(crate) fn not_supported(self) -> Status {
        if self == Self::Nvml { NVML_NOT_SUPPORTED } else { NOT_SUPPORTED }
    }

    /// The address of a function in the library, or 0. Only the driver is loaded for the purpose.
    pub(crate) fn find(self, name: &CStr) -> usize {
        let loaded = modules::loaded().into_iter().filter(|module| module.name().starts_with(self.prefix()));
        let paths = loaded.map(|module| module.path).chain((self == Self::Driver).then(|| c"libcuda.so.1".into()));
        // SAFETY: the path is a C string. The handle is never closed, so the function stays valid.
        let handles = paths.map(|path| unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) });
        // SAFETY: the handle is open.
        let mut found = handles.filter(|it| !it.is_null()).map(|handle| unsafe { dlsym()(handle, name.as_ptr()) });
        found.find(|&address| address != 0).unwrap_or(0)
    }
}

/// A function of the vendor's, which is looked up when it is first needed.
pub(crate) struct Function {
    pub(crate) library: Library,
    pub(crate) name: &'static CStr,
    address: AtomicUsize,
}

impl Function {
    /// `name` ends with a zero byte.
    pub(crate) const fn new(library: Library, name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the name has no end") };
        Self { library, name, address: AtomicUsize::new(0) }
    }

    /// The function's address, or 0 if no loaded library has it.
    pub(crate) fn address(&self) -> usize {
        if self.address.load(Relaxed) == 0 {
            self.address.store(self.library.find(self.name), Relaxed);
        }
        self.address.load(Relaxed)
    }
}

/// Calls the function at `address`.
///
/// # Safety
/// The function returns a status, and the arguments are valid for it. It may take fewer than are given.
pub(crate) unsafe fn invoke(library: Library, address: usize, arguments: &[usize]) -> Outcome {
    type Any = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> Status;
    if address == 0 {
        return Err(library.not_supported());
    }
    let mut all = [0; ARGUMENTS_MAX];
    all[..arguments.len()].copy_from_slice(arguments);
    let [a, b, c, d, e, f, g, h] = all;
    // SAFETY: the caller vouches for the function and its arguments.
    match unsafe { std::mem::transmute::<usize, Any>(address)(a, b, c, d, e, f, g, h) } {
        0 => Ok(()),
        status => Err(status),
    }
}

/// Calls a function of the real driver or NVML, and gives an [`Outcome`]. It needs an `unsafe` block.
macro_rules! real {
    ($library:ident::$name:ident($($argument:expr),*)) => {{
        use $crate::real::{Function, Library, invoke};
        static FUNCTION: Function = Function::new(Library::$library, concat!(stringify!($name), "\0"));
        invoke(Library::$library, FUNCTION.address(), &[$($argument as usize),*])
    }};
}

/// As [`real`], for a function that writes its answer through its first argument. It gives that answer.
macro_rules! ask {
    ($type:ty, $library:ident::$name:ident($($argument:expr),*)) => {{
        let mut answer = <$type>::default();
        $crate::real::real!($library::$name(&raw mut answer $(, $argument)*)).map(|()| answer)
    }};
}

pub(crate) use {ask, real};

pub(crate) type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;

/// The C library's `dlsym`. This allocates nothing, as an allocator may be what is looking a function up.
pub(crate) fn dlsym() -> Dlsym {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    for version in [c"GLIBC_2.34", c"GLIBC_2.2.5", c"GLIBC_2.17"] {
        if ADDRESS.load(Relaxed) == 0 {
            // SAFETY: both names are C strings.
            ADDRESS
                .store(unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()) }.addr(), Relaxed);
        }
    }
    // SAFETY: the address is 0 or that of `dlsym`.
    unsafe { std::mem::transmute::<usize, Option<Dlsym>>(ADDRESS.load(Relaxed)) }.expect("glibc has dlsym")
}

/// Tells the user something, once in each process.
pub(crate) fn say(line: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let text = format!("ringlab: --gpus: {line}\n");
    if SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(line) {
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}
