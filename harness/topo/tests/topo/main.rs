//! Tables, pictures, copied trees and capture.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ringlab_base::os::Os;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_topo_command::{Report, Survey};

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
    Survey::of_machine(machine(text), shell(variables).os()).report()
}

fn copy_of(text: &str) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    machine(text).files().write_to(root.path()).unwrap();
    root
}

fn survey_of(root: &Path, shell: &FakeOs) -> Survey {
    let mut os = Os::real();
    os.environment = shell.os().environment;
    Survey::of_sysroot(root, os).unwrap()
}

fn reloaded(survey: &Survey) -> Machine {
    machine(&survey.capture().unwrap().to_yaml())
}

#[test]
fn capturing_a_preset_and_loading_the_capture_gives_the_same_discovery() {
    for name in Machine::preset_names() {
        for variables in [&[][..], &[LIBRARY]] {
            let survey = Survey::of_machine(Machine::load(name).unwrap(), shell(variables).os());
            let again = Survey::of_machine(reloaded(&survey), shell(variables).os());
            assert_eq!(again.report(), survey.report(), "{name}");
            assert_eq!(again.capture(), survey.capture(), "{name}");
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
        let survey = Survey::of_machine(machine(&text), shell(&[("HIP_VISIBLE_DEVICES", "1")]).os());
        let again = Survey::of_machine(reloaded(&survey), shell(&[]).os()).report();
        assert_eq!((again.dmabuf, again), (dmabuf, report(&text, &[])));
    }
}

#[test]
fn a_capture_has_few_rules_for_many_links_and_little_of_the_command_line() {
    let survey = Survey::of_machine(Machine::load("mi300x-8-cpx").unwrap(), shell(&[]).os());
    let captured = survey.capture().unwrap();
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
    let report = survey_of(root.path(), &shell(&[])).report();
    let svg = report.svg();
    assert!(svg.contains("&lt;b&gt;&amp;&quot;") && !svg.contains("<script") && !svg.contains('\x1b'));
    assert!(report.to_string().contains("\u{fffd}[2J</text>"));
}

#[test]
fn a_copied_tree_gives_what_its_machine_gives_and_loads_no_library() {
    for text in ["extends: radeon", "extends: fabric-4"] {
        let (root, shell) = (copy_of(text), shell(&[LIBRARY]));
        let survey = survey_of(root.path(), &shell);
        assert_eq!(survey.report(), report(text, &[]));
        assert_eq!(Survey::of_machine(reloaded(&survey), self::shell(&[]).os()).report(), survey.report());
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
        assert_eq!(survey_of(root.path(), &shell).report().gpus.len(), count);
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
    let survey = survey_of(root.path(), &shell);
    for report in [survey.report(), Survey::of_machine(reloaded(&survey), shell.os()).report()] {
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
    let error = Survey::of_sysroot(&root.path().join("none"), shell.os()).err().unwrap();
    assert!(error.to_string().contains("none: cannot be read as a directory"), "{error}");
    assert_eq!(survey_of(root.path(), &shell).report().gpus, []);
    assert!(shell.diagnostics().contains("holds none of sys, proc, boot, usr, lib, dev"));
}

#[test]
fn a_host_with_no_libraries_is_read_from_its_files() {
    let host = FakeOs::new(&Lab::new(Machine::default(), 0).spawn(0));
    let survey = Survey::of_host(host.os());
    assert_eq!((survey.report().gpus.len(), survey.report().dmabuf, host.diagnostics()), (8, false, String::new()));
    assert!(!survey.capture().unwrap().software.hip.installed);
}
