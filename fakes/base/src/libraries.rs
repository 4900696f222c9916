//! A dynamic loader that knows only the libraries that a test has registered.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::os::{Libraries, Library};
use ringlab_fake_machine::Process;

use crate::calls;
use crate::handle::Handle;

/// The address of each symbol, by name.
pub(crate) type Symbols = Arc<BTreeMap<String, usize>>;

pub(crate) struct FakeLoader {
    process: Process,
    pub(crate) libraries: Mutex<BTreeMap<String, Symbols>>,
    pub(crate) program: Mutex<Symbols>,
}

impl FakeLoader {
    pub(crate) fn new(process: &Process) -> Self {
        Self { process: process.clone(), libraries: Mutex::default(), program: Mutex::default() }
    }
}

impl Libraries for FakeLoader {
    fn open(&self, name: &str) -> io::Result<Arc<dyn Library>> {
        let refusal = |reason: &str| io::Error::other(format!("{name}: cannot open shared object file: {reason}"));
        self.process.enter(&calls::DLOPEN).map_err(|injected| refusal(&io::Error::from(injected).to_string()))?;
        let symbols = self.libraries.lock().get(name).cloned().ok_or_else(|| refusal("No such file or directory"))?;
        let _handle = Some(Handle::new(&self.process, "library", &calls::DLCLOSE));
        Ok(Arc::new(FakeLibrary { process: self.process.clone(), symbols, _handle }))
    }

    fn is_loaded(&self, name: &str) -> bool {
        self.libraries.lock().get(name).is_some_and(|symbols| Arc::strong_count(symbols) > 1)
    }

    fn program(&self) -> Arc<dyn Library> {
        Arc::new(FakeLibrary { process: self.process.clone(), symbols: self.program.lock().clone(), _handle: None })
    }
}

struct FakeLibrary {
    process: Process,
    symbols: Symbols,
    _handle: Option<Handle>,
}

impl Library for FakeLibrary {
    fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        self.process.enter(&calls::DLSYM).ok()?;
        NonNull::new(ptr::with_exposed_provenance_mut(*self.symbols.get(name)?))
    }
}
