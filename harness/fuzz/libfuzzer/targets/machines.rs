#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::MACHINES.plant(), |input: &[u8]| ringlab_fuzz::MACHINES.check(input));
