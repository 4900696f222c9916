//! The symbol table of a 64-bit little-endian ELF file, which lists hidden functions too.

const SECTION_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;
const SHT_SYMTAB: usize = 2;
const SHT_DYNSYM: usize = 11;
const STT_FUNC: u8 = 2;

/// One of a file's two tables of symbols.
pub(crate) struct Symbols<'a> {
    entries: &'a [u8],
    names: &'a [u8],
}

fn number(bytes: &[u8], offset: usize, size: usize) -> Option<usize> {
    Some(bytes.get(offset..offset + size)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

impl<'a> Symbols<'a> {
    /// All symbols. A stripped file has no such table.
    pub(crate) fn all(file: &'a [u8]) -> Option<Self> {
        Self::of_type(file, SHT_SYMTAB)
    }

    /// The symbols that the file imports and exports.
    pub(crate) fn dynamic(file: &'a [u8]) -> Option<Self> {
        Self::of_type(file, SHT_DYNSYM)
    }

    fn of_type(file: &'a [u8], kind: usize) -> Option<Self> {
        let file = Some(file).filter(|file| file.starts_with(b"\x7fELF\x02\x01"))?;
        let headers = file.get(number(file, 0x28, 8)?..)?.get(..number(file, 0x3c, 2)? * SECTION_BYTES)?;
        let content = |header: &[u8]| file.get(number(header, 0x18, 8)?..)?.get(..number(header, 0x20, 8)?);
        let table = headers.chunks(SECTION_BYTES).find(|header| number(header, 4, 4) == Some(kind))?;
        let names = headers.chunks(SECTION_BYTES).nth(number(table, 0x28, 4)?)?;
        Some(Self { entries: content(table)?, names: content(names)? })
    }

    /// Whether some symbol's name ends with `name`, which includes its zero byte. This is quick on large tables.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        memchr::memmem::find(self.names, name.as_bytes()).is_some()
    }

    /// The name and address of each function that the file defines.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (&'a std::ffi::CStr, usize)> {
        let is_defined = |entry: &&[u8]| entry[4] & 0xf == STT_FUNC && number(entry, 6, 2) != Some(0);
        self.entries.chunks_exact(SYMBOL_BYTES).filter(is_defined).filter_map(|entry| {
            let name = std::ffi::CStr::from_bytes_until_nul(self.names.get(number(entry, 0, 4)?..)?).ok()?;
            Some((name, number(entry, 8, 8)?))
        })
    }
}
