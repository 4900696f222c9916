//! Scenario files, and the limits.

use ringlab_fake_cluster::{BuiltIn, Options, Ranks, Scenario, Source};
use rstest::rstest;

use crate::scenario;

const EVERYTHING: &str = r#"version: 1
machine: "mi300x-8"
gpus: 2
nodes: 3
network: socket
device: host
environment: {"NCCL_ALGO": "a: \"b\"", "NCCL_BUFFSIZE": "512"}
faults: ["mmap@1#2=error:ENOMEM"]
optional_faults: ["send#3+=delay:2ms"]
before_init:
  - {do: set, ranks: "1", environment: {"A": "b"}}
  - {do: crash, ranks: "0,2-3,5-", after: 5min}
steps:
  - {do: reduce, repeat: 2, bytes: 64K, type: float16, op: premulsum, root: 50%, in_place: true, inexact: true}
  - do: split
    colors: 2
    block: 6
    reverse: true
    steps:
      - do: group
        steps:
          - {do: send, count: 7, type: int32, peer: self+1}
          - {do: barrier}
      - do: group
        steps: []
  - do: shrink
    ranks: "1-"
    name: "rest"
    recover: false
    steps: []
  - do: shrink
    recover: true
    steps:
      - {do: all-reduce, count: 1, type: int32, op: sum, bias: true}
  - {do: all-gather, comm: "rest", blocking: false, count: 1, type: int32, stream: 2, send_output: true, via_world: true}
  - {do: all-gather, count: 1, type: int32, receive_input: true}
  - {do: wait, job_ranks: "0,2", period: 3}
  - {do: idle, time: 20us}
  - {do: leak}
"#;

fn rewritten(text: &str) -> String {
    Scenario::from_yaml(text, "job.yaml").unwrap().to_yaml("mi300x-8")
}

#[rstest]
#[case::clean(EVERYTHING.to_owned())]
#[case::from_windows(format!("\u{feff}{}", EVERYTHING.replace('\n', "  \r\n\r\n")))]
#[case::other_letter_case(EVERYTHING.replace("mi300x", "MI300X").replace("reduce", "Reduce").replace("64K", "64kb").replace("float", "FLOAT").replace("socket", "Socket"))]
#[case::other_spellings(EVERYTHING.replace("\"512\"", "512").replace("\"0,2-3,5-\"", "[0, 2 - 3, 5-]").replace("self+1", "Next"))]
fn a_file_reads_back_as_it_was_written(#[case] text: String) {
    assert_eq!(rewritten(&text), EVERYTHING);
}

