//! Mutants of C and C++.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Stdio};

use ringlab_testkit::{Missing, need, require};
use rstest::rstest;

use crate::sandbox::{Ran, Sandbox, each, eventually, git, suite};

const SOURCE: &str = "src/ring.c";
const RING: &str = "\
int is_last(int rank, int new) {
  return rank >= new;
}

int unused(void) {
  return 7;
}
";
const MAIN: &str = "int is_last(int, int);\nint main(void) { return !is_last(2, 1) || is_last(0, 1); }\n";
const BUILD: &str = "cc -Wall -Wextra -Werror src/ring.c main.c -o tests";
const TRACEFILE: &str = "SF:src/ring.c\nDA:1,2\nDA:2,2\nDA:5,0\nDA:6,0\nend_of_record\n";

fn project() -> Result<Sandbox, Missing> {
    need::program("cc", "apt-get install gcc")?;
    let sandbox = Sandbox::new();
    sandbox.write(SOURCE, RING).write("main.c", MAIN);
    Ok(sandbox)
}

fn line(build: &str, options: &str) -> String {
    format!("mutants --source {SOURCE} --build {} --binary tests {options}", shlex::try_quote(build).unwrap())
}

fn mutants(sandbox: &Sandbox, options: &str) -> Ran {
    sandbox.ringlab(&line(BUILD, options))
}

fn counts(ran: Ran) -> [u64; 5] {
    ran.counts(["caught", "missed", "equivalent", "unreached", "resumed"])
}

fn copies(sandbox: &Sandbox) -> usize {
    let names = fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("ringlab-copy-")).count()
}

#[rstest]
#[case::plain("", "\n")]
#[case::from_windows("\u{feff}", "\r\n")]
#[case::carriage_returns("", "\r")]
fn every_kind_of_mutant_is_found(#[case] mark: &str, #[case] line_end: &str) {
    let (sandbox, source) = (Sandbox::new(), include_str!("data/forms.cc"));
    sandbox.write("forms.cc", &format!("{mark}{}", source.replace('\n', line_end)));
    let ran = sandbox.ringlab("mutants --list --source forms.cc --build false --binary none").exits(0);
    assert_eq!(ran.stderr, "");
    let mut found = BTreeMap::<usize, Vec<&str>>::new();
    for name in ran.lines() {
        let (place, change) = name.split_once(": ").unwrap();
        found.entry(place.split(':').nth(1).unwrap().parse().unwrap()).or_default().push(change);
    }
    let noted = (1..).zip(source.lines()).filter_map(|(number, line)| Some((number, line.split_once(" // ")?.1)));
    let mut noted: BTreeMap<_, Vec<_>> = noted.map(|(number, all)| (number, all.split(" | ").collect())).collect();
    found.values_mut().chain(noted.values_mut()).for_each(|changes| changes.sort());
    assert_eq!(found, noted);
}

#[test]
fn a_function_is_read_even_where_a_conditional_splits_its_braces() {
    let source = "void f() {\n#if A\n  if (a) {\n#else\n  if (b) {\n#endif\n    g();\n  }\n}\n";
    let sandbox = Sandbox::new();
    let ran =
        sandbox.write("f.c", source).ringlab("mutants --list --kind statement --source f.c --build false --binary b");
    assert_eq!(ran.exits(0).lines(), ["f.c:7:5: delete `g()` in f"]);
}

