#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::SETTINGS.seed(), |input: &[u8]| ringlab_fuzz::SETTINGS.check(input));
