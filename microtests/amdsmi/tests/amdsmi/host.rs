//! The reader of the host's small files.

use ringlab_amdsmi::host::HostPath;

use crate::fixture::Fixture;

#[test]
fn names_are_listed_with_their_numbers_in_order() {
    let fixture = Fixture::sysfs("cpu-only");
    let names = ["2", "10", "card", "card2", "card9", "card10", "d1"];
    names.iter().for_each(|name| _ = fixture.os.add_directory(format!("/d/{name}")));
    assert_eq!(HostPath::new(&fixture.os.context(), "/d").list().unwrap(), names);
}

#[test]
fn numbers_are_read_up_to_the_width_asked_for() {
    let fixture = Fixture::sysfs("cpu-only");
    let context = fixture.os.context();
    let file = |text: &str| (fixture.os.set_file("/f", text), HostPath::new(&context, "/f")).1;
    assert_eq!(["255\n", "256\n", "1 2"].map(|text| file(text).number::<u8>()), [Some(255), None, None]);
    assert_eq!(
        ["0xFf\n", "0XA", "10", "0x100"].map(|text| file(text).hex::<u8>()),
        [Some(255), Some(10), Some(16), None]
    );
    assert_eq!(fixture.log()[0], "WARN /f: expected a number in range, found \"256\"");
}

#[test]
fn a_warning_shows_only_the_start_of_a_long_text_and_a_huge_file_is_not_read() {
    let fixture = Fixture::sysfs("cpu-only");
    fixture.os.set_file("/long", "x".repeat(65_536)).set_file("/huge", "1".repeat(65_537));
    assert_eq!(["/long", "/huge"].map(|path| HostPath::new(&fixture.os.context(), path).number::<u8>()), [None; 2]);
    let long = format!("WARN /long: expected a number in range, found \"{}\"", "x".repeat(60));
    assert_eq!(fixture.log(), [&long, "WARN /huge: cannot be read: longer than 65536 bytes"]);
}

#[test]
fn only_the_absence_of_an_optional_path_is_no_warning() {
    let fixture = Fixture::sysfs("cpu-only");
    fixture
        .os
        .set_variable("NCCL_DEBUG", "INFO")
        .set_variable("NCCL_DEBUG_SUBSYS", "GRAPH")
        .set_file("/shut", "")
        .make_unreadable("/shut");
    let context = fixture.os.context();
    let optional = |path| HostPath::new(&context, path).optional();
    assert!(
        [optional("/none"), optional("/shut"), optional("/none").join("below")].iter().all(|file| file.text().is_err())
    );
    let starts: Vec<_> = fixture.log().iter().map(|line| line.split(':').next().unwrap().to_owned()).collect();
    assert_eq!(starts, ["INFO /none", "WARN /shut", "WARN /none/below"]);
}

#[test]
fn a_link_resolves_to_its_target() {
    let fixture = Fixture::sysfs("cpu-only");
    fixture.os.set_link("/l", "proc");
    let context = fixture.os.context();
    assert_eq!(["/l", "/none"].map(|path| HostPath::new(&context, path).resolve()), [Some("/proc".into()), None]);
}

#[test]
fn an_optional_key_may_be_absent_but_not_damaged() {
    let fixture = Fixture::sysfs("cpu-only");
    fixture.os.set_file("/p", "good 7\nbad x\n");
    let context = fixture.os.context();
    let properties = HostPath::new(&context, "/p").properties().unwrap();
    assert_eq!(["good", "none", "bad"].map(|key| properties.optional_number::<u8>(key)), [Some(7), None, None]);
    assert_eq!(fixture.log(), ["WARN /p: expected one number in range for bad, found \"x\""]);
}
