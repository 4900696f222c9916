//! Builds a rank's [`Platform`] from fakes.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use ringlab_base::{Context, Directory};
use ringlab_comm::Platform;
use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_base::FakeOs;
use ringlab_fake_coll_net::FakeCollNet;
use ringlab_fake_machine::{Call, Fault, Process};
use ringlab_fake_net::FakeNet;
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_fake_roctx::FakeRoctx;
use ringlab_input::{Invalid, read_text};
use ringlab_roctx::Ranges;

use crate::{Device, Network, Scenario};

/// Every seam call that a scenario can fail.
pub fn calls() -> &'static [Call] {
    static CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| {
        let platform = [ringlab_fake_rocmwrap::CALLS, ringlab_fake_amdsmi::CALLS, ringlab_fake_roctx::CALLS];
        [ringlab_fake_base::CALLS, ringlab_fake_net::CALLS, ringlab_fake_coll_net::CALLS, &platform.concat()].concat()
    });
    &CALLS
}

/// Reads `CALL[@RANK][#N[+]]=EFFECT`, for one of [`calls`].
pub fn parse_fault(text: &str) -> Result<Fault, Invalid> {
    Fault::parse(text, calls())
}

/// The user's files that the scenario's variables name, with their contents.
pub(crate) fn user_files(scenario: &Scenario) -> Result<Vec<(&str, String)>, Invalid> {
    let paths = scenario.variables().filter(|(name, _)| *name == "NCCL_TOPO_FILE").map(|(_, path)| path.trim());
    paths.filter(|path| !path.is_empty()).map(|path| Ok((path, read_text(Path::new(path))?))).collect()
}

/// Creates a rank's fake operating system, with the scenario's files and variables.
pub(crate) fn boot(scenario: &Scenario, files: &[(&str, String)], process: &Process) -> FakeOs {
    let os = FakeOs::new(process);
    files.iter().for_each(|(path, text)| _ = os.set_file(path, text));
    if scenario.device != Device::Host {
        // By default HIP buffers are all staged, and small calls go through the host. With those defaults no run would
        // exercise a stream program.
        os.set_variable("RINGLAB_GPU_MODE", "stream").set_variable("RINGLAB_GPU_HOST_BYTES", "256");
    }
    for (name, value) in &scenario.environment {
        os.set_variable(name, value);
    }
    os
}

/// In a larger cluster all ranks read the root's table of peers, as threads of its process would. Sending it to each would take
/// the square of the ranks.
pub(crate) const SEPARATE_RANKS_MAX: usize = 256;

/// Builds a rank's platform. The rank uses the GPU whose index is its local rank on the node.
pub(crate) fn assemble(scenario: &Scenario, os: &FakeOs) -> Platform {
    let process = os.process();
    let directory = if scenario.ranks() > SEPARATE_RANKS_MAX {
        Directory::clone(&process.lab().shared())
    } else {
        Directory::default()
    };
    let context = Context::with_directory(os.os(), directory);
    let rocm = FakeRocm::new(process, &*context.os().environment);
    let ranges = Ranges::new(&context, || Ok(Arc::new(FakeRoctx::new(process))));
    let mut platform = Platform::new(context).with_ranges(ranges).with_gpu_runtime(move |context| rocm.start(context));
    if let Some(amd_smi) = FakeAmdSmi::seam(process) {
        platform = platform.with_amd_smi(amd_smi);
    }
    if scenario.network == Network::Plugin {
        platform =
            platform.with_net(Arc::new(FakeNet::new(process))).with_coll_net(Arc::new(FakeCollNet::new(process)));
    }
    platform.on_device(process.rank() % scenario.machine.gpu_count())
}
