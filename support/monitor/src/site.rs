//! Where in the program a call was made. A site is a number until somebody wants to read it.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::path::Path;

use ringlab_engine::Label;
use ringlab_findings::Function;

/// No address of a program has this bit.
const IS_TEXT: u64 = 1 << 63;

/// A return address, or a text that Python has given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Site(pub(crate) u64);

/// A line of Python, and the name of the call there if it is not the C function's.
struct Text {
    line: String,
    name: Option<String>,
}

impl Site {
    /// The call that returns to this address.
    #[inline]
    pub fn before(return_address: usize) -> Self {
        Self(return_address as u64 & !IS_TEXT)
    }

    /// A site that reads as `line`. It is never freed, so callers keep and reuse it.
    pub fn text(line: String, name: Option<String>) -> Self {
        Self(std::ptr::from_ref(Box::leak(Box::new(Text { line, name }))).expose_provenance() as u64 | IS_TEXT)
    }

    /// The innermost caller of this thread that is in none of the shared libraries which hold these addresses.
    pub(crate) fn outside(libraries: &[usize]) -> Self {
        let bases: Vec<_> = libraries.iter().map(|&address| library_of(address).map(|info| info.dli_fbase)).collect();
        let mut found = Self::default();
        backtrace::trace(|frame| {
            found = Self::before(frame.ip().addr());
            bases.contains(&library_of(frame.ip().addr()).map(|info| info.dli_fbase))
        });
        found
    }

    fn as_text(self) -> Option<&'static Text> {
        // SAFETY: only `Self::text` sets the bit, beside the address of a text that is never freed.
        (self.0 & IS_TEXT != 0).then(|| unsafe { &*std::ptr::with_exposed_provenance((self.0 & !IS_TEXT) as usize) })
    }
}

fn library_of(address: usize) -> Option<libc::Dl_info> {
    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills the structure if it succeeds.
    unsafe { (libc::dladdr(address as *const c_void, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

/// Reads as `train.c:88`, or without debug information as `main (train+0x12ab)`.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(text) = self.as_text() {
            return f.write_str(&text.line);
        }
        let (address, mut line, mut symbol) = (self.0 as usize, None, None);
        backtrace::resolve(address as *mut c_void, |found| {
            if let Some((file, number)) = found.filename().zip(found.lineno()).filter(|_| line.is_none()) {
                let here = std::env::current_dir().unwrap_or_default();
                line = Some(format!("{}:{number}", file.strip_prefix(here).unwrap_or(file).display()));
            }
            symbol = found.name().map(|name| format!("{name:#}"));
        });
        let offset = library_of(address).map(|info| {
            // SAFETY: `dladdr` gives the name of a file that is loaded, as a C string.
            let file = unsafe { CStr::from_ptr(info.dli_fname) }.to_string_lossy();
            let file = Path::new(&*file).file_name().unwrap_or_default();
            format!("{}+{:#x}", file.display(), address - 1 - info.dli_fbase.addr())
        });
        match (line, symbol, offset) {
            (Some(text), ..) | (None, None, Some(text)) => f.write_str(&text),
            (None, Some(symbol), Some(offset)) => write!(f, "{symbol} ({offset})"),
            (None, _, None) => f.write_str("an unknown line"),
        }
    }
}

/// A site, the function that was called there, and the call's turn among those that the process did not wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub(crate) site: Site,
    pub(crate) function: Function,
    pub(crate) turn: u64,
}

impl Place {
    /// The place in the form that an operation carries through the engine.
    #[inline]
    pub fn label(self) -> Label {
        [self.site.0, self.turn << u8::BITS | u64::from(self.function.0)]
    }

    #[inline]
    pub(crate) fn of([site, rest]: Label) -> Self {
        Self { site: Site(site), function: Function(rest as u8), turn: rest >> u8::BITS }
    }

    /// The call's name, as the program knows it.
    pub(crate) fn name(&self) -> &'static str {
        self.site.as_text().and_then(|text| text.name.as_deref()).unwrap_or(self.function.name())
    }
}

/// Reads as `at train.py:88 in all_reduce`.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {} in {}", self.site, self.name())
    }
}
