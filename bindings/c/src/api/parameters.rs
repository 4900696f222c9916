//! Reading parameters.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::sync::LazyLock;
use std::thread::LocalKey;

use ringlab_comm::Result;

use crate::PLATFORM;
use crate::arguments::{Out, invalid, non_null};
use crate::boundary::export;
use crate::params::{KEYS, Key, Type};

/// `ncclParamHandle_t`: the address of a key.
type Bound = *const c_void;

thread_local! {
    static LENT_BY_HANDLE: RefCell<CString> = RefCell::default();
    static LENT_BY_NAME: RefCell<CString> = RefCell::default();
}

/// The addresses of the names, as C's table of strings.
static NAMES: LazyLock<Vec<usize>> =
    LazyLock::new(|| KEYS.iter().map(|key| key.name.as_ptr().expose_provenance()).collect());

export! {
    /// Gives a handle that lasts as long as the process.
    fn ncclParamBind(handle: *mut Bound, name: *const c_char) {
        // SAFETY: the caller vouches for the pointers.
        unsafe { Out::new("the place for the handle", handle).and_then(|out| named(name).map(|key| out.set(std::ptr::from_ref(key).cast()))) }
    }

    /// Gives a parameter that is text. The text lasts until this thread asks again.
    fn ncclParamGetStr(handle: Bound, value: *mut *const c_char) {
        // SAFETY: the caller vouches for the pointer.
        let (key, out) = (typed(handle, Type::Text)?, unsafe { Out::new("the place for the value", value)? });
        out.set(lend(&LENT_BY_HANDLE, key.text()));
        Ok(())
    }

    /// Copies a parameter's bytes.
    fn ncclParamGet(handle: Bound, value: *mut c_void, room: c_int, length: *mut c_int) {
        // SAFETY: the caller vouches for the pointer.
        let (bytes, out) = (bound(handle)?.bytes(), unsafe { Out::new("the place for the length", length)? });
        let place = non_null("the place for the value", value)?;
        if usize::try_from(room).unwrap_or(0) < bytes.len() {
            out.set(0);
            return Err(invalid(format_args!("the value has {} bytes, and there is room for {room}", bytes.len())));
        }
        // SAFETY: the caller vouches for the room.
        unsafe { place.as_ptr().cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        out.set(bytes.len() as c_int);
        Ok(())
    }

    /// Gives any parameter as text, which lasts until this thread asks again.
    fn ncclParamGetParameter(name: *const c_char, value: *mut *const c_char, length: *mut c_int) {
        // SAFETY: the caller vouches for the pointers.
        let (value, length) = unsafe { (Out::new("the place for the value", value)?, Out::new("the place for the length", length)?) };
        value.set(std::ptr::null());
        length.set(0);
        // SAFETY: as above.
        let text = unsafe { named(name) }?.text();
        length.set(text.len() as c_int);
        value.set(lend(&LENT_BY_NAME, text));
        Ok(())
    }

    /// Gives the names of all parameters.
    fn ncclParamGetAllParameterKeys(table: *mut *const *const c_char, length: *mut c_int) {
        // SAFETY: the caller vouches for the pointers.
        let (table, length) = unsafe { (Out::new("the place for the table", table)?, Out::new("the place for the length", length)?) };
        table.set(NAMES.as_ptr().cast());
        length.set(NAMES.len() as c_int);
        Ok(())
    }

    /// Prints all parameters on standard output, as NCCL does.
    fn ncclParamDumpAll() -> () {
        let describe = |key: &Key| {
            let origin = PLATFORM.context().sources().find(&key.param).map_or("Default".to_owned(), |it| it.origin.to_string());
            format!("{} {}\n    Current value={} set_by={origin}\n\n", key.param.name(), key.param.help(), key.text())
        };
        let text: String = KEYS.iter().map(describe).collect();
        // It has no result in which to report a failure.
        let _ = write!(std::io::stdout(), "=== ncclParam Registry Dump ===\n{text}");
    }
}

macro_rules! getters {
    ($($name:ident: $type:ty),*) => {
        export! {$(
            /// Gives a parameter of exactly this type.
            fn $name(handle: Bound, value: *mut $type) {
                let key = typed(handle, Type::Integer { is_signed: <$type>::MIN != 0, bytes: size_of::<$type>() })?;
                // SAFETY: the caller vouches for the pointer.
                unsafe { Out::new("the place for the value", value) }.map(|out| out.set(key.number() as $type))
            }
        )*}
    };
}

getters!(ncclParamGetI8: i8, ncclParamGetI16: i16, ncclParamGetI32: i32, ncclParamGetI64: i64);
getters!(ncclParamGetU8: u8, ncclParamGetU16: u16, ncclParamGetU32: u32, ncclParamGetU64: u64);

/// # Safety
/// `name` is null or a C string.
unsafe fn named(name: *const c_char) -> Result<&'static Key> {
    // SAFETY: the caller vouches for it.
    let name = unsafe { CStr::from_ptr(non_null("the name", name)?.as_ptr()) };
    KEYS.iter().find(|key| *key.name == *name).ok_or_else(|| invalid(format_args!("{name:?} is no parameter")))
}

fn bound(handle: Bound) -> Result<&'static Key> {
    KEYS.iter()
        .find(|&key| std::ptr::addr_eq(key, handle))
        .ok_or_else(|| invalid("the handle is not from ncclParamBind"))
}

fn typed(handle: Bound, kind: Type) -> Result<&'static Key> {
    let key = bound(handle)?;
    (key.kind == kind).then_some(key).ok_or_else(|| invalid(format_args!("{} has another type", key.param.name())))
}

fn lend(place: &'static LocalKey<RefCell<CString>>, text: String) -> *const c_char {
    place.set(CString::new(text).unwrap_or_default());
    place.with_borrow(|text| text.as_ptr())
}
