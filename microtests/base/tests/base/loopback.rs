//! The real bindings.
//!
//! A child process holds copies of this one's sockets for a moment. So a test that starts a child is `serial`, and a
//! test that closes a socket is `parallel`.

use std::io::IoSlice;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use ringlab_base::os::{Address, Os, Watch};
use ringlab_contracts::os::Subject;
use serial_test::{parallel, serial};
use tempfile::TempDir;

struct Real(Os, TempDir);

impl Subject for Real {
    fn os(&self) -> &Os {
        &self.0
    }

    fn pause(&self) {
        std::thread::sleep(Duration::from_millis(1));
    }

    fn directory(&self) -> PathBuf {
        self.1.path().canonicalize().unwrap()
    }

    fn make_directory(&self, path: &Path) {
        std::fs::create_dir(path).unwrap();
    }

    fn make_link(&self, path: &Path, target: &Path) {
        std::os::unix::fs::symlink(target, path).unwrap();
    }

    fn library(&self) -> (&str, &str) {
        ("libc.so.6", "getpid")
    }
}

fn check(rule: fn(&dyn Subject)) {
    rule(&Real(Os::real(), TempDir::new().unwrap()));
}

ringlab_contracts::os_contract!(
    #[parallel]
    check
);

#[test]
fn the_environment_is_that_of_this_process() {
    let environment = Os::real().environment;
    assert_eq!(environment.process_id(), std::process::id());
    assert_eq!(environment.host_name(), std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim_end());
    assert_eq!(environment.variable("PATH"), std::env::var("PATH").ok());
    assert_eq!(environment.variable("RINGLAB_NO_SUCH_VARIABLE"), None);
}

#[test]
#[serial]
fn a_diagnostic_goes_to_standard_error() {
    const LINE: &str = "RINGLAB_TEST_DIAGNOSTIC";
    let environment = Os::real().environment;
    if let Ok(line) = std::env::var(LINE) {
        return environment.write_diagnostic(&line);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "loopback::a_diagnostic_goes_to_standard_error"]).env(LINE, "a line\n");
    assert_eq!(child.output().unwrap().stderr, b"a line\n");
}

#[test]
fn the_program_has_the_symbols_of_its_libraries() {
    assert!(Os::real().libraries.program().symbol("getpid").is_some());
}

#[test]
fn poll_waits_out_its_timeout_when_nothing_is_ready() {
    let sockets = Os::real().sockets;
    let listener = sockets.listen(&Address::Tcp("127.0.0.1:0".parse().unwrap())).unwrap();
    let (mut watches, start) = ([Watch::new(listener.descriptor(), false)], Instant::now());
    sockets.poll(&mut watches, Some(Duration::from_micros(2100))).unwrap();
    assert!(!watches[0].ready && start.elapsed() >= Duration::from_micros(2100));
}

#[test]
fn poll_with_no_timeout_waits_for_a_connection() {
    let sockets = Os::real().sockets;
    let listener = sockets.listen(&Address::Tcp("127.0.0.1:0".parse().unwrap())).unwrap();
    let (mut watches, address) = ([Watch::new(listener.descriptor(), false)], listener.address());
    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(30));
            sockets.connect(&address).unwrap()
        });
        sockets.poll(&mut watches, None).unwrap();
        assert!(watches[0].ready);
        client.join().unwrap();
    });
}

#[test]
#[parallel]
fn a_watch_that_wants_room_wakes_for_room_and_for_data_but_not_for_neither() {
    let sockets = Os::real().sockets;
    let mut listener = sockets.listen(&Address::Local(format!("ringlab-room-{}", std::process::id()))).unwrap();
    let (mut near, mut far) = (sockets.connect(&listener.address()).unwrap(), listener.accept().unwrap());
    let mut watches = [Watch::new(near.descriptor(), true)];
    let mut is_ready = || sockets.poll(&mut watches, Some(Duration::ZERO)).map(|()| watches[0].ready).unwrap();
    assert!(is_ready());
    assert!((0..10_000).any(|_| near.send(&[IoSlice::new(&[0; 65_536])]).is_err()));
    assert!(!is_ready());
    far.send(&[IoSlice::new(b"x")]).unwrap();
    assert!(is_ready());
}

