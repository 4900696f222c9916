//! Tables, pictures, copied trees and capture.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ringlab_base::os::Os;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_topo_command::{Discovery, Report};

const LIBRARY: (&str, &str) = ("RCCL_USE_AMD_SMI_LIB", "1");

fn machine(text: &str) -> Machine {
    Machine::from_yaml(text, "test").unwrap()
}

/// The user's shell: its variables and its standard error.
fn shell(variables: &[(&str, &str)]) -> FakeOs {
    let os = FakeOs::new(&Lab::new(Machine::bare(), 0).spawn(0));
    variables.iter().for_each(|&(name, value)| _ = os.set_variable(name, value));
    os
}

fn report(text: &str, variables: &[(&str, &str)]) -> Report {
    Discovery::of_machine(machine(text), shell(variables).os()).report()
}

fn copy_of(text: &str) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    machine(text).files().write_to(root.path()).unwrap();
    root
}

fn discovery_of(root: &Path, shell: &FakeOs) -> Discovery {
    let mut os = Os::real();
    os.environment = shell.os().environment;
    Discovery::of_sysroot(root, os).unwrap()
}

fn reloaded(discovery: &Discovery) -> Machine {
    machine(&discovery.capture().unwrap().to_yaml())
}

#[test]
fn capturing_a_preset_and_loading_the_capture_gives_the_same_discovery() {
    for name in Machine::preset_names() {
        for variables in [&[][..], &[LIBRARY]] {
            let discovery = Discovery::of_machine(Machine::load(name).unwrap(), shell(variables).os());
            let again = Discovery::of_machine(reloaded(&discovery), shell(variables).os());
            assert_eq!(again.report(), discovery.report(), "{name}");
            assert_eq!(again.capture(), discovery.capture(), "{name}");
        }
    }
}

#[test]
fn a_capture_keeps_hidden_gpus_odd_links_and_the_answer_on_dmabuf() {
    let links = "links: [{}, {among: [0, 3], kind: pcie}, {among: [1, 2], kind: unknown}]";
    for (changes, dmabuf) in
        [(links, true), ("kernel: {config: [CONFIG_X=y]}", false), ("software: {rocr: {dmabuf: false}}", false)]
    {
        let text = format!("extends: mi300a-4\n{changes}");
        let discovery = Discovery::of_machine(machine(&text), shell(&[("HIP_VISIBLE_DEVICES", "1")]).os());
        let again = Discovery::of_machine(reloaded(&discovery), shell(&[]).os()).report();
        assert_eq!((again.dmabuf, again), (dmabuf, report(&text, &[])));
    }
}

#[test]
fn a_capture_has_few_rules_for_many_links_and_little_of_the_command_line() {
    let discovery = Discovery::of_machine(Machine::load("mi300x-8-cpx").unwrap(), shell(&[]).os());
    let captured = discovery.capture().unwrap();
    assert_eq!((captured.links.len(), captured.kernel.command_line.as_str()), (1 + 8, "iommu=pt"));
    assert_eq!(captured.numa_nodes, Machine::load("mi300x-8-cpx").unwrap().numa_nodes);
}

#[test]
fn gpus_are_listed_by_address_or_in_the_order_of_a_mask() {
    let listed = |variables| report("extends: mi210-8\ngpu_count: 3", variables);
    let pairs = |report: &Report| {
        report.gpus.iter().map(|gpu| format!("{} {}", gpu.device, &gpu.bdf[5..7])).collect::<Vec<_>>()
    };
    assert_eq!(pairs(&listed(&[])), ["2 03", "1 43", "0 63"]);
    let masked = listed(&[("ROCR_VISIBLE_DEVICES", "0,2")]);
    assert_eq!((pairs(&masked), masked.hidden_gpus), (vec!["0 63".into(), "1 03".into()], vec!["0000:43:00.0".into()]));
}

#[test]
fn the_table_shows_devices_links_and_nics() {
    insta::assert_snapshot!(report("extends: mi250x-8", &[("HIP_VISIBLE_DEVICES", "0,1,3")]).to_string());
}

#[test]
fn many_gpus_get_lists_in_place_of_a_matrix() {
    let table = |count| report(&format!("extends: mi300x-8-cpx\ngpu_count: {count}"), &[]).to_string();
    assert!(table(17).contains("\n2    xgmi to 8-16; xgmi*1 to 0-1,3-7\n") && table(16).contains("\nLink  0 "));
}

