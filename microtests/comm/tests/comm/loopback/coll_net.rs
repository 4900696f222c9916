//! CollNet from a loaded C plugin, whose `connect` blocks. Each thread takes itself for a host.

use std::process::Command;

use ringlab_comm::{Buffers, Collective, Communicator, DataType, Operation, Spec};
use ringlab_test_ranks::cluster::{bytes, numbers};
use rstest::rstest;

use super::{on_threads, platform};

const COUNT: usize = 700;

#[rstest]
fn a_loaded_plugin_computes_the_collectives(#[values(8, 12)] abi: u32) {
    let library: &str = &format!("{}/libcoll-net-{abi}-{}.so", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../../harness/plugin_check/specimen/net.c");
    let flags = ["-shared", "-fPIC", "-pthread", &format!("-DABI={abi}"), "-o", library, source];
    assert!(Command::new("cc").args(flags).status().unwrap().success());
    let log: &str = &format!("{library}.log");
    let platforms = ["a", "b"].map(|host| {
        let logging = [("NCCL_DEBUG", "INFO"), ("NCCL_DEBUG_SUBSYS", "INIT,NET,COLL"), ("NCCL_DEBUG_FILE", log)];
        let settings = [("NCCL_NET_PLUGIN", library), ("NCCL_COLLNET_ENABLE", "1"), ("NCCL_BUFFSIZE", "2048")];
        platform(&[&settings[..], &[("NCCL_HOSTID", host)], if host == "b" { &logging } else { &[] }].concat())
    });
    let id = Communicator::unique_id(&platforms[0]).unwrap();
    let results: [_; 2] = on_threads(|rank| {
        let communicator = Communicator::init(&platforms[rank], &id, rank, 2).unwrap();
        let results = [Collective::AllReduce, Collective::AllGather, Collective::ReduceScatter].map(|collective| {
            let (input, mut output) = (bytes(&[[rank as i32 + 1; COUNT], [10; COUNT]].concat()), [0; 8 * COUNT]);
            let spec = Spec::new(collective, COUNT, DataType::I32);
            communicator.run(&[Operation::collective(spec, Buffers::separate(&input, &mut output))]).unwrap();
            numbers(&output)
        });
        communicator.split(Some(0), 0).and_then(|child| child.unwrap().destroy()).unwrap();
        communicator.run(&[Operation::barrier()]).and_then(|()| communicator.destroy()).unwrap();
        results
    });
    let text = std::fs::read_to_string(log).unwrap();
    [library, log].into_iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert!(results[1] == [[3, 0], [1, 2], [20, 0]].map(|halves| halves.map(|value| [value; COUNT]).concat()));
    assert!(text.contains("COLLNET/specimen-coll/") && text.matches("goes by CollNetDirect").count() == 3, "{text}");
    assert_eq!(text.matches("NET/Plugin: loaded").count(), 1, "the child uses its parent's: {text}");
}
