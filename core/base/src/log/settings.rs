//! The variables that steer the log.

use super::Level;
use crate::params::{Param, Sources};

/// The parameters of the log.
pub const PARAMETERS: [Param; 7] = [DEBUG, LEVELS, SUBSYS, FILE, STAMP_LEVELS, STAMP_FORMAT, INFO_AFTER_WARNING];

const DEBUG: Param = Param::text("NCCL_DEBUG", "NONE, ERROR (if unset), VERSION, WARN, ATTN, INFO or TRACE");
const LEVELS: Param = Param::text("NCCL_DEBUG_LEVELS", "Single levels to log beside those of NCCL_DEBUG");
const SUBSYS: Param =
    Param::text("NCCL_DEBUG_SUBSYS", "Subsystems that log at INFO and TRACE; a leading ^ leaves them out");
pub(super) const FILE: Param = Param::text("NCCL_DEBUG_FILE", "The log's file; %h is the host and %p the process");
const STAMP_LEVELS: Param =
    Param::text("NCCL_DEBUG_TIMESTAMP_LEVELS", "Levels whose lines start with the time; a leading ^ leaves them out");
const STAMP_FORMAT: Param =
    Param::text("NCCL_DEBUG_TIMESTAMP_FORMAT", "That time, as for strftime; %3f is milliseconds, and _ a space");
const INFO_AFTER_WARNING: Param =
    Param::text("NCCL_WARN_ENABLE_DEBUG_INFO", "1 raises the level to INFO once a warning or an error is logged");

const LEVEL_NAMES: [(&str, Level); 8] = [
    ("NONE", Level::None),
    ("ERROR", Level::Error),
    ("VERSION", Level::Version),
    ("WARN", Level::Warn),
    ("ATTN", Level::Attention),
    ("INFO", Level::Info),
    ("TRACE", Level::Trace),
    ("ABORT", Level::Info),
];
/// The subsystems' names, in the order of their bits. The last name is RCCL's.
const SUBSYSTEM_NAMES: &str = "INIT COLL P2P SHM NET GRAPH TUNING ENV ALLOC CALL PROXY NVLS BOOTSTRAP REG PROFILE RAS \
                               DESTROY ALLOC_HOST DIAG VERBS";

/// What the variables say now. A mask of levels has the bit of each one's [`Level::number`].
#[derive(Default)]
#[non_exhaustive]
pub struct Settings {
    /// `NCCL_DEBUG`, if it is set.
    pub level: Option<Level>,
    /// `NCCL_DEBUG_LEVELS`.
    pub more_levels: u32,
    /// `NCCL_DEBUG_SUBSYS`, as NCCL's mask.
    pub subsystems: u64,
    /// `NCCL_DEBUG_TIMESTAMP_LEVELS`. There are none unless it or the format is set.
    pub stamped_levels: u32,
    pub(super) stamp_format: String,
    pub(super) file: Option<String>,
    pub(super) info_after_warning: bool,
}

impl Settings {
    /// Reads the variables, and gives a line for the log on each name in them that means nothing.
    pub fn read(sources: &Sources) -> (Self, Vec<(Level, String)>) {
        let (text, mut complaints) = (|param| sources.find(param).map(|setting| setting.value), Vec::new());
        let level = text(&DEBUG).and_then(|name| {
            level_named(&name).or_else(|| {
                complaints
                    .push((Level::Error, format!("{}={name} is no level; it takes {}", DEBUG.name(), DEBUG.help())));
                None
            })
        });
        let mut mask = |param: &Param, list: &str, kind: &str, bits: fn(&str) -> Option<u64>| {
            let (inverted, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
            let mut mask = 0;
            for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
                match bits(name).or(name.eq_ignore_ascii_case("ALL").then_some(u64::MAX)) {
                    Some(bits) => mask |= bits,
                    None => complaints.push((Level::Warn, format!("{}: {name} is no {kind}", param.name()))),
                }
            }
            if inverted { !mask } else { mask }
        };
        let subsystems = text(&SUBSYS).unwrap_or_else(|| "INIT,BOOTSTRAP,ENV".to_owned());
        // For these two variables an empty value has a meaning, and so has a space at the end.
        let (stamped, stamp_format) = (sources.raw(STAMP_LEVELS.name()), sources.raw(STAMP_FORMAT.name()));
        let stamped = stamped.or(stamp_format.as_ref().map(|_| "WARN,ATTN".to_owned())).unwrap_or_default();
        let mut settings = Self {
            level,
            more_levels: mask(&LEVELS, &text(&LEVELS).unwrap_or_default(), "level", level_bits) as u32,
            subsystems: mask(&SUBSYS, &subsystems, "subsystem", subsystem_bit),
            stamped_levels: mask(&STAMP_LEVELS, stamped.trim(), "level", level_bits) as u32,
            stamp_format: stamp_format.unwrap_or_else(|| "[%F %T] ".to_owned()),
            file: None,
            info_after_warning: sources.find(&INFO_AFTER_WARNING).and_then(|setting| setting.boolean()) == Some(true),
        };
        settings.file = text(&FILE).filter(|_| settings.levels() & !up_to(Level::Version) != 0);
        (settings, complaints)
    }

    pub(super) fn levels(&self) -> u32 {
        up_to(self.level.unwrap_or(Level::Error)) | self.more_levels
    }
}

/// The mask of a level and all before it.
pub(super) fn up_to(last: Level) -> u32 {
    LEVEL_NAMES.iter().filter(|(_, level)| *level <= last).fold(0, |mask, (_, level)| mask | level.bit())
}

fn level_named(name: &str) -> Option<Level> {
    LEVEL_NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|&(_, level)| level)
}

/// The mask for a level's name. An error here is a warning in NCCL, so `WARN` stands for both levels.
fn level_bits(name: &str) -> Option<u64> {
    level_named(name).map(|level| u64::from(level.bit() | if level == Level::Warn { Level::Error.bit() } else { 0 }))
}

fn subsystem_bit(name: &str) -> Option<u64> {
    SUBSYSTEM_NAMES.split(' ').position(|known| known.eq_ignore_ascii_case(name)).map(|index| 1 << index)
}
