//! The fuzzers' checks on their samples, and on damaged copies that a fixed seed decides.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use ringlab_fuzz::{FAULTS, FILTERS, MACHINES, MESSAGES, PCI, QUANTITIES, SCENARIOS, SETTINGS, SYSFS, Target};
use rstest::rstest;

/// What parsers tend to trip over. The last is the largest number as a message holds it.
const TOKENS: &[&[u8]] = &[
    b"",
    b"0",
    b"-1",
    b"99999",
    b"4294967296",
    b"18446744073709551615",
    b"18446744073709551616",
    b"0x",
    b"1e9",
    b".",
    b":",
    b"=",
    b"#",
    b"*",
    b" ",
    b"\n",
    b"\0",
    b"\"",
    b"\xc3\xa9",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
];

/// A sample in which a few short runs have been replaced.
fn damaged(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let new = prop_oneof![select(TOKENS).prop_map(<[u8]>::to_vec), any::<u8>().prop_map(|byte| vec![byte])];
    let edits = prop::collection::vec((any::<Index>(), 0..3_usize, new), 1..3);
    (select(samples), edits).prop_map(|(mut input, edits)| {
        for (place, length, new) in edits {
            let start = place.index(input.len() + 1);
            input.splice(start..input.len().min(start + length), new);
        }
        input
    })
}

#[rstest]
#[case::faults(FAULTS, 2000)]
#[case::filters(FILTERS, 2000)]
#[case::machines(MACHINES, 60)]
#[case::messages(MESSAGES, 200)]
#[case::pci(PCI, 2000)]
#[case::quantities(QUANTITIES, 2000)]
#[case::scenarios(SCENARIOS, 100)]
#[case::settings(SETTINGS, 200)]
#[case::sysfs(SYSFS, 400)]
fn a_parser_keeps_its_promises_on_damaged_input(#[case] target: Target, #[case] cases: u32) {
    let samples = target.samples();
    samples.iter().for_each(|sample| target.check(sample));
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let check = |input: Vec<u8>| {
        target.check(&input);
        Ok(())
    };
    runner.run(&damaged(samples), check).unwrap();
}