#[test]
#[serial]
fn poll_passes_on_a_refusal() {
    let sockets = Os::real().sockets;
    let listener = sockets.listen(&Address::Tcp("127.0.0.1:0".parse().unwrap())).unwrap();
    // poll(2) takes no more entries than the process may have descriptors.
    let refused = in_forked_child(|| {
        let limit = libc::rlimit { rlim_cur: 1, rlim_max: 1 };
        // SAFETY: the limit is read during the call, and binds only this child.
        unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) };
        let mut watches = [0, 1].map(|_| Watch::new(listener.descriptor(), false));
        sockets.poll(&mut watches, Some(Duration::ZERO)).is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
    });
    assert!(refused);
}

/// What `check` says in a child that is forked and never starts another program. It must take no lock.
fn in_forked_child(check: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child leaves by `_exit`, and is waited for.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(i32::from(!check())),
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    status == 0
}

fn socket_option(descriptor: i32, name: i32) -> Option<i32> {
    let (mut value, mut length) = (0, size_of::<i32>() as libc::socklen_t);
    // SAFETY: the pointer and the length describe `value`.
    (unsafe { libc::getsockopt(descriptor, libc::SOL_SOCKET, name, (&raw mut value).cast(), &mut length) } == 0)
        .then_some(value)
}

#[test]
#[serial]
fn a_forked_child_loses_our_sockets_and_keeps_whatever_has_their_numbers_later() {
    let listener = Os::real().sockets.listen(&Address::Tcp("127.0.0.1:0".parse().unwrap())).unwrap();
    let ours = listener.descriptor().0;
    assert!(in_forked_child(|| socket_option(ours, libc::SO_ACCEPTCONN) == Some(0)));
    assert_eq!(socket_option(ours, libc::SO_ACCEPTCONN), Some(1));

    drop(listener);
    // The lowest free number is given out first, so one of these has the listener's.
    let files: Vec<_> = (0..=ours).map(|_| std::fs::File::open("/dev/null").unwrap()).collect();
    assert!(in_forked_child(|| files.iter().all(|file| socket_option(file.as_raw_fd(), libc::SO_TYPE).is_none())));
}

#[test]
fn a_file_is_replaced_whole_and_can_be_probed() {
    let (files, folder) = (Os::real().files, TempDir::new().unwrap());
    let path = folder.path().join("file");
    assert_eq!(files.probe(&path).unwrap_err().kind(), std::io::ErrorKind::NotFound);
    [&b"longer"[..], b"short"].iter().for_each(|text| files.write(&path, text).unwrap());
    assert!(files.probe(&path).is_ok() && files.read(&path, 9).unwrap() == b"short");
}

#[test]
fn a_library_that_is_loaded_comes_first() {
    assert_eq!(Os::real().libraries.loaded_first(["libno-such.so", "libc.so.6"]), ["libc.so.6", "libno-such.so"]);
}

#[test]
fn a_long_gap_between_two_readings_of_the_clock_does_not_count() {
    let clock = Os::real().clock;
    let before = clock.now();
    std::thread::sleep(Duration::from_millis(400));
    assert!(clock.now() - before < 2 * ringlab_base::os::CLOCK_GAP_MAX);
    assert!(clock.time_of_day().as_secs() > 1_700_000_000);
}

#[test]
#[serial]
fn a_variable_is_exported_only_where_it_is_unset() {
    const NAME: &str = "RINGLAB_TEST_EXPORTED";
    // Changing the environment beside other tests' threads would be a race, so this test runs alone in a child.
    if std::env::var_os("RINGLAB_TEST_CHILD").is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.arg("a_variable_is_exported").env("RINGLAB_TEST_CHILD", "1").output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    }
    let environment = Os::real().environment;
    ["nul\0", "first", "second"].iter().for_each(|value| environment.export(NAME, value));
    assert_eq!(environment.variable(NAME).as_deref(), Some("first"));
}
