//! Files: our own formats, `rccl.conf`, and what the kernel shows.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use ringlab_fake_base::FakeOs;
use ringlab_fake_cluster::Scenario;
use ringlab_fake_machine::description::Node;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_input::decode_text;
use ringlab_net::Nics;
use ringlab_rocmwrap::kernel;
use ringlab_topo::{Direction, NetDevice, Network, Seams, Topology};

use crate::{Target, bytes_of};

static MACHINE: LazyLock<Arc<Machine>> = LazyLock::new(|| {
    let mut machine = Machine::default().with_gpus(2);
    machine.nics.truncate(2);
    Arc::new(machine)
});

/// The machine's files, with their bytes.
static FILES: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let files = MACHINE.files().iter().filter_map(|(path, node)| match node {
        Node::File(bytes) => Some((path.to_owned(), bytes.clone())),
        _ => None,
    });
    files.collect()
});

/// Machine files. One that is accepted has a file tree, and can be written and read again.
pub const MACHINES: Target = Target {
    check: |input| {
        let Ok(machine) = decode_text(input).and_then(|text| Machine::from_yaml(&text, "m.yaml")) else { return };
        assert!(machine.files().iter().next().is_some());
        assert_eq!(Machine::from_yaml(&machine.to_yaml(), "m.yaml"), Ok(machine));
    },
    samples: || {
        bytes_of(&[
            include_str!("../../../fakes/machine/presets/radeon.yaml"),
            include_str!("../../../fakes/machine/presets/fabric-4.yaml"),
            "version: 1\nextends: mi300a-4\ngpu_count: 2\nnetwork: {net: {unpack: true}}\nkernel: {release: '6.1'}\n",
        ])
    },
};

/// Scenario files. One that is accepted can be costed, written and read again.
pub const SCENARIOS: Target = Target {
    check: |input| {
        // A scenario may name a machine's file, and this computer's files are not the subject.
        let Some(text) = decode_text(input).ok().filter(|text| !text.contains(['/', '\\'])) else { return };
        let read = |text: &str| Scenario::from_yaml(text, "/nonexistent/job.yaml");
        let Some(scenario) = read(&text).ok().filter(|scenario| scenario.memory_bytes().is_ok()) else { return };
        let written = scenario.to_yaml(&scenario.machine.name);
        assert_eq!(read(&written).map(|again| again.to_yaml(&scenario.machine.name)), Ok(written));
    },
    samples: || {
        bytes_of(&[
            include_str!("../../../fakes/cluster/scenarios/training-step.yaml"),
            include_str!("../../../fakes/cluster/scenarios/coll-net-gpu.yaml"),
            include_str!("../../../fakes/cluster/scenarios/net/offload.yaml"),
            "version: 1\nnodes: 3\nbefore_init: [{do: idle, time: 2s, ranks: [1, 4-]}]\nsteps:\n\
             - {do: split, colors: 2, repeat: 3, steps: [{do: gather, root: 50%, count: 9}, {do: send, peer: self+2}]}\n",
        ])
    },
};

/// `rccl.conf`, and the masks of visible devices, which get the same text.
pub const SETTINGS: Target = Target {
    check: |input| {
        let os = boot();
        os.set_file("/etc/rccl.conf", input);
        let text = String::from_utf8_lossy(input);
        os.set_variable("ROCR_VISIBLE_DEVICES", text.clone()).set_variable("HIP_VISIBLE_DEVICES", text);
        let context = os.context();
        assert!(context.sources().warnings().iter().all(|warning| warning.starts_with("/etc/rccl.conf")));
        for param in ringlab_comm::parameters() {
            assert!(context.text(&param).is_none_or(|value| !value.is_empty() && !value.contains(['\n', '\r'])));
            param.default_integer().map(|_| context.integer(&param));
        }
        discover(&os);
    },
    samples: || {
        bytes_of(&[
            "# A comment\nNCCL_BUFFSIZE=0x10000\r\nexport NCCL_DEBUG = \"INFO\" # why\nNCCL_NET_GDR_READ=-12abc\n",
            "NCCL_DEBUG=TRACE\nNCCL_DEBUG_SUBSYS=^INIT,NET\nNCCL_DEBUG_FILE=/tmp/%h.%p\nNCCL_NET_GDR_LEVEL=3\nNCCL_IB_HCA=^=mlx5_0:1\n",
            "1,0x0,GPU-1a",
        ])
    },
};

/// The kernel's files. The first two bytes pick one, and the rest is what it holds.
pub const SYSFS: Target = Target {
    check: |input| {
        let Some((choice, contents)) = input.split_first_chunk() else { return };
        let os = boot();
        os.set_file(&FILES[usize::from(u16::from_le_bytes(*choice)) % FILES.len()].0, contents);
        assert!(discover(&os) >= 1, "one damaged file cost both GPUs");
    },
    samples: || {
        FILES.iter().zip(0_u16..).map(|((_, bytes), index)| [&index.to_le_bytes(), &bytes[..]].concat()).collect()
    },
};

fn boot() -> FakeOs {
    FakeOs::new(&Lab::new(MACHINE.clone(), 0).spawn(0))
}

/// Runs every query that makes the core read files, and gives the number of GPUs.
fn discover(os: &FakeOs) -> usize {
    let context = os.context();
    let topology = Arc::new(Topology::discover(&context, &Seams { amd_smi: None, runtime: None }));
    let (gpus, nics) = (topology.gpus().len(), Nics::detect(&context));
    assert!(topology.visible().iter().all(|&gpu| gpu < gpus) && nics.count <= MACHINE.nics.len());
    let device = |nic: &ringlab_fake_machine::description::Nic| NetDevice {
        pci_path: Some(nic.pci_path().into()),
        speed_mbps: 400_000,
        gpu_memory: true,
    };
    let network = Network::new(topology.clone(), MACHINE.nics.iter().map(device));
    for gpu in 0..gpus {
        topology.log_gpu(gpu);
        (0..gpus).for_each(|other| _ = topology.link(gpu, other));
        network.gdr(gpu, network.nic_for(gpu, 0).expect("there are NICs"), Direction::Send);
    }
    _ = (kernel::version(&context), kernel::supports_dmabuf(&context), kernel::has_iommu_passthrough(&context));
    gpus
}
