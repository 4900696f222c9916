//! Faults in a program's NCCL calls and in its network, and the files that lead from a job to the simulator.

use rstest::rstest;
use serde_json::Value;

use crate::findings::command;
use crate::{Ran, ringlab};

#[rstest]
#[case("--fault ncclAllGather@1#2=error", 3, "[rank 1] error 2: ncclAllGather: an injected fault failed it")]
#[case("--fault ncclAllGather@1#2=crash", 137, "rank 1 died")]
#[case("--fault ncclAllGather@1#4=error", 1, "the fault ncclAllGather@1#4=error never fired")]
#[case("--nodes 2 --fault net.irecv#2=error", 3, "error 2: ")]
#[case("--fault net.irecv=error", 1, "only to reach another of the --nodes")]
#[case("--nodes 2 --cut 0-1@ncclAllGather#2", 3, "is frozen or cut off")]
#[case("--nodes 2 --seed 7", 0, "")]
fn a_fault_strikes_where_it_is_aimed(#[case] options: &str, #[case] status: i32, #[case] text: &str) {
    let seconds = if options.contains("--cut") { "2" } else { "60" };
    let ran = Ran::of(command(&format!("-n 4 {options}"), "steps mended").env("RINGLAB_TIMEOUT", seconds));
    assert!(ran.code == Some(status) && (ran.out.contains(text) || ran.err.contains(text)), "{ran:?}");
}

#[rstest]
#[case("-n 4 --fault ncclAllGater=error", "did you mean `ncclAllGather`")]
#[case("-n 4 --nodes 3", "4 ranks do not divide among 3 hosts")]
#[case("-n 4 --nodes 2 --cut 0-2", "the 2 hosts are 0 to 1")]
#[case("-n 4 --nodes 2 --cut 1-1", "write two hosts")]
#[case("-n 4 --nodes 2 --cut 0-1 --fault net.isend=error", "do not go with --cut")]
#[case("-n 4 --record /no/such/folder/job.yaml", "cannot write /no/such/folder/job.yaml")]
fn a_drill_that_makes_no_sense_is_refused(#[case] options: &str, #[case] text: &str) {
    let ran = Ran::of(&mut command(options, "steps mended"));
    assert!(ran.code == Some(2) && ran.err.contains(text), "{ran:?}");
}

#[rstest]
#[case("steps mended", "60s", "error")]
#[case("steps", "1s", "hung")]
fn a_sweep_of_crashes_shows_whether_the_others_recover(
    #[case] arguments: &str,
    #[case] limit: &str,
    #[case] outcome: &str,
) {
    let options = format!("-n 2 --sweep --sweep-effect crash --json --grace 0.1s --timeout {limit}");
    let report = Ran::of(&mut command(&options, arguments)).json();
    let cases = report["sweep"]["cases"].as_array().unwrap();
    let second = cases.iter().find(|case| case["fault"] == "ncclAllGather@1#2=crash").unwrap();
    assert_eq!((cases.len(), &second["outcome"], &report["ok"]), (8, &outcome.into(), &(outcome == "error").into()));
}

#[test]
fn a_trace_has_each_call_of_each_rank() {
    let folder = tempfile::tempdir().unwrap();
    Ran::of(command("-n 4 --trace trace.json", "steps mended").current_dir(&folder)).succeeded();
    let trace: Value = serde_json::from_slice(&std::fs::read(folder.path().join("trace.json")).unwrap()).unwrap();
    let calls = || trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "call");
    let count = |name: &str| calls().filter(|call| call["name"] == name).count();
    assert_eq!(["ncclAllReduce", "ncclAllGather", "ncclSend", "ncclRecv"].map(count), [12, 12, 4, 4]);
    assert!(calls().all(|call| call["args"]["site"].as_str().unwrap().contains("findings.c:")));
}

#[rstest]
#[case("-n 4 --nodes 2", "steps mended", "correct", Some(16))]
#[case("-n 3", "ring mended", "correct", Some(24))]
#[case("-n 2", "opposite", "hang", Some(16))]
#[case("-n 3", "triangle mended", "correct", None)]
#[case("-n 3", "triangle", "hang", None)]
fn a_recording_replays_and_scales(
    #[case] options: &str,
    #[case] arguments: &str,
    #[case] outcome: &str,
    #[case] ranks_on_8_nodes: Option<usize>,
) {
    let folder = tempfile::tempdir().unwrap();
    let job = Ran::of(command(&format!("{options} --record job.yaml"), arguments).current_dir(&folder));
    let sim = |nodes: &[&str]| Ran::of(ringlab().args(["sim", "job.yaml"]).args(nodes).current_dir(&folder));
    let (same, larger) = (sim(&[]), sim(&["--nodes", "8"]));
    assert!(same.out.contains(&format!(": {outcome}, with")), "{same:?}");
    assert_eq!(job.err.contains("cannot be scaled"), ranks_on_8_nodes.is_none(), "{job:?}");
    match ranks_on_8_nodes {
        Some(ranks) => assert!(larger.out.contains(&format!(": {outcome}, with {ranks} ranks")), "{larger:?}"),
        None => assert!(larger.code == Some(2) && larger.err.contains("no regular split"), "{larger:?}"),
    }
}
