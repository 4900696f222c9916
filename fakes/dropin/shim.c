/* libringlab-shim.so, which `ringlab run --machine` preloads. It changes the answers of the C library that no mount
 * can change. Where the run has no mount namespace, it also redirects the machine's file paths into
 * RINGLAB_MACHINE_ROOT.
 *
 * This file is also part of libringlab-lab.so, where it changes nothing until a lab sets those variables. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define NETLINK_RDMA 20
#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

/* Every function here takes at most five integers or pointers, which are passed alike whatever their C types. */
typedef long (*function)(long, long, long, long, long);

static function next(function *known, const char *name) {
  function found = __atomic_load_n(known, __ATOMIC_RELAXED);
  if (!found) {
    /* The __xstat family is left only under its first version. */
    void *address = dlsym(RTLD_NEXT, name);
    found = (function)(address ? address : dlvsym(RTLD_NEXT, name, FIRST_GLIBC));
    __atomic_store_n(known, found, __ATOMIC_RELAXED);
  }
  return found;
}

int uname(struct utsname *answer) {
  int result = syscall(SYS_uname, answer);
  const char *release = getenv("RINGLAB_MACHINE_RELEASE");
  if (result == 0 && release) strncpy(answer->release, release, sizeof answer->release - 1);
  return result;
}

/* libibverbs asks the kernel for its devices, and reads sysfs only if it gets no such socket. */
int socket(int domain, int type, int protocol) {
  static function known;
  if (domain == AF_NETLINK && protocol == NETLINK_RDMA && getenv("RINGLAB_MACHINE_RELEASE"))
    return errno = EPROTONOSUPPORT, -1;
  return next(&known, "socket")(domain, type, protocol, 0, 0);
}

static const char *const machine_paths[] = {
    "sys",          "boot",         "dev/kfd",       "dev/dxg",        "dev/dri", "dev/infiniband", "dev/nvidiactl",
    "proc/cpuinfo", "proc/cmdline", "proc/kallsyms", "proc/config.gz", "proc/sys/kernel/osrelease",
};

static int is_root(int folder) {
  char link[32] = "/proc/self/cwd", target[2];
  if (folder != AT_FDCWD) {
    char *digit = stpcpy(link, "/proc/self/fd/") + 1;
    for (int rest = folder / 10; rest > 0; rest /= 10) digit++;
    *digit = 0;
    do *--digit = '0' + folder % 10;
    while ((folder /= 10) > 0);
  }
  return syscall(SYS_readlinkat, AT_FDCWD, link, target, sizeof target) == 1;
}

/* Redirects a path of the machine into its root, and returns any other path unchanged. hwloc passes such paths
 * relative to a descriptor for "/". */
static const char *redirect(int folder, const char *path, char *buffer) {
  const char *root = getenv("RINGLAB_MACHINE_ROOT"), *rest = path;
  if (!root || !path) return path;
  while (*rest == '/') rest++;
  for (size_t index = 0; index < sizeof machine_paths / sizeof *machine_paths; index++) {
    size_t length = strlen(machine_paths[index]);
    if (strncmp(rest, machine_paths[index], length) != 0 || (rest[length] && rest[length] != '/')) continue;
    if (strlen(root) + strlen(rest) + 2 > PATH_MAX || (rest == path && !is_root(folder))) break;
    strcpy(stpcpy(stpcpy(buffer, root), "/"), rest);
    return buffer;
  }
  return path;
}

/* Takes the root off a resolved path, in place. */
static long strip_root(long result) {
  char *path = (char *)result;
  const char *root = getenv("RINGLAB_MACHINE_ROOT");
  size_t length = root ? strlen(root) : 0;
  if (path && root && strncmp(path, root, length) == 0 && path[length] == '/')
    memmove(path, path + length, strlen(path + length) + 1);
  return result;
}

/* Defines `name` under a label, so that it need not match the prototype in any header. */
#define REDIRECTED(name, folder, path, finish)                         \
  long shim_##name(long, long, long, long, long) __asm__(#name);       \
  long shim_##name(long a, long b, long c, long d, long e) {           \
    static function known;                                             \
    char buffer[PATH_MAX];                                             \
    path = (long)redirect(folder, (const char *)path, buffer);         \
    return finish(next(&known, #name)(a, b, c, d, e));                 \
  }
#define FIRST(name) REDIRECTED(name, AT_FDCWD, a, )
#define AT(name) REDIRECTED(name, a, b, )
#define RESOLVING(name) REDIRECTED(name, AT_FDCWD, a, strip_root)
#define VERSIONED(name) REDIRECTED(name, AT_FDCWD, b, )
#define VERSIONED_AT(name) REDIRECTED(name, b, c, )

FIRST(open) FIRST(open64) FIRST(__open_2) FIRST(__open64_2) FIRST(fopen) FIRST(fopen64)
FIRST(opendir) FIRST(scandir) FIRST(scandir64) FIRST(chdir)
FIRST(stat) FIRST(stat64) FIRST(lstat) FIRST(lstat64) FIRST(access) FIRST(eaccess) FIRST(euidaccess)
FIRST(readlink) FIRST(__readlink_chk) FIRST(getxattr) FIRST(lgetxattr) FIRST(listxattr) FIRST(llistxattr)
AT(openat) AT(openat64) AT(__openat_2) AT(__openat64_2) AT(scandirat)
AT(fstatat) AT(fstatat64) AT(statx) AT(faccessat) AT(readlinkat) AT(__readlinkat_chk)
RESOLVING(realpath) RESOLVING(__realpath_chk) RESOLVING(canonicalize_file_name)
VERSIONED(__xstat) VERSIONED(__xstat64) VERSIONED(__lxstat) VERSIONED(__lxstat64)
VERSIONED_AT(__fxstatat) VERSIONED_AT(__fxstatat64)
