#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::SYSFS.seed(), |input: &[u8]| ringlab_fuzz::SYSFS.check(input));
