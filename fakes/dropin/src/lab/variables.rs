//! Environment variables that last as long as one lab.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use ringlab_input::{Invalid, quoted};

/// The value that each changed variable had before the lab changed it.
#[derive(Default)]
pub(super) struct Variables(BTreeMap<OsString, Option<OsString>>);

impl Variables {
    /// Sets a variable, or with no value removes it.
    pub(super) fn set(&mut self, name: &OsStr, value: Option<&OsStr>) -> Result<(), Invalid> {
        if name.is_empty() || name.as_encoded_bytes().contains(&b'=') {
            return Err(Invalid::new(format_args!("{} is not a variable's name", quoted(&name.to_string_lossy()))));
        }
        self.0.entry(name.to_owned()).or_insert_with(|| std::env::var_os(name));
        put(name, value);
        Ok(())
    }

    pub(super) fn restore(&mut self) {
        std::mem::take(&mut self.0).into_iter().for_each(|(name, value)| put(&name, value.as_deref()));
    }
}

fn put(name: &OsStr, value: Option<&OsStr>) {
    // SAFETY: `lab.h` gives its callers the duty that `setenv` does: no other thread uses the environment meanwhile.
    unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    }
}
