#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::MESSAGES.seed(), |input: &[u8]| ringlab_fuzz::MESSAGES.check(input));
