#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::MACHINES.seed(), |input: &[u8]| ringlab_fuzz::MACHINES.check(input));
