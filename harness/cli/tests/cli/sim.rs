//! `ringlab sim`.

use std::process::{Command, Output};

use rstest::rstest;
use serde_json::Value;

const RINGLAB: &str = env!("CARGO_BIN_EXE_ringlab");
const SCENARIOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fakes/cluster/scenarios");
/// Options that keep a run small.
const SMALL: &str = "--machine mi300a-4 --bytes 4K";

fn command(words: &str) -> Command {
    let mut command = Command::new(RINGLAB);
    command.arg("sim").args(words.split_whitespace()).env_clear().current_dir(SCENARIOS);
    command
}

fn parse(output: Output) -> (Option<i32>, Value) {
    let object = serde_json::from_slice(&output.stdout);
    (output.status.code(), object.unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr))))
}

fn json(words: &str) -> (Option<i32>, Value) {
    parse(command(words).arg("--json").output().unwrap())
}

/// Without the figures that change with every change to the core.
fn text(words: &str) -> String {
    let stdout = String::from_utf8(command(words).output().unwrap().stdout).unwrap();
    stdout
        .lines()
        .filter(|line| !line.contains("trace hash") && !line.contains("virtual time"))
        .collect::<Vec<_>>()
        .join("\n")
}

#[test]
fn the_default_checks_every_collective_on_16_ranks() {
    let (status, result) = json("");
    assert_eq!(status, Some(0));
    let keys = ["ok", "outcome", "ranks", "seed", "runs", "errors", "calls_checked"].map(|key| result[key].to_string());
    assert_eq!(keys, ["true", "\"correct\"", "16", "0", "1", "[]", "192"]);
    assert_eq!(text(SMALL), "ok: correct, with 8 ranks on 2 nodes, seed 0");
}

#[test]
fn one_seed_gives_one_hash_in_separate_processes() {
    let [first, again, other] = [5, 5, 6].map(|seed| json(&format!("{SMALL} --seed {seed}")).1["trace_hash"].clone());
    assert!(first.is_string() && first == again && first != other);
}

#[rstest]
#[case("--machine mi300a-4 --fault net.isend=corrupt", "wrong-data", 1)]
#[case("leak.yaml", "leak", 1)]
#[case("deadlock.yaml", "hang", 1)]
#[case("--nodes 1 --bytes 4K --fault net.isend=error", "unfired-fault", 1)]
#[case("ABORT --machine MI300A-4 --bytes 4kb --collective All_Gather --device Host", "clean-error", 0)]
fn each_outcome_has_its_status(#[case] words: &str, #[case] outcome: &str, #[case] status: i32) {
    let (code, result) = json(words);
    assert_eq!(
        (code, result["outcome"].as_str(), &result["ok"]),
        (Some(status), Some(outcome), &Value::from(status == 0))
    );
}

#[rstest]
fn every_survivor_names_the_rank(#[values("crash", "hang")] effect: &str) {
    let (status, result) = json(&format!("{SMALL} --fault net.test@3#2={effect}"));
    let errors = result["errors"].as_array().unwrap();
    assert_eq!(status, Some(0));
    assert_eq!(errors.iter().map(|error| error["rank"].as_u64().unwrap()).collect::<Vec<_>>(), [0, 1, 2, 4, 5, 6, 7]);
    assert!(errors.iter().all(|error| error["message"].as_str().unwrap().contains("rank 3")));
}

#[test]
fn a_deadlock_shows_who_waited_on_whom() {
    let text = text("deadlock.yaml --nodes 1");
    insta::assert_snapshot!(&text[text.find("who waited").unwrap()..], @r"
    who waited on whom:
      rank 0: in recv of 1000 int32 from rank 1, waiting on rank 1
      rank 1: in recv of 1000 int32 from rank 0, waiting on rank 0
    replay: ringlab sim deadlock.yaml --nodes 1 --seed 0
    ");
}

#[test]
fn the_replay_command_gives_the_same_run_and_keeps_text_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let name = "it's $(a) job.yaml";
    std::fs::copy(format!("{SCENARIOS}/leak.yaml"), folder.path().join(name)).unwrap();
    std::os::unix::fs::symlink(RINGLAB, folder.path().join("ringlab")).unwrap();
    let mut first = command("--json --seed 9 --network socket --fault send#2=delay:1ms");
    first.arg(name).current_dir(&folder).env("NCCL_ALGO", "Ring; allreduce:Tree");
    let (_, first) = parse(first.envs([("RINGLAB_SECRET", "hush"), ("NCCL_SOCKET_IFNAME", "lo")]).output().unwrap());
    let replay = first["replay"].as_str().unwrap();
    assert!(replay.starts_with("NCCL_ALGO='Ring; allreduce:Tree' ringlab sim "), "{replay}");

    let mut shell = Command::new("/bin/sh");
    shell.arg("-c").arg(format!("{replay} --json")).env_clear().env("PATH", folder.path()).current_dir(&folder);
    assert_eq!(parse(shell.output().unwrap()), (Some(1), first));
}

