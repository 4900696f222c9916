//! The fake operating system as a test sets it up and reads it back.

use std::ffi::c_void;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::os::{Interface, Os};
use ringlab_fake_machine::Process;

use crate::files::{FakeFiles, FinalLink, Kind, Node, Tree};
use crate::libraries::{FakeLoader, Symbols};
use crate::memory::FakeMemory;
use crate::process::FakeProcess;
use crate::sockets::FakeSockets;

/// The inode of the first network namespace on Linux.
const NET_NAMESPACE: &str = "net:[4026531840]";

/// The operating system of one process. Clones share their state, and a change shows at once in every [`Os`] made from
/// it.
///
/// It starts with the machine's files, no variables and no libraries. Node `N` is called `nodeN`, has its own boot id,
/// and has the interfaces `lo` and `eth0`, the latter at 10.0.0.1/8 plus `N`.
///
/// The methods that change files panic if the path cannot be used, as that is a mistake in the test.
#[derive(Clone)]
pub struct FakeOs {
    process: Process,
    own: Arc<FakeProcess>,
    files: Arc<FakeFiles>,
    sockets: Arc<FakeSockets>,
    loader: Arc<FakeLoader>,
}

impl FakeOs {
    /// The operating system of this process.
    pub fn new(process: &Process) -> Self {
        let os = Self {
            process: process.clone(),
            own: Arc::new(FakeProcess::new(process)),
            files: Arc::new(FakeFiles::new(process)),
            sockets: Arc::new(FakeSockets::new(process)),
            loader: Arc::new(FakeLoader::new(process)),
        };
        let boot_id = format!("b0071d00-0000-4000-8000-{:012x}\n", process.node());
        os.set_file("/proc/sys/kernel/random/boot_id", boot_id);
        os.set_link("/proc/self/ns/net", NET_NAMESPACE).add_directory("/tmp");
        os
    }

    /// The seams.
    pub fn os(&self) -> Os {
        Os {
            files: self.files.clone(),
            environment: self.own.clone(),
            clock: self.own.clone(),
            entropy: self.own.clone(),
            sockets: self.sockets.clone(),
            memory: Arc::new(FakeMemory(self.process.clone())),
            libraries: self.loader.clone(),
        }
    }

    /// A new context, which reads the configuration files and the log's settings as they are now.
    pub fn context(&self) -> Context {
        Context::new(self.os())
    }

    /// The process that this operating system serves.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Sets an environment variable.
    pub fn set_variable(&self, name: impl Into<String>, value: impl Into<String>) -> &Self {
        self.own.variables.lock().insert(name.into(), value.into());
        self
    }

    /// Unsets an environment variable.
    pub fn remove_variable(&self, name: &str) -> &Self {
        self.own.variables.lock().remove(name);
        self
    }

    /// Renames the host, for this process.
    pub fn set_host_name(&self, name: impl Into<String>) -> &Self {
        *self.own.host_name.lock() = name.into();
        self
    }

    /// Writes a file, and makes the directories above it. Links on the way are followed.
    #[track_caller]
    pub fn set_file(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> &Self {
        self.change(path.as_ref(), |tree, path| tree.put(path, Node::File(contents.as_ref().to_vec())))
    }

    /// Makes a directory, and those above it.
    #[track_caller]
    pub fn add_directory(&self, path: impl AsRef<Path>) -> &Self {
        self.change(path.as_ref(), |tree, path| tree.put(path, Node::Directory))
    }

    /// Makes or replaces a symbolic link.
    #[track_caller]
    pub fn set_link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> &Self {
        self.change(path.as_ref(), |tree, path| tree.put(path, Node::Link(target.as_ref().to_owned())))
    }

    /// Removes a file, a link, or a directory with all that is in it.
    #[track_caller]
    pub fn remove(&self, path: impl AsRef<Path>) -> &Self {
        self.change(path.as_ref(), Tree::remove)
    }

    /// Takes every permission from a file or a directory, which still exists.
    #[track_caller]
    pub fn make_unreadable(&self, path: impl AsRef<Path>) -> &Self {
        self.change(path.as_ref(), Tree::deny)
    }

    /// Replaces the network interfaces. Other nodes can reach their addresses.
    pub fn set_interfaces(&self, interfaces: impl IntoIterator<Item = Interface>) -> &Self {
        self.sockets.set_interfaces(interfaces.into_iter().collect());
        self
    }

    /// Adds a host name to the resolver, for every process of the lab.
    pub fn add_host(&self, name: &str, addresses: impl IntoIterator<Item = IpAddr>) -> &Self {
        self.sockets.add_host(name, addresses.into_iter().collect());
        self
    }

    /// Installs a library under exactly the name or path that opens it.
    pub fn add_library<'a>(&self, name: &str, symbols: impl IntoIterator<Item = (&'a str, *const c_void)>) -> &Self {
        self.loader.libraries.lock().insert(name.to_owned(), table(symbols));
        self
    }

    /// Sets the symbols of the running program.
    pub fn set_program<'a>(&self, symbols: impl IntoIterator<Item = (&'a str, *const c_void)>) -> &Self {
        *self.loader.program.lock() = table(symbols);
        self
    }

    /// All that was written to standard error.
    pub fn diagnostics(&self) -> String {
        self.own.diagnostics.lock().clone()
    }

    /// All that was written to standard error, which is then forgotten.
    pub fn take_diagnostics(&self) -> String {
        std::mem::take(&mut self.own.diagnostics.lock())
    }

    /// The text of a file, such as a log. This is no seam call.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<String> {
        match self.files.tree.lock().find(path.as_ref(), FinalLink::Follow) {
            Ok((_, Kind::File(bytes))) => Some(String::from_utf8_lossy(bytes).into_owned()),
            _ => None,
        }
    }

    #[track_caller]
    fn change(&self, path: &Path, change: impl FnOnce(&mut Tree, &Path) -> io::Result<()>) -> &Self {
        if let Err(error) = change(&mut self.files.tree.lock(), path) {
            panic!("cannot change {} in the fake file system: {error}", path.display());
        }
        self
    }
}

fn table<'a>(symbols: impl IntoIterator<Item = (&'a str, *const c_void)>) -> Symbols {
    Arc::new(symbols.into_iter().map(|(name, address)| (name.to_owned(), address.expose_provenance())).collect())
}
