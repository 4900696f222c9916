#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::FILTERS.plant(), |input: &[u8]| ringlab_fuzz::FILTERS.check(input));
