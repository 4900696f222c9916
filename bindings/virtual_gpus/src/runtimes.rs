//! Tells a process's runtimes apart. It may have several, static and shared, each with its own release and last error.
//!
//! All shared runtimes have the same names, and so one set of hooks. A call goes on to the runtime that the loader would
//! have given its caller.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, RwLock};

use crate::hook::{BEFORE_13, Hook, RUNTIME_SHIFT};
use crate::modules::{self, Module};
use crate::real::{Library, dlsym};

/// A function that came with CUDA 13, which changed the arguments of some others and kept their names.
pub(crate) const MARK_OF_13: &CStr = c"cudaMemGetDefaultMemPool";
/// Beyond this many, runtimes share their numbers.
pub(crate) const RUNTIMES_MAX: usize = 64;

static HAS_SEVERAL_SHARED: AtomicBool = AtomicBool::new(false);
/// The original of each hook, by its code, for each caller that has been seen.
static BOUND: RwLock<BTreeMap<(usize, usize), Option<Original>>> = RwLock::new(BTreeMap::new());

/// A function of one runtime.
#[derive(Clone, Copy)]
pub(crate) struct Original {
    pub(crate) address: usize,
    /// The runtime's number and release, as a hook's code has them.
    pub(crate) flags: usize,
}

impl Original {
    /// The function at `address`, if that is in a shared runtime and is not the one that the hook calls by default.
    pub(crate) fn other_than_default(hook: &Hook, address: usize) -> Option<Self> {
        let is_other = hook.function.library == Library::Runtime && address != hook.function.address();
        let module = is_other.then(|| modules::holding(address)).flatten().filter(is_shared)?;
        Some(Self { address, flags: flags(&module, module.find(MARK_OF_13) != 0) })
    }
}

pub(crate) fn is_shared(module: &Module) -> bool {
    module.name().starts_with(Library::Runtime.prefix())
}

/// The flags of a runtime that is not the default one, whose number is 0.
pub(crate) fn flags(module: &Module, is_from_13: bool) -> usize {
    static STARTS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());
    let mut starts = STARTS.lock().unwrap_or_else(PoisonError::into_inner);
    let next = 1 + starts.len() % (RUNTIMES_MAX - 1);
    (*starts.entry(module.range.start).or_insert(next) << RUNTIME_SHIFT) + if is_from_13 { 0 } else { BEFORE_13 }
}

/// Is called whenever modules have come or gone. A runtime's own start leads here, before it can have an error.
pub(crate) fn note(loaded: &[Module]) {
    HAS_SEVERAL_SHARED.store(loaded.iter().filter(|module| is_shared(module)).count() > 1, Relaxed);
    BOUND.write().unwrap_or_else(PoisonError::into_inner).clear();
}

/// The function that the code at `caller` is linked to, unless that is the hook's default.
pub(crate) fn linked_by(caller: usize, hook: &Hook) -> Option<Original> {
    if !HAS_SEVERAL_SHARED.load(Relaxed) {
        return None;
    }
    let known = BOUND.read().unwrap_or_else(PoisonError::into_inner).get(&(caller, hook.code)).copied();
    known.unwrap_or_else(|| {
        let original = Original::other_than_default(hook, bind(caller, hook.function.name));
        *BOUND.write().unwrap_or_else(PoisonError::into_inner).entry((caller, hook.code)).or_insert(original)
    })
}

/// The loader prefers a global symbol to that of a module's own dependency, if it has the version that is asked for.
/// A runtime's symbols have its major release as their version.
fn bind(caller: usize, name: &CStr) -> usize {
    let major = |address| Some(modules::holding(address)?.name().split_once(".so.")?.1.split('.').next()?.to_owned());
    let own = modules::holding(caller).map_or(0, |module| module.find(name));
    // SAFETY: the name is a C string.
    let global = unsafe { dlsym()(libc::RTLD_NEXT, name.as_ptr()) };
    if major(own).is_none_or(|own| Some(own) == major(global)) { global } else { own }
}
