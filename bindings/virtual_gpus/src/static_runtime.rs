//! Hooks a statically linked runtime, which is what nvcc links by default.
//!
//! The loader plays no part in calls of such a runtime. So its public functions are found in the symbol table, or
//! [without one](crate::stripped), and the first instructions of each are replaced in memory by a jump. This is done only
//! on x86-64.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};

use crate::elf::{Elf, Symbols};
use crate::hook::{self, Hook};
use crate::modules::{self, Module};
use crate::real::Library;
use crate::runtimes::{self, MARK_OF_13, Original};
use crate::stripped;

/// A jump to an address within 2 GiB.
const NEAR_JUMP: u8 = 0xe9;
const NEAR_JUMP_BYTES: usize = 5;
/// The room for one function's way into its hook, and its way back to the original.
const THUNK_BYTES: usize = 64;
const WAY_BACK_OFFSET: usize = 32;
const PAGE_BYTES: usize = 4096;
const GIB: usize = 1 << 30;

/// What has become of a module's static runtime.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum StaticRuntime {
    Absent,
    /// It holds the addresses of the runtime's own code.
    Hooked(Range<usize>),
    /// It holds the reason.
    Unhookable(String),
}

struct Seen {
    changes: (u64, u64),
    modules: Vec<(Module, StaticRuntime)>,
}

static SEEN: Mutex<Seen> = Mutex::new(Seen { changes: (0, 0), modules: Vec::new() });

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = hook_new_modules;

pub(crate) extern "C" fn hook_new_modules() {
    let (changes, seen) = (modules::changes(), &mut *SEEN.lock().unwrap_or_else(PoisonError::into_inner));
    let before = std::mem::replace(&mut seen.changes, changes);
    if before == changes {
        return;
    }
    let loaded = modules::loaded();
    if before.1 != changes.1 {
        // A module that was hooked may have been loaded afresh at the same address.
        seen.modules.retain(|(module, its)| !matches!(its, StaticRuntime::Hooked(_)) && loaded.contains(module));
        modules::keep_only(&loaded);
    }
    runtimes::note(&loaded);
    for module in loaded {
        if !seen.modules.iter().any(|(known, _)| *known == module) {
            let runtime = match hook_module(&module) {
                None => StaticRuntime::Absent,
                Some(hooked) => hooked.map_or_else(StaticRuntime::Unhookable, StaticRuntime::Hooked),
            };
            seen.modules.push((module, runtime));
        }
    }
}

pub(crate) fn of(module: &Module) -> StaticRuntime {
    let seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    seen.modules.iter().find(|(known, _)| known == module).map_or(StaticRuntime::Absent, |(_, its)| its.clone())
}

/// Whether the code at an address is that of a hooked static runtime.
pub(crate) fn holds(address: usize) -> bool {
    let seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    seen.modules.iter().any(|(_, its)| matches!(its, StaticRuntime::Hooked(code) if code.contains(&address)))
}

/// Hooks every function of the module's runtime, or none, and says where its code lies. It gives `None` if there is no
/// runtime to hook.
fn hook_module(module: &Module) -> Option<Result<Range<usize>, String>> {
    let is_apart = module.range.contains(&(hook::enter as *const ()).addr()) || runtimes::is_shared(module);
    let file = File::open(OsStr::from_bytes(module.path.to_bytes())).ok().filter(|_| !is_apart)?;
    // SAFETY: the file is that of a loaded module, which nobody may change.
    let file = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    let elf = Elf::new(&file)?;
    // Few modules import this function, and the runtime does. The test spares reading large tables.
    elf.dynamic_symbols().filter(|symbols| symbols.mentions(c"dlvsym"))?;
    let hooked = |(name, address): (&CStr, usize)| {
        let hook = hook::named(name).filter(|hook| hook.function.library == Library::Runtime)?;
        Some((hook, module.bias + address))
    };
    let symbols = elf.symbols().filter(|symbols| symbols.mentions(c"cudaSetDevice"));
    let mut functions: Vec<_> = symbols.iter().flat_map(Symbols::functions).filter_map(hooked).collect();
    if functions.is_empty() {
        (!module.is_vendors() && stripped::has_runtime(&elf)).then_some(())?;
        let Some(found) = stripped::functions(&elf) else {
            return Some(Err("it is stripped, and its functions cannot be recognised".into()));
        };
        functions = found.into_iter().filter_map(hooked).collect();
    }
    let flags = runtimes::flags(module, functions.iter().any(|(hook, _)| hook.function.name == MARK_OF_13));
    // SAFETY: the addresses are those of the runtime's functions, and nobody is just entering one of a new module.
    Some(unsafe { redirect(module, &functions, flags) }.map(|()| code_of(&elf, module, &functions)))
}

