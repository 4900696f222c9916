//! The entry points of hooked functions, which all lead to [`dispatch`].
//!
//! An entry point loads a code that names its hook, and jumps to [`enter`]. The program's arguments stay where they
//! are. The code and the return address travel in floating-point registers, which no hooked function uses.

use std::arch::naked_asm;
use std::ffi::CStr;

use crate::api::{self, TABLES};
use crate::call::Call;
use crate::real::{Function, Library, Outcome, Status};
use crate::runtimes::{self, Original};
use crate::{contexts, modules};

/// A code holds the hook's position in its table in its low bits, the table's number above them, and then flags.
pub(crate) const TABLE_SHIFT: usize = 9;
const TABLE_MASK: usize = 7;
/// The caller got the entry point from `dlsym` or `cuGetProcAddress`, and not from the linker.
pub(crate) const LOOKED_UP: usize = 1 << 12;
/// The original function is that of a runtime older than CUDA 13.
pub(crate) const BEFORE_13: usize = 1 << 13;
/// The entry point was looked up by a static runtime, and not by the rest of its module.
pub(crate) const FOR_STATIC_RUNTIME: usize = 1 << 14;
/// The number of the original's runtime lies above the flags.
pub(crate) const RUNTIME_SHIFT: usize = 15;

pub(crate) type Handler = fn(&mut Call) -> Outcome;

pub(crate) struct Hook {
    pub(crate) function: Function,
    pub(crate) handler: Handler,
    /// Whether the handler also serves callers that see the real GPUs. Otherwise their calls pass straight through.
    pub(crate) is_for_all: bool,
    pub(crate) code: usize,
    /// The entry point that a look-up gives.
    pub(crate) entry: unsafe extern "C" fn(),
    /// The entry point that a static runtime's own look-up gives, which shows the real GPUs.
    pub(crate) for_static_runtime: unsafe extern "C" fn(),
    /// The entry point that the linker gives, which shows the virtual devices to any caller.
    pub(crate) exported: unsafe extern "C" fn(),
}

/// Defines the table `HOOKS` and exports each name. `TABLES[number]` must be that table.
macro_rules! hooks {
    ($number:literal, for_all: $is_for_all:literal; $($library:ident: $($name:ident)+ => $handler:expr;)*) => {
        #[allow(clippy::enum_variant_names, reason = "they are the vendor's names")]
        enum Position { $($($name,)+)* }

        $($(mod $name {
            use $crate::hook::{FOR_STATIC_RUNTIME, LOOKED_UP, TABLE_SHIFT, entry_point};
            pub(super) const CODE: usize = ($number << TABLE_SHIFT) + super::Position::$name as usize;
            entry_point!(#[unsafe(no_mangle)] $name, CODE);
            entry_point!(looked_up, CODE + LOOKED_UP);
            entry_point!(for_static_runtime, CODE + LOOKED_UP + FOR_STATIC_RUNTIME);
        })+)*

        pub(super) static HOOKS: [$crate::hook::Hook; [$($(Position::$name,)+)*].len()] = [$($($crate::hook::Hook {
            function: $crate::real::Function::new($crate::real::Library::$library, concat!(stringify!($name), "\0")),
            handler: $handler,
            is_for_all: $is_for_all,
            code: $name::CODE,
            entry: $name::looked_up,
            for_static_runtime: $name::for_static_runtime,
            exported: $name::$name,
        },)+)*];
    };
}

macro_rules! entry_point {
    ($(#[$export:meta])? $name:ident, $code:expr) => {
        #[unsafe(naked)]
        $(#[$export])?
        pub(super) unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("mov eax, {}", "xor r11d, r11d", "jmp {}", const $code, sym $crate::hook::enter);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x9, #{}", "mov x10, xzr", "b {}", const $code, sym $crate::hook::enter);
        }
    };
}

pub(crate) use {entry_point, hooks};

/// Takes the code in `eax` or `x9`, and in `r11` or `x10` the original function, or 0 for the default one.
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn enter() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("movq xmm0, qword ptr [rsp]", "movq xmm1, rax", "movq xmm2, r11", "jmp {}", sym dispatch);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("fmov d0, x30", "fmov d1, x9", "fmov d2, x10", "b {}", sym dispatch);
}

#[rustfmt::skip]
extern "C" fn dispatch(
    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize,
    caller: f64, code: f64, original: f64,
) -> Status {
    let (caller, code, original) = (caller.to_bits() as usize, code.to_bits() as usize, original.to_bits() as usize);
    let hook = &TABLES[(code >> TABLE_SHIFT) & TABLE_MASK][code % (1 << TABLE_SHIFT)];
    let is_runtime = hook.function.library == Library::Runtime;
    let (is_looked_up, is_from_static_runtime) = (code & LOOKED_UP != 0, code & FOR_STATIC_RUNTIME != 0);
    let original = match original {
        0 if is_runtime && !is_looked_up => runtimes::linked_by(caller, hook),
        0 => None,
        address => Some(Original { address, flags: code }),
    };
    let mut call = Call {
        function: &hook.function,
        arguments: [a, b, c, d, e, f, g, h],
        caller,
        is_looked_up,
        is_from_static_runtime,
        sees_real: is_from_static_runtime || (is_looked_up && !is_runtime && modules::sees_real(caller)),
        original,
    };
    contexts::follow_reset();
    let outcome = if call.sees_real && !hook.is_for_all { call.forward() } else { (hook.handler)(&mut call) };
    let Err(status) = outcome else { return 0 };
    if is_runtime {
        api::note_runtime_error(&call, status);
    }
    status
}

pub(crate) fn all() -> impl Iterator<Item = &'static Hook> {
    TABLES.iter().flat_map(|table| table.iter())
}

pub(crate) fn named(name: &CStr) -> Option<&'static Hook> {
    let is_vendors = name.to_bytes().starts_with(b"cu") || name.to_bytes().starts_with(b"nvml");
    is_vendors.then(|| all().find(|hook| hook.function.name == name)).flatten()
}
