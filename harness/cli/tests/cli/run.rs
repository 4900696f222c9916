//! `ringlab run` and `ringlab libs`.

mod loopback {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::os::unix::process::CommandExt;
    use std::path::Path;
    use std::process::{Child, Command, Stdio};
    use std::time::{Duration, Instant};

    use ringlab_testkit::{need, require};
    use rstest::rstest;
    use rustix::process::{Pid, Signal, kill_process, kill_process_group};

    /// A communicator of one library must be known to the other.
    const BOTH_LIBRARIES: &str = r#"
        #include <dlfcn.h>
        #include <rccl/rccl.h>
        int main(void) {
          ncclComm_t comm;
          ncclResult_t (*destroy)(ncclComm_t) = dlsym(dlopen("libnccl.so", RTLD_NOW), "ncclCommDestroy");
          return destroy == ncclCommDestroy || ncclCommInitAll(&comm, 1, 0) || destroy(comm) || ncclCommDestroy(comm) != 4;
        }"#;

    fn ringlab(arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringlab"));
        command.args(arguments).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")).env_remove("NCCL_SOCKET_IFNAME");
        command.env_remove("NCCL_COMM_ID").env("CUDA_VISIBLE_DEVICES", "-1").env("HIP_VISIBLE_DEVICES", "-1");
        command
    }

    /// The exit code, the sorted lines of standard output, and standard error.
    fn outcome(command: &mut Command) -> (Option<i32>, Vec<String>, String) {
        let output = command.output().unwrap();
        let mut lines: Vec<_> = output.stdout.lines().map(Result::unwrap).collect();
        lines.sort();
        (output.status.code(), lines, String::from_utf8(output.stderr).unwrap())
    }

    fn folder(arguments: &[&str]) -> String {
        outcome(&mut ringlab(arguments)).1.concat()
    }

    fn compile(source: &Path, library: &str, program: &Path) {
        let mut cc = Command::new("cc");
        cc.arg(source).args(["-I", &folder(&["libs", "--include"]), "-L", &folder(&["libs"]), library, "-ldl", "-o"]);
        let (code, _, errors) = outcome(cc.arg(program));
        assert_eq!(code, Some(0), "{errors}");
    }

    /// Starts two ranks of a script, and gives the first line of each, without its label.
    fn start(script: &str) -> (Child, Vec<String>) {
        let mut command = ringlab(&["run", "-n", "2", "--grace", "1s", "--", "sh", "-c", script]);
        let mut child = command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().take(2);
        let lines = lines.map(|line| line.unwrap().split_once("] ").unwrap().1.to_owned()).collect();
        (child, lines)
    }

    /// Waits until each process is in this state of `/proc/PID/stat`, where X also stands for gone.
    fn await_state(pids: &[String], states: &str) {
        let state = |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or(") X".into());
        let deadline = Instant::now() + Duration::from_secs(20);
        for pid in pids.iter().flat_map(|line| line.split(' ')) {
            while !state(pid).rsplit_once(") ").unwrap().1.starts_with(|found| states.contains(found)) {
                assert!(Instant::now() < deadline, "{}", state(pid));
                std::thread::sleep(Duration::from_millis(5));
            }
        }
    }

    #[rstest]
    fn a_c_program_runs_on_either_library_and_over_the_plugin(#[values("-lnccl", "-lrccl")] library: &str) {
        let scratch = tempfile::tempdir().unwrap();
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../bindings/c/examples/collectives.c");
        compile(&example, library, &scratch.path().join("program"));
        let mut command = ringlab(&["run", "-n", "2", "--shared-id", "--", "./program"]);
        let ok = vec!["[rank 0] ok".to_owned(), "[rank 1] ok".to_owned()];
        assert_eq!(outcome(command.current_dir(&scratch)), (Some(0), ok.clone(), String::new()));
        command.envs([("NCCL_NET_PLUGIN", "ringlab"), ("NCCL_SHM_DISABLE", "1"), ("NCCL_DEBUG", "INFO")]);
        let (code, lines, log) = outcome(&mut command);
        assert!((code, lines) == (Some(0), ok) && !log.contains("network Socket"), "{log}");
    }

