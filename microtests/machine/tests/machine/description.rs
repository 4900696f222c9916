//! The machine description.

use ringlab_fake_machine::Machine;

#[test]
fn every_preset_loads_and_has_files() {
    for name in Machine::preset_names() {
        let machine = Machine::load(name).unwrap();
        assert_eq!(machine.name, name);
        assert!(machine.files().get("/proc/cmdline".as_ref()).is_some());
    }
}
