//! The fake operating system keeps the contract, whatever the seed.

use std::path::{Path, PathBuf};
use std::ptr;
use std::time::Duration;

use ringlab_base::os::Os;
use ringlab_contracts::os::Subject;
use ringlab_fake_base::FakeOs;

struct Fake(FakeOs, Os);

impl Subject for Fake {
    fn os(&self) -> &Os {
        &self.1
    }

    fn pause(&self) {
        self.0.process().lab().advance(Duration::from_millis(1));
    }

    fn directory(&self) -> PathBuf {
        "/tmp".into()
    }

    fn make_directory(&self, path: &Path) {
        self.0.add_directory(path);
    }

    fn make_link(&self, path: &Path, target: &Path) {
        self.0.set_link(path, target);
    }

    fn library(&self) -> (&str, &str) {
        self.0.add_library("libsome.so.1", [("some_function", ptr::dangling())]);
        ("libsome.so.1", "some_function")
    }
}

fn check(rule: fn(&dyn Subject)) {
    for seed in 0..20 {
        let lab = crate::lab(seed, &[]);
        let fake = FakeOs::new(&lab.spawn(0));
        rule(&Fake(fake.clone(), fake.os()));
        lab.assert_clean();
    }
}

ringlab_contracts::os_contract!(check);
