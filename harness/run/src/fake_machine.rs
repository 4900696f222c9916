//! A fake machine for programs to run on: its files, its libraries, and the variables that lead to them.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use flate2::Compression;
use flate2::write::GzEncoder;
use ringlab_fake_dropin::{FOLDER_VARIABLE, Findings, Folder};
use ringlab_fake_machine::{Fault, Machine};
use tempfile::TempDir;

use crate::environment::{put_first, set_default, use_libraries};
use crate::{Error, namespace};

const SHIM: &str = "libringlab-shim.so";

/// How programs come to see a machine's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Presentation {
    /// Through a namespace if the host allows one, and otherwise by preloading.
    #[default]
    Auto,
    /// Through a mount namespace, which every program obeys.
    Namespace,
    /// Through a preloaded library, which changes the paths that programs give to the C library.
    Preload,
}

/// A machine that has been set up.
pub struct FakeMachine {
    folder: Folder,
    /// The folder of the unpacked libraries.
    installation: PathBuf,
    /// The folder of the collective libraries and their headers.
    collectives: PathBuf,
    /// The folders of a run that has no namespace.
    temporary: Option<[TempDir; 2]>,
    gaps: Vec<String>,
}

impl FakeMachine {
    /// Sets a machine up, with the libraries under `installation`, except those that `collectives` has too.
    ///
    /// With a namespace, **this process moves into it** for good. So it must have one thread, and do this once.
    pub fn set_up(
        machine: Machine,
        installation: &Path,
        collectives: &Path,
        presentation: Presentation,
    ) -> Result<Self, Error> {
        let mut gaps = Vec::new();
        let has_namespace = match presentation {
            Presentation::Preload => false,
            Presentation::Namespace => {
                namespace::probe().map(|()| true).map_err(Error::during("make a mount namespace"))?
            }
            Presentation::Auto => {
                let explain = |error| {
                    gaps.push(format!(
                        "no mount namespace is allowed here ({error}), so the machine's files are presented by \
                         preloading; programs that bypass the C library, as static and Go programs do, see the host's"
                    ));
                };
                namespace::probe().map_err(explain).is_ok()
            }
        };
        let (path, temporary) = if has_namespace {
            namespace::enter().map_err(Error::during("make a mount namespace"))?;
            (PathBuf::from(namespace::HOME), None)
        } else {
            let temporary = temporary_folders(&machine).map_err(Error::during("make a temporary folder"))?;
            (temporary[0].path().to_owned(), Some(temporary))
        };
        let memory = temporary.as_ref().map_or(&*path, |[_, memory]| memory.path());
        let folder = Folder::create(&path, memory, machine).map_err(Error::during("write the machine's files"))?;
        let mut fake_machine = Self {
            folder,
            installation: installation.to_owned(),
            collectives: collectives.to_owned(),
            temporary,
            gaps,
        };
        fake_machine.install().map_err(Error::during("install the machine's libraries"))?;
        if has_namespace {
            let present =
                fake_machine.copy_configuration().and_then(|()| namespace::present(&fake_machine.folder.root()));
            fake_machine.gaps = present.map_err(Error::during("present the machine's files"))?;
        }
        Ok(fake_machine)
    }

    /// The machine.
    pub fn machine(&self) -> &Machine {
        self.folder.machine()
    }

    /// What programs will see of the host in place of the machine, in sentences for the user.
    pub fn gaps(&self) -> &[String] {
        &self.gaps
    }

    /// Makes a command run on the machine.
    pub fn configure(&self, command: &mut Command) {
        let (rocm, installed) = (self.rocm(), self.installed());
        let preloads = [SHIM].into_iter().chain(installed.iter().filter_map(|&(_, preload)| preload));
        use_libraries(command, &rocm.join("lib"), &preloads.collect::<Vec<_>>());
        put_first(command, "PATH", &self.installation.join("machine/bin"));
        command.envs(["ROCM_PATH", "ROCM_HOME", "HIP_PATH"].map(|name| (name, &rocm)));
        command.env(FOLDER_VARIABLE, self.folder.path()).env("RINGLAB_MACHINE_RELEASE", &self.machine().kernel.release);
        // A call that has ended when it returns would hide a missing synchronisation.
        if self.machine().software.hip.stream_memory_ops {
            set_default(command, "RINGLAB_GPU_MODE", "stream");
        }
        // Otherwise hwloc cuts the machine's processors down to those that the host lets it use, and probes those.
        command.env("HWLOC_THISSYSTEM", "0").env("HWLOC_COMPONENTS", "-x86");
        match self.temporary {
            Some(_) => command.env("RINGLAB_MACHINE_ROOT", self.folder.root()),
            None => command.env_remove("RINGLAB_MACHINE_ROOT"),
        };
    }

