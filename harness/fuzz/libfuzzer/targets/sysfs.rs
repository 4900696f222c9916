#![no_main]

libfuzzer_sys::fuzz_target!(init: ringlab_fuzz::SYSFS.plant(), |input: &[u8]| ringlab_fuzz::SYSFS.check(input));
