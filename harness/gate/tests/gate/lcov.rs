//! Coverage from a given tracefile.

use rstest::rstest;
use serde_json::json;

use crate::sandbox::{Sandbox, each};

/// Two test programs' sections for one file, with the optional fields of the format, and a system header.
const TRACEFILE: &str = "\
# a comment
TN:first
SF:src/a.cc
VER:12
FNL:0,1,4
FNA:0,1,ns::f(int, int)
BRDA:2,0,f(a, b),1
BRDA:2,0,!f(a, b),0
BRDA:3,e0,0,-
DA:1,1,PF4Rz2r7RTliO9u6bZ7h6g
DA:2,0,0
DA:3,0,nKAyQLBTCnaQ5HBFtZ8tIA
DA:4,-1
LF:4
end_of_record
SF:ROOT/src/../src/a.cc
DA:2,18446744073709551616
end_of_record
SF:src/<b>.h
DA:7,1
end_of_record
SF:/usr/include/c++/12/vector
DA:1,0
end_of_record
";

fn project(tracefile: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("src/a.cc", "").write("c.info", &tracefile.replace("ROOT", sandbox.path("").to_str().unwrap()));
    sandbox
}

#[rstest]
#[case::plain(TRACEFILE.to_owned())]
#[case::from_windows(format!("\u{feff}{}", TRACEFILE.replace('\n', "\r\n")))]
fn each_file_is_held_to_the_floor_of_its_nearest_entry(#[case] tracefile: String) {
    let sandbox = project(&tracefile);
    let ran = sandbox.ringlab("coverage --json --lcov c.info").exits(1).says("not judged: 1 file under /usr");
    let units = &ran.says("src/a.cc covers 50.00% of its lines, below its floor of 95%").json()["units"];
    assert_eq!(each(units, "name"), ["src/<b>.h", "src/a.cc"]);
    assert_eq!(each(&units[1]["files"], "uncovered_lines"), ["3-4"]);
    assert_eq!([&units[1]["branches"], &units[1]["branches_covered"]], [&json!(3), &json!(1)]);
    let page = sandbox.read("target/ringlab/report.html");
    assert!(page.contains("50.00%") && page.contains("&lt;b&gt;.h") && !page.contains("<b>"));

    sandbox.write("ci/floors.yaml", "version: 1\nunits: {src/a.cc: {lines: 50}, src/: {lines: 100}}");
    sandbox.ringlab("coverage --lcov c.info").exits(0).says("60.00% of lines in 2 units");
    sandbox.replace("ci/floors.yaml", "50", "50.01").ringlab("coverage --lcov c.info").exits(1);
    sandbox.replace("ci/floors.yaml", "a.cc", "b.cc");
    sandbox.ringlab("coverage --lcov c.info").exits(2).says("line 2, column 9: there is no file or folder `src/b.cc`");
}

#[test]
fn a_named_folder_is_judged_alone_with_the_files_that_the_tracefile_lacks() {
    let sandbox = project("SF:src/a.cc\nDA:1,1\nend_of_record\nSF:tests/t.cc\nDA:1,0\nend_of_record\n");
    sandbox.write("src/table.c", "int table[] = {1, 2};\n");
    sandbox.ringlab("coverage --lcov c.info src").exits(0).says("100.00% of lines in 1 unit");
    sandbox.write("src/unlinked.c", "// A comment.\nint f(void) {\n  g();\n  return 1;\n}\n");
    sandbox.ringlab("coverage --lcov c.info src").exits(1).says("not covered: src/unlinked.c: 3-4");
    sandbox.ringlab("coverage --lcov c.info lib").exits(2).says("c.info has no file in lib");
}

#[rstest]
#[case("", "c.info: counts no line of any file")]
#[case("<?xml version=\"1.0\"?>", "c.info: line 1: `<?xml version=\"1.0\"?>` is not a line of an lcov tracefile")]
#[case("adcg\0\0", "c.info: is not text, so it is not an lcov tracefile")]
#[case("SF:a.c\nDA:1,1\n", "c.info: is cut short: a.c has no `end_of_record`")]
#[case("SF:a.c\nDA:1,1\nSF:b.c\n", "line 3: `SF:b.c` comes before the last file's `end_of_record`")]
#[case("SF:a.c\nDA:1,many\nend_of_record", "line 2: `DA:1,many` is not `DA:LINE,COUNT`")]
#[case("SF:a.c\nBRDA:1,1\nend_of_record", "line 2: `BRDA:1,1` is not `BRDA:LINE,BLOCK,BRANCH,TAKEN`")]
#[case("DA:1,1\n", "line 1: `DA:1,1` belongs to no file")]
fn what_is_no_whole_tracefile_is_refused(#[case] text: &str, #[case] message: &str) {
    project(text).ringlab("coverage --lcov c.info").exits(2).says(message);
}