    /// Runs a job of [configured](Self::configure) commands under a plan of faults, and then collects the findings.
    pub fn audit<T>(&self, faults: &[Fault], job: impl FnOnce() -> Result<T, Error>) -> Result<(T, Findings), Error> {
        let (outcome, findings) = self.folder.audit(faults, job).map_err(Error::during("keep the run's books"))?;
        Ok((outcome?, findings))
    }

    fn rocm(&self) -> PathBuf {
        self.folder.path().join("rocm")
    }

    /// The file name prefix of each library that the machine has, with the file to preload, if any.
    fn installed(&self) -> Vec<(&'static str, Option<&'static str>)> {
        let software = &self.machine().software;
        let all = [
            (true, "libringlab-", None),
            (true, "libnccl", None),
            (true, "librccl", None),
            (software.amd_smi.installed, "libamd_smi.", Some("libamd_smi.so")),
            (software.hip.installed, "libamdhip64.", Some("libamdhip64.so")),
            (software.hip.installed, "librocfft.", None),
            (software.rocr.installed, "libhsa-runtime64.", Some("libhsa-runtime64.so")),
            (software.roctx, "libroctx64.", Some("libroctx64.so")),
            (software.roctx, "libroctracer64.", None),
        ];
        all.into_iter().filter(|&(has, ..)| has).map(|(_, start, preload)| (start, preload)).collect()
    }

    /// Lays out `ROCM_PATH`.
    fn install(&self) -> io::Result<()> {
        let (rocm, installed) = (self.rocm(), self.installed());
        fs::create_dir_all(rocm.join("lib"))?;
        symlink(self.collectives.join("include"), rocm.join("include"))?;
        for entry in self.installation.join("lib").read_dir()? {
            let entry = entry?;
            if installed.iter().any(|(start, _)| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes())) {
                let chosen = Some(self.collectives.join("lib").join(entry.file_name())).filter(|path| path.exists());
                symlink(chosen.unwrap_or_else(|| entry.path()), rocm.join("lib").join(entry.file_name()))?;
            }
        }
        let version = self.machine().software.hip.runtime_version;
        fs::create_dir(rocm.join(".info"))?;
        fs::write(rocm.join(".info/version"), format!("{}.{}.0\n", version / 10_000_000, version / 100_000 % 100))
    }

    /// Puts the kernel's configuration in both places that a namespace can show, wherever the machine has it.
    fn copy_configuration(&self) -> io::Result<()> {
        let (kernel, root) = (&self.machine().kernel, self.folder.root());
        let Some(text) = kernel.config_path.as_ref().map(|_| kernel.configuration()) else { return Ok(()) };
        let mut packed = GzEncoder::new(Vec::new(), Compression::best());
        packed.write_all(text.as_bytes())?;
        fs::write(root.join("proc/config.gz"), packed.finish()?)?;
        fs::write(root.join(format!("boot/config-{}", kernel.release)), text)
    }
}

/// A folder for the machine's thousands of files, which a disk is slow to take, and one for its device memory.
fn temporary_folders(machine: &Machine) -> io::Result<[TempDir; 2]> {
    const MEMORY_BYTES_MIN: u64 = 1 << 30;
    /// A page for each file, and as much again for other runs.
    const FILE_BYTES: u64 = 2 * 4096;
    let in_memory = |bytes| {
        let has_room = rustix::fs::statvfs("/dev/shm").is_ok_and(|found| found.f_bavail * found.f_frsize >= bytes);
        has_room.then(|| PathBuf::from("/dev/shm"))
    };
    let given = || std::env::var_os("TMPDIR").map(PathBuf::from);
    let files = first_usable_folder([in_memory(machine.files().iter().count() as u64 * FILE_BYTES), given()])?;
    Ok([files, first_usable_folder([given(), in_memory(MEMORY_BYTES_MIN)])?])
}

/// A new folder in the first of `parents`, or else in `/tmp`, whose path the loader can take.
fn first_usable_folder(parents: [Option<PathBuf>; 2]) -> io::Result<TempDir> {
    let is_plain = |path: &PathBuf| !path.as_os_str().as_encoded_bytes().iter().any(|byte| b" :;$".contains(byte));
    let make = |parent: PathBuf| {
        tempfile::Builder::new()
            .prefix("ringlab-machine-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
    };
    let parents = parents.into_iter().flatten().filter_map(|parent| parent.canonicalize().ok());
    parents.filter(is_plain).find_map(|parent| make(parent).ok()).map_or_else(|| make("/tmp".into()), Ok)
}
