//! Finding a vendor's library among several names.

use std::ffi::c_void;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use ringlab_base::os::{Libraries, Library};
use ringlab_gpu::binding::open_first;

/// Every name but `absent` is a library that exports that one name.
struct SelfNamedLibraries;

struct Exports(String);

impl Libraries for SelfNamedLibraries {
    fn open(&self, name: &str) -> io::Result<Arc<dyn Library>> {
        if name == "absent" {
            Err(io::Error::other("absent: no such file"))
        } else {
            Ok(Arc::new(Exports(name.into())))
        }
    }

    fn program(&self) -> Arc<dyn Library> {
        unreachable!("libraries are opened by name")
    }
}

impl Library for Exports {
    fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        (name == self.0).then(NonNull::dangling)
    }
}

#[test]
fn the_first_library_with_the_symbol_is_taken_and_otherwise_each_is_explained() {
    let open =
        |needed| open_first(&SelfNamedLibraries, "the driver", ["absent", "old", "new"].map(String::from), needed);
    assert!(open("new").unwrap().symbol("new").is_some());
    assert_eq!(
        open("init").err().unwrap().cause(),
        "cannot load the driver: absent: no such file; old lacks init; new lacks init"
    );
}
