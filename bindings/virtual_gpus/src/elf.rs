//! The sections of a 64-bit little-endian ELF file: its symbols, which include hidden functions, and its functions.

use std::ffi::CStr;

const SECTION_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;
const STT_FUNC: u8 = 2;
const NEAR_CALL: u8 = 0xe8;
/// The byte of a call or of a relative operand, with its offset.
const REFERENCE_BYTES: usize = 5;
/// How `.eh_frame_hdr` starts if it has a count, and then pairs of 32-bit offsets from the section's own address.
const SORTED_TABLE: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

pub(crate) struct Elf<'a> {
    file: &'a [u8],
    headers: &'a [u8],
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Section<'a> {
    pub(crate) address: usize,
    pub(crate) bytes: &'a [u8],
}

/// One of a file's two tables of symbols.
pub(crate) struct Symbols<'a> {
    entries: &'a [u8],
    names: &'a [u8],
}

pub(crate) fn number(bytes: &[u8], offset: usize, size: usize) -> Option<usize> {
    Some(bytes.get(offset..offset + size)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

impl Section<'_> {
    /// The address that x86-64 code refers to, if the byte at `offset` is a call's or a relative operand's.
    pub(crate) fn referred_to(&self, offset: usize) -> Option<usize> {
        self.relative(offset + 1, self.address + offset + REFERENCE_BYTES)
    }

    /// The address that lies as far from `base` as the signed 32-bit number at `offset` says.
    fn relative(&self, offset: usize, base: usize) -> Option<usize> {
        Some(base.wrapping_add_signed(i32::from_le_bytes(*self.bytes.get(offset..)?.first_chunk()?) as isize))
    }
}

impl<'a> Elf<'a> {
    pub(crate) fn new(file: &'a [u8]) -> Option<Self> {
        let file = Some(file).filter(|file| file.starts_with(b"\x7fELF\x02\x01"))?;
        let headers = file.get(number(file, 0x28, 8)?..)?.get(..number(file, 0x3c, 2)? * SECTION_BYTES)?;
        Some(Self { file, headers })
    }

    pub(crate) fn section(&self, name: &CStr) -> Option<Section<'a>> {
        let names = self.content(self.headers.chunks(SECTION_BYTES).nth(number(self.file, 0x3e, 2)?)?)?.bytes;
        let name_of = |header| CStr::from_bytes_until_nul(names.get(number(header, 0, 4)?..)?).ok();
        self.content(self.headers.chunks(SECTION_BYTES).find(|&header| name_of(header) == Some(name))?)
    }

    /// All symbols. A stripped file has no such table.
    pub(crate) fn symbols(&self) -> Option<Symbols<'a>> {
        Some(Symbols { entries: self.section(c".symtab")?.bytes, names: self.section(c".strtab")?.bytes })
    }

    /// The symbols that the file imports and exports.
    pub(crate) fn dynamic_symbols(&self) -> Option<Symbols<'a>> {
        Some(Symbols { entries: self.section(c".dynsym")?.bytes, names: self.section(c".dynstr")?.bytes })
    }

    /// The address of every function, in order. They come from the table for unwinding, which stripping leaves.
    pub(crate) fn function_starts(&self) -> Option<Vec<usize>> {
        let table = self.section(c".eh_frame_hdr").filter(|table| table.bytes.starts_with(&SORTED_TABLE))?;
        (0..number(table.bytes, 8, 4)?).map(|index| table.relative(12 + 8 * index, table.address)).collect()
    }

    /// The functions in `.text` that the one at `starts[index]` calls directly, in the order of the calls.
    pub(crate) fn callees(&self, starts: &[usize], index: usize) -> Vec<usize> {
        let text = self.section(c".text").unwrap_or_default();
        let offset = |address: &usize| address.checked_sub(text.address).filter(|&at| at < text.bytes.len());
        let Some(start) = offset(&starts[index]) else { return Vec::new() };
        let end = starts.get(index + 1).and_then(offset).unwrap_or(text.bytes.len());
        let targets = (start..end).filter(|&at| text.bytes[at] == NEAR_CALL).filter_map(|at| text.referred_to(at));
        targets.filter(|callee| offset(callee).is_some() && starts.binary_search(callee).is_ok()).collect()
    }

    fn content(&self, header: &[u8]) -> Option<Section<'a>> {
        let bytes = self.file.get(number(header, 0x18, 8)?..)?.get(..number(header, 0x20, 8)?)?;
        Some(Section { address: number(header, 0x10, 8)?, bytes })
    }
}

impl<'a> Symbols<'a> {
    /// Whether some symbol's name ends with `name`. This is quick on large tables.
    pub(crate) fn mentions(&self, name: &CStr) -> bool {
        memchr::memmem::find(self.names, name.to_bytes_with_nul()).is_some()
    }

    /// The name and address of each function that the file defines.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (&'a CStr, usize)> {
        let is_defined = |entry: &&[u8]| entry[4] & 0xf == STT_FUNC && number(entry, 6, 2) != Some(0);
        self.entries.chunks_exact(SYMBOL_BYTES).filter(is_defined).filter_map(|entry| {
            let name = CStr::from_bytes_until_nul(self.names.get(number(entry, 0, 4)?..)?).ok()?;
            Some((name, number(entry, 8, 8)?))
        })
    }
}
