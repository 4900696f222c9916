//! The exported names, and the calls that they stand for.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::LazyLock;

use ringlab_fake_machine::Call;
use ringlab_fake_rocmwrap::exports::{hip, rocr};

const LISTS: [&str; 4] = [
    include_str!("../exports/amd_smi.txt"),
    include_str!("../exports/amdhip64.txt"),
    include_str!("../exports/hsa-runtime64.txt"),
    include_str!("../exports/roctracer64.txt"),
];

/// Every function that a fake models.
pub(crate) fn symbols() -> Vec<(&'static str, *const c_void)> {
    let roctx = ringlab_fake_roctx::exports::symbols().into();
    [ringlab_fake_amdsmi::c::all_symbols(), hip::symbols(), rocr::symbols(), roctx].concat()
}

/// Every call of the drop-in libraries that can be failed, by name. That includes those that are not modelled.
pub fn calls() -> &'static [Call] {
    static CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| {
        let modelled: BTreeSet<_> = symbols().into_iter().map(|(name, _)| name).collect();
        let lines = LISTS.into_iter().flat_map(str::lines).filter(|line| !line.starts_with(['#', '[']));
        let refused = lines.flat_map(str::split_ascii_whitespace).filter(|name| !modelled.contains(name)).map(|name| {
            if name.starts_with("amdsmi_") {
                ringlab_fake_amdsmi::calls::call(name)
            } else {
                ringlab_fake_rocmwrap::calls::call(name)
            }
        });
        let served = [
            ringlab_fake_amdsmi::CALLS,
            ringlab_fake_amdsmi::FURTHER_CALLS,
            ringlab_fake_rocmwrap::CALLS,
            ringlab_fake_rocmwrap::FURTHER_CALLS,
            ringlab_fake_roctx::CALLS,
        ];
        let served = served.concat().into_iter().filter(|call| modelled.contains(call.name()));
        let mut calls: Vec<_> = served.chain(refused).collect();
        calls.sort_by_key(Call::name);
        calls
    });
    &CALLS
}

/// A call's position in [`calls`].
pub(crate) fn position(name: &str) -> Option<usize> {
    calls().binary_search_by(|call| call.name().cmp(name)).ok()
}
