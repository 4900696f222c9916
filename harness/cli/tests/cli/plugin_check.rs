//! `ringlab plugin-check`, and collectives through a loaded plugin. The plugin is the C one in `harness/plugin_check`.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

use serde_json::Value;

/// The test plugin of one ABI version, compiled on first use.
fn specimen(abi: usize) -> &'static Path {
    static BUILT: [OnceLock<PathBuf>; 13] = [const { OnceLock::new() }; _];
    BUILT[abi].get_or_init(|| compile(&format!("libnccl-net-specimen{abi}.so"), &[format!("-DABI={abi}")]))
}

fn compile(name: &str, flags: &[String]) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (draft, source) = (tempfile::tempdir_in(folder).unwrap(), "../plugin_check/specimen/net.c");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-pthread", "-o"]).arg(draft.path().join(name)).args(flags);
    assert!(cc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(source)).status().unwrap().success());
    // Another run of the tests may be using the old file.
    std::fs::rename(draft.path().join(name), folder.join(name)).unwrap();
    folder.join(name)
}

fn ringlab(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlab"));
    command.env("SPECIMEN", words).env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_DEBUG", "WARN");
    command.env_remove("NCCL_NET").env_remove("NCCL_DEBUG_FILE");
    command
}

fn check(abi: usize, words: &str, arguments: &[&str]) -> Value {
    let output = ringlab(words).args(["plugin-check", "--json"]).arg(specimen(abi)).args(arguments).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(output.status.code(), Some(if report["ok"] == true { 0 } else { 1 }));
    report
}

fn with_status<'a>(report: &'a Value, status: &str) -> Vec<&'a str> {
    let checks = report["checks"].as_array().unwrap().iter();
    checks.filter(|check| check["status"] == status).map(|check| check["rule"].as_str().unwrap()).collect()
}

fn seen<'a>(report: &'a Value, rule: &str) -> &'a str {
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["rule"] == rule);
    check.and_then(|check| check["seen"].as_str()).unwrap_or_default()
}

