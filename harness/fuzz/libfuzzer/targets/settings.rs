#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::SETTINGS.plant(), |input: &[u8]| ringlab_fuzz::SETTINGS.check(input));
