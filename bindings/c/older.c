/* The libraries of `--nccl 2.28`: only that release's functions, each of which jumps into the full library.
 *
 * A library's dependencies are searched for names too, so the full one is no dependency: it is opened in private. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#define JUMP(slot) "jmp *" slot "(%rip)"
#elif defined(__aarch64__)
#define JUMP(slot) "adrp x16, " slot "\nldr x16, [x16, :lo12:" slot "]\nbr x16"
#else
#error "this processor's jump instruction is not known here"
#endif

static int older_version(int* version);
static int (*full_version)(int*);

static void* find(const char* name) {
  static void* full;
  if (!full) {
    char path[PATH_MAX + 32];
    Dl_info own;
    if (dladdr((void*)find, &own) && realpath(own.dli_fname, path)) {
      strcpy(strrchr(path, '/'), "/../../lib/libnccl.so.2");
      full = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
  }
  void* function = full ? dlsym(full, name) : NULL;
  if (!function) {
    fprintf(stderr, "ringlab: this library was moved away from the one that it needs: %s\n", dlerror());
    abort();
  }
  if (strcmp(name, "ringlab_ncclGetVersion")) return function;
  full_version = (int (*)(int*))function;
  return (void*)older_version;
}

#define ENTRY(name) ".globl " name "\n.type " name ", %function\n" name ":\n"
#define RINGLAB_API(result, name, parameters)                                                                  \
  __attribute__((used)) static void* slot_##name;                                                              \
  __attribute__((constructor)) static void bind_##name(void) { slot_##name = find("ringlab_" #name); }         \
  __asm__(".pushsection .text\n.p2align 4\n" ENTRY(#name) ENTRY("p" #name) ENTRY("ringlab_" #name)             \
          JUMP("slot_" #name) "\n.popsection");

/* What ringlab's Python package calls. */
#define FRONT_END(name)                                                                         \
  __attribute__((used)) static void* slot_##name;                                               \
  __attribute__((constructor)) static void bind_##name(void) { slot_##name = find(#name); }     \
  __asm__(".pushsection .text\n.p2align 4\n" ENTRY(#name) JUMP("slot_" #name) "\n.popsection");
FRONT_END(ringlab_site)
FRONT_END(ringlab_set_hook)
FRONT_END(ringlab_checks)
FRONT_END(ringlab_set_quiet)
FRONT_END(ringlab_name_next)
FRONT_END(ringlab_set_timeout)
FRONT_END(ringlab_report)
FRONT_END(ringlab_take_findings)
FRONT_END(ringlab_keep_going)
FRONT_END(ringlab_collective)
FRONT_END(ringlab_transfer)
FRONT_END(ringlab_wait)
FRONT_END(ringlab_close)

#define RINGLAB_NCCL_2_28
#include "include/nccl.h"

static int older_version(int* version) {
  int result = full_version(version);
  if (result == ncclSuccess) *version = NCCL_VERSION_CODE;
  return result;
}