fn refusal(text: &str) -> String {
    let read = Scenario::from_yaml(text, "job.yaml");
    let checked = read.and_then(|read| Source::Fixed(read, Some("job.yaml".into())).scenario(&Options::default(), 0));
    checked.unwrap_err().to_string().split(" (valid: ").next().unwrap().to_owned()
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    let keys =
        ["nodez: 2", "nodes: 0", "nodes: 8193", "gpus: 9", "machine: mi300x8", "machine: cpu-only", "network: ib"];
    let keys =
        keys.into_iter().chain(["faults: [mmpa=error]", "faults: [mmap@16=error]", "before_init: [{do: barrier}]"]);
    let texts = keys.map(|key| format!("version: 1\n{key}")).chain(["nodes: 2".into(), "version: 2\nnew: 1".into()]);
    insta::assert_snapshot!(texts.map(|text| refusal(&text) + "\n").collect::<String>(), @r"
    job.yaml: line 2, column 1: unknown key `nodez`; did you mean `nodes`?
    job.yaml: line 2, column 8: a cluster needs at least 1 node
    job.yaml: line 2, column 8: 8193 nodes are too many: the limit is 8192
    job.yaml: line 2, column 7: `gpus` is from 1 to the machine's 8
    job.yaml: line 2, column 10: unknown preset `mi300x8`; did you mean `mi300x-8`?
    job.yaml: the machine `cpu-only` has no GPU, and so no rank
    job.yaml: line 2, column 10: unknown network `ib`
    job.yaml: line 2, column 10: fault `mmpa=error`: unknown call `mmpa`; did you mean `mmap`?
    job.yaml: fault `mmap@16=error`: there is no rank 16: the ranks are 0 to 15
    job.yaml: line 2: this needs a communicator, so it belongs in `steps`, not in `before_init`
    job.yaml: line 1, column 1: the key `version` is missing
    job.yaml: line 1, column 10: this build reads version 1, not 2
    ");
}

#[test]
fn a_bad_step_is_refused_with_its_line_and_cause() {
    let steps = [
        "do: all-reduec",
        "do: all-reduce, byts: 1",
        "do: all-reduce, type: flaot32",
        "do: all-reduce, root: 1",
        "do: gather, op: sum",
        "do: gather, bytes: 1, count: 1",
        "do: gather, root: 16",
        "do: gather, root: self1",
        "do: gather, count: 17179869185",
        "do: send",
        "do: idle, time: 25h",
        "do: leak, ranks: 3-1",
        "do: leak, ranks: 16",
        "do: leak, repeat: 0",
        "do: set, environment: {}",
        "do: group, steps: [{do: leak}]",
        "do: split, colors: 0",
        "do: split, colors: 3, steps: [{do: send, peer: 5}]",
        "do: split, colors: 1, repeat: 1000, steps: [{do: barrier, repeat: 1000}]",
        "do: shrink, recover: true, name: rest",
        "do: barrier, comm: rest",
        "do: gather, bias: true",
        "do: all-reduce, bias: true, blocking: false",
        "do: gather, via_world: true",
    ];
    let refusals = steps.map(|step| refusal(&format!("version: 1\nsteps:\n  - {{do: barrier}}\n  - {{{step}}}")));
    insta::assert_snapshot!(refusals.join("\n"), @r"
    job.yaml: line 4, column 10: unknown action `all-reduec`; did you mean `all-reduce`?
    job.yaml: line 4, column 22: unknown key `byts`; did you mean `bytes`?
    job.yaml: line 4, column 28: unknown type `flaot32`; did you mean `float32`?
    job.yaml: line 4: `all-reduce` takes no `root`
    job.yaml: line 4: `gather` takes no `op`
    job.yaml: line 4: give `bytes` or `count`, not both
    job.yaml: line 4: there is no rank 16: the ranks are 0 to 15
    job.yaml: line 4, column 24: `self1` names no rank: write a number, a percentage, last, self, next, previous, self+N or self-N
    job.yaml: line 4: the buffer is too large: the limit is 1T
    job.yaml: line 4: `send` needs `peer`
    job.yaml: line 4: 25h is too long: the limit is 24h
    job.yaml: line 4, column 23: `3-1` names no ranks: write all, 3, 0-7 or 8-, or several of those with commas
    job.yaml: line 4: there is no rank 16: the ranks are 0 to 15
    job.yaml: line 4: `repeat` is at least 1
    job.yaml: line 4: `set` belongs in `before_init`
    job.yaml: line 4: a group holds only collectives, sends, receives and barriers
    job.yaml: line 4: `colors` is at least 1
    job.yaml: line 4: there is no rank 5: the ranks are 0 to 4
    job.yaml: line 4: too many steps, with repeats counted: the limit is 1000000
    job.yaml: line 4: a rank ends after a shrink that recovers, so that takes no `name`; put the later work in its `steps`
    job.yaml: line 4: unknown communicator `rest` (there are none)
    job.yaml: line 4: a `bias` is for an all-reduce that sums integers, without `receive_input` or `send_output`
    job.yaml: line 4: a call with a `bias` blocks, and is in no group
    job.yaml: line 4: `via_world` needs one of `receive_input` and `send_output`: a group cannot put another communicator's transfers both before and after a collective
    ");
}

#[rstest]
#[case("nodes: 8192")]
#[case("steps: [{do: barrier, repeat: 1000000}]")]
#[case("steps: [{do: broadcast, bytes: 1T, root: 3, ranks: 3}, {do: idle, time: 24h}]")]
fn a_limit_itself_is_allowed(#[case] text: &str) {
    assert_eq!(scenario(text).check(), Ok(()));
}

#[test]
fn a_machine_file_is_looked_for_beside_the_scenario() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("box.yaml"), "version: 1\nextends: mi300x-8\ngpu_count: 3").unwrap();
    std::fs::write(folder.path().join("job.yaml"), "version: 1\nmachine: box.yaml\nnodes: 5").unwrap();
    let source = Source::load(folder.path().join("job.yaml")).unwrap();
    let mut options = Options::default();
    assert_eq!(source.scenario(&options, 0).unwrap().ranks(), 15);
    options.nodes = Some(2);
    assert_eq!(source.scenario(&options, 0).unwrap().ranks(), 6);
    options.bytes = Some(8);
    assert!(source.scenario(&options, 0).unwrap_err().cause().contains("a file has its own steps"));
}

