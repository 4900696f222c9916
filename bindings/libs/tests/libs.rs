//! Unpacking the libraries.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use ringlab_libs::unpack_in;

#[test]
fn runs_that_start_at_once_all_find_whole_files_and_leave_no_others() {
    let scratch = tempfile::tempdir().unwrap();
    let home = scratch.path().join("new/home");
    let library = || fs::read(unpack_in([home.clone()]).unwrap().lib().join("libnccl.so")).unwrap();
    let found = std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(library)).map(|run| run.join().unwrap()));
    assert!(found[0].starts_with(b"\x7fELF") && found.iter().all(|bytes| *bytes == found[0]));
    let installation = unpack_in([home.clone()]).unwrap();
    assert!(
        installation.lib().read_dir().unwrap().all(|entry| entry
            .unwrap()
            .file_name()
            .to_str()
            .unwrap()
            .starts_with("lib"))
    );
    assert!(installation.include().join("rccl/rccl.h").is_file());
    assert_eq!(home.metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
fn only_what_is_damaged_or_missing_is_written_again() {
    let scratch = tempfile::tempdir().unwrap();
    let unpack = || unpack_in([scratch.path().join("home")]).unwrap().lib();
    let [intact, damaged, missing] = ["libnccl.so.2", "librccl.so.1", "librccl.so"].map(|name| unpack().join(name));
    let (inode, bytes) = (intact.metadata().unwrap().ino(), fs::read(&damaged).unwrap());
    fs::remove_file(&missing).and(fs::remove_file(&damaged)).and(fs::write(&damaged, vec![0; bytes.len()])).unwrap();
    unpack();
    assert!(intact.metadata().unwrap().ino() == inode && fs::read(missing).unwrap() == bytes);
}

#[test]
fn homes_that_will_not_do_are_passed_over_with_their_reasons() {
    let scratch = tempfile::tempdir().unwrap();
    let homes = ["file/below", "open", "link", "a b", "good"].map(|name| scratch.path().join(name));
    fs::write(scratch.path().join("file"), "").unwrap();
    fs::create_dir(&homes[1]).and(fs::set_permissions(&homes[1], Permissions::from_mode(0o775))).unwrap();
    symlink(scratch.path(), &homes[2]).unwrap();
    assert!(unpack_in(homes.clone()).unwrap().root().starts_with(&homes[4]));
    let message = unpack_in(homes[..4].to_vec()).unwrap_err().to_string();
    for reason in ["XDG_CACHE_HOME", "below: Not a directory", "open: it is not", "link: it is not", "a b: the loader"]
    {
        assert!(message.contains(reason), "{message}");
    }
}
