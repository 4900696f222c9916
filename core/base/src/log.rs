//! The log, steered by `NCCL_DEBUG`, `NCCL_DEBUG_SUBSYS` and `NCCL_DEBUG_FILE`.
//!
//! Each process has its own, so that simulated ranks do not share one. Pass `format_args!` and nothing is formatted
//! unless the line is written.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::os::{Environment, Os};
use crate::params::Param;

pub(crate) const DEBUG: Param = Param::text("NCCL_DEBUG", "NONE, ERROR (if unset), VERSION, WARN, ATTN, INFO or TRACE");
pub(crate) const DEBUG_SUBSYS: Param =
    Param::text("NCCL_DEBUG_SUBSYS", "Subsystems that log at INFO and TRACE; a leading ^ leaves them out");
pub(crate) const DEBUG_FILE: Param =
    Param::text("NCCL_DEBUG_FILE", "The log's file; %h is the host and %p the process");

/// How much is logged. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    /// Nothing.
    None,
    /// Failures of a call.
    Error,
    /// The version, once.
    Version,
    /// Trouble that may have been worked round.
    Warn,
    /// Settings that were not taken as written.
    Attention,
    /// Decisions.
    Info,
    /// Every call.
    Trace,
}

const LEVELS: [(&str, Level); 8] = [
    ("NONE", Level::None),
    ("ERROR", Level::Error),
    ("VERSION", Level::Version),
    ("WARN", Level::Warn),
    ("ATTN", Level::Attention),
    ("INFO", Level::Info),
    ("TRACE", Level::Trace),
    ("ABORT", Level::Info),
];

/// The part of the core that a line is about. The order is that of the bits in NCCL's subsystem mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "these are the names of NCCL_DEBUG_SUBSYS")]
pub enum Subsystem {
    Init,
    Coll,
    P2p,
    Shm,
    Net,
    Graph,
    Tuning,
    Env,
    Alloc,
    Call,
    Proxy,
    Nvls,
    Bootstrap,
    Reg,
    Profile,
    Ras,
    Destroy,
}

const SUBSYSTEM_NAMES: [&str; 17] = [
    "INIT",
    "COLL",
    "P2P",
    "SHM",
    "NET",
    "GRAPH",
    "TUNING",
    "ENV",
    "ALLOC",
    "CALL",
    "PROXY",
    "NVLS",
    "BOOTSTRAP",
    "REG",
    "PROFILE",
    "RAS",
    "DESTROY",
];
const DEFAULT_SUBSYSTEMS: &str = "INIT,BOOTSTRAP,ENV";

/// Writes lines of the form `host:pid NCCL LEVEL text`, to standard error or to a file.
pub struct Logger {
    level: Level,
    subsystems: [bool; SUBSYSTEM_NAMES.len()],
    prefix: String,
    file: Mutex<Option<Box<dyn Write + Send>>>,
    environment: Arc<dyn Environment>,
}

impl Logger {
    pub(crate) fn new(os: &Os, setting: impl Fn(&Param) -> Option<String>) -> Self {
        let (host, process_id) = (os.environment.host_name(), os.environment.process_id());
        let host = host.split('.').next().unwrap_or_default();
        let mut log = Self {
            level: Level::Error,
            subsystems: Default::default(),
            prefix: format!("{host}:{process_id}"),
            file: Mutex::new(None),
            environment: os.environment.clone(),
        };
        if let Some(name) = setting(&DEBUG) {
            log.set_level(&name);
        }
        if let Some(pattern) = setting(&DEBUG_FILE).filter(|_| log.level > Level::Version) {
            log.open(os, &file_name(&pattern, host, process_id));
        }
        log.set_subsystems(setting(&DEBUG_SUBSYS).as_deref().unwrap_or(DEFAULT_SUBSYSTEMS));
        log
    }

    /// Whether such a line would be written. The subsystem matters from [`Level::Info`] on.
    pub fn enabled(&self, level: Level, subsystem: Subsystem) -> bool {
        level <= self.level && (level < Level::Info || self.subsystems[subsystem as usize])
    }

    /// Writes a line, if its level and subsystem are enabled.
    pub fn write(&self, level: Level, subsystem: Subsystem, text: impl Display) {
        if self.enabled(level, subsystem) {
            self.emit(level, &text);
        }
    }

    /// Writes a line at [`Level::Error`].
    pub fn error(&self, text: impl Display) {
        self.write(Level::Error, Subsystem::Init, text);
    }

    /// Writes a line at [`Level::Warn`].
    pub fn warn(&self, text: impl Display) {
        self.write(Level::Warn, Subsystem::Init, text);
    }

    /// Writes a line at [`Level::Info`].
    pub fn info(&self, subsystem: Subsystem, text: impl Display) {
        self.write(Level::Info, subsystem, text);
    }

    #[cold]
    fn emit(&self, level: Level, text: &dyn Display) {
        // One write for each line, so that the lines of ranks that share a file do not mix.
        let line = format!("{} NCCL {} {text}\n", self.prefix, LEVELS[level as usize].0);
        let written = self.file.lock().as_mut().is_some_and(|file| file.write_all(line.as_bytes()).is_ok());
        if !written {
            self.environment.write_diagnostic(&line);
        }
    }

    fn set_level(&mut self, name: &str) {
        match LEVELS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some(&(_, level)) => self.level = level,
            None => self.error(format_args!("{}={name} is no level; it takes {}", DEBUG.name(), DEBUG.help())),
        }
    }

    fn open(&mut self, os: &Os, path: &str) {
        match os.files.append(Path::new(path)) {
            Ok(file) => *self.file.get_mut() = Some(file),
            Err(error) => self.warn(format_args!("{}: cannot open {path}: {error}", DEBUG_FILE.name())),
        }
    }

    fn set_subsystems(&mut self, list: &str) {
        let (inverted, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
        self.subsystems.fill(inverted);
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match SUBSYSTEM_NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)) {
                Some(index) => self.subsystems[index] = !inverted,
                None if name.eq_ignore_ascii_case("ALL") => self.subsystems.fill(!inverted),
                None => self.warn(format_args!("{}: {name} is no subsystem", DEBUG_SUBSYS.name())),
            }
        }
    }
}

fn file_name(pattern: &str, host: &str, process_id: u32) -> String {
    let expand = |part: &str| part.replace("%p", &process_id.to_string()).replace("%h", host);
    pattern.split("%%").map(expand).collect::<Vec<_>>().join("%")
}
