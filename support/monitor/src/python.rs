//! Asking the interpreter about its threads, if the process has one.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::time::Duration;

use crate::Site;

/// Is given the id of a thread, or 0 for the calling one. Answers 0 if Python does not know that thread, 1 if the thread
/// will make no call unless another does something, and otherwise the [`Site`] that the thread is at.
pub type DescribeThread = unsafe extern "C" fn(thread: c_int) -> Site;

const UNKNOWN: Site = Site(0);
const HARMLESS: Site = Site(1);
/// An interpreter that takes longer has a thread that keeps its lock, perhaps inside the very call that waits.
const ANSWER_TIME: Duration = Duration::from_millis(150);

static HOOK: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

/// What Python says of a thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A library's native thread.
    Native,
    /// It only serves other threads, or waits for one to end.
    Harmless,
    /// It runs the program, and is at this site.
    At(Site),
}

/// Sets or removes the function through which Python is asked.
///
/// # Safety
/// Any thread may call the function until the process ends.
pub unsafe fn set_python_hook(hook: Option<DescribeThread>) {
    HOOK.store(hook.map_or(std::ptr::null_mut(), |hook| hook as *mut ()), Ordering::Release);
}

#[inline]
fn ask(thread: c_int) -> Option<Role> {
    // SAFETY: only `set_python_hook` stores, and its caller vouches for the function.
    let site = unsafe { std::mem::transmute::<*mut (), Option<DescribeThread>>(HOOK.load(Ordering::Acquire))?(thread) };
    Some(match site {
        UNKNOWN => Role::Native,
        HARMLESS => Role::Harmless,
        site => Role::At(site),
    })
}

/// The line of Python on whose behalf this thread runs.
#[inline]
pub(crate) fn own_site() -> Option<Site> {
    if let Some(Role::At(site)) = ask(0) { Some(site) } else { None }
}

/// The role of each of these threads, unless there is no interpreter or it does not answer.
pub(crate) fn roles(threads: Vec<c_int>) -> Option<Vec<Role>> {
    static IS_ASKING: AtomicBool = AtomicBool::new(false);
    if HOOK.load(Ordering::Acquire).is_null() || IS_ASKING.swap(true, Ordering::Acquire) {
        return None;
    }
    let (answers, answered) = std::sync::mpsc::channel();
    let work = move || {
        let roles = threads.into_iter().map(ask).collect();
        IS_ASKING.store(false, Ordering::Release);
        let _ = answers.send(roles);
    };
    std::thread::Builder::new().name("ringlab-python".to_owned()).spawn(work).ok()?;
    answered.recv_timeout(ANSWER_TIME).ok()?
}

/// Has a running interpreter import the module that sets the hook. PyTorch and CuPy call the library without importing it.
pub(crate) fn import_hook() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| _ = import(c"ringlab._hook"));
}

fn import(module: &CStr) -> Option<()> {
    macro_rules! find {
        ($name:literal, $type:ty) => {
            std::mem::transmute::<*mut c_void, Option<$type>>(libc::dlsym(libc::RTLD_DEFAULT, $name.as_ptr()))?
        };
    }
    // SAFETY: these are functions of Python's stable ABI, with their types. The interpreter's lock is held for the import.
    unsafe {
        let is_initialized = find!(c"Py_IsInitialized", unsafe extern "C" fn() -> c_int);
        let lock = find!(c"PyGILState_Ensure", unsafe extern "C" fn() -> c_int);
        let unlock = find!(c"PyGILState_Release", unsafe extern "C" fn(c_int));
        let import = find!(c"PyImport_ImportModule", unsafe extern "C" fn(*const c_char) -> *mut c_void);
        let clear_error = find!(c"PyErr_Clear", unsafe extern "C" fn());
        (is_initialized() != 0 && HOOK.load(Ordering::Acquire).is_null()).then(|| {
            let state = lock();
            if import(module.as_ptr()).is_null() {
                clear_error();
            }
            unlock(state);
        })
    }
}
