//! Parameters, under upstream's names and with upstream's files and precedence.
//!
//! A crate declares its parameters as constants, reads them through [`Context`](crate::Context), and lists them in a
//! `PARAMETERS` slice for `ringlab params`.

mod file;
mod integer;
mod no_effect;
mod sources;

pub use no_effect::{has_library_prefix, why_no_effect};
pub use sources::{Origin, Setting, Sources};

use crate::{interface, timeout};

/// The parameters that this crate reads, beside [those of the log](crate::log::PARAMETERS).
pub const PARAMETERS: &[Param] = &[CONF_FILE, NO_CACHE, interface::IFNAME, interface::FAMILY, timeout::TIMEOUT];

const CONF_FILE: Param = Param::text("NCCL_CONF_FILE", "The file to read in place of ~/.rccl.conf and ~/.nccl.conf");
pub(crate) const NO_CACHE: Param = Param::text("NCCL_NO_CACHE", "Integers to read again on each use, or ALL");

/// A setting that the core understands.
#[derive(Clone, Copy, Debug)]
pub struct Param {
    name: &'static str,
    alias: Option<&'static str>,
    default: Option<i64>,
    secret: bool,
    help: &'static str,
}

impl Param {
    /// A parameter that holds text, and is unset by default.
    pub const fn text(name: &'static str, help: &'static str) -> Self {
        Self { name, alias: None, default: None, secret: false, help }
    }

    /// A parameter that holds a signed 64-bit integer.
    pub const fn integer(name: &'static str, default: i64, help: &'static str) -> Self {
        Self { default: Some(default), ..Self::text(name, help) }
    }

    /// Adds a name that is read when the first is unset or empty.
    #[must_use]
    pub const fn or_alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    /// Marks the value as one that listings must not show.
    #[must_use]
    pub const fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    /// The variable's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The name, then any alias.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.alias)
    }

    /// The default, if this is an integer.
    pub fn default_integer(&self) -> Option<i64> {
        self.default
    }

    /// Whether listings must hide the value.
    pub fn is_secret(&self) -> bool {
        self.secret
    }

    /// One line on what the parameter does.
    pub fn help(&self) -> &'static str {
        self.help
    }
}
