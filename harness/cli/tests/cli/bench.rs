//! `ringlab bench`, and with it the core between real processes.

use std::process::{Command, Output};

use rstest::rstest;
use serde_json::Value;

fn bench(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlab"));
    command.env_clear().env("RINGLAB_TIMEOUT", "120").arg("bench").args(line.split(' '));
    command
}

#[rstest]
#[case("al-reduce", "did you mean `all-reduce`?")]
#[case("reduce -d flaot32", "did you mean `float32`?")]
#[case("reduce -o summ", "did you mean `sum`?")]
#[case("reduce --transport sokcet", "socket")]
#[case("reduce -n 0", "1..=256")]
#[case("reduce -f 1", "2..")]
#[case("reduce -b 2K -e 1K", "-b 2K is more than -e 1K")]
#[case("reduce -b 1000T", "do not fit in")]
fn a_bad_option_exits_2_and_says_why(#[case] line: &str, #[case] words: &str) {
    let Output { status, stdout, stderr } = bench(line).output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert_eq!((status.code(), stdout.len()), (Some(2), 0));
    assert!(stderr.contains(words), "{stderr}");
}

mod loopback {
    use std::io::{BufRead, BufReader, Read};
    use std::process::Stdio;

    use ringlab_comm::{Collective, DataType, ReduceOp};
    use rustix::process::{Pid, Signal, kill_process};

    use super::*;

    #[test]
    fn a_plugin_that_does_not_start_is_a_warning() {
        let output =
            bench("allreduce --transport socket -e 8 --time 0ms").env("NCCL_NET_PLUGIN", "./absent.so").output();
        let Output { status, stderr, .. } = output.unwrap();
        assert!(status.success() && String::from_utf8(stderr).unwrap().contains("absent.so"));
    }

    /// The sizes that were run, after checking that none gave a wrong element.
    #[track_caller]
    fn sizes_that_are_right(line: &str) -> Vec<u64> {
        let output = bench(&format!("{line} --time 0ms --json")).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let rows = report["results"].as_array().unwrap();
        assert!(rows.iter().all(|row| row["wrong"] == 0 && row["time_us"].as_f64() > Some(0.0)), "{line}: {report}");
        rows.iter().map(|row| row["bytes"].as_u64().unwrap()).collect()
    }

    #[rstest]
    fn every_collective_is_right(#[values(1, 2, 3, 8)] ranks: usize, #[values("shm", "socket")] transport: &str) {
        for collective in Collective::ALL {
            let line = format!("{collective} -n {ranks} -b 10 -e 1M -f 300 --transport {transport}");
            assert_eq!(sizes_that_are_right(&line), [10, 3000, 900_000]);
        }
    }

    #[test]
    fn every_type_and_reduction_is_right() {
        for (datatype, op) in DataType::ALL.into_iter().flat_map(|datatype| ReduceOp::BUILT_IN.map(|op| (datatype, op)))
        {
            assert_eq!(sizes_that_are_right(&format!("all-reduce -n 3 -b 9k -e 9K -d {datatype} -o {op}")), [9216]);
        }
    }

    #[test]
    fn sizes_may_start_at_nothing() {
        assert_eq!(sizes_that_are_right("All_Gather -n 3 -b 0 -e 5"), [0, 1, 2, 4]);
    }

    #[test]
    fn a_bad_setting_fails_the_run_and_is_named() {
        let output = bench("reduce --json").env("NCCL_ALGO", "Rung").output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), &report["ok"]), (Some(1), &false.into()));
        assert!(report["errors"][1]["message"].as_str().unwrap().contains("NCCL_ALGO=Rung"), "{report}");
    }

    #[rstest]
    #[case::killed(Signal::KILL, "rank 2 died")]
    #[case::stopped(Signal::STOP, "rank 2 is frozen")]
    fn a_lost_process_is_named_by_every_survivor(
        #[case] signal: Signal,
        #[case] words: &str,
        #[values("shm", "socket")] transport: &str,
    ) {
        let mut command = bench(&format!("all-reduce -n 4 -b 1 -e 64M --time 60s --transport {transport}"));
        let mut child =
            command.env("RINGLAB_TIMEOUT", "4").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The title comes once init has succeeded.
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let ranks = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
        let is_rank_2 =
            |pid: &&str| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains("--as-rank=2");
        let victim = ranks.split_whitespace().find(is_rank_2).unwrap();
        kill_process(Pid::from_raw(victim.parse().unwrap()).unwrap(), signal).unwrap();

        let mut stderr = String::new();
        child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(1));
        for survivor in [0, 1, 3] {
            let start = format!("error: rank {survivor}: ");
            assert!(stderr.lines().any(|line| line.starts_with(&start) && line.contains(words)), "{stderr}");
        }
    }
}
