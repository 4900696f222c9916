//! The user's settings, and the files that they name, laid over a machine that is not the user's.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::os::{Environment, Files, Os};
use ringlab_base::params::has_library_prefix;

/// A context for `machine`, in which warnings show unless `NCCL_DEBUG` is set.
pub(crate) fn context(machine: Os, user: &Os) -> Context {
    let overlay = Arc::new(Overlay { machine: machine.files.clone(), user: Context::new(user.clone()) });
    Context::new(Os { environment: overlay.clone(), files: overlay, ..machine })
}

struct Overlay {
    machine: Arc<dyn Files>,
    user: Context,
}

impl Environment for Overlay {
    fn variable(&self, name: &str) -> Option<String> {
        match name {
            "NCCL_DEBUG" => self.user.sources().raw(name).or_else(|| Some("ATTN".to_owned())),
            _ if has_library_prefix(name) => self.user.sources().raw(name),
            _ => self.user.os().environment.variable(name),
        }
    }

    fn host_name(&self) -> String {
        self.user.os().environment.host_name()
    }

    fn process_id(&self) -> u32 {
        self.user.os().environment.process_id()
    }

    fn write_diagnostic(&self, line: &str) {
        self.user.os().environment.write_diagnostic(line);
    }
}

impl Files for Overlay {
    fn read(&self, path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
        let names_it = |name| self.variable(name).is_some_and(|named| Path::new(named.trim()) == path);
        let is_the_users = ["NCCL_CONF_FILE", ringlab_topo::FILE.name()].into_iter().any(names_it);
        if is_the_users { &self.user.os().files } else { &self.machine }.read(path, bytes_max)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        self.machine.list(path)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        self.machine.read_link(path)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.machine.resolve(path)
    }

    fn exists(&self, path: &Path) -> bool {
        self.machine.exists(path)
    }

    fn probe(&self, path: &Path) -> io::Result<()> {
        self.machine.probe(path)
    }

    fn append(&self, path: &Path) -> io::Result<Box<dyn io::Write + Send>> {
        self.user.os().files.append(path)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.user.os().files.write(path, bytes)
    }
}