#[test]
fn the_picture_has_a_card_for_each_package_and_a_line_for_each_direct_link() {
    let counts = |name| {
        let svg = report(&format!("extends: {name}"), &[]).svg();
        ["class=\"card gpu", "class=\"card nic", "class=\"pcie", "class=\"xgmi"].map(|class| svg.matches(class).count())
    };
    assert_eq!(
        ["mi300x-8", "mi250x-8", "mi300x-8-cpx", "cpu-only"].map(counts),
        [[8, 8, 8, 28], [8, 4, 0, 12], [8, 0, 0, 0], [0; 4]]
    );
}

#[test]
fn names_stay_text() {
    let root = copy_of("{gpus: [{bdf: 1:0.0}], nics: [{name: '<b>&\"', bdf: 2:0.0}]}");
    fs::write(root.path().join("sys/bus/pci/devices/0000:01:00.0/product_name"), "\x1b[2J</text><script>").unwrap();
    let report = discovery_of(root.path(), &shell(&[])).report();
    let svg = report.svg();
    assert!(svg.contains("&lt;b&gt;&amp;&quot;") && !svg.contains("<script") && !svg.contains('\x1b'));
    assert!(report.to_string().contains("\u{fffd}[2J</text>"));
}

#[test]
fn a_copied_tree_gives_what_its_machine_gives_and_loads_no_library() {
    for text in ["extends: radeon", "extends: fabric-4"] {
        let (root, shell) = (copy_of(text), shell(&[LIBRARY]));
        let discovery = discovery_of(root.path(), &shell);
        let again = Discovery::of_machine(reloaded(&discovery), self::shell(&[]).os()).report();
        for mut expected in [report(text, &[]), again] {
            // Only a runtime knows whether a GPU needs a flush.
            expected.selected.iter_mut().filter(|it| it.gdr_receive).for_each(|it| it.gdr_flush = None);
            assert_eq!(discovery.report(), expected);
        }
        assert!(
            shell
                .diagnostics()
                .contains("WARN reading sysfs, not amd_smi: dlopen: libamd_smi.so: a copied tree has no")
        );
    }
}

#[test]
fn links_in_a_copied_tree_are_followed_inside_it() {
    let (root, shell) = (copy_of("extends: radeon"), shell(&[]));
    let link = root.path().join("sys/class/kfd/kfd");
    let target = "sys/devices/virtual/kfd/kfd";
    let in_copy = root.path().canonicalize().unwrap().join(target);
    for (target, count) in [
        (format!("/{target}").into(), 2),
        (format!("{}{target}", "../".repeat(30)).into(), 2),
        (in_copy, 2),
        ("kfd".into(), 0),
    ] {
        fs::remove_file(&link).unwrap();
        symlink(target, &link).unwrap();
        assert_eq!(discovery_of(root.path(), &shell).report().gpus.len(), count);
    }
    assert!(shell.diagnostics().contains("nodes: cannot be read: too many levels of symbolic links"));
}

