//! The functions of the C library that are replaced: `dlsym`, which gives hooks, `dlopen`, which names a library that
//! escapes them, and `getenv`, which gives the driver a mask of real GPUs.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int, c_void};

use crate::real::{self, Library, say};
use crate::runtimes::Original;
use crate::{hook, layout, modules, static_runtime};

/// Replaces a function of the loader that takes two arguments. The real one looks at its return address, so this one jumps
/// to whichever function `$choose` gives. Both of those get the return address as a third argument.
macro_rules! replace {
    ($name:ident, $choose:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "mov rdx, [rsp]", "push rdi", "push rsi", "push rdx", "call {}",
                "pop rdx", "pop rsi", "pop rdi", "jmp rax", sym $choose
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "mov x2, x30", "bl {}", "mov x16, x0",
                "ldr x30, [sp, #16]", "mov x2, x30", "ldp x0, x1, [sp], #32", "br x16", sym $choose
            );
        }
    };
}

replace!(dlopen, note_opening);
replace!(dlsym, choose);

/// With `RTLD_DEEPBIND` the loader binds a library and all that it needs past the hooks.
unsafe extern "C" fn note_opening(path: *const c_char, flags: c_int, caller: usize) -> usize {
    if flags & libc::RTLD_DEEPBIND != 0
        && !path.is_null()
        && !modules::holding(caller).is_some_and(|it| it.is_vendors())
    {
        // SAFETY: `dlopen` takes a C string.
        let path = unsafe { CStr::from_ptr(path) }.to_string_lossy();
        say(format!("{path} is opened with RTLD_DEEPBIND, so if it uses CUDA it sees only the real GPUs"));
    }
    // SAFETY: the name is a C string.
    unsafe { real::dlsym()(libc::RTLD_NEXT, c"dlopen".as_ptr()) }
}

unsafe extern "C" fn choose(handle: *mut c_void, name: *const c_char) -> usize {
    if handle == libc::RTLD_NEXT {
        return real::dlsym() as usize;
    }
    if handle != libc::RTLD_DEFAULT {
        // Whoever opens a library looks something up in it before using it.
        static_runtime::hook_new_modules();
    }
    // SAFETY: `dlsym` takes a C string.
    if hook::named(unsafe { CStr::from_ptr(name) }).is_some() {
        (look_up as *const ()).addr()
    } else {
        real::dlsym() as usize
    }
}

unsafe extern "C" fn look_up(handle: *mut c_void, name: *const c_char, caller: usize) -> usize {
    // SAFETY: `dlsym` takes a C string.
    let hook = hook::named(unsafe { CStr::from_ptr(name) }).expect("only a hooked name comes here");
    let is_loaded = hook.function.address() != 0;
    // SAFETY: the arguments are the caller's.
    let other = Original::other_than_default(hook, unsafe { real::dlsym()(handle, name) });
    // SAFETY: as above. The call comes last, so that `dlerror` speaks of it.
    match unsafe { real::dlsym()(handle, name) } {
        0 => 0,
        _ if is_loaded && hook.function.library == Library::Driver && static_runtime::holds(caller) => {
            hook.for_static_runtime as usize
        }
        _ if is_loaded => other.and_then(|it| static_runtime::entry_to(hook, it)).unwrap_or(hook.entry as usize),
        // A program that probes for CUDA must not find this library in its place.
        // SAFETY: as above.
        found if modules::is_in_same_module(found, hook.entry as usize) => unsafe {
            real::dlsym()(libc::RTLD_NEXT, name)
        },
        found => found,
    }
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn getenv() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov rsi, [rsp]", "jmp {}", sym getenv_from);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x1, x30", "b {}", sym getenv_from);
}

/// This runs before any constructor, also for sanitizers and allocators, so for other names it calls nothing.
unsafe extern "C" fn getenv_from(name: *const c_char, caller: usize) -> *const c_char {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: `getenv` takes a C string, and the environment is null or a list of C strings that ends with null.
    unsafe {
        if after(layout::MASK.as_ptr(), name).is_some_and(|rest| *rest == 0)
            && modules::holding(caller).is_some_and(|module| module.name().starts_with(Library::Driver.prefix()))
        {
            return layout::mask_for_driver();
        }
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() && *name != 0 {
            match after(*entry, name) {
                Some(rest) if *rest as u8 == b'=' => return rest.add(1),
                _ => entry = entry.add(1),
            }
        }
    }
    std::ptr::null()
}

/// The rest of the C string `text`, if it starts with the C string `start`.
unsafe fn after(mut text: *const c_char, mut start: *const c_char) -> Option<*const c_char> {
    // SAFETY: neither string is read past its end.
    unsafe {
        while *start != 0 && *start == *text {
            (text, start) = (text.add(1), start.add(1));
        }
        (*start == 0).then_some(text)
    }
}
