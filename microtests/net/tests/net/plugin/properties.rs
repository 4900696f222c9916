//! The properties of each version. The offsets are what `offsetof` gives for NCCL's headers on a 64-bit machine.

use ringlab_net::plugin::abi::properties_bytes;
use ringlab_net::seam::{MemorySupport, Offload, Properties};

use super::stub::{cause, gives, last, on, put, start};

#[test]
fn each_version_has_its_size() {
    assert_eq!(Vec::from_iter((6..=12).map(properties_bytes)), [48, 56, 64, 104, 104, 112, 128]);
}

#[test]
fn each_version_is_read_by_its_layout_and_what_it_lacks_gets_a_default() {
    for version in 6..=12 {
        let net = start(version);
        on("getProperties", move |[_, at, ..]| {
            // Every word holds its own offset, beyond the structure too.
            (24..128).step_by(4).for_each(|offset| _ = put(at + offset, offset as u32));
            put(at, [c"mlx5_0".as_ptr(), c"/sys/x".as_ptr()]);
            put(at + 16, u64::MAX);
            put(at + 24, 5);
            if version >= 9 { put(at + 64, 2) } else { 0 }
        });
        let speed = [28, 28, 32, 36, 36, 36, 36][version as usize - 6];
        let mut expected = Properties::default();
        (expected.name, expected.pci_path, expected.guid) = ("mlx5_0".into(), Some("/sys/x".into()), u64::MAX);
        expected.memory = MemorySupport { host: true, device: false, dma_buf: true };
        (expected.registration_is_global, expected.force_flush) = (version >= 8, version >= 9);
        (expected.speed_mbps, expected.port, expected.latency_us) =
            (speed, speed + 4, f32::from_bits(speed as u32 + 8));
        (expected.max_comms, expected.max_recvs, expected.members) = (speed + 12, speed + 16, vec![3]);
        if version >= 7 {
            expected.offload = Offload { kind: speed + 20, version: speed + 24 };
        }
        let (limits, wide) = (if version == 12 { 104 } else { 88 }, |at: usize| (at + 4) << 32 | at);
        if version >= 9 {
            (expected.members, expected.max_p2p_bytes, expected.max_coll_bytes) =
                (vec![68, 72], wide(limits), wide(limits + 8));
        }
        if version >= 11 {
            expected.max_multi_request_size = limits as i32 + 16;
        }
        if version == 12 {
            (expected.rail_id, expected.plane_id) = (124, 0);
        }
        assert_eq!((net.properties(3).unwrap(), last("getProperties")), (expected, [3]), "v{version}");
    }
}

#[test]
fn null_strings_clear_flags_and_a_wild_member_count_are_read_safely() {
    for (ndevs, members) in [(-1, 0), (99, 8)] {
        let net = start(12);
        on("getProperties", move |[_, at, ..]| put(at + 24, 2) + put(at + 64, ndevs));
        let read = net.properties(0).unwrap();
        assert_eq!((read.name.as_str(), read.pci_path, read.members.len()), ("", None, members));
        assert_eq!(read.memory, MemorySupport { host: false, device: true, dma_buf: false });
        assert!(!read.registration_is_global && !read.force_flush);
    }
}

#[test]
fn the_device_count_is_not_negative() {
    let net = start(6);
    gives("devices", 0, 3);
    assert_eq!(net.devices().unwrap(), 3);
    gives("devices", 0, -1);
    assert_eq!(cause(net.devices()), "the plugin's devices gave -1");
}
