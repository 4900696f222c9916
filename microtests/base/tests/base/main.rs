//! Microtests of the base unit, and of the fake operating system.

mod backoff;
mod contract;
mod directory;
mod error;
mod executor;
mod fake_files;
mod fake_sockets;
mod interface;
mod log;
mod loopback;
mod params;
mod pci;

use ringlab_fake_base::{CALLS, FakeOs};
use ringlab_fake_machine::{Fault, Lab, Machine};

/// A lab with these faults.
fn lab(seed: u64, faults: &[&str]) -> Lab {
    let lab = Lab::new(Machine::bare(), seed);
    faults.iter().for_each(|fault| lab.plan(Fault::parse(fault, CALLS).unwrap()));
    lab
}

/// The only process of a new lab, with these variables.
fn process_with(variables: &[(&str, &str)]) -> FakeOs {
    let os = FakeOs::new(&lab(0, &[]).spawn(0));
    for &(name, value) in variables {
        os.set_variable(name, value);
    }
    os
}
