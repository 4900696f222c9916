//! Mutation testing.

use std::collections::BTreeMap;

use ringlab_testkit::require;
use rstest::rstest;

use crate::sandbox::{CORE, MICROTESTS, Ran, Sandbox, cargo_plugin, each, git};

const LIST: &str = "microtests/ring/equivalent_mutants.yaml";
const OWN_KINDS: &str = "statement,error,return,order,arguments,bound";
const PATCH: &str = "microtests/ring/bugs/one-is-first.patch";

fn counts(ran: Ran) -> [u64; 5] {
    ran.counts(["caught", "missed", "equivalent", "left", "resumed"])
}

#[test]
fn a_survivor_is_refused_until_it_is_listed_and_the_entry_must_stay_true() {
    require!(cargo_plugin("mutants"));
    let sandbox = Sandbox::workspace();
    sandbox.replace(MICROTESTS, " && !toy_ring::is_first(1)", "");
    let source = sandbox.read(CORE);
    assert_eq!(counts(sandbox.ringlab("mutants ring --json -j1 --shard 1/2").exits(0)), [2, 0, 0, 0, 0]);
    assert_eq!(
        counts(sandbox.ringlab("mutants --json -j1").exits(1).says("1 mutant of ring survived")),
        [4, 1, 0, 0, 2]
    );
    assert_eq!(sandbox.read(CORE), source);
    assert!(sandbox.read("target/ringlab/report.html").contains(r#"<span class="removed">-    rank == 0"#));

    // The entry is pasted from the output, as its reader would.
    let ran = sandbox
        .ringlab("mutants --survivors")
        .exits(1)
        .says("MISSED core/ring/src/lib.rs:2:5: replace is_first -> bool with true");
    let entry: Vec<_> = ran.stdout.lines().skip_while(|line| !line.contains("- file:")).take(4).collect();
    sandbox.write(LIST, &format!("version: 1\nequivalent:\n{}", entry.join("\n")));
    sandbox.ringlab("mutants").exits(2).says("equivalent_mutants.yaml: line 4, column 15: this entry needs a `reason`");
    sandbox.append(LIST, " Nobody asks about other ranks.\n");
    sandbox.ringlab("mutants").exits(1).says("catch 80.00% of mutants, below the floor of 95%");
    sandbox.write("ci/floors.yaml", "version: 1\nunits: {ring: {mutants: 80}}");
    assert_eq!(counts(sandbox.ringlab("mutants --json").exits(0)), [4, 0, 1, 0, 5]);

    sandbox.append(LIST, "      only_on: s390x\n").ringlab("mutants").exits(1).says("1 mutant of ring survived");
    sandbox.replace(LIST, "s390x", std::env::consts::ARCH).ringlab("mutants").exits(0);

    sandbox.replace(MICROTESTS, "is_first(0)", "is_first(0) && !toy_ring::is_first(1)");
    sandbox
        .ringlab("mutants --survivors")
        .exits(1)
        .says("line 4: this mutant is not equivalent, as order.rank_0_is_first catches it");
    sandbox.replace(CORE, "rank == 0", "0 == rank");
    sandbox.ringlab("mutants --shard 4/5").exits(1).says("line 4: this entry matches no mutant any more");
}

#[test]
fn a_change_is_sampled_within_its_budget_with_hangs_counted_apart() {
    require!(cargo_plugin("mutants"));
    require!(git());
    let sandbox = Sandbox::workspace();
    sandbox.commit().write("README.md", "");
    assert_eq!(counts(sandbox.ringlab("mutants --json --base HEAD").exits(0)), [0; 5]);

    sandbox.append(
        CORE,
        "pub struct Token;\npub fn token() -> Token {\n    Token\n}\npub fn ready() -> bool {\n    true\n}\n",
    );
    sandbox.append(MICROTESTS, "#[test] fn waits() { while !toy_ring::ready() { std::thread::park() } }");
    assert_eq!(sandbox.ringlab("mutants --list --base HEAD").exits(0).lines().len(), 2);
    let first = sandbox.ringlab("mutants --base HEAD --budget 0s --timeout 2s").exits(0);
    first.says("; 1 left untested");
    let rest = sandbox.ringlab("mutants --json --base HEAD --timeout 2s").exits(0);
    assert_eq!(rest.counts(["caught", "timeouts", "unviable", "left", "resumed"]), [0, 1, 1, 0, 1]);
}

#[test]
fn a_kept_bug_must_apply_and_be_caught_after_a_sound_baseline() {
    require!(cargo_plugin("mutants"));
    require!(git());
    let sandbox = Sandbox::workspace();
    sandbox.commit().ringlab("mutants --bugs").exits(1).says("no mutant was selected");
    let hunk = "@@ -1,3 +1,3 @@\n pub fn is_first(rank: u32) -> bool {\n-    rank == 0\n+    rank <= 1\n }\n";
    sandbox.write(PATCH, &format!("Rank 1 takes itself for the first.\n\n--- a/{CORE}\n+++ b/{CORE}\n{hunk}"));
    let found = sandbox.ringlab("mutants --bugs --json").exits(0).json();
    assert_eq!(each(&found["units"][0]["bugs"], "caught_by"), ["order.rank_0_is_first"]);

    sandbox
        .replace(PATCH, "rank <= 1", "rank % 2 == 0")
        .ringlab("mutants --bugs")
        .exits(1)
        .says("no test catches this bug");
    sandbox
        .replace(PATCH, "-    rank == 0", "-    gone")
        .ringlab("mutants --bugs")
        .exits(1)
        .says("the patch no longer applies");

    sandbox.append(MICROTESTS, "#[test] fn fails() { panic!() }");
    assert_eq!(
        counts(sandbox.ringlab("mutants --json -j1").exits(1).says("the microtests of ring fail")),
        [0, 0, 0, 6, 0]
    );
    sandbox.write(MICROTESTS, r#"#[test] fn skips() { ringlab_testkit::skip!("no GPU") }"#);
    sandbox.ringlab("mutants -j1").exits(1).says("the microtests of ring run no test");
}

/// Each line of the data that ends in a comment names the fates of its mutants, in the order of the list, and for our own
/// kinds the first word of each mutant's name.
#[rstest]
#[case::of_cargo_mutants(include_str!("data/forms.txt"), "value,operator", "and 5 need builds of their own")]
#[case::our_own(include_str!("data/statements.txt"), OWN_KINDS, "and 5 need builds of their own")]
fn mutants_that_share_a_build_meet_the_fates_that_they_meet_alone(
    #[case] data: &str,
    #[case] kinds: &str,
    #[case] builds: &str,
) {
    require!(cargo_plugin("mutants"));
    let sandbox = Sandbox::workspace();
    let (source, tests) = data.split_once("// Tests\n").unwrap();
    sandbox.write(CORE, source).write(MICROTESTS, tests);
    let mutants = |options: &str| sandbox.ringlab(&format!("mutants --kind {kinds} {options}"));
    let fates = |options: &str, builds: &str| {
        let ran = mutants(options).exits(1).says(builds);
        let reported = ran.stderr.lines().filter_map(|line| line.split_once("] ")?.1.split_once(" core/"));
        reported.map(|(fate, name)| (format!("core/{name}"), fate.to_owned())).collect::<BTreeMap<_, _>>()
    };
    let together = fates("", builds);

    let mut found = BTreeMap::<usize, Vec<String>>::new();
    for name in mutants("--list").exits(0).lines() {
        let word = if kinds == OWN_KINDS { format!(" {}", name.split(' ').nth(1).unwrap()) } else { String::new() };
        found.entry(name.split(':').nth(1).unwrap().parse().unwrap()).or_default().push(together[name].clone() + &word);
    }
    let noted = (1..).zip(source.lines()).filter_map(|(number, line)| Some((number, line.split_once(" // ")?.1)));
    let noted: BTreeMap<_, _> = noted.map(|(number, fates)| (number, fates.to_owned())).collect();
    assert_eq!(noted, found.into_iter().map(|(number, fates)| (number, fates.join(", "))).collect());
    assert_eq!(together, fates("--one-by-one --fresh", "ring: 0 mutants share one build"));
}

#[test]
fn a_unit_whose_tests_notice_the_switches_gets_a_build_for_each_mutant() {
    require!(cargo_plugin("mutants"));
    let sandbox = Sandbox::workspace();
    sandbox.write(CORE, "pub fn column() -> u32 {\n    column!()\n}\n");
    sandbox.write(MICROTESTS, "#[test] fn is_5() { assert_eq!(toy_ring::column(), 5) }");
    let ran = sandbox.ringlab("mutants --json").exits(0).says("ring passes only without switches in it");
    assert_eq!(counts(ran), [2, 0, 0, 0, 0]);
}

#[test]
fn shards_can_run_side_by_side_and_add_up() {
    require!(cargo_plugin("mutants"));
    let sandbox = Sandbox::workspace();
    sandbox.ringlab("mutants --list").exits(0);
    std::thread::scope(|scope| {
        for shard in ["0/2", "1/2"] {
            let sandbox = &sandbox;
            scope.spawn(move || sandbox.ringlab(&format!("mutants --shard {shard}")).exits(0));
        }
    });
    assert_eq!(counts(sandbox.ringlab("mutants --json").exits(0)), [5, 0, 0, 0, 5]);
}

#[test]
fn a_folder_of_another_crate_is_mutated_as_a_part_with_the_tests_that_its_filter_selects() {
    require!(cargo_plugin("mutants"));
    require!(git());
    let sandbox = Sandbox::workspace();
    let tests = "#[test] fn accepts() { assert!(toy_judge::check::is_right(1)) }
        #[test] fn refuses() { assert!(!toy_judge::check::is_right(2)) }";
    let part = |text: &str| sandbox.write("ci/floors.yaml", &format!("version: 1\nparts:\n  {text}"));
    part("check: {source: fakes/judge/src/check, filter: accepts}")
        .replace("Cargo.toml", r#""core/*""#, r#""core/*", "fakes/*""#)
        .write("fakes/judge/Cargo.toml", &sandbox.read("core/ring/Cargo.toml").replace("ring", "judge"))
        .write("fakes/judge/src/lib.rs", "pub mod check;\npub fn untested() -> bool {\n    true\n}\n")
        .write("fakes/judge/src/check/mod.rs", "pub fn is_right(found: u32) -> bool {\n    found == 1\n}\n")
        .write("fakes/judge/tests/judge.rs", tests)
        .write("categories/judge.yaml", "test_categories: {quick: {test_patterns: ['*']}}");
    assert_eq!(sandbox.ringlab("mutants --list").exits(0).lines().len(), 5 + 3);
    assert_eq!(
        counts(sandbox.ringlab("mutants check --json").exits(1).says("below the floor of 95%")),
        [2, 1, 0, 0, 0]
    );
    assert!(sandbox.read("target/ringlab/report.html").contains("-    found == 1"));
    let found = part("check: {source: fakes/judge/src/check, mutants: 99}").ringlab("mutants check --json").exits(0);
    assert_eq!((found.json()["units"][0]["floor"].as_f64(), counts(found)), (Some(99.0), [3, 0, 0, 0, 0]));

    sandbox.commit().append("fakes/judge/src/lib.rs", "// A change.\n");
    sandbox.ringlab("mutants --base HEAD").exits(0).says("the change touches no unit");
    for (text, cause) in [
        ("check: {source: fakes/judge/src/chek}", "line 3, column 19: `fakes/judge/src/chek` is no path from the root"),
        ("check: {source: core/ring/src}", "is mutated already, as a part of ring"),
        ("ring: {source: fakes/judge/src}", "`ring` is the name of a unit"),
    ] {
        part(text).ringlab("mutants --list").exits(2).says(cause);
    }
}
