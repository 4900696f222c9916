#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::PCI.seed(), |input: &[u8]| ringlab_fuzz::PCI.check(input));
