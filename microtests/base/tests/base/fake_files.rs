//! What the fake operating system has beyond the contract: a machine's files, identities, memory and libraries.

use std::io::ErrorKind;
use std::path::Path;
use std::ptr;

use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};

const RELEASE: &str = "/proc/sys/kernel/osrelease";

fn names(os: &FakeOs, path: &str) -> Vec<String> {
    let mut names = os.os().files.list(Path::new(path)).unwrap();
    names.sort();
    names
}

#[test]
fn a_process_changes_the_machines_files_only_for_itself() {
    let lab = Lab::new(Machine::default(), 0);
    let [changed, other] = [0, 0].map(|node| FakeOs::new(&lab.spawn(node)));
    let link = Path::new("/sys/class/infiniband/mlx5_0");
    changed.set_file(link.join("extra"), "new").remove(RELEASE).remove("/sys/class/infiniband/mlx5_1");

    let real = changed.os().files.resolve(link).unwrap();
    assert!(real.starts_with("/sys/devices"));
    assert_eq!(changed.file(real.join("extra")).as_deref(), Some("new"));
    assert_eq!((changed.file(RELEASE), other.file(RELEASE).is_some()), (None, true));
    assert_eq!([&changed, &other].map(|os| names(os, "/sys/class/infiniband").len()), [7, 8]);
}

#[test]
fn a_directory_that_is_made_again_is_empty() {
    let os = crate::process_with(&[]);
    os.remove("/proc/sys").set_file("/proc/sys/kernel/only", "");
    assert_eq!(names(&os, "/proc/sys/kernel"), ["only"]);
}

#[test]
fn what_is_unreadable_exists_and_hides_what_it_holds() {
    let os = crate::process_with(&[]);
    os.set_file("/a/b", "").make_unreadable("/a").set_file("/c", "").make_unreadable("/c");
    let files = os.os().files;
    assert_eq!(["/a", "/a/b", "/c"].map(|path| files.exists(Path::new(path))), [true, false, true]);
    assert_eq!(files.list(Path::new("/a")).unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert_eq!(files.append(Path::new("/c")).err().unwrap().kind(), ErrorKind::PermissionDenied);
}

#[test]
#[should_panic(expected = "cannot change /missing in the fake file system")]
fn removing_what_is_not_there_is_a_mistake_in_the_test() {
    crate::process_with(&[]).remove("/missing");
}

#[test]
fn processes_of_one_node_share_its_identity() {
    let lab = crate::lab(0, &[]);
    let [first, second, remote] = [0, 0, 300].map(|node| FakeOs::new(&lab.spawn(node)));
    let identity = |os: &FakeOs| {
        let address = os.os().sockets.interfaces().unwrap()[1].address.to_string();
        [os.os().environment.host_name(), address, os.file("/proc/sys/kernel/random/boot_id").unwrap()]
    };
    assert_eq!(identity(&first), identity(&second));
    assert_eq!(identity(&remote), ["node300", "10.0.1.45", "b0071d00-0000-4000-8000-00000000012c\n"]);
    assert_eq!([first, second].map(|os| os.os().environment.process_id()), [1000, 1001]);
}

#[test]
fn memory_costs_nothing_until_it_is_touched() {
    let os = crate::process_with(&[]).os();
    let mappings: Vec<_> = (0..256).map(|_| os.memory.allocate(1 << 28).unwrap()).collect();
    assert_eq!(mappings.iter().map(|mapping| mapping.bytes().len()).sum::<usize>(), 64 << 30);
}

#[test]
fn every_handle_is_in_the_ledger_even_when_its_release_fails() {
    let lab = crate::lab(0, &["munmap=error", "close=error", "dlclose=error"]);
    let os = FakeOs::new(&lab.spawn(0)).add_library("lib.so", []).os();
    let held = (os.memory.allocate(1), os.memory.create_segment(1), os.libraries.open("lib.so"));
    let leaks: Vec<_> = lab.leaks().iter().map(|leak| (leak.kind, leak.origin.unwrap().0)).collect();
    assert_eq!(leaks, [("mapping", "mmap"), ("segment", "memfd_create"), ("library", "dlopen")]);
    drop(held);
    lab.assert_clean();
}

#[test]
fn a_segment_is_of_use_only_to_a_process_that_it_was_passed_to() {
    let lab = crate::lab(0, &[]);
    let [owner, thief] = [0, 0].map(|node| FakeOs::new(&lab.spawn(node)).os());
    assert!(thief.memory.map(&*owner.memory.create_segment(1).unwrap()).is_err());
    assert_eq!(lab.misuses()[0].to_string(), "rank 1: used a segment of rank 0 that was never passed to it");
}

#[test]
fn a_symbol_has_the_address_that_it_was_given_unless_its_look_up_fails() {
    let address = ptr::from_ref(&7_u8).cast();
    let os = FakeOs::new(&crate::lab(0, &["dlsym#2=error"]).spawn(0));
    let program = os.set_program([("seven", address)]).os().libraries.program();
    assert_eq!(
        [(); 2].map(|()| program.symbol("seven").map(|found| found.as_ptr().cast_const())),
        [Some(address), None]
    );
}
