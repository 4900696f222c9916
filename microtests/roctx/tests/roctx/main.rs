//! Microtests of ROCTx ranges.

mod library;
mod messages;
mod ranges;

use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_roctx::FakeRoctx;

/// One process, with warnings logged.
fn process(has_library: bool) -> (Lab, FakeOs, FakeRoctx) {
    let mut machine = Machine::bare();
    machine.software.roctx = has_library;
    let lab = Lab::new(machine, 0);
    let process = lab.spawn(0);
    let os = FakeOs::new(&process);
    os.set_variable("NCCL_DEBUG", "WARN");
    (lab, os, FakeRoctx::new(&process))
}
