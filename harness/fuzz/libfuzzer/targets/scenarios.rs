#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::SCENARIOS.seed(), |input: &[u8]| ringlab_fuzz::SCENARIOS.check(input));
