//! Microtests of discovery, and of the choice of NIC, GDR and proxy.

mod discovery;
mod file;
mod network;
mod nics;
mod settings;
mod visible;

use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_topo::{Seams, Topology};

const LIBRARY: (&str, &str) = ("RCCL_USE_AMD_SMI_LIB", "1");

/// A process on a preset, or on that preset with some keys changed.
fn process(preset: &str, changes: &str, variables: &[(&str, &str)]) -> FakeOs {
    let machine = Machine::from_yaml(&format!("{{extends: {preset}, {changes}}}"), "test").unwrap();
    let os = FakeOs::new(&Lab::new(machine, 1).spawn(0));
    for (name, value) in [("NCCL_DEBUG", "ATTN")].iter().chain(variables) {
        os.set_variable(*name, *value);
    }
    os
}

fn discover(os: &FakeOs) -> Topology {
    let (context, process) = (os.context(), os.process());
    // The runtime has a log of its own, so that this one holds only what discovery says.
    let start = || FakeRocm::new(process, &*context.os().environment).start(&FakeOs::new(process).context()).unwrap();
    let runtime = process.machine().wsl2.then(start);
    Topology::discover(&context, &Seams { amd_smi: FakeAmdSmi::seam(process), runtime })
}

/// The log's lines, from their level on.
fn log(os: &FakeOs) -> Vec<String> {
    os.diagnostics().lines().map(|line| line.split_once(" NCCL ").unwrap().1.to_owned()).collect()
}

#[track_caller]
fn assert_logged(os: &FakeOs, part: &str) {
    assert!(os.diagnostics().contains(part), "{part:?} is not in {:#?}", log(os));
}
