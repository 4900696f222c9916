//! The machine description.

use ringlab_fake_machine::Machine;

#[test]
fn the_default_has_eight_gpus() {
    assert_eq!(Machine::default().gpu_count(), 8);
    let small = Machine::from_yaml("extends: MI300X-8\ngpu_count: 2\ngpu_defaults: {memory: 1G}", "a.yaml").unwrap();
    assert_eq!((small.gpu_count(), small.gpus[1].memory, small.name.as_str()), (2, 1 << 30, "a"));
}