/// Addresses that are all the runtime's, and that include its look-ups of the driver.
///
/// The runtime is one object file, so its code lies together. In CUDA 12 and 13 the look-ups come after the function that
/// does the work of `cudaSetDevice`, and before the public functions. Were they outside, the runtime's request for a
/// private table would be taken for the module's, and the run would say so.
fn code_of(elf: &Elf, module: &Module, functions: &[(&Hook, usize)]) -> Range<usize> {
    let starts = elf.function_starts().unwrap_or_default();
    let set_device = functions.iter().find(|(hook, _)| hook.function.name == c"cudaSetDevice");
    let index = set_device.and_then(|(_, address)| starts.binary_search(&(address - module.bias)).ok());
    let private = index.into_iter().flat_map(|index| elf.callees(&starts, index)).map(|start| module.bias + start);
    let public = functions.iter().map(|&(_, address)| address);
    public.clone().chain(private).min().unwrap_or(0)..public.max().unwrap_or(0)
}

/// An entry point of the hook that leads on to `original`, for a look-up in a second shared runtime.
pub(crate) fn entry_to(hook: &Hook, original: Original) -> Option<usize> {
    static MADE: Mutex<BTreeMap<usize, memmap2::Mmap>> = Mutex::new(BTreeMap::new());
    let mut made = MADE.lock().unwrap_or_else(PoisonError::into_inner);
    if cfg!(target_arch = "x86_64") && !made.contains_key(&original.address) {
        let code = way_in(hook, original);
        let mut page = memmap2::MmapMut::map_anon(code.len()).ok()?;
        page.copy_from_slice(&code);
        made.insert(original.address, page.make_exec().ok()?);
    }
    made.get(&original.address).map(|page| page.as_ptr().expose_provenance())
}

/// `mov eax, code` and `mov r11, original`, as `enter` wants them, and the jump there.
fn way_in(hook: &Hook, Original { address, flags }: Original) -> Vec<u8> {
    let (code, jump) = (((hook.code + flags) as u32).to_le_bytes(), far_jump((hook::enter as *const ()).addr()));
    [&[0xb8][..], &code, &[0x49, 0xbb], &address.to_le_bytes(), &jump].concat()
}

