//! The two functions of the C library that are replaced: `dlsym`, which gives hooks, and `getenv`, which gives the
//! driver a mask of real GPUs.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};

use crate::real::{self, Dlsym, Library};
use crate::runtimes::Original;
use crate::{hook, layout, modules, static_runtime};

/// The real `dlsym` looks at its return address, so this one jumps to whichever function serves the call.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rdi", "push rsi", "push rsi", "call {}", "pop rsi", "pop rsi", "pop rdi", "jmp rax", sym choose);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "bl {}", "mov x16, x0",
        "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32", "br x16", sym choose
    );
}

unsafe extern "C" fn choose(handle: *mut c_void, name: *const c_char) -> Dlsym {
    if handle == libc::RTLD_NEXT {
        return real::dlsym();
    }
    if handle != libc::RTLD_DEFAULT {
        // Whoever opens a library looks something up in it before using it.
        static_runtime::hook_new_modules();
    }
    // SAFETY: `dlsym` takes a C string.
    if hook::named(unsafe { CStr::from_ptr(name) }).is_some() { look_up } else { real::dlsym() }
}

unsafe extern "C" fn look_up(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: `dlsym` takes a C string.
    let hook = hook::named(unsafe { CStr::from_ptr(name) }).expect("only a hooked name comes here");
    let is_loaded = hook.function.address() != 0;
    // SAFETY: the arguments are the caller's.
    let other = Original::other_than_default(hook, unsafe { real::dlsym()(handle, name) });
    // SAFETY: as above. The call comes last, so that `dlerror` speaks of it.
    match unsafe { real::dlsym()(handle, name) } {
        0 => 0,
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
