#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::FAULTS.seed(), |input: &[u8]| ringlab_fuzz::FAULTS.check(input));
