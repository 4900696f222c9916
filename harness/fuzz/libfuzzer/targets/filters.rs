#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::FILTERS.seed(), |input: &[u8]| ringlab_fuzz::FILTERS.check(input));