#[test]
fn the_ranks_log_is_shown_on_request() {
    let output = command("leak.yaml").env("NCCL_DEBUG", "INFO").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("Init COMPLETE").count(), 4);
}

#[test]
fn a_sweep_and_many_seeds_count_their_runs() {
    let (status, sweep) = json(&format!("{SMALL} --collective broadcast --sweep --shard 1/10"));
    assert_eq!((status, &sweep["sweep"]["failures"]), (Some(0), &Value::Array(vec![])));
    assert!(sweep["sweep"]["points"].as_u64() >= Some(10));
    insta::assert_snapshot!(text("leak.yaml --seed 3 --seeds 6 --shard 1/2").lines().skip(3).collect::<Vec<_>>().join("\n"), @r#"
    replay: ringlab sim leak.yaml --seed 4
    the smallest scenario that was found to fail in this way has 1 rank and 1 step:
      version: 1
      machine: "mi300x-8"
      gpus: 1
      nodes: 1
      network: plugin
      device: host
      environment: {}
      steps:
        - {do: leak}
    save it, and replay: ringlab sim smallest.yaml --seed 4
    failures, by symptom:
      leak: never released a mapping (3 runs): ringlab sim leak.yaml --seed 4
    FAILED: 3 runs: 3 leak
    "#);
}

#[test]
fn an_empty_shard_is_a_failure() {
    assert_eq!(json(&format!("{SMALL} --sweep --shard 4999/5000")).0, Some(1));
    let (status, result) = json("--shard 1/2");
    assert_eq!((status, &result["ok"], &result["runs"]), (Some(1), &Value::from(false), &Value::from(0)));
}

#[test]
fn a_trace_and_a_saved_scenario_are_written() {
    let folder = tempfile::tempdir().unwrap();
    let [trace, saved] = ["trace.json", "saved.yaml"].map(|name| folder.path().join(name));
    let drawn = command("random --seed 3 --json --trace").arg(&trace).arg("--save").arg(&saved).output().unwrap();
    assert_eq!(parse(command("--seed 3 --json").arg(&saved).output().unwrap()), parse(drawn));
    let trace: Value = serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == "init" && event["ph"] == "X"));
}

#[test]
fn the_list_names_scenarios_and_calls() {
    let list = text("--list");
    let names: Vec<_> = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert_eq!(names[..5], ["collectives", "abort", "split", "mismatch", "random"]);
    assert!(["mmap", "net.isend", "coll_net.getProperties", "hipMalloc"].iter().all(|call| names.contains(call)));
    assert_eq!(json("--list").1["calls"].as_array().unwrap().len(), names.len() - 5);
}

#[rstest]
#[case("colectives", "did you mean `collectives`?")]
#[case("--fault isend=crash", "did you mean `net.isend`?")]
#[case("missing.yaml", "missing.yaml: cannot be read")]
#[case("--machine mi300x8", "did you mean `mi300x-8`?")]
#[case("--machine cpu-only", "has no GPU")]
#[case("--collective all-reduec", "did you mean `all-reduce`?")]
#[case("--fault net.isned=error", "did you mean `net.isend`?")]
#[case("--fault mmap@16=error", "there is no rank 16")]
#[case("--bytes 12Q", "is not a valid size")]
#[case("--bytes 2T", "the limit is 1T")]
#[case("--bytes 1T", "cannot fit in memory")]
#[case("random --bytes 1T --seeds 4", "cannot fit in memory")]
#[case("--nodes 0", "at least 1 node")]
#[case("--nodes 99999999999", "the limit is 8192")]
#[case("--seeds 99999999999", "the limit is 100000000")]
#[case("--shard 2/2", "shards count from 0")]
#[case("mismatch --machine wsl2 --nodes 1", "at least 2 ranks")]
fn bad_input_exits_2_and_says_why(#[case] words: &str, #[case] reason: &str) {
    let output = command(words).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && output.stdout.is_empty() && stderr.contains(reason), "{stderr}");
}

#[test]
fn a_minimized_file_fails_in_the_same_way_with_its_seed() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("smallest.yaml").display().to_string();
    let (code, report) = json(&format!("deadlock.yaml --minimize {file}"));
    let minimized = &report["minimized"];
    assert_eq!((code, &minimized["ranks"], &minimized["steps"]), (Some(1), &2.into(), &1.into()), "{report}");
    assert_eq!(json(&format!("{file} --seed {}", minimized["seed"])).1["symptoms"], report["symptoms"]);

    std::fs::remove_file(&file).unwrap();
    assert_eq!(json(&format!("{SMALL} --minimize {file}")).1["minimized"], Value::Null);
    assert!(!std::fs::exists(file).unwrap());
}

#[test]
fn a_campaign_stops_at_its_time_or_at_a_failure() {
    let (code, report) = json("random --duration 0s");
    assert_eq!((code, &report["runs"], &report["paths"]["connect"]), (Some(0), &1.into(), &1.into()), "{report}");
    let (code, report) = json("leak.yaml --duration 24h --fail-fast");
    assert!(code == Some(1) && report["symptoms"].as_object().unwrap().len() == 1, "{report}");
}
