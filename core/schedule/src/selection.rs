//! The syntax that `NCCL_ALGO` and `NCCL_PROTO` share.

use crate::{Algorithm, Algorithms, Collective};

/// For each collective, which entries of a table of names are allowed. The default allows all.
///
/// The text is entries separated by `;`. An entry is `COLLECTIVE:LIST`, and the first may be a bare `LIST`, for every
/// collective. A list is names separated by `,`; with `^` in front it means all but those. A later entry replaces an
/// earlier one. Letter case and spaces round a name do not matter: `ring,tree; allreduce:^Ring`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection {
    /// The barred names, indexed by collective code. Bit `i` stands for name `i` of the table.
    barred: [u32; Collective::ALL.len()],
}

/// Why a text is not a [`Selection`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SelectionError {
    /// A list holds a name that the table lacks.
    #[error("unknown name {name:?}; the valid names are {}", valid.join(", "))]
    UnknownName {
        /// The name as written.
        name: String,
        /// The table.
        valid: &'static [&'static str],
    },
    /// The word before a `:` is no collective.
    #[error("unknown collective {0:?}; the valid names are {valid}", valid = collective_names())]
    UnknownCollective(String),
    /// An entry holds no name.
    #[error("{0:?} lists no name")]
    EmptyList(String),
    /// An entry other than the first is a bare list.
    #[error("{0:?} needs a collective in front, as in \"allreduce:{0}\"; only the first entry may go without")]
    MissingCollective(String),
}

fn collective_names() -> String {
    Collective::ALL.map(|collective| collective.name().replace('-', "")).join(", ")
}

impl Selection {
    /// Reads `text` against a table of names, such as [`Algorithm::NAMES`]. A blank text allows everything.
    ///
    /// # Panics
    /// If the table has more than 32 names.
    pub fn parse(text: &str, names: &'static [&'static str]) -> Result<Self, SelectionError> {
        assert!(names.len() <= u32::BITS as usize, "a selection has room for 32 names");
        let mut selection = Self::default();
        for (index, entry) in items(text, ';').enumerate() {
            match entry.split_once(':') {
                Some((name, list)) => {
                    let collective = Collective::from_name(name.trim())
                        .ok_or_else(|| SelectionError::UnknownCollective(name.trim().to_owned()))?;
                    selection.barred[usize::from(collective.code())] = barred_by(entry, list.trim(), names)?;
                }
                None if index == 0 => selection.barred.fill(barred_by(entry, entry, names)?),
                None => return Err(SelectionError::MissingCollective(entry.to_owned())),
            }
        }
        Ok(selection)
    }

    /// Whether `collective` may use the name at `index` of the table that this was read against.
    pub const fn allows(&self, collective: Collective, index: usize) -> bool {
        self.barred[collective.code() as usize] & (1 << index) == 0
    }

    /// The algorithms that `collective` may use, if this was read against [`Algorithm::NAMES`].
    pub fn algorithms(&self, collective: Collective) -> Algorithms {
        Algorithm::ALL.into_iter().filter(|&algorithm| self.allows(collective, algorithm as usize)).collect()
    }
}

fn items(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

/// The bits of the names that `list`, which is part of `entry`, rules out.
fn barred_by(entry: &str, list: &str, names: &'static [&'static str]) -> Result<u32, SelectionError> {
    let excluded = list.strip_prefix('^');
    let mut listed = 0;
    for name in items(excluded.unwrap_or(list), ',') {
        let index = names.iter().position(|known| known.eq_ignore_ascii_case(name));
        listed |= 1 << index.ok_or_else(|| SelectionError::UnknownName { name: name.to_owned(), valid: names })?;
    }
    match (excluded, listed) {
        (Some(_), _) => Ok(listed),
        (None, 0) => Err(SelectionError::EmptyList(entry.to_owned())),
        (None, _) => Ok(!listed & (u32::MAX >> (u32::BITS as usize - names.len()))),
    }
}