fn errors(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A rule, a defect that breaks it, and part of what must be reported. Defects that never end have their own list.
const DEFECTS: &[(&str, &str, &str)] = &[
    ("loads", "crash-on-load", "crashed outside any call (signal: 6"),
    ("init", "zero-devices", "devices gave 0"),
    ("init", "no-device", "init returned ncclSystemError (found 0 of them)"),
    ("required-slots", "no-flush", "null: iflush"),
    ("properties", "no-recvs", "maxRecvs is 0"),
    ("properties", "unset-path", "pciPath was not set"),
    ("properties", "long-properties", "past the 128 bytes"),
    ("known-offload", "odd-offload", "netDeviceType is 9"),
    ("max-p2p-bytes", "no-limit", "maxP2pBytes is 0"),
    ("dma-buf-slot", "offers-dma-buf", "regMrDmaBuf is null"),
    ("listen", "null-listener", "listen gave a null comm"),
    ("connect-does-not-block", "accept-waits", "accept waited"),
    ("handle-fits", "long-handle", "listen wrote 160 bytes"),
    ("registration", "pages-only", "regMr returned ncclInternalError"),
    ("delivery", "corrupts", "wrong from byte 2048"),
    ("irecv-consumed", "consumes,consumed-fails", "irecvConsumed returned"),
    ("order", "reorders", "message 3, of 4096 bytes, is wrong"),
    ("short-send", "exact-sizes", "test returned ncclInvalidUsage"),
    ("true-sizes", "reports-capacity", "size 4096 for an irecv of 1 bytes"),
    ("handle-travels", "pointer-in-handle", "other process"),
    ("every-device", "one-device-works", "listen returned ncclSystemError"),
    ("device-handle", "writes-offload", "wrote to the record"),
    ("request-is-written", "keeps-request", "call 33 of irecv"),
    ("requests-in-flight", "shallow", "irecv returned ncclInternalError"),
    ("overrun-is-refused", "overrun-crashes", "crashed in irecv"),
    ("grouped-receive", "groups,ignores-tags", "is wrong"),
    ("either-end-first", "needs-receive", "isend returned ncclInternalError"),
    ("oversized-send", "overflows", "past the end"),
    ("empty-message", "drops-empty", "message 2, of 64 bytes, is wrong"),
    ("message-sizes", "corrupts-large", "of 1048577 bytes"),
    ("null-sizes", "needs-sizes", "crashed in test (signal: 11"),
    ("requests-are-reused", "wears-out", "irecv returned ncclInternalError"),
    ("done-frees-the-buffer", "done-early", "is wrong from byte 0"),
    ("optional-completion", "keeps-marker", "left the marker"),
    ("listener-closes", "listener-owns-comm", "test returned ncclSystemError"),
    ("teardown", "close-fails", "closeSend returned ncclSystemError"),
    ("teardown-releases", "leaks", "file descriptors open"),
    ("contexts", "one-context", "listen returned ncclSystemError"),
    ("global-registration", "global,uncounted-mr", "isend returned ncclInternalError"),
    ("failed-connect", "dangling-comm", "crashed in closeSend"),
    ("registration-overlaps", "one-thread", "crashed in regMr"),
    ("lost-peer", "blames-the-core", "test returned ncclInternalError"),
    ("coll-required-slots", "coll-no-flush", "null: iflush"),
    ("coll-properties", "coll-no-limit", "maxCollBytes is 0"),
    ("coll-listen", "coll-long-handle", "listen wrote 129 bytes"),
    ("coll-reduce-support", "coll-old-types", "reduceSupport returned"),
    ("coll-connect", "coll-connect-polls", "connect gave a null comm"),
    ("coll-all-reduce", "coll-always-sums", "int32 max"),
    ("coll-all-gather", "coll-skips-last", "member 2: "),
    ("coll-reduce-scatter", "coll-scatters-first", "int32 sum"),
    ("coll-outside-window", "coll-reads-outside", "iallgather"),
    ("coll-in-flight", "coll-shallow", "iallreduce returned ncclInternalError"),
    ("coll-null-size", "coll-needs-size", "crashed in "),
    ("coll-listener-closes", "coll-listener-owns-comm", "iallreduce returned ncclInternalError"),
    ("coll-teardown", "coll-close-fails", "closeColl returned ncclSystemError"),
];

const ENDLESS_DEFECTS: &[(&str, &str, &str)] = &[
    ("init", "hang-in-init", "hung in init, and was stopped after 3s"),
    ("connects", "connect-blocks", "hung in connect"),
    ("connect-does-not-block", "accept-blocks", "hung in accept"),
    ("post-does-not-block", "send-blocks", "hung in isend"),
    ("test-does-not-block", "test-blocks", "hung in test"),
    ("teardown-while-pending", "close-drains", "hung in closeRecv"),
    // On a busy machine the supervisor may stop these before they can say what they were waiting for.
    ("oldest-request-suffices", "newest-moves", ""),
    ("interleaved-connects", "one-address", ""),
];

fn assert_caught(&(rule, words, expected): &(&str, &str, &str), timeout: &str) {
    let report = check(12, words, &["--rule", rule, "--timeout", timeout]);
    assert_eq!(with_status(&report, "fail"), [rule], "{words}: {report:#}");
    assert!(seen(&report, rule).contains(expected), "{words}: {report:#}");
}

mod loopback {
    use super::*;

    /// A busy machine must not fail a correct plugin.
    const PATIENT: [&str; 2] = ["--timeout", "60s"];

    #[test]
    fn a_correct_plugin_passes_under_every_abi_whichever_legal_choices_it_makes() {
        let choices = [
            (6, "strict"),
            (7, "consumes,refuses"),
            (8, "waits-for-receive,groups,truncates,global"),
            (9, "eager,null-mr,small-limit"),
            (10, "slow-connect,groups,refuses"),
            (11, "waits-for-receive,strict,consumes"),
        ];
        for (abi, words) in choices {
            let report = check(abi, words, &PATIENT);
            assert_eq!(with_status(&report, "fail"), [""; 0], "{words}: {report:#}");
            assert_eq!((&report["abi"], &report["coll_net_abi"]), (&abi.into(), &abi.into()));
            assert_eq!(seen(&report, "oversized-send").contains("cut short"), words.contains("truncates"));
        }
    }

    #[test]
    fn a_plugin_with_every_feature_skips_only_what_needs_a_gpu() {
        let report = check(12, "groups,consumes,global", &PATIENT);
        assert_eq!((with_status(&report, "fail"), with_status(&report, "skip")), (vec![], vec!["dma-buf-slot"]));
    }

    #[test]
    fn each_defect_is_caught_by_its_rule() {
        DEFECTS.iter().for_each(|defect| assert_caught(defect, "60s"));
    }

    #[test]
    fn a_call_or_a_transfer_that_never_ends_is_a_finding() {
        specimen(12);
        std::thread::scope(|scope| {
            ENDLESS_DEFECTS.iter().for_each(|defect| _ = scope.spawn(|| assert_caught(defect, "3s")))
        });
    }

    #[test]
    fn every_rule_has_a_planted_defect_and_a_row_in_the_docs() {
        let listing = ringlab("").args(["plugin-check", "--list", "--json"]).output().unwrap();
        let listing: Value = serde_json::from_slice(&listing.stdout).unwrap();
        let rules = listing["rules"].as_array().unwrap();
        assert_eq!(rules.len(), 58);
        for name in rules.iter().map(|rule| rule["rule"].as_str().unwrap()) {
            assert!(DEFECTS.iter().chain(ENDLESS_DEFECTS).any(|(rule, ..)| *rule == name), "{name}");
            assert!(include_str!("../../../../docs/reference/plugins.md").contains(&format!("`{name}`")), "{name}");
        }
    }

    #[test]
    fn a_defect_is_blamed_on_its_own_rule_and_those_that_lean_on_it_are_skipped() {
        let report = check(12, "corrupts,long-handle,coll-always-sums", &PATIENT);
        assert_eq!(with_status(&report, "fail"), ["handle-fits", "delivery", "coll-all-reduce"]);
        assert_eq!(seen(&report, "teardown"), "it needs delivery, which failed");
    }

    #[test]
    fn a_breach_that_nccl_survives_leaves_every_other_rule_checked() {
        let report = check(12, "accept-waits,no-speed,groups,consumes,global", &PATIENT);
        assert_eq!(with_status(&report, "fail"), ["connect-does-not-block"]);
        assert_eq!(with_status(&report, "skip"), ["dma-buf-slot"]);
        assert!(seen(&report, "properties").contains("speed is 0"));
    }

    #[test]
    fn a_plugin_may_turn_coll_net_off() {
        for (words, reason) in
            [("coll-off", "CollNet is off"), ("coll-no-device", "no device"), ("coll-no-switch", "fall back")]
        {
            let report = check(12, words, &["--rule", "coll-all-reduce"]);
            assert_eq!(with_status(&report, "skip"), ["coll-all-reduce"]);
            assert!(seen(&report, "coll-all-reduce").contains(reason), "{report:#}");
        }
    }

    #[test]
    fn a_failure_quotes_the_rule_and_what_was_seen() {
        let mut command = ringlab("long-handle");
        command.current_dir(specimen(8).parent().unwrap()).arg("plugin-check").arg(specimen(8).file_name().unwrap());
        let output = command.args(["--rule", "Handle_Fits", "--rule", "contexts"]).output().unwrap();
        insta::assert_snapshot!(String::from_utf8_lossy(&output.stdout), @r"
        specimen: ncclNet v8, ncclCollNet v8

        pass  N0   loads
        FAIL  N7   handle-fits
        skip  N2   contexts                 it applies from v11

        handle-fits failed
          rule N7: The handle fits in 128 bytes.
          seen: listen wrote 160 bytes of the handle

        1 passed, 1 failed, 1 skipped
        ");
    }

    #[test]
    fn a_file_that_is_no_plugin_exits_2_and_names_the_symbols() {
        let too_old = compile("libnccl-net-specimen5.so", &["-DABI=5".into()]);
        let text = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
        for (library, cause) in
            [(&*too_old, "exports none"), (&text, "ELF"), (&too_old.with_extension("gone"), "No such file")]
        {
            let output = ringlab("").arg("plugin-check").arg(library).output().unwrap();
            assert_eq!(output.status.code(), Some(2));
            for expected in [cause, "ncclNetPlugin_v12, ncclNetPlugin_v11", "ncclNetPlugin_v6"] {
                assert!(errors(&output).contains(expected), "{output:?}");
            }
        }
        let output = ringlab("").args(["plugin-check", "--abi", "9"]).arg(specimen(8)).output().unwrap();
        assert!(errors(&output).ends_with("it exports none of ncclNetPlugin_v9\n"), "{output:?}");
    }

    #[test]
    fn our_own_plugin_passes_under_every_abi() {
        let folder = String::from_utf8(ringlab("").arg("libs").output().unwrap().stdout).unwrap();
        let plugin = Path::new(folder.trim()).join("libnccl-net-ringlab.so");
        for abi in 6..=12 {
            let mut command = ringlab("");
            command.args(["plugin-check", "--json", "--abi", &abi.to_string()]).args(PATIENT).arg(&plugin);
            let report: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
            assert_eq!((&report["ok"], &report["abi"]), (&true.into(), &abi.into()), "{report:#}");
        }
    }

    /// Three processes, which find the plugin by its short name.
    fn all_reduce(abi: usize, words: &str) -> (Value, Output) {
        let mut command = ringlab(words);
        command
            .env("NCCL_NET_PLUGIN", format!("specimen{abi}"))
            .env("LD_LIBRARY_PATH", specimen(abi).parent().unwrap());
        let arguments = "bench all-reduce -n 3 -b 64K -e 64K --transport socket --time 1ms --json";
        let output = command.args(arguments.split(' ')).output().unwrap();
        (serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")), output)
    }

    #[test]
    fn real_processes_all_reduce_through_a_loaded_plugin() {
        for (abi, words) in
            [(6, ""), (8, "waits-for-receive,refuses"), (12, "consumes,groups"), (12, "accept-blocks,no-speed")]
        {
            let (report, output) = all_reduce(abi, words);
            assert_eq!((&report["net"], &report["results"][0]["wrong"]), (&"specimen".into(), &0.into()), "{output:?}");
        }
    }

    #[test]
    fn a_call_that_holds_a_rank_past_the_time_out_is_named() {
        use std::io::{BufRead, BufReader};
        let mut command = ringlab("hang-in-init");
        command.env("NCCL_NET_PLUGIN", specimen(12)).env("RINGLAB_TIMEOUT", "0.5").stderr(std::process::Stdio::piped());
        command.args(["run", "--timeout", "60s", "--", env!("CARGO_BIN_EXE_ringlab")]);
        let mut child = command.args("bench all-reduce -n 2 --transport socket".split(' ')).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let is_named = lines.any(|line| line.contains("the net plugin's init has not returned"));
        child.kill().and(child.wait()).unwrap();
        assert!(is_named);
    }

    #[test]
    fn a_fall_back_from_a_named_plugin_is_a_warning() {
        let (report, output) = all_reduce(12, "no-device");
        assert_eq!(report["net"], "Socket");
        assert!(errors(&output).contains("WARN NET/Plugin: fell back from specimen12 to Socket"), "{output:?}");
    }
}
