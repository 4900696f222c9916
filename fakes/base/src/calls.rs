//! The calls of the fake operating system, under their C names. A fault names a status as `errno` does.
#![allow(missing_docs, reason = "each constant is the C function of its name")]

use ringlab_fake_machine::Call;

macro_rules! errnos {
    ($($name:ident)*) => { &[$((stringify!($name), libc::$name)),*] };
}

const ERRNOS: &[(&str, i32)] = errnos!(
    EACCES EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EAGAIN EBADF ECONNABORTED ECONNREFUSED ECONNRESET EEXIST EHOSTUNREACH
    EINTR EINVAL EIO EISDIR ELOOP EMFILE ENETDOWN ENETUNREACH ENFILE ENOBUFS ENODEV ENOENT ENOMEM ENOSPC ENOSYS
    ENOTCONN ENOTDIR EPERM EPIPE ETIMEDOUT
);

const fn call(name: &'static str, usual_status: i32) -> Call {
    Call::new(name, ERRNOS, usual_status)
}

pub const OPEN: Call = call("open", libc::EMFILE);
pub const READ: Call = call("read", libc::EIO);
pub const WRITE: Call = call("write", libc::ENOSPC);
pub const CLOSE: Call = call("close", libc::EIO);
pub const OPENDIR: Call = call("opendir", libc::EMFILE);
pub const READLINK: Call = call("readlink", libc::EIO);
pub const REALPATH: Call = call("realpath", libc::EIO);
pub const STAT: Call = call("stat", libc::EIO);
pub const GETRANDOM: Call = call("getrandom", libc::ENOSYS);
pub const GETIFADDRS: Call = call("getifaddrs", libc::ENOMEM);
pub const GETADDRINFO: Call = call("getaddrinfo", libc::ENOMEM);
pub const SOCKET: Call = call("socket", libc::EMFILE);
pub const BIND: Call = call("bind", libc::EADDRINUSE);
pub const LISTEN: Call = call("listen", libc::EADDRINUSE);
pub const CONNECT: Call = call("connect", libc::ECONNREFUSED);
pub const ACCEPT: Call = call("accept", libc::EMFILE);
pub const SEND: Call = call("send", libc::EPIPE).moving_data();
pub const SENDMSG: Call = call("sendmsg", libc::EPIPE).moving_data();
pub const RECV: Call = call("recv", libc::ECONNRESET).moving_data();
pub const POLL: Call = call("poll", libc::ENOMEM);
pub const MEMFD_CREATE: Call = call("memfd_create", libc::EMFILE);
pub const FTRUNCATE: Call = call("ftruncate", libc::ENOSPC);
pub const MMAP: Call = call("mmap", libc::ENOMEM);
pub const MUNMAP: Call = call("munmap", libc::EINVAL);
pub const DLOPEN: Call = call("dlopen", libc::ENOENT);
pub const DLSYM: Call = call("dlsym", libc::ENOENT);
pub const DLCLOSE: Call = call("dlclose", libc::EINVAL);

/// Every call of the fake operating system.
pub const CALLS: &[Call] = &[
    OPEN,
    READ,
    WRITE,
    CLOSE,
    OPENDIR,
    READLINK,
    REALPATH,
    STAT,
    GETRANDOM,
    GETIFADDRS,
    GETADDRINFO,
    SOCKET,
    BIND,
    LISTEN,
    CONNECT,
    ACCEPT,
    SEND,
    SENDMSG,
    RECV,
    POLL,
    MEMFD_CREATE,
    FTRUNCATE,
    MMAP,
    MUNMAP,
    DLOPEN,
    DLSYM,
    DLCLOSE,
];
