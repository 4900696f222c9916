//! Finds and loads a plugin's library by name.

use std::sync::Arc;

use ringlab_base::os::{Library, Os};
use ringlab_base::{Error, ErrorKind, Result};

use super::abi::{NET, VERSIONS};
use super::raw::Table;

/// One build stands in for both RCCL and NCCL, so it tries the prefixes of both. RCCL's prefix comes first.
pub(super) const PREFIXES: [&str; 2] = ["librccl-net", "libnccl-net"];

/// Opens an entry of `NCCL_NET_PLUGIN`: as it is given, or else as the `X` of `librccl-net-X.so` or `libnccl-net-X.so`.
///
/// `STATIC_PLUGIN` is the running program. The error has the dynamic loader's message for each attempt.
pub fn open_library(os: &Os, entry: &str) -> Result<Arc<dyn Library>> {
    if entry.eq_ignore_ascii_case("STATIC_PLUGIN") {
        return Ok(os.libraries.program());
    }
    let is_short = !(entry.contains('/') || entry.starts_with("lib") && entry.ends_with(".so"));
    let expansions = PREFIXES.iter().filter(|_| is_short).map(|prefix| format!("{prefix}-{entry}.so"));
    let mut refusals = Vec::new();
    for name in std::iter::once(entry.to_owned()).chain(expansions) {
        match os.libraries.open(&name) {
            Ok(library) => return Ok(library),
            Err(refusal) => refusals.push(refusal.to_string()),
        }
    }
    Err(Error::new(ErrorKind::System, refusals.join("; ")))
}

/// A library with an `ncclNet` table, as a [`Provider`](crate::seam::Provider).
///
/// The library is unloaded when this value and everything made from it have been dropped.
pub struct Plugin {
    pub(super) name: String,
    pub(super) table: Arc<Table>,
}

impl Plugin {
    /// Takes the newest table of the library that [`open_library`] finds.
    pub fn load(os: &Os, entry: &str) -> Result<Self> {
        let library = open_library(os, entry)?;
        let Some(table) = Table::newest(&library, &NET) else {
            let (symbol, oldest, newest) = (NET.symbol, VERSIONS.start(), VERSIONS.end());
            let cause = format!("{entry} exports none of {symbol}{oldest} to {symbol}{newest}");
            return Err(Error::new(ErrorKind::InvalidUsage, cause));
        };
        Ok(Self { name: table.name().unwrap_or_else(|| entry.to_owned()), table: Arc::new(table) })
    }

    /// The ABI version of the plugin's `ncclNet` table.
    pub fn version(&self) -> u32 {
        self.table.version()
    }

    /// The plugin's library, which may also have an `ncclCollNet` table.
    pub fn library(&self) -> &Arc<dyn Library> {
        self.table.library()
    }
}
