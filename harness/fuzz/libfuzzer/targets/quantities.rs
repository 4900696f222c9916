#![no_main]

libfuzzer_sys::fuzz_target!(
    init: ringlab_fuzz::QUANTITIES.seed(),
    |input: &[u8]| ringlab_fuzz::QUANTITIES.check(input)
);
