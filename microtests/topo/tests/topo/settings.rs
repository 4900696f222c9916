//! The variables that narrow P2P, the RDMA NICs and PXN.

use std::sync::Arc;

use ringlab_topo::{NetDevice, Network, allows_rdma};
use rstest::rstest;

use crate::{discover, process};

/// On this machine GPU 0 has direct links to GPU 1, and GPU 1 reaches GPU 2 only through another.
#[rstest]
#[case(&[], [true, true, true])]
#[case(&[("NCCL_P2P_LEVEL", "LOC")], [false, false, false])]
#[case(&[("NCCL_P2P_LEVEL", "xgmi")], [true, false, false])]
#[case(&[("NCCL_P2P_LEVEL", "NVB")], [true, true, false])]
#[case(&[("NCCL_P2P_LEVEL", "NVB"), ("NCCL_NVB_DISABLE", "1")], [true, false, false])]
#[case(&[("NCCL_P2P_LEVEL", "04")], [true, true, true])]
fn the_p2p_level_is_the_farthest_gpu(#[case] variables: &[(&str, &str)], #[case] expected: [bool; 3]) {
    let topology = discover(&process("mi250x-8", "", variables));
    let by_address = |place: usize| {
        let mut gpus: Vec<_> = (0..8).collect();
        gpus.sort_by_key(|&gpu| topology.gpus()[gpu].address);
        gpus[place]
    };
    let pairs =
        [Some((0, 1)), Some((1, 2)), None].map(|pair| pair.map(|(from, to)| (by_address(from), by_address(to))));
    assert_eq!(pairs.map(|pair| topology.allows_p2p(pair)), expected);
}

#[rstest]
#[case("NCCL_IB_HCA", "", [true, true])]
#[case("NCCL_IB_HCA", "mlx5", [true, true])]
#[case("NCCL_IB_HCA", "=mlx5_1", [false, true])]
#[case("NCCL_IB_HCA", "^mlx5_1", [true, false])]
#[case("NCCL_IB_HCA", "mlx5_0:1,mlx5_1:2", [true, false])]
#[case("NCCL_IB_DISABLE", "1", [false, false])]
fn rdma_nics_are_chosen_by_name_and_port(#[case] name: &str, #[case] value: &str, #[case] expected: [bool; 2]) {
    let context = process("mi300x-8", "", &[(name, value)]).context();
    assert_eq!(["mlx5_0", "mlx5_1"].map(|nic| allows_rdma(&context, nic)), expected);
}

#[rstest]
#[case("0", None)]
#[case("1", Some(7))]
#[case("2", Some(7))]
fn the_pxn_level_decides_whether_a_send_goes_through_a_peer(#[case] level: &str, #[case] expected: Option<usize>) {
    let topology = discover(&process("mi300x-8", "", &[("NCCL_PXN_DISABLE", "0"), ("NCCL_P2P_PXN_LEVEL", level)]));
    let pci_path = Some("/sys/class/infiniband/mlx5_7/device".into());
    let network = Network::new(Arc::new(topology), [NetDevice { pci_path, speed_mbps: 400_000, gpu_memory: true }]);
    assert_eq!((network.p2p_proxy_for(0, 0, 1..8), network.p2p_proxy_for(7, 0, 0..7)), (expected, None));
}
