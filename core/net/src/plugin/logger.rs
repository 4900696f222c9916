//! The logger that a plugin is given.
//!
//! The logger's C signature has no context argument, so the logs that plugins write to are listed in the core's only
//! global.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use ringlab_base::Context;
use ringlab_base::log::{Level, Subsystem};

use super::abi::Logger;

/// A longer line is cut, as it is upstream.
const LINE_BYTES_MAX: usize = 1024;

/// The subsystems, in the order of the bits of `ncclDebugLogSubSys`.
const SUBSYSTEMS: [Subsystem; 17] = {
    use Subsystem::*;
    [Init, Coll, P2p, Shm, Net, Graph, Tuning, Env, Alloc, Call, Proxy, Nvls, Bootstrap, Reg, Profile, Ras, Destroy]
};

static LISTENERS: Mutex<Vec<Arc<(ThreadId, Context)>>> = Mutex::new(Vec::new());

thread_local! {
    static WARNING: Cell<Option<String>> = const { Cell::new(None) };
}

/// A guard that lets plugins' log lines go to a context's log for as long as it lives.
///
/// A line goes to the newest guard that the logging thread started, or else to the newest guard of all.
pub struct Listening(Arc<(ThreadId, Context)>);

impl Listening {
    /// Starts to send plugins' log lines to the log of `context`.
    pub fn start(context: &Context) -> Self {
        let listener = Arc::new((thread::current().id(), context.clone()));
        LISTENERS.lock().push(listener.clone());
        Self(listener)
    }

    pub(super) fn context(&self) -> &Context {
        &self.0.1
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        LISTENERS.lock().retain(|listener| !Arc::ptr_eq(listener, &self.0));
    }
}

/// The last warning that a plugin logged on this thread. It usually says why the call that is returning failed.
pub(super) fn take_warning() -> Option<String> {
    WARNING.try_with(Cell::take).ok().flatten()
}

/// The function to pass to `init`.
pub fn logger() -> Logger {
    // SAFETY: `gather` is written in assembly, to the calling convention of that type.
    unsafe { std::mem::transmute::<unsafe extern "C" fn(), Logger>(gather) }
}

unsafe extern "C" {
    fn vsnprintf(line: *mut u8, bytes: usize, format: *const c_char, arguments: *mut c_void) -> c_int;
}

/// The logger, with its variable arguments gathered in a `va_list`.
unsafe extern "C" fn write(
    level: c_int,
    subsystems: c_ulong,
    _file: *const c_char,
    _line: c_int,
    format: *const c_char,
    arguments: *mut c_void,
) {
    let mut line = [0; LINE_BYTES_MAX];
    // SAFETY: the plugin answers for its format and arguments, and the length is the buffer's. This comes first, as
    // `%m` reads `errno`.
    unsafe { vsnprintf(line.as_mut_ptr(), line.len(), format, arguments) };
    let text = CStr::from_bytes_until_nul(&line).unwrap_or_default().to_string_lossy();
    let text = text.trim_end();
    let level = match level {
        1 => Level::Version,
        3 => Level::Info,
        5 => Level::Trace,
        6 => Level::Attention,
        _ => Level::Warn,
    };
    if level == Level::Warn {
        // The thread-local is gone only in a thread that is ending, which has no failed call left to explain.
        let _ = WARNING.try_with(|warning| warning.set(Some(text.to_owned())));
    }
    let (listeners, own) = (LISTENERS.lock(), thread::current().id());
    let Some(listener) = listeners.iter().rfind(|listener| listener.0 == own).or(listeners.last()) else { return };
    let log = listener.1.log();
    let named = (0..).zip(SUBSYSTEMS).filter(|(bit, _)| subsystems >> bit & 1 == 1).map(|(_, subsystem)| subsystem);
    let enabled = named.into_iter().find(|&subsystem| log.enabled(level, subsystem));
    if let Some(subsystem) = enabled.or((level < Level::Info).then_some(Subsystem::Net)) {
        log.write(level, subsystem, text);
    }
}

/// Stable Rust cannot define a variadic function. This does what `va_start` does, after five named arguments.
///
/// The frame holds the register save area at 0 and the `va_list` at 176 (System V AMD64 ABI, 3.5.7).
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn gather() {
    std::arch::naked_asm!(
        "sub rsp, 200",
        "mov [rsp + 40], r9",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movaps [rsp + 48 + 16 * \\n], xmm\\n",
        ".endr",
        "mov dword ptr [rsp + 176], 40",
        "mov dword ptr [rsp + 180], 48",
        "lea rax, [rsp + 208]",
        "mov [rsp + 184], rax",
        "mov [rsp + 192], rsp",
        "lea r9, [rsp + 176]",
        "call {write}",
        "add rsp, 200",
        "ret",
        write = sym write,
    )
}

/// Stable Rust cannot define a variadic function. This does what `va_start` does, after five named arguments.
///
/// The frame holds the `va_list` at 16, the vector registers at 48 and the general ones at 184 (AAPCS64, appendix).
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn gather() {
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-208]!",
        "mov x29, sp",
        "stp q0, q1, [sp, #48]",
        "stp q2, q3, [sp, #80]",
        "stp q4, q5, [sp, #112]",
        "stp q6, q7, [sp, #144]",
        "stp x5, x6, [sp, #184]",
        "str x7, [sp, #200]",
        "add x9, sp, #208",
        "stp x9, x9, [sp, #16]",
        "add x9, sp, #176",
        "str x9, [sp, #32]",
        "mov w9, #-24",
        "mov w10, #-128",
        "stp w9, w10, [sp, #40]",
        "add x5, sp, #16",
        "bl {write}",
        "ldp x29, x30, [sp], #208",
        "ret",
        write = sym write,
    )
}
