//! What one process hands to every part of the core.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Directory;
use crate::log::{Level, Logger, Subsystem};
use crate::os::Os;
use crate::params::{self, Param, Setting, Sources};

/// A process's seams, settings and log. Clones share all three.
///
/// Configuration files are read when the context is made, and an integer keeps the value of its first read. So a
/// process makes one, and a test makes its own.
#[derive(Clone)]
pub struct Context(Arc<Shared>);

struct Shared {
    os: Os,
    sources: Sources,
    log: Logger,
    integers: Mutex<BTreeMap<&'static str, i64>>,
    directory: Directory,
}

impl Context {
    /// Reads the configuration files and opens the log.
    pub fn new(os: Os) -> Self {
        Self::with_directory(os, Directory::default())
    }

    /// As [`Self::new`], for one of several contexts in one address space.
    pub fn with_directory(os: Os, directory: Directory) -> Self {
        let sources = Sources::load(&os);
        let log = Logger::new(&os, &sources);
        for warning in sources.warnings() {
            log.warn(warning);
        }
        Self(Arc::new(Shared { os, sources, log, integers: Mutex::default(), directory }))
    }

    /// What the process's ranks share.
    pub fn directory(&self) -> &Directory {
        &self.0.directory
    }

    /// The operating system.
    pub fn os(&self) -> &Os {
        &self.0.os
    }

    /// The log.
    pub fn log(&self) -> &Logger {
        &self.0.log
    }

    /// Reads the log's variables again, and opens its file anew.
    pub fn reset_log(&self) {
        self.0.log.configure(&self.0.sources);
    }

    /// Where settings come from.
    pub fn sources(&self) -> &Sources {
        &self.0.sources
    }

    /// The value of a text parameter, unless it is unset or empty.
    pub fn text(&self, param: &Param) -> Option<String> {
        self.0.sources.find(param).map(|setting| setting.value)
    }

    /// The value of an integer parameter.
    ///
    /// # Panics
    /// If the parameter was not made by [`Param::integer`].
    pub fn integer(&self, param: &Param) -> i64 {
        if self.is_uncached(param) {
            return self.read_integer(param);
        }
        *self.0.integers.lock().entry(param.name()).or_insert_with(|| self.read_integer(param))
    }

    /// Whether an integer parameter is other than 0.
    pub fn enabled(&self, param: &Param) -> bool {
        self.integer(param) != 0
    }

    fn is_uncached(&self, param: &Param) -> bool {
        let names = self.text(&params::NO_CACHE).unwrap_or_default();
        names.split(',').map(str::trim).any(|name| name == "ALL" || param.names().any(|own| own == name))
    }

    fn read_integer(&self, param: &Param) -> i64 {
        let default = param.default_integer().expect("only an integer parameter is read as one");
        let Some(setting) = self.0.sources.find(param) else { return default };
        let (value, complaint) = setting.integer(default);
        let Setting { name, origin, .. } = setting;
        match complaint {
            Some(complaint) => self.log().write(Level::Attention, Subsystem::Env, complaint),
            None => self.log().info(Subsystem::Env, format_args!("{name} set by {origin} to {value}")),
        }
        value
    }
}