#[test]
fn a_sparse_tree_is_shown_and_captured_as_far_as_it_goes() {
    let (root, shell) = (tempfile::tempdir().unwrap(), shell(&[]));
    for (path, text) in [
        ("kfd/kfd/topology/nodes/1/gpu_id", "7"),
        ("kfd/kfd/topology/nodes/1/properties", "vendor_id 4098\nunique_id 0\nlocation_id 769\ndomain 65536"),
        ("infiniband/ib0/ports/1/rate", "100 Gb/sec (4X EDR)"),
    ] {
        let path = root.path().join("sys/class").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let discovery = discovery_of(root.path(), &shell);
    for report in [discovery.report(), Discovery::of_machine(reloaded(&discovery), shell.os()).report()] {
        let json = serde_json::to_value(report).unwrap();
        let found = [
            &json["gpus"][0]["bdf"],
            &json["gpus"][0]["architecture"],
            &json["nics"][0]["speed_mbps"],
            &json["dmabuf"],
        ];
        assert_eq!(found.map(ToString::to_string), ["\"10000:03:00.1\"", "null", "100000", "false"]);
    }
    assert!(shell.diagnostics().contains("ib0 has no PCI address, so it is captured at ffffffff:00:00.0"));
}

#[test]
fn a_root_must_be_a_directory_and_an_empty_one_gets_a_warning() {
    let (root, shell) = (tempfile::tempdir().unwrap(), shell(&[]));
    let error = Discovery::of_sysroot(&root.path().join("none"), shell.os()).err().unwrap();
    assert!(error.to_string().contains("none: cannot be read as a directory"), "{error}");
    assert_eq!(discovery_of(root.path(), &shell).report().gpus, []);
    assert!(shell.diagnostics().contains("holds none of sys, proc, boot, usr, lib, dev"));
}

#[test]
fn a_host_with_no_libraries_is_read_from_its_files() {
    let host = FakeOs::new(&Lab::new(Machine::default(), 0).spawn(0));
    let discovery = Discovery::of_host(host.os());
    assert_eq!(
        (discovery.report().gpus.len(), discovery.report().dmabuf, host.diagnostics()),
        (8, false, String::new())
    );
    assert!(!discovery.capture().unwrap().software.hip.installed);
}

#[test]
fn a_receive_is_flushed_only_under_gdr_and_where_the_gpu_or_a_setting_asks() {
    const COHERENT: &str = "extends: mi300x-8\ngpu_defaults: {needs_flush: false}";
    let (force, flag) = (("NCCL_NET_FORCE_FLUSH", "1"), ("RCCL_IB_GDR_FLUSH_FLAG", "1"));
    for (text, variables, gdr, flush, row) in [
        ("extends: mi300x-8", &[][..], true, true, "yes  yes  "),
        ("extends: mi300x-8", &[flag], true, true, "yes  flag  "),
        ("extends: mi300x-8\ngpu_defaults: {architecture: gfx90a}", &[flag], true, true, "yes  yes  "),
        (COHERENT, &[flag], true, false, "yes  no  "),
        (COHERENT, &[], true, false, "yes  no  "),
        (COHERENT, &[force], true, true, "yes  yes  "),
        ("extends: mi300x-8", &[force, ("NCCL_NET_GDR_LEVEL", "LOC")], false, false, "no   no  "),
    ] {
        let report = report(text, variables);
        let first = &serde_json::to_value(&report).unwrap()["selected"][0];
        assert_eq!((&first["gdr_receive"], &first["gdr_flush"]), (&gdr.into(), &flush.into()), "{text} {variables:?}");
        assert!(report.to_string().contains(&format!("mlx5_0    {row}")), "{report}");
    }
    let one_visible = Discovery::of_machine(machine(COHERENT), shell(&[("HIP_VISIBLE_DEVICES", "1")]).os());
    assert!(reloaded(&one_visible).gpus.iter().all(|gpu| !gpu.needs_flush));
}

#[test]
fn fabric_counters_come_from_the_library() {
    let shell = shell(&[LIBRARY, ("HIP_VISIBLE_DEVICES", "1,2")]);
    let report = Discovery::of_machine(machine("extends: fabric-4"), shell.os()).report();
    let telemetry = &serde_json::to_value(&report).unwrap()["gpus"][1]["fabric_telemetry"];
    let last =
        serde_json::json!({"category": "derivednetport", "instance": "port1", "name": "RX_BYTES", "value": 1212});
    assert_eq!((&telemetry["counters"][27], telemetry["error"].is_null()), (&last, true));
    let row = "  ualoe port0 TX_BYTES=1101, ualoe port0 RX_BYTES=1102, and 26 more in --json\n";
    assert!(report.to_string().contains(row), "{report}");
    assert!(report.gpus[0].firmware.is_some(), "the library still answers after the sample");
    assert_eq!(shell.diagnostics(), "");
}

#[test]
fn fabric_telemetry_names_what_it_needs_and_is_silent_without_a_fabric() {
    let text = report("extends: fabric-4", &[]).to_string();
    assert!(text.contains("\n0-3  needs the amd_smi library (RCCL_USE_AMD_SMI_LIB=1)\n"), "{text}");
    for variables in [&[][..], &[LIBRARY]] {
        let report = report("extends: mi300x-8", variables);
        assert!(report.gpus.iter().all(|gpu| gpu.fabric_telemetry.is_none()));
        assert!(!report.to_string().contains("telemetry"));
    }
}

#[test]
fn nvml_is_shown_only_where_the_runtime_lists_the_gpus() {
    for (name, nvml) in [("wsl2", Some(false)), ("mi300x-8", None), ("cpu-only", None)] {
        let report = report(&format!("extends: {name}"), &[]);
        assert_eq!(serde_json::to_value(&report).unwrap()["nvml"], serde_json::json!(nvml), "{name}");
        assert_eq!(report.to_string().contains("\nNVML: no "), nvml.is_some(), "{name}");
    }
}
