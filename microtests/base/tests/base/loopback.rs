//! The real bindings.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use ringlab_base::os::{Address, Os, Watch};
use ringlab_contracts::os::Subject;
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

/// A child holds copies of this process's sockets until it has started, so rules and the test that starts one take turns.
static CHILDREN: std::sync::RwLock<()> = std::sync::RwLock::new(());

fn check(rule: fn(&dyn Subject)) {
    let _no_child = CHILDREN.read();
    rule(&Real(Os::real(), TempDir::new().unwrap()));
}

ringlab_contracts::os_contract!(check);

#[test]
fn the_environment_is_that_of_this_process() {
    let environment = Os::real().environment;
    assert_eq!(environment.process_id(), std::process::id());
    assert_eq!(environment.host_name(), std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim_end());
    assert_eq!(environment.variable("PATH"), std::env::var("PATH").ok());
    assert_eq!(environment.variable("RINGLAB_NO_SUCH_VARIABLE"), None);
}

#[test]
fn a_diagnostic_goes_to_standard_error() {
    const LINE: &str = "RINGLAB_TEST_DIAGNOSTIC";
    let environment = Os::real().environment;
    if let Ok(line) = std::env::var(LINE) {
        return environment.write_diagnostic(&line);
    }
    let _alone = CHILDREN.write();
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
