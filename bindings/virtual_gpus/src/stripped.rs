//! Finds the public functions of a static runtime in a file that has no symbols for them. This is for x86-64.
//!
//! Each of them gives its own name to profilers, so its code refers to that name. A program's own functions may do so
//! too, for their messages. But each of the runtime's first calls one private function, which no other code can call.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use memchr::memmem;

use crate::elf::{Elf, Section, number};
use crate::hook;
use crate::real::Library;

/// Every runtime has this function, and no program has a reason to name it.
const ANCHOR: &CStr = c"cudaMemcpy3DPeer_ptds";
/// A runtime in which one of these is not found has a form that this module does not know.
const NEEDED: [&CStr; 4] = [c"cudaGetDeviceCount", c"cudaSetDevice", c"cudaGetDevice", c"cudaGetLastError"];
/// The bits of a ModRM byte that say that the operand lies at an offset from the next instruction, and their value.
const RELATIVE_OPERAND: (u8, u8) = (0xc7, 0x05);
const RELOCATION_BYTES: usize = 24;

/// Whether the file has a runtime in it.
pub(crate) fn has_runtime(elf: &Elf) -> bool {
    elf.section(c".rodata").is_some_and(|data| memmem::find(data.bytes, ANCHOR.to_bytes_with_nul()).is_some())
}

/// The name and address of each hooked function of the file's runtime, unless there is any doubt about one.
pub(crate) fn functions(elf: &Elf) -> Option<Vec<(&'static CStr, usize)>> {
    let (text, starts, names) = (elf.section(c".text")?, elf.function_starts()?, names(elf)?);
    let first_callee = |index: usize| elf.callees(&starts, index).first().copied();

    // The name that a function refers to, the function's first callee, and the function.
    let mut candidates = BTreeSet::new();
    for (offset, byte) in text.bytes.iter().enumerate() {
        if byte & RELATIVE_OPERAND.0 == RELATIVE_OPERAND.1
            && let Some(&name) = text.referred_to(offset).and_then(|address| names.get(&address))
            && let Some(index) = starts.partition_point(|&start| start <= text.address + offset).checked_sub(1)
        {
            candidates.insert((name, first_callee(index), starts[index]));
        }
    }
    let anchors: Vec<_> = candidates.iter().filter(|candidate| candidate.0 == ANCHOR).collect();
    let [&(_, private @ Some(_), _)] = anchors[..] else { return None };
    let found: Vec<_> = candidates.iter().filter(|it| it.1 == private).map(|&(name, _, start)| (name, start)).collect();
    let (names, addresses): (BTreeSet<_>, BTreeSet<_>) = found.iter().copied().unzip();
    let is_one_to_one = names.len() == found.len() && addresses.len() == found.len();
    (is_one_to_one && NEEDED.iter().all(|name| names.contains(name))).then_some(found)
}

/// The addresses that hold the name of a hooked function of the runtime, or a pointer to such a name.
fn names(elf: &Elf) -> Option<BTreeMap<usize, &'static CStr>> {
    let data = elf.section(c".rodata")?;
    let hooked = |offset: usize| {
        let hook = hook::named(CStr::from_bytes_until_nul(&data.bytes[offset..]).ok()?)?;
        (hook.function.library == Library::Runtime).then_some((data.address + offset, hook.function.name))
    };
    let texts: BTreeMap<_, _> = memmem::find_iter(data.bytes, "cuda").filter_map(hooked).collect();

    // Linkers leave a pointer's value in its place, in its relocation, or in both.
    let [Section { address, bytes }, relocations] =
        [c".data.rel.ro", c".rela.dyn"].map(|name| elf.section(name).unwrap_or_default());
    let in_place = (0..bytes.len()).step_by(8).filter_map(|offset| Some((address + offset, number(bytes, offset, 8)?)));
    let relocated = relocations.bytes.chunks(RELOCATION_BYTES).filter_map(|it| number(it, 0, 8).zip(number(it, 16, 8)));
    let pointers = in_place.chain(relocated).filter_map(|(place, value)| Some((place, *texts.get(&value)?)));
    Some(pointers.chain(texts.clone()).collect())
}
