//! The machine's files, by either way of presenting them.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use ringlab_fake_machine::Machine;
use ringlab_testkit::{Missing, need, require, skip};
use rstest::rstest;

use crate::{RINGLAB, Ran, on, ringlab};

/// The option for a way, if the host allows it.
fn way(name: &str) -> Result<String, Missing> {
    let ran = Ran::of(&mut on(&format!("cpu-only --files {name}"), "true"));
    let is_refused = ran.err.starts_with("error: cannot make a mount namespace");
    if is_refused { Err(Missing::hardware(ran.err.trim_end())) } else { Ok(format!("--files {name}")) }
}

fn shell(options: &str, script: &str) -> Command {
    let mut command = on(options, "sh");
    command.args(["-c", script]);
    command
}

#[rstest]
fn discovery_under_a_run_is_discovery_on_the_preset(#[values("namespace", "preload")] name: &str) {
    let way = require!(way(name));
    for preset in Machine::preset_names() {
        let expected = Ran::of(ringlab().env("NCCL_SOCKET_IFNAME", "lo").args(["topo", "--json", "--machine", preset]));
        let found = Ran::of(on(&format!("{preset} {way}"), RINGLAB).args(["topo", "--json"]));
        assert_eq!(found.json(), expected.json(), "{preset}");
        assert_eq!((found.code, found.report()), (Some(0), vec![]), "{preset}");
    }
}

#[test]
fn discovery_through_amd_smi_agrees_too() {
    for preset in ["mi210-8", "fabric-4"] {
        let ask = |command: &mut Command| Ran::of(command.env("RCCL_USE_AMD_SMI_LIB", "1")).succeeded();
        assert_eq!(ask(on(preset, RINGLAB).arg("topo")), ask(ringlab().args(["topo", "--machine", preset])));
    }
}

#[rstest]
fn programs_see_the_machines_kernel_and_devices(#[values("namespace", "preload")] name: &str) {
    let way = require!(way(name));
    let script =
        "uname -r; cat /proc/sys/kernel/osrelease; grep -c ^processor /proc/cpuinfo; ls /sys/class/infiniband | wc -l
                  for node in kfd dxg dri/renderD135 null; do [ -e /dev/$node ] && echo $node; done
                  lsmod | grep -c amdgpu; realpath /sys/class/kfd/kfd; cat /boot/config-* | grep P2PDMA; exit 0";
    let seen = |machine| Ran::of(&mut shell(&format!("{machine} {way}"), script)).succeeded().replace('\n', " ");
    assert_eq!(
        seen("mi300x-8"),
        "6.8.0-60-generic 6.8.0-60-generic 192 8 kfd dri/renderD135 null 1 /sys/devices/virtual/kfd/kfd CONFIG_PCI_P2PDMA=y "
    );
    assert!(
        seen("wsl2").starts_with("6.6.87.2-microsoft-standard-WSL2 6.6.87.2-microsoft-standard-WSL2 32 0 dxg null 0 ")
    );
}

#[test]
fn a_numa_node_has_the_free_memory_that_libnuma_looks_for() {
    let script = "cat /sys/devices/system/node/node0/meminfo | tr -s ' '";
    let expected = "Node 0 MemTotal: 67108864 kB\nNode 0 MemFree: 67108864 kB\nNode 0 MemUsed: 0 kB\n";
    assert_eq!(Ran::of(&mut shell("radeon", script)).succeeded(), expected);
}

#[test]
fn a_machine_has_only_the_libraries_that_it_lists() {
    let listing = |machine| Ran::of(&mut shell(machine, r#"ls "$ROCM_PATH/lib"; echo "$LD_PRELOAD""#)).succeeded();
    let (with, without) = (listing("radeon"), listing("cpu-only"));
    for name in ["libamd_smi.so", "libamdhip64.so", "libhsa-runtime64.so", "libroctx64.so"] {
        assert!(with.contains(name) && !without.contains(name), "{name}");
    }
}

#[test]
fn a_namespace_keeps_the_user_and_the_hosts_devices_and_sysfs_is_read_only() {
    let way = require!(way("namespace"));
    let script = "id -u; echo x > /dev/null && head -c 3 /dev/zero | wc -c; ls -d /dev/shm /dev/fd/1; [ -c /dev/kfd ] && echo node
                  (echo 1 > /sys/module/amdgpu/version) 2> /dev/null || echo refused";
    let seen = Ran::of(&mut shell(&format!("radeon {way}"), script)).succeeded();
    assert_eq!(seen, format!("{}\n3\n/dev/fd/1\n/dev/shm\nnode\nrefused\n", rustix::process::geteuid().as_raw()));
}

#[rstest]
fn runs_at_once_see_their_own_machines_and_leave_the_host_as_it_was(#[values("namespace", "preload")] name: &str) {
    let (way, scratch) = (require!(way(name)), tempfile::tempdir().unwrap());
    let host = || (std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap(), Path::new("/dev/kfd").exists());
    let before = host();
    let start = |machine| {
        let script = "echo $(ls /dev/dri | grep -c render) $RINGLAB_MACHINE_FOLDER; read line; exit 0";
        let mut command = shell(&format!("{machine} {way}"), script);
        command.env("TMPDIR", scratch.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut child, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        (child, line)
    };
    let runs = ["mi300x-8", "radeon", "mi300a-4"].map(start);
    assert_eq!(host(), before);
    for ((mut child, line), gpus) in runs.into_iter().zip(["8", "2", "4"]) {
        let (count, folder) = line.trim_end().split_once(' ').unwrap();
        assert!(count == gpus && child.wait().unwrap().success() && !Path::new(folder).exists(), "{line}");
    }
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

/// The inner namespace is one in which no further one may be made.
#[test]
fn where_namespaces_are_forbidden_it_preloads_and_says_so() {
    let unshare = require!(need::program("unshare", "apt-get install util-linux"));
    let confined = |command: &str| {
        let script =
            format!("cd /proc/sys/user && echo 0 | tee max_user_namespaces max_mnt_namespaces >&2 && {command}");
        let mut confined = Command::new(&unshare);
        Ran::of(confined.args(["-Ur", "sh", "-c", &script, RINGLAB]).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")))
    };
    if confined("true").code != Some(0) {
        skip!("this host allows no user namespace in which to forbid others");
    }
    let ran = confined(r#""$0" run --machine radeon -- ls /dev/dri/renderD129"#);
    assert!(ran.code == Some(0) && ran.err.contains("presented by preloading"), "{ran:?}");
    let ran = confined(r#""$0" run --machine radeon --files namespace -- true"#);
    assert!(ran.code == Some(2) && ran.err.contains("cannot make a mount namespace: a limit in"), "{ran:?}");
}

#[test]
fn a_run_inside_a_run_has_its_own_machine() {
    let inner = ["run", "--machine", "radeon", "--", "sh", "-c", "ls /dev/dri | grep -c render; echo x > /dev/null"];
    assert_eq!(Ran::of(on("mi300x-8", RINGLAB).args(inner)).succeeded(), "2\n");
}

#[test]
fn local_rank_wraps_round_the_machines_visible_gpus() {
    let ran = Ran::of(shell("mi300x-8 -n 3", "echo $LOCAL_RANK").env("ROCR_VISIBLE_DEVICES", "4,5"));
    assert_eq!(ran.report(), ["3 ranks share 2 GPU(s), so LOCAL_RANK wraps round at 2"]);
    assert!(["[rank 0] 0", "[rank 1] 1", "[rank 2] 0"].iter().all(|line| ran.out.contains(line)), "{ran:?}");
}