#[test]
fn shards_add_up_and_a_survivor_is_refused_until_it_is_listed_or_caught() {
    let sandbox = require!(project());
    sandbox.replace(SOURCE, "\nint unused(void) {\n  return 7;\n}\n", "");
    let source = sandbox.read(SOURCE);
    assert_eq!(counts(mutants(&sandbox, "--json --shard 1/2").exits(0)), [2, 0, 0, 0, 0]);
    assert_eq!(counts(mutants(&sandbox, "--json").exits(1)), [4, 1, 0, 0, 2]);
    assert!(sandbox.read("target/ringlab/report.html").contains(r#"<span class="added">+  return rank &gt; new;"#));
    assert_eq!((sandbox.read(SOURCE), sandbox.path("tests").exists(), copies(&sandbox)), (source, false, 0));

    let ran = mutants(&sandbox, "").exits(1).says("MISSED src/ring.c:2:15: replace >= with > in is_last");
    let entry: Vec<_> = ran.stdout.lines().skip_while(|line| !line.contains("- file:")).take(4).collect();
    sandbox.write("equivalent_mutants.yaml", &format!("version: 1\nequivalent:\n{} Unused.", entry.join("\n")));
    mutants(&sandbox, "").exits(1).says("the tests of src/ring.c catch 80.00% of mutants, below the floor of 95%");
    sandbox.write("ci/floors.yaml", "version: 1\nunits: {src: {mutants: 80}}");
    assert_eq!(counts(mutants(&sandbox, "--json").exits(0)), [4, 0, 1, 0, 5]);

    sandbox.replace("main.c", "is_last(2, 1)", "is_last(1, 1)");
    mutants(&sandbox, "--survivors").exits(1).says("this mutant is not equivalent, as tests catches it");
}

#[test]
fn unreached_lines_are_not_built_and_count_against_the_score_and_the_change() {
    require!(git());
    let sandbox = require!(project());
    sandbox.replace("main.c", "is_last(2, 1)", "is_last(1, 1)").write("ring.info", TRACEFILE).commit();
    let ran = mutants(&sandbox, "--json --lcov ring.info").exits(1).says("catch 62.50% of mutants");
    assert!(!ran.stderr.contains("unused"), "{}", ran.stderr);
    assert_eq!(counts(ran), [5, 0, 0, 3, 0]);

    assert_eq!(counts(mutants(&sandbox, "--json --lcov ring.info --base HEAD").exits(0)), [0; 5]);
    sandbox.replace(SOURCE, "return 7", "return 8");
    mutants(&sandbox, "--lcov ring.info --base HEAD")
        .exits(1)
        .says("NOT REACHED src/ring.c:5:18: replace unused with 0")
        .says("no test reaches the changed lines of 3 mutants of src/ring.c");

    sandbox.replace("ring.info", "src/ring.c", "main.c");
    mutants(&sandbox, "--lcov ring.info").exits(2).says("ring.info has no coverage of src/ring.c");
}

#[test]
fn a_budget_leaves_mutants_untested_and_a_hang_is_no_catch() {
    let sandbox = require!(project());
    mutants(&sandbox, "--budget 0s -j1 --kind operator,value --seed 3").says("; 6 left untested");
    sandbox.write("main.c", "int is_last(int, int);\nint main(void) { while (!is_last(1, 1)) {} }\n");
    assert_eq!(mutants(&sandbox, "--json --kind bound").exits(0).counts(["caught", "timeouts"]), [0, 1]);
}

#[test]
fn a_kept_bug_must_apply_and_be_caught() {
    require!(git());
    let sandbox = require!(project());
    let hunk =
        "@@ -1,3 +1,3 @@\n int is_last(int rank, int new) {\n-  return rank >= new;\n+  return rank < new;\n }\n";
    let patch = format!("The order is reversed.\n\n--- a/{SOURCE}\n+++ b/{SOURCE}\n{hunk}");
    sandbox.write("bugs/reversed.patch", &patch.replace('\n', "\r\n"));
    let found = mutants(&sandbox, "--bugs --json").exits(0).json();
    assert_eq!(each(&found["units"][0]["bugs"], "caught_by"), ["tests"]);

    sandbox.write("bugs/second.patch", &patch.replace("rank < new", "rank > new"));
    sandbox.write("bugs/third.patch", &patch.replace("rank >= new", "gone"));
    mutants(&sandbox, "--bugs --fresh -j1")
        .exits(1)
        .says("bugs/second.patch: no test catches this bug")
        .says("bugs/third.patch: the patch no longer applies");
}

#[test]
fn a_build_that_names_the_project_by_its_absolute_path_works_on_the_copy() {
    require!(need::program("make", "apt-get install make"));
    let sandbox = require!(project());
    let root = sandbox.path("").canonicalize().unwrap().display().to_string();
    let rule = format!(
        "../tests: {}/src/ring.c\n\tcc '{root}/src/ring.c' ../linked.c -o '{root}/tests'\n",
        root.replace(' ', "\\ ")
    );
    std::os::unix::fs::symlink(sandbox.path("main.c"), sandbox.path("linked.c")).unwrap();
    sandbox.write("build/Makefile", &rule).write("tests", "the user's own build");
    let ran = sandbox.ringlab(&line(&format!("make -C '{root}/build'"), "--json --kind operator")).exits(0);
    assert_eq!(counts(ran), [1, 0, 0, 0, 0]);
    assert_eq!((sandbox.read(SOURCE), sandbox.read("tests")), (RING.to_owned(), "the user's own build".to_owned()));
}

#[test]
fn a_killed_run_leaves_the_source_as_it_was_and_the_next_removes_its_copy() {
    let sandbox = require!(project());
    let waits = format!("if grep -q 'rank  *<' {SOURCE}; then touch ../../mutated; sleep 60; fi; {BUILD}");
    let mut command = sandbox.command(&line(&waits, "--kind operator"));
    let mut run = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("a mutant being built", || sandbox.path("mutated").exists());
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!((sandbox.read(SOURCE), copies(&sandbox)), (RING.to_owned(), 1));
    assert_eq!(counts(mutants(&sandbox, "--json --kind operator").exits(0)), [1, 0, 0, 0, 0]);
    assert_eq!(copies(&sandbox), 0);
}

#[rstest]
#[case("false", 1, "the build of the real code ended with exit status: 1")]
#[case("true", 2, "--binary: the build leaves no file tests")]
#[case("cp /bin/false tests", 1, "the tests of the real code fail")]
#[case("cp /bin/true tests", 1, "an edit of src/ring.c does not reach the tests")]
#[case("cc -c src/ring.c && cp /bin/true tests", 1, "an edit of src/ring.c does not reach the tests")]
#[case("test ! -e once && touch once && cc src/ring.c main.c -o tests", 2, "through no fault of a mutant")]
fn a_build_that_cannot_judge_mutants_is_refused(#[case] build: &str, #[case] status: i32, #[case] message: &str) {
    let ran = require!(project()).ringlab(&line(build, "-j1")).exits(status).says(message);
    assert!(!ran.stderr.contains("survived"), "{}", ran.stderr);
}

#[rstest]
#[case("--source absent.c --build true --binary b", "absent.c: No such file")]
#[case("--source notes.txt --build true --binary b", "notes.txt: is not named like a C or C++ file")]
#[case("--source a.c --build true --binary ../b", "is outside the current folder")]
#[case("--source a.c --binary b", "--build <COMMAND>")]
#[case("--label quick", "the options that select tests need --source")]
fn bad_usage_is_named(#[case] options: &str, #[case] message: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "").write("notes.txt", "").ringlab(&format!("mutants {options}")).exits(2).says(message);
}

#[test]
fn one_report_holds_a_google_test_suite_with_its_coverage_and_mutants() {
    require!(suite());
    let sandbox = require!(project());
    let tests = "#include <gtest/gtest.h>\nextern \"C\" int is_last(int, int);\n\
        TEST(Ring, Edge) { EXPECT_TRUE(is_last(1, 1)); }\nTEST(Ring, KnownBug_Beyond) { EXPECT_TRUE(is_last(9, 1)); }\n\
        TEST(Gpu, Fails) { FAIL(); }\n";
    let build = "cc -c src/ring.c && g++ ring.o suite.o -lgtest -lgtest_main -pthread -o tests";
    sandbox.write("suite.cc", tests).write("ring.info", TRACEFILE);
    sandbox.write("sets.yaml", "test_categories: {quick: {test_patterns: [Ring.*]}, full: {test_patterns: [Gpu.*]}}");
    let mut first = Command::new("sh");
    Ran::of(first.args(["-c", &format!("g++ -c suite.cc && {build}")]).current_dir(sandbox.path(""))).exits(0);

    let selection = "--categories sets.yaml --label quick";
    let report = sandbox.ringlab(&format!("test --json --binary tests {selection}")).exits(0).json()["report"].take();
    sandbox.ringlab("coverage --lcov ring.info").exits(1);
    sandbox.ringlab(&line(build, &format!("--kind bound {selection}"))).exits(0).says("caught src/ring.c:2:15");
    let page = fs::read_to_string(report.as_str().unwrap()).unwrap();
    for part in ["Ring.KnownBug_Beyond", "filtered: only a selection ran", "2 of 4 lines", "Caught 1, missed 0"] {
        assert!(page.contains(part), "no `{part}` in {page}");
    }
    assert!(!page.contains("stale:"));

    sandbox.append(SOURCE, "\n").ringlab(&format!("test --binary tests {selection}")).exits(0);
    assert!(sandbox.read("target/ringlab/report.html").contains("stale: older than the sources"));
}
