//! The log, which `NCCL_DEBUG` and the related variables control.
//!
//! Each process has its own log, so that simulated ranks do not share one. Pass `format_args!` and nothing is formatted
//! unless the line is written.

mod settings;
mod timestamp;

use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;

pub use self::settings::{PARAMETERS, Settings};
use crate::os::Os;
use crate::params::Sources;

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

impl Level {
    /// The level's name in a line of the log, and its number in NCCL, which has no [`Self::Error`].
    const fn name_and_number(self) -> (&'static str, u32) {
        match self {
            Self::None => ("NONE", 0),
            Self::Error => ("ERROR", 7),
            Self::Version => ("VERSION", 1),
            Self::Warn => ("WARN", 2),
            Self::Attention => ("ATTN", 6),
            Self::Info => ("INFO", 3),
            Self::Trace => ("TRACE", 5),
        }
    }

    /// The value of `ncclDebugLogLevel`.
    pub const fn number(self) -> u32 {
        self.name_and_number().1
    }

    const fn bit(self) -> u32 {
        1 << self.number()
    }
}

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

/// Writes lines of the form `host:pid NCCL LEVEL text`, to standard error or to a file.
pub struct Logger {
    os: Os,
    /// A bit for each level that is written.
    levels: AtomicU32,
    subsystems: AtomicU64,
    output: Mutex<Output>,
}

#[derive(Default)]
struct Output {
    settings: Settings,
    prefix: String,
    file: Option<Box<dyn Write + Send>>,
}

impl Logger {
    pub(crate) fn new(os: &Os, sources: &Sources) -> Self {
        let (levels, subsystems, output) = Default::default();
        let log = Self { os: os.clone(), levels, subsystems, output };
        log.configure(sources);
        log
    }

    /// Reads the settings, and opens the file anew.
    pub(crate) fn configure(&self, sources: &Sources) {
        let (host, process_id) = (self.os.environment.host_name(), self.os.environment.process_id());
        let (host, (settings, complaints)) = (host.split('.').next().unwrap_or_default(), Settings::read(sources));
        self.levels.store(settings.levels(), Relaxed);
        self.subsystems.store(settings.subsystems, Relaxed);
        let path = settings.file.as_ref().map(|pattern| file_name(pattern, host, process_id));
        *self.output.lock() = Output { settings, prefix: format!("{host}:{process_id}"), file: None };
        if let Some(path) = path {
            match self.os.files.append(Path::new(&path)) {
                Ok(file) => self.output.lock().file = Some(file),
                Err(error) => self.warn(format_args!("{}: cannot open {path}: {error}", settings::FILE.name())),
            }
        }
        complaints.into_iter().for_each(|(level, complaint)| self.write(level, Subsystem::Env, complaint));
    }

    /// Whether such a line would be written. The subsystem matters from [`Level::Info`] on.
    #[inline]
    pub fn enabled(&self, level: Level, subsystem: Subsystem) -> bool {
        self.levels.load(Relaxed) & level.bit() != 0
            && (level < Level::Info || self.subsystems.load(Relaxed) >> subsystem as u32 & 1 != 0)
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
        let (text, output) = (text.to_string(), &mut *self.output.lock());
        let is_stamped = output.settings.stamped_levels & level.bit() != 0;
        let stamp = is_stamped.then(|| timestamp::format(&output.settings.stamp_format, self.os.clock.time_of_day()));
        // One write for each line, so that the lines of ranks that share a file do not mix.
        let line =
            format!("{}{} NCCL {} {text}\n", stamp.unwrap_or_default(), output.prefix, level.name_and_number().0);
        if output.file.as_mut().is_none_or(|file| file.write_all(line.as_bytes()).is_err()) {
            self.os.environment.write_diagnostic(&line);
        }
        if output.settings.info_after_warning && matches!(level, Level::Error | Level::Warn) {
            self.levels.fetch_or(settings::up_to(Level::Info), Relaxed);
        }
    }
}

fn file_name(pattern: &str, host: &str, process_id: u32) -> String {
    let host = &host.replace(['%', '/'], "-");
    let expand = |part: &str| part.replace("%p", &process_id.to_string()).replace("%h", host);
    pattern.split("%%").map(expand).collect::<Vec<_>>().join("%")
}
