//! Presenting a machine's files through a mount namespace of this process's own.
//!
//! Everything lies in one file system in memory, which takes the place of `/dev` and goes when the last process of the
//! namespace does. So nothing is left on the host, however a run ends.

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use libc::{MS_BIND, MS_MOVE, MS_NOSUID, MS_RDONLY, MS_REC, MS_REMOUNT, MS_SLAVE, c_ulong};
use rustix::process::{Pid, WaitOptions, getegid, geteuid};
use rustix::thread::UnshareFlags;

/// The folder that the run may fill.
pub(crate) const HOME: &str = "/dev/ringlab";
/// Where the new `/dev` is put together. It is the one place that every host has and the run replaces anyway.
const STAGING_DIR: &str = "/sys";
/// The host's own `/dev`, under the new one.
const HOST: &str = ".host";
/// These devices stay real device nodes. The host's other devices become symbolic links, which cost less.
const BASIC_NODES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The entries of `/dev` that are hidden: the host's GPUs and NICs, and what an enclosing run has added.
const HIDDEN: [&str; 7] = ["kfd", "dxg", "dri", "infiniband", "nvidia", "ringlab", HOST];
const PROC_FILES: [&str; 5] = ["cpuinfo", "cmdline", "kallsyms", "config.gz", "sys/kernel/osrelease"];

/// Checks that this process can have a namespace, or gives the reason why not. The process must have one thread.
///
/// A child process makes the attempt, since some systems grant a user namespace and then forbid all use of it, and a
/// process cannot leave a namespace.
pub(crate) fn probe() -> io::Result<()> {
    // SAFETY: with one thread the child may do anything, and it leaves without running exit handlers.
    let child = match unsafe { libc::fork() } {
        // SAFETY: as above.
        0 => unsafe { libc::_exit(unshare().err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EINVAL))) },
        child => Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?,
    };
    let status = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()))?;
    match status.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        Some(libc::ENOSPC) => Err(io::Error::other("a limit in /proc/sys/user is reached")),
        code => Err(io::Error::from_raw_os_error(code.unwrap_or(libc::EPERM))),
    }
}

/// Moves into a new namespace, with an empty file system at [`STAGING_DIR`].
fn unshare() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: neither flag parts this thread from the process's descriptors.
    if unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.is_err() {
        // SAFETY: as above.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
        // Programs stay the user that they are, and lose the namespace's privileges as they start.
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    // No mount that is made here reaches the host.
    mount("", "/", MS_SLAVE | MS_REC, c"")?;
    mount("ringlab", STAGING_DIR, MS_NOSUID, c"mode=755,size=100%")
}

/// Moves this process into a namespace whose `/dev` has no GPUs, and has an empty [`HOME`]. It must have one thread.
pub(crate) fn enter() -> io::Result<()> {
    unshare()?;
    let staging = Path::new(STAGING_DIR);
    bind(Path::new("/dev"), &staging.join(HOST))?;
    for entry in fs::read_dir("/dev")? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        let place = staging.join(&name);
        if HIDDEN.iter().any(|hidden| name.as_encoded_bytes().starts_with(hidden.as_bytes())) {
            continue;
        } else if kind.is_dir() || BASIC_NODES.iter().any(|basic| name == *basic) {
            bind(&entry.path(), &place)?;
        } else {
            // An enclosing run's links lead into its own copy of the host's `/dev`.
            let target = entry.path().read_link().ok().filter(|target| !target.starts_with(HOST));
            symlink(target.unwrap_or_else(|| Path::new(HOST).join(&name)), place)?;
        }
    }
    mount(STAGING_DIR, "/dev", MS_MOVE, c"")?;
    fs::create_dir(HOME)
}

/// Puts the tree under `root` in the place of the host's files, and says which parts it could not.
pub(crate) fn present(root: &Path) -> io::Result<Vec<String>> {
    add_nodes(&root.join("dev"), Path::new("/dev"))?;
    mount_over(&root.join("sys"), Path::new("/sys"))?;
    let mut gaps = Vec::new();
    let mut try_mount_over = |from: &Path, to: &Path| {
        gaps.extend(mount_over(from, to).err().map(|error| format!("{} is not the machine's: {error}", to.display())));
    };
    try_mount_over(&root.join("boot"), Path::new("/boot"));
    // Nothing can be added to /proc or taken from it. A file that the machine lacks is shown empty.
    for name in PROC_FILES.iter().filter(|name| Path::new("/proc").join(name).exists()) {
        let own = root.join("proc").join(name);
        File::options().append(true).create(true).open(&own)?;
        try_mount_over(&own, &Path::new("/proc").join(name));
    }
    Ok(gaps)
}

/// Each of the machine's device nodes is the host's `/dev/null`: a character device that anyone can open.
fn add_nodes(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let place = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            fs::create_dir(&place).and_then(|()| add_nodes(&entry.path(), &place))?;
        } else {
            bind(Path::new("/dev/null"), &place)?;
        }
    }
    Ok(())
}

/// Bind-mounts `from` at the new path `place`.
fn bind(from: &Path, place: &Path) -> io::Result<()> {
    if from.is_dir() { fs::create_dir(place) } else { fs::write(place, "") }?;
    mount(from, place, MS_BIND | MS_REC, c"")
}

/// Mounts `from`, read-only, over the host's `to`.
fn mount_over(from: &Path, to: &Path) -> io::Result<()> {
    mount(from, to, MS_BIND, c"")?;
    mount("", to, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, c"")
}

/// Calls `mount`. If the flags ask for a new file system, it is a tmpfs.
fn mount(from: impl AsRef<Path>, to: impl AsRef<Path>, flags: c_ulong, options: &CStr) -> io::Result<()> {
    let text = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
    let (from, to) = (text(from.as_ref())?, text(to.as_ref())?);
    // SAFETY: all four are C strings.
    match unsafe { libc::mount(from.as_ptr(), to.as_ptr(), c"tmpfs".as_ptr(), flags, options.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
