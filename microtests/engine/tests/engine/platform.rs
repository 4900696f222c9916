//! What a platform makes once, and what it makes anew when a seam is replaced.

use std::sync::Arc;

use ringlab_comm::polled::{Member, unique_id};
use ringlab_comm::{AbortFlag, Platform};
use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_fake_roctx::{FakeRoctx, Record};
use ringlab_roctx::Ranges;
use ringlab_test_ranks::cluster::{Cluster, sum};

#[test]
fn a_new_runtime_or_amd_smi_replaces_what_was_found_without_it() {
    let cluster = Cluster::new(&[0]).set("RCCL_USE_AMD_SMI_LIB", "1");
    let os = &cluster.systems[0];
    let (bare, rocm) = (Platform::new(os.context()), FakeRocm::new(os.process(), &*os.os().environment));
    assert!(bare.gpu_runtime().is_err() && Arc::ptr_eq(bare.topology(), bare.clone().topology()));

    let with_runtime = bare.clone().with_gpu_runtime(move |context| rocm.start(context));
    assert!(with_runtime.gpu_runtime().is_ok() && !Arc::ptr_eq(with_runtime.topology(), bare.topology()));
    bare.with_amd_smi(FakeAmdSmi::seam(os.process()).unwrap()).topology();
    assert_eq!(cluster.lab.calls(0).get("amdsmi_init"), Some(&1));
}

#[test]
fn communicators_of_one_address_and_children_of_one_colour_have_numbers_of_their_own() {
    let cluster = Cluster::new(&[0]).set("RCCL_LOG_ROCTX", "1").set("NCCL_COMM_ID", "127.0.0.1:29500");
    let roctx = FakeRoctx::new(cluster.systems[0].process());
    cluster.run(async |rank| {
        let ranges = Ranges::new(rank.platform.context(), || Ok(Arc::new(roctx.clone())));
        let platform = rank.platform.clone().with_ranges(ranges);
        for _ in 0..2 {
            let id = unique_id(&platform).unwrap().0;
            let mut parent = Member::init(&platform, &id, 0, 1, AbortFlag::new()).await.unwrap();
            sum(&mut parent, 1, 1).await.unwrap();
            for _ in 0..2 {
                sum(&mut parent.split(Some(0), 0, AbortFlag::new()).await.unwrap().unwrap(), 1, 1).await.unwrap();
            }
        }
    });
    let begun = roctx.take_records().into_iter().filter_map(|record| match record {
        Record::Begin(text) => Some(text),
        _ => None,
    });
    assert_eq!(std::collections::BTreeSet::from_iter(begun).len(), 6);
}
