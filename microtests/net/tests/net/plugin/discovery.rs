//! Which library is loaded, for how long, and what is said about the others.

use std::ffi::CStr;

use ringlab_fake_base::FakeOs;
use ringlab_net::plugin::{Plugin, Plugins};
use ringlab_net::seam::Provider;
use ringlab_net::{Config, Transport};

use super::stub::{cause, count, gives, install, log, on, process, table};

/// A process with these working v8 plugins, by file and name.
fn with(libraries: &[(&str, &'static CStr)], list: Option<&str>) -> FakeOs {
    let os = process();
    gives("devices", 0, 1);
    libraries.iter().for_each(|&(file, name)| install(&os, file, 8, table(Some(name), &[])));
    list.map(|list| os.set_variable("NCCL_NET_PLUGIN", list));
    os
}

/// Opens a transport as a communicator does.
fn open(os: &FakeOs, plugins: &Plugins) -> Transport {
    let context = os.context();
    let candidates = plugins.candidates(&context);
    let transport = Transport::open(&context, &candidates.providers(), Config::default()).unwrap();
    let winner = candidates.settle(transport.name());
    assert_eq!(winner.as_ref().map_or("Socket", |plugin| plugin.name()), transport.name());
    transport
}

fn chosen(os: &FakeOs) -> String {
    open(os, &Plugins::default()).name().to_owned()
}

/// How many times a library was tried, and how many were closed.
fn loads(os: &FakeOs) -> [u64; 2] {
    ["dlopen", "dlclose"].map(|call| os.process().lab().calls(0).get(call).copied().unwrap_or(0))
}

#[test]
fn rccls_default_comes_before_nccls_and_to_have_neither_is_no_warning() {
    let both = [("librccl-net.so", c"rccl"), ("libnccl-net.so", c"nccl")];
    for (libraries, expected) in [(&both[..], "rccl"), (&both[1..], "nccl"), (&[], "Socket")] {
        let os = with(libraries, None);
        assert_eq!((chosen(&os).as_str(), log(&os)), (expected, vec![]));
    }
}

#[test]
fn none_or_an_empty_list_turns_off_the_default() {
    for list in ["none", "NONE", "", " , "] {
        let os = with(&[("libnccl-net.so", c"nccl")], Some(list));
        assert_eq!((chosen(&os).as_str(), loads(&os), log(&os)), ("Socket", [0, 0], vec![]));
    }
    for (line, expected) in [("NCCL_NET_PLUGIN=\n", "Socket"), ("NCCL_OTHER=\n", "nccl")] {
        assert_eq!(chosen(with(&[("libnccl-net.so", c"nccl")], None).set_file("/etc/rccl.conf", line)), expected);
    }
}

#[test]
fn only_a_short_name_is_expanded() {
    let cases = [("x", 3), ("libx", 3), ("x.so", 3), ("libx.so", 1), ("./x", 1)];
    for (entry, attempts) in cases {
        let os = process();
        let refusals = cause(Plugin::load(&os.os(), entry));
        let tried: Vec<_> = refusals.split("; ").map(|refusal| refusal.split_once(':').unwrap().0).collect();
        assert_eq!(tried, [entry, &format!("librccl-net-{entry}.so"), &format!("libnccl-net-{entry}.so")][..attempts]);
    }
    assert_eq!(chosen(&with(&[("libnccl-net-x.so", c"short")], Some(" x "))), "short");
}

#[test]
fn a_static_plugin_is_found_in_the_program_and_a_nameless_one_takes_its_entry() {
    let os = with(&[], Some("static_plugin"));
    os.set_program([("ncclNetPlugin_v6", table(None, &[]))]);
    assert_eq!(chosen(&os), "static_plugin");
}

#[test]
fn the_newest_table_counts_and_a_library_with_none_is_closed() {
    let (os, table) = (process(), table(Some(c"stub"), &[]));
    os.add_library("liba.so", ["ncclNetPlugin_v13", "ncclNetPlugin_v9", "ncclNetPlugin_v7"].map(|name| (name, table)));
    os.add_library("libb.so", ["ncclNetPlugin_v5", "ncclCollNetPlugin_v8"].map(|name| (name, table)));
    let plugin = Plugin::load(&os.os(), "liba.so").unwrap();
    assert_eq!((plugin.version(), plugin.library().symbol("ncclNetPlugin_v7").is_some()), (9, true));
    assert_eq!(
        cause(Plugin::load(&os.os(), "libb.so")),
        "libb.so exports none of ncclNetPlugin_v6 to ncclNetPlugin_v12"
    );
    assert_eq!(loads(&os), [2, 1]);
}

#[test]
fn entries_after_the_winner_are_never_opened() {
    let os = with(&[("liba.so", c"a"), ("libb.so", c"b")], Some("liba.so,libb.so"));
    assert_eq!((chosen(&os).as_str(), loads(&os), log(&os)), ("a", [1, 1], vec![]));
}

#[test]
fn each_fall_back_from_a_named_plugin_is_a_warning() {
    let os = with(&[("liba.so", c"same"), ("libb.so", c"same")], Some("libgone.so,liba.so,libb.so"));
    on("init", |_| if count("init") == 1 { 2 } else { 0 });
    assert_eq!(chosen(&os), "same");
    let expected = [
        "WARN NET/Plugin: libgone.so: cannot open shared object file: No such file or directory",
        "WARN NET/libgone.so cannot be used: it could not be loaded",
        "WARN NET/same cannot be used: the plugin's init returned ncclSystemError",
        "WARN NET/Plugin: fell back from libgone.so to same",
        "WARN NET/Plugin: fell back from liba.so to same",
    ];
    assert_eq!(log(&os), expected);
}

#[test]
fn a_plugin_that_starts_but_has_no_device_does_not_win() {
    let os = with(&[("liba.so", c"a")], Some("liba.so"));
    gives("devices", 0, 0);
    assert_eq!(chosen(&os), "Socket");
    assert_eq!(log(&os).last().unwrap(), "WARN NET/Plugin: fell back from liba.so to Socket");
}

#[test]
fn a_list_has_14_entries_of_254_bytes() {
    let long = |bytes: usize| format!("/{}", "x".repeat(bytes - 1));
    let fillers = |entries: usize| format!("{}/good", "/gone,".repeat(entries));
    let libraries = [("/good", c"good"), (&*long(254), c"good"), (&*long(255), c"good")];
    for (list, expected) in [(fillers(13), "good"), (fillers(14), "Socket"), (long(254), "good"), (long(255), "Socket")]
    {
        let os = with(&libraries, Some(&list));
        assert_eq!(chosen(&os), expected);
        assert_eq!(os.diagnostics().contains("WARN NCCL_NET_PLUGIN: "), expected == "Socket");
    }
}

/// NVIDIA/nccl issue 1978: unloading also wiped the name, so the second communicator ran without the plugin.
#[test]
fn f13_a_communicator_after_the_last_was_destroyed_uses_the_named_plugin_again() {
    let (os, plugins) =
        (with(&[("libnccl-net-x.so", c"x"), ("libnccl-net.so", c"default")], Some("x")), Plugins::default());
    for nth in 1..=2 {
        let transport = open(&os, &plugins);
        assert_eq!((transport.name(), count("init")), ("x", nth));
        transport.close().unwrap();
        assert_eq!(loads(&os)[1], nth as u64);
    }
    assert_eq!(log(&os), [""; 0]);
}

#[test]
fn a_winner_disables_the_other_plugins_for_the_process() {
    let (os, plugins) = (with(&[("libb.so", c"b")], Some("liba.so,libb.so")), Plugins::default());
    assert_eq!(open(&os, &plugins).name(), "b");
    install(&os, "liba.so", 8, table(Some(c"a"), &[]));
    assert_eq!((open(&os, &plugins).name(), chosen(&os).as_str()), ("b", "a"));
}

#[test]
fn open_communicators_share_one_library_and_an_old_plugins_init() {
    let (os, plugins) = (with(&[("liba.so", c"a")], Some("liba.so")), Plugins::default());
    let [first, second] = [(); 2].map(|()| open(&os, &plugins));
    drop(first);
    let third = open(&os, &plugins);
    assert_eq!((count("init"), loads(&os)), (1, [1, 0]));
    drop((second, third));
    assert_eq!((count("finalize"), loads(&os)), (0, [1, 1]));
}

#[test]
fn a_starting_count_keeps_the_library_loaded() {
    let (os, plugins) = (with(&[("liba.so", c"a")], Some("liba.so")), Plugins::default());
    os.set_variable("NCCL_NET_PLUGIN_REF_COUNT", "1");
    (0..2).for_each(|_| drop(open(&os, &plugins)));
    assert_eq!((count("init"), loads(&os)), (2, [1, 0]));
}

#[test]
fn entries_past_the_limit_are_one_warning() {
    let os = with(&[("/good", c"good")], Some(&format!("/good,{}/x,/y", "/gone,".repeat(13))));
    assert_eq!(chosen(&os), "good");
    assert_eq!(log(&os), ["WARN NCCL_NET_PLUGIN: only 14 entries count, so none from /x on"]);
}

#[test]
fn a_plugin_finds_what_the_configuration_file_sets_in_the_environment() {
    let os = with(&[("libnccl-net.so", c"nccl")], None);
    assert_eq!(chosen(os.set_file("/etc/rccl.conf", "NCCL_IB_TC=106\n")), "nccl");
    assert_eq!(os.os().environment.variable("NCCL_IB_TC").as_deref(), Some("106"));
}
