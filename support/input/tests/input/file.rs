use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};

use ringlab_input::{FILE_BYTES_MAX, decode_text, read_text, write_atomically};
use rstest::rstest;

#[rstest]
#[case::clean(b"a\nb\n")]
#[case::mark(b"\xef\xbb\xbfa\nb\n")]
#[case::crlf(b"a\r\nb\r\n")]
#[case::cr(b"a\rb\r")]
#[case::utf16_little(b"\xff\xfea\0\r\0\n\0b\0\n\0")]
#[case::utf16_big(b"\xfe\xff\0a\0\n\0b\0\n")]
fn every_way_of_saving_reads_the_same(#[case] bytes: &[u8]) {
    assert_eq!(decode_text(bytes).unwrap(), "a\nb\n");
}

#[rstest]
#[case(b"a\ncaf\xe9", "line 2: is not UTF-8; save the file as UTF-8")]
#[case(b"a\n\nb\0", "line 3: holds a NUL byte, so it is not text; save the file as UTF-8")]
#[case(b"\xff\xfea", "line 1: is not UTF-8; save the file as UTF-8")]
#[case(b"\xff\xfe\0\xd8", "line 1: is not UTF-8; save the file as UTF-8")]
fn what_is_not_text_is_refused(#[case] bytes: &[u8], #[case] message: &str) {
    assert_eq!(decode_text(bytes).unwrap_err().to_string(), message);
}

#[rstest]
#[case("/dev/zero", "/dev/zero: is too large: the limit on a file's size is 8MiB")]
#[case("/", "/: is a directory, not a file")]
#[case("/no/such", "/no/such: cannot be read: No such file or directory (os error 2)")]
fn what_is_not_a_file_is_refused_by_name(#[case] path: &str, #[case] message: &str) {
    assert_eq!(read_text(path).unwrap_err().to_string(), message);
}

#[test]
fn a_file_may_reach_the_limit_but_not_pass_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, vec![b' '; FILE_BYTES_MAX as usize]).unwrap();
    assert_eq!(read_text(&file).unwrap().len() as u64, FILE_BYTES_MAX);
    file.as_file().set_len(FILE_BYTES_MAX + 1).unwrap();
    assert!(read_text(&file).unwrap_err().cause().starts_with("is too large"));
}

#[test]
fn writing_makes_folders_and_leaves_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/report");
    write_atomically(&path, "one").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "one");
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn writing_replaces_the_file_behind_a_link_whole_and_keeps_its_mode() {
    let folder = tempfile::tempdir().unwrap();
    let (real, link) = (folder.path().join("real"), folder.path().join("link"));
    fs::write(&real, "old").unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    symlink("real", &link).unwrap();
    let reader = File::open(&real).unwrap();
    write_atomically(&link, "new").unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert_eq!(fs::read_to_string(&real).unwrap(), "new");
    assert!(link.is_symlink());
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn an_open_descriptor_is_added_to_and_not_replaced() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "earlier ").unwrap();
    write_atomically(format!("/dev/fd/{}", file.as_raw_fd()), "report").unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), "earlier report");
}

#[test]
fn a_full_device_is_an_error_that_names_it() {
    let message = write_atomically("/dev/full", "x").unwrap_err().to_string();
    assert_eq!(message, "/dev/full: cannot be written: No space left on device (os error 28)");
}
