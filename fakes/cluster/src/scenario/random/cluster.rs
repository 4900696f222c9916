//! Generates the cluster and its settings.

use std::sync::{Arc, LazyLock};

use ringlab_fake_machine::Machine;
use ringlab_fake_machine::description::network::NetTraits;

use super::Generator;
use super::focus::Focus;
use crate::{Device, Network, Scenario};

/// Most bugs show on a few ranks. Each entry has the nodes, and the GPUs of each.
const SMALL: [(usize, usize); 10] = [(1, 2), (1, 2), (1, 3), (1, 4), (2, 1), (2, 1), (3, 1), (3, 1), (2, 2), (2, 2)];
/// A wrong blame takes three ranks: one at fault, one that waits for it, and one that waits for that one.
const FOR_BLAME: [(usize, usize); 6] = [(3, 1), (3, 1), (4, 1), (4, 1), (1, 3), (2, 2)];
const LARGE_ODDS: u8 = 12;

/// Each entry has a variable, an `n` such that one run in `n` sets it, and its values. Together the entries reach every
/// code path for GPU buffers.
const GPU_SETTINGS: [(&str, u8, &[&str]); 15] = [
    ("RINGLAB_GPU_MODE", 6, &["staged"]),
    ("RINGLAB_GPU_HOST_BYTES", 2, &["0", "4096", "262144"]),
    ("RINGLAB_GPU_SLOT_BYTES", 2, &["1024", "4096", "65536"]),
    ("NCCL_P2P_DISABLE", 5, &["1"]),
    ("NCCL_NET_GDR_LEVEL", 5, &["LOC", "SYS"]),
    ("NCCL_PXN_DISABLE", 3, &["0"]),
    ("NCCL_CUMEM_ENABLE", 4, &["1"]),
    ("RCCL_FORCE_ENABLE_DMABUF", 4, &["1"]),
    ("NCCL_GDRCOPY_ENABLE", 3, &["1"]),
    ("NCCL_GDRCOPY_FLUSH_ENABLE", 2, &["1"]),
    ("RCCL_IB_GDR_FLUSH_FLAG", 4, &["1"]),
    ("RCCL_NET_HDP_FLUSH", 4, &["1"]),
    ("NCCL_NET_SHARED_BUFFERS", 5, &["0"]),
    ("NCCL_NET_SHARED_COMMS", 5, &["0"]),
    ("NCCL_P2P_NET_CHUNKSIZE", 4, &["2048", "131072"]),
];

/// The machines to choose from: each preset that has a GPU, the default first, cut down to each size from 1 to 8 GPUs.
/// They are cached so that runs share each machine's file tree.
///
/// The list ends with variants of the default machine whose net plugins behave differently.
fn machines() -> &'static [Vec<Arc<Machine>>] {
    static MACHINES: LazyLock<Vec<Vec<Arc<Machine>>>> = LazyLock::new(|| {
        let presets = Machine::preset_names().map(|name| Machine::load(name).expect("a preset loads by its name"));
        let sizes =
            |whole: Machine| (1..=whole.gpu_count().min(8)).map(|gpus| Arc::new(whole.with_gpus(gpus))).collect();
        let with_plugin = |change: fn(&mut NetTraits)| {
            let mut machine = Machine::default();
            change(&mut machine.network.net);
            machine
        };
        let others = [
            with_plugin(|plugin| plugin.unpack = true),
            with_plugin(|plugin| (plugin.recvs_per_request, plugin.gpu_memory, plugin.hints) = (1, false, false)),
        ];
        presets.filter(|preset| preset.gpu_count() > 0).chain(others).map(sizes).collect()
    });
    &MACHINES
}

impl Generator {
    pub(super) fn cluster(&mut self, device: Option<Device>) -> Scenario {
        let large = (self.pick(&[1, 1, 2, 2, 2, 3, 3, 4, 5]), self.pick(&[1, 1, 2, 2, 3, 4, 5, 8]));
        let focus = self.focus;
        let (nodes, gpus) = match focus {
            Focus::Mixed if self.one_in(LARGE_ODDS) => large,
            Focus::Membership => self.pick(&FOR_BLAME),
            _ => self.pick(&SMALL),
        };
        let machine = if self.one_in(2) { self.pick(&machines()[1..]) } else { machines()[0].clone() };
        let machine = machine[gpus.min(machine.len()) - 1].clone();
        let mut scenario = Scenario::new(machine, nodes);
        scenario.network =
            if self.one_in(3) == (self.focus == Focus::Sockets) { Network::Plugin } else { Network::Socket };
        let settings: [(&str, u8, &[&str]); 8] = [
            ("NCCL_COLLNET_ENABLE", 3, &["1"]),
            ("NCCL_ALGO", 2, &["Ring", "Tree", "Direct", "CollNetChain", "Tree,CollNetDirect"]),
            ("NCCL_PROTO", 2, &["Simple", "LL", "LL128"]),
            ("NCCL_BUFFSIZE", 2, &["512", "1024", "4096", "12288", "65536"]),
            ("NCCL_SHM_DISABLE", 5, &["1"]),
            ("RCCL_USE_AMD_SMI_LIB", 3, &["1"]),
            ("RCCL_LOG_ROCTX", 4, &["1"]),
            ("RINGLAB_TIMEOUT", 3, &["5", "60"]),
        ];
        let host_share = match self.focus {
            Focus::Mixed => 6,
            Focus::SharedStream => 0,
            Focus::Sockets | Focus::Membership => 42,
        };
        let shares = [(Device::Host, host_share), (Device::Gpu, 4), (Device::Registered, 1), (Device::Graph, 1)];
        scenario.device = device.unwrap_or(self.pick_by_share(&shares));
        let for_gpu = if scenario.device == Device::Host { &[][..] } else { &GPU_SETTINGS };
        for &(name, odds, values) in settings.iter().chain(for_gpu) {
            if self.one_in(odds) {
                scenario = scenario.variable(name, self.pick(values));
            }
        }
        if self.focus == Focus::SharedStream && self.one_in(2) {
            return scenario.variable("RINGLAB_GPU_HOST_BYTES", "0").variable("RINGLAB_GPU_SLOT_BYTES", "1024");
        }
        scenario
    }
}
