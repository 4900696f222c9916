//! What the kernel says about itself, in its files. No vendor library is needed.

use std::fmt;
use std::io::{self, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use ringlab_base::Context;
use ringlab_base::log::Subsystem;

const RELEASE: &str = "/proc/sys/kernel/osrelease";
const COMMAND_LINE: &str = "/proc/cmdline";
const SYMBOLS: &str = "/proc/kallsyms";
/// Where a configuration may lie, in the order of the search. `{}` is the release.
const CONFIGS: [&str; 9] = [
    "/proc/config.gz",
    "/boot/config-{}",
    "/usr/src/linux-{}/.config",
    "/usr/src/linux/.config",
    "/usr/lib/modules/{}/config",
    "/usr/lib/ostree-boot/config-{}",
    "/usr/lib/kernel/config-{}",
    "/usr/src/linux-headers-{}/.config",
    "/lib/modules/{}/build/.config",
];

const DMABUF_OPTIONS: [&str; 2] = ["CONFIG_DMABUF_MOVE_NOTIFY", "CONFIG_PCI_P2PDMA"];
const DMABUF_SYMBOLS: [&str; 2] = ["dma_buf_move_notify", "pci_p2pdma"];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// The most bytes in any file but the symbols, after decompression. A real configuration has about 300 KiB.
pub const FILE_BYTES_MAX: usize = 4 << 20;
/// The most bytes in `/proc/kallsyms`. A real one has about 20 MiB.
const SYMBOLS_BYTES_MAX: usize = 1 << 28;

/// The start of a kernel's release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The first number.
    pub major: u32,
    /// The second number.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// The running kernel's version, unless its release cannot be read or does not start with one.
pub fn version(context: &Context) -> Option<Version> {
    let release = release(context)?;
    let version = release.split_once('.').and_then(|(major, rest)| {
        let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        Some(Version { major: major.parse().ok()?, minor: minor.parse().ok()? })
    });
    match version {
        Some(version) => info(context, format_args!("Kernel version {version}")),
        None => context.log().warn(format_args!("{RELEASE} holds {release:?}, which starts with no version")),
    }
    version
}

/// The kernel's side of the DMA-BUF gate. The log names the file that decided.
///
/// The first configuration that can be read decides, and the kernel's symbols if there is none. Unproven means no.
pub fn supports_dmabuf(context: &Context) -> bool {
    let (path, missing): (_, Vec<_>) = match configs(context).next() {
        Some((path, config)) => (path, DMABUF_OPTIONS.into_iter().filter(|name| !is_set(&config, name)).collect()),
        None => {
            let Some(symbols) = read(context, SYMBOLS, SYMBOLS_BYTES_MAX) else {
                info(context, format_args!("DMA-BUF is off: there is no kernel configuration, and no {SYMBOLS}"));
                return false;
            };
            (SYMBOLS.to_owned(), DMABUF_SYMBOLS.into_iter().filter(|name| !has_symbol(&symbols, name)).collect())
        }
    };
    if missing.is_empty() {
        info(context, format_args!("The kernel supports DMA-BUF, according to {path}"));
    } else {
        info(context, format_args!("DMA-BUF is off: {path} lacks {}", missing.join(" and ")));
    }
    missing.is_empty()
}

/// Whether the IOMMU passes addresses through: by the command line, or else by the configuration's default.
pub fn has_iommu_passthrough(context: &Context) -> bool {
    let words = read(context, COMMAND_LINE, FILE_BYTES_MAX).unwrap_or_default();
    let mut settings = words.split_whitespace().filter_map(|word| word.strip_prefix("iommu="));
    settings.any(|values| values.split(',').any(|value| value == "pt"))
        || configs(context).next().is_some_and(|(_, config)| is_set(&config, "CONFIG_IOMMU_DEFAULT_PASSTHROUGH"))
}

fn release(context: &Context) -> Option<String> {
    let release = read(context, RELEASE, FILE_BYTES_MAX).unwrap_or_default().trim().to_owned();
    if release.is_empty() || release.contains(['/', '\n', '\0']) {
        context.log().warn(format_args!("{RELEASE} gives no kernel release"));
        return None;
    }
    Some(release)
}

/// The files that hold a configuration, with their text.
fn configs(context: &Context) -> impl Iterator<Item = (String, String)> {
    let release = release(context);
    CONFIGS.into_iter().filter_map(move |pattern| {
        let path = if pattern.contains("{}") { pattern.replace("{}", release.as_ref()?) } else { pattern.to_owned() };
        let text = read(context, &path, FILE_BYTES_MAX)?;
        if !text.contains("CONFIG_") {
            context.log().warn(format_args!("{path} holds no kernel configuration"));
            return None;
        }
        Some((path, text))
    })
}

/// Whether an option is built in. As in Kconfig, the last line about it counts, and a comment sets nothing.
fn is_set(config: &str, name: &str) -> bool {
    let verdict = |line: &str| match line.strip_prefix(name).and_then(|rest| rest.strip_prefix('=')) {
        Some(value) => Some(value == "y"),
        None => (line.strip_prefix("# ")?.strip_suffix(" is not set")? == name).then_some(false),
    };
    config.lines().rev().find_map(|line| verdict(line.trim())).unwrap_or(false)
}

/// A line is an address, a type and a name, and then perhaps a module.
fn has_symbol(symbols: &str, part: &str) -> bool {
    let lines = symbols.lines().filter(|line| line.contains(part));
    lines.filter_map(|line| line.split_whitespace().nth(2)).any(|name| name.contains(part))
}

/// A file's text, decompressed if need be. Any trouble but its absence is logged.
fn read(context: &Context, path: &str, bytes_max: usize) -> Option<String> {
    match context.os().files.read(Path::new(path), bytes_max).and_then(|bytes| unpack(bytes, bytes_max)) {
        Ok(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) => {
            if error.kind() != io::ErrorKind::NotFound {
                context.log().warn(format_args!("cannot read {path}: {error}"));
            }
            None
        }
    }
}

fn unpack(bytes: Vec<u8>, bytes_max: usize) -> io::Result<Vec<u8>> {
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(&bytes[..]).take(bytes_max as u64 + 1).read_to_end(&mut unpacked)?;
    if unpacked.len() > bytes_max {
        return Err(io::Error::other(format!("longer than {bytes_max} bytes when decompressed")));
    }
    Ok(unpacked)
}

fn info(context: &Context, text: fmt::Arguments<'_>) {
    context.log().info(Subsystem::Init, text);
}