    #[test]
    fn both_libraries_share_one_state() {
        let scratch = tempfile::tempdir().unwrap();
        let [source, program] = ["both.c", "both"].map(|name| scratch.path().join(name));
        std::fs::write(&source, BOTH_LIBRARIES).unwrap();
        compile(&source, "-lrccl", &program);
        let mut command = Command::new(program);
        let (code, _, log) = outcome(command.env("LD_LIBRARY_PATH", folder(&["libs"])).env("NCCL_SOCKET_IFNAME", "lo"));
        assert_eq!(code, Some(0), "{log}");
    }

    #[rstest]
    #[case("libnccl.so", "[libnccl.so.2]")]
    #[case("librccl.so", "[librccl.so.1]")]
    fn each_library_has_the_vendor_s_soname(#[case] file: &str, #[case] soname: &str) {
        let readelf = require!(need::program("readelf", "apt-get install binutils"));
        let (_, lines, _) = outcome(Command::new(readelf).args(["-d", file]).current_dir(folder(&["libs"])));
        assert!(lines.iter().any(|line| line.contains("(SONAME)") && line.ends_with(soname)), "{lines:?}");
    }

    #[test]
    fn libs_does_without_a_writable_home_and_speaks_json() {
        let scratch = tempfile::tempdir().unwrap();
        let mut command = ringlab(&["libs", "--json"]);
        let (_, lines, _) = outcome(command.env_clear().env("HOME", "/dev/null").env("TMPDIR", scratch.path()));
        let folders: serde_json::Value = serde_json::from_str(&lines.concat()).unwrap();
        let lib = Path::new(folders["lib"].as_str().unwrap());
        assert!(lib.starts_with(&scratch) && lib.join("librccl.so.1").is_file());
    }

    #[test]
    fn f14_ranks_get_their_own_numbers_inside_another_launcher() {
        let script = "echo $RANK $LOCAL_RANK $WORLD_SIZE $NCCL_SOCKET_IFNAME ${NCCL_COMM_ID-none}";
        let outer = [("SLURM_PROCID", "0"), ("RANK", "7"), ("LOCAL_RANK", "7"), ("NCCL_SOCKET_IFNAME", "ib0")];
        let (code, lines, notes) = outcome(ringlab(&["run", "-n", "4", "--", "sh", "-c", script]).envs(outer));
        assert_eq!(lines, [0, 1, 2, 3].map(|rank| format!("[rank {rank}] {rank} {rank} 4 lo none")));
        assert!(code == Some(0) && notes.contains("NCCL_SOCKET_IFNAME=ib0 is replaced"), "{notes}");
    }