#[test]
fn what_cannot_fit_in_memory_is_refused_before_it_starts() {
    let mut options = Options::default();
    (options.bytes, options.memory_bytes_max) = (Some(1 << 30), Some(32 << 30));
    let refusal = Source::from(BuiltIn::Collectives).scenario(&options, 0).unwrap_err();
    assert!(refusal.cause().starts_with("the simulation cannot fit in memory: its 16 ranks need about 4"), "{refusal}");
    let small = scenario("");
    let needed = small.memory_bytes().unwrap();
    assert_eq!([needed - 1, needed].map(|available| small.check_fits(available).is_ok()), [false, true]);
}

#[test]
fn ranks_are_phrased_as_ranges() {
    assert_eq!([Ranks::phrase([3]), Ranks::phrase([0, 1, 2, 4])], ["rank 3", "ranks 0-2,4"]);
    assert_eq!([0, 2].map(|rank| Ranks::except(rank).to_string()), ["1-", "0-1,3-"]);
}

/// The peaks are those of `ringlab sim` on x86-64 Linux, as `VmPeak` gives them.
#[rstest]
#[case("nodes: 32\nsteps: [{do: broadcast}]", 640)]
#[case("nodes: 64\ngpus: 1\nsteps: [{do: all-reduce, bytes: 128K}]", 597)]
#[case("nodes: 4\nsteps: [{do: all-to-all, bytes: 128K}]", 956)]
#[case("device: gpu\nsteps: [{do: all-reduce, bytes: 4M}]", 747)]
#[case("device: gpu\nsteps: [{do: all-to-all, bytes: 128K}]", 3284)]
#[case("device: gpu\nnodes: 1\nsteps: [{do: all-reduce, bytes: 128K}]", 1227)]
fn the_estimate_of_what_is_mapped_is_a_little_above_the_peak(#[case] text: &str, #[case] peak_mib: u64) {
    let scenario = Scenario::from_yaml(&format!("version: 1\n{text}"), "job.yaml").unwrap();
    let estimate_mib = scenario.address_bytes().unwrap() >> 20;
    assert!((peak_mib..2 * peak_mib).contains(&estimate_mib), "{estimate_mib}");
}

#[rstest]
#[case("do: barrier, job_ranks: 0", "`job_ranks` and `period` go together")]
#[case("do: leak, job_ranks: 0, period: 2", "on a call, a group or a wait")]
#[case("do: barrier, job_ranks: 2, period: 2", "must lie below the `period` of 2")]
#[case("do: barrier, job_ranks: 0, period: 0", "must lie below the `period` of 0")]
#[case("do: barrier, job_ranks: 0, period: 3", "for a multiple of 3 ranks, not 16")]
fn a_period_must_fit_its_ranks_and_the_cluster(#[case] step: &str, #[case] text: &str) {
    let refusal = refusal(&format!("version: 1\nsteps: [{{{step}}}]"));
    assert!(refusal.contains(text), "{refusal}");
}