unsafe fn redirect(module: &Module, functions: &[(&Hook, usize)], flags: usize) -> Result<(), String> {
    if !cfg!(target_arch = "x86_64") {
        return Err("one can be hooked only on x86-64".into());
    }
    // SAFETY: every function of the runtime is longer than this.
    let code = |address: usize| unsafe { &*std::ptr::with_exposed_provenance::<[u8; 16]>(address) };
    if functions.iter().all(|&(_, address)| code(address)[0] == NEAR_JUMP) {
        return Ok(());
    }
    let mut thunks = Vec::new();
    let (first, last) = functions.iter().fold((usize::MAX, 0), |(low, high), it| (low.min(it.1), high.max(it.1)));
    let area = map_near(module, first, functions.len() * THUNK_BYTES).ok_or("there is no free memory near it")?;
    for &(hook, address) in functions {
        let unknown = || format!("{} starts with unknown instructions", hook.function.name.to_string_lossy());
        let moved = movable_start(code(address)).ok_or_else(unknown)?;
        let start = thunks.len();
        thunks.extend(way_in(hook, Original { address: area + start + WAY_BACK_OFFSET, flags }));
        thunks.resize(start + WAY_BACK_OFFSET, 0);
        thunks.extend([moved, &far_jump(address + moved.len())].concat());
        thunks.resize(start + THUNK_BYTES, 0);
    }
    let (read_run, pages) = (libc::PROT_READ | libc::PROT_EXEC, first - first % PAGE_BYTES..last + NEAR_JUMP_BYTES);
    // SAFETY: the area is ours and large enough, and the pages are the module's code, which stays executable.
    unsafe {
        std::ptr::with_exposed_provenance_mut::<u8>(area).copy_from(thunks.as_ptr(), thunks.len());
        protect(area..area + thunks.len(), read_run)?;
        protect(pages.clone(), read_run | libc::PROT_WRITE)?;
        for (index, &(_, address)) in functions.iter().enumerate() {
            let [a, b, c, d, ..] = (area + index * THUNK_BYTES).wrapping_sub(address + NEAR_JUMP_BYTES).to_le_bytes();
            std::ptr::with_exposed_provenance_mut::<[u8; NEAR_JUMP_BYTES]>(address).write([NEAR_JUMP, a, b, c, d]);
        }
        protect(pages, read_run)
    }
}

/// The whole instructions that a near jump would overwrite, if they mean the same at any address.
fn movable_start(code: &[u8]) -> Option<&[u8]> {
    let mut length = 0;
    while length < NEAR_JUMP_BYTES {
        length += match code[length..] {
            // endbr64
            [0xf3, 0x0f, 0x1e, 0xfa, ..] => 4,
            // push of a register
            [0x50..=0x57, ..] => 1,
            [0x41, 0x50..=0x57, ..] => 2,
            // mov or xor between registers
            [0x89 | 0x31, 0xc0..=0xff, ..] => 2,
            [0x40..=0x4f, 0x89 | 0x31, 0xc0..=0xff, ..] => 3,
            // sub rsp, constant
            [0x48, 0x83, 0xec, ..] => 4,
            [0x48, 0x81, 0xec, ..] => 7,
            _ => return None,
        };
    }
    Some(&code[..length])
}

fn far_jump(target: usize) -> Vec<u8> {
    [&[0xff, 0x25, 0, 0, 0, 0][..], &target.to_le_bytes()].concat()
}

/// Writable memory that a near jump from `address` reaches. It lies below the module, clear of the heap above.
fn map_near(module: &Module, address: usize, bytes: usize) -> Option<usize> {
    let (start, flags) = (module.range.start / PAGE_BYTES * PAGE_BYTES, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let below = (1..).map_while(|step| start.checked_sub(step * 16 * PAGE_BYTES));
    let above = (1..).map(|step| module.range.end.next_multiple_of(PAGE_BYTES) + step * 16 * PAGE_BYTES);
    let is_near = |hint: &usize| hint.abs_diff(address) < GIB + GIB / 2;
    below.take_while(is_near).chain(above.take_while(is_near)).find_map(|hint| {
        // SAFETY: without MAP_FIXED no mapping is replaced, and only the new one is unmapped.
        unsafe {
            let area = libc::mmap(hint as *mut _, bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            let found = Some(area.expose_provenance()).filter(is_near);
            found.or_else(|| Some(libc::munmap(area, bytes)).and(None))
        }
    })
}

unsafe fn protect(range: Range<usize>, access: i32) -> Result<(), String> {
    // SAFETY: the caller vouches for the range.
    match unsafe { libc::mprotect(range.start as *mut _, range.len(), access) } {
        0 => Ok(()),
        _ => Err(format!("mprotect: {}", std::io::Error::last_os_error())),
    }
}