    #[rstest]
    #[case::alone(&[], "in")]
    #[case::rank_0_only(&["-n", "2"], "[rank 0] in\n")]
    fn input_output_and_status_pass_through(#[case] options: &[&str], #[case] expected: &str) {
        let mut command = ringlab(&[&["run"], options, &["--", "sh", "-c", "cat; exit 9"]].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(b"in").unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(9), expected.as_bytes()));
    }

    #[rstest]
    #[case::no_program(&["run", "-n", "2"], "PROGRAM")]
    #[case::no_ranks(&["run", "-n", "0", "--", "true"], "1..=1024")]
    #[case::an_absent_program(&["run", "-n", "2", "--", "no-such-program"], "cannot start no-such-program")]
    fn bad_usage_exits_2(#[case] arguments: &[&str], #[case] cause: &str) {
        let (code, _, message) = outcome(&mut ringlab(arguments));
        assert!(code == Some(2) && message.contains(cause), "{message}");
    }

    #[rstest]
    fn signals_reach_every_rank_once(#[values(Signal::INT, Signal::TERM, Signal::USR1)] signal: Signal) {
        let (mut child, _) = start("trap 'echo got; exit 4' INT TERM USR1; echo; while :; do sleep 0.05; done");
        kill_process_group(Pid::from_child(&child), signal).unwrap();
        let mut rest = String::new();
        child.stdout.take().unwrap().read_to_string(&mut rest).unwrap();
        assert_eq!((child.wait().unwrap().code(), rest.matches("got").count()), (Some(4), 2));
    }

    #[test]
    fn ranks_stop_and_go_on_with_the_launcher_and_cannot_ignore_its_end() {
        let (mut child, pids) = start("trap '' TERM; echo $$; exec sleep 100");
        let launcher = Pid::from_child(&child);
        kill_process(launcher, Signal::TSTP).unwrap();
        await_state(&[&pids[..], &[child.id().to_string()]].concat(), "T");
        kill_process(launcher, Signal::CONT).unwrap();
        await_state(&pids, "S");
        kill_process(launcher, Signal::TERM).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(137));
    }

    #[test]
    fn killing_the_launcher_s_group_leaves_neither_ranks_nor_their_daemons() {
        let (mut child, pids) = start("echo $$ $(setsid sleep 100 >/dev/null & echo $!); exec sleep 100");
        await_state(&pids, "RS");
        kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
        child.wait().unwrap();
        await_state(&pids, "X");
    }

    #[rstest]
    fn what_a_successful_program_started_is_named_and_left_to_finish(
        #[values(&[][..], &["-n", "1"])] options: &[&str],
    ) {
        let folder = tempfile::tempdir().unwrap();
        let script = "(until [ -e go ] || [ $((i += 1)) = 2000 ]; do sleep 0.02; done; echo late; echo whole >saved) &";
        let mut command = ringlab(&[&["run"], options, &["--", "sh", "-c", script]].concat());
        let mut child = command.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(child.wait().unwrap().success());
        std::fs::write(folder.path().join("go"), "").unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.stdout, b"late\n");
        assert!(String::from_utf8_lossy(&output.stderr).starts_with("ringlab: left running: process "));
        assert_eq!(std::fs::read_to_string(folder.path().join("saved")).unwrap(), "whole\n");
    }

    #[test]
    fn time_under_ctrl_z_counts_towards_no_time_limit() {
        let script = "echo $$; read line";
        let mut command = ringlab(&["run", "-n", "1", "--timeout", "4s", "--", "sh", "-c", script]);
        let mut child = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        kill_process(Pid::from_child(&child), Signal::TSTP).unwrap();
        std::thread::sleep(Duration::from_secs(5));
        kill_process(Pid::from_child(&child), Signal::CONT).unwrap();
        std::thread::sleep(Duration::from_millis(100));
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }

    /// A program that was linked against a vendor's library with this function, and prints the version that it gets.
    fn program_that_needs(function: &str, folder: &Path) -> String {
        let vendor = format!("int {function}(void) {{ return 0; }} int ncclGetVersion(int* it) {{ return *it; }}");
        let main = format!(
            "int {function}(void), ncclGetVersion(int*), printf(const char*, ...), (*kept)(void) = {function};
             int main(void) {{ int it; ncclGetVersion(&it); printf(\"%d\", it); }}"
        );
        let script = "echo \"$0\" | cc -xc - -shared -fPIC -Wl,-soname,libnccl.so.2 -o libnccl.so.2 &&
                      echo \"$1\" | cc -xc - -xnone ./libnccl.so.2 -o program";
        assert_eq!(outcome(Command::new("sh").args(["-c", script, &vendor, &main]).current_dir(folder)).0, Some(0));
        folder.join("program").to_str().unwrap().to_owned()
    }

    #[rstest]
    #[case("ncclCommRevoke", &[], Ok("23207"))]
    #[case("ncclCommShrink", &["--nccl", "2.28"], Ok("22803"))]
    #[case("ncclCommShrink", &["--nccl", "2.28", "--machine", "radeon"], Ok("22803"))]
    #[case("ncclCommRevoke", &["--nccl", "2.28"], Err("needs ncclCommRevoke, which NCCL 2.28 lacks"))]
    #[case("ncclFromTheFuture", &[], Err("needs ncclFromTheFuture, which is not in NCCL 2.32"))]
    #[case("ncclFromTheFuture", &["-n", "2"], Err("needs ncclFromTheFuture, which is not in NCCL 2.32"))]
    fn a_program_gets_the_chosen_release_or_is_told_what_it_lacks(
        #[case] function: &str,
        #[case] options: &[&str],
        #[case] expected: Result<&str, &str>,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let program = program_that_needs(function, folder.path());
        let (code, lines, errors) = outcome(&mut ringlab(&[&["run"], options, &["--", &program]].concat()));
        match expected {
            Ok(version) => assert_eq!((code, lines.concat().as_str()), (Some(0), version), "{errors}"),
            Err(line) => assert!(code == Some(127) && errors.matches(line).count() == 1, "{errors}"),
        }
    }
}
