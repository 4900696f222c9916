/* librccl.so.1: every function jumps to its body in libnccl.so.2, so that a process that loads both has one state. */
#if defined(__x86_64__)
#define JUMP(target) "jmp " target "@PLT"
#elif defined(__aarch64__)
#define JUMP(target) "b " target
#else
#error "this processor's jump instruction is not known here"
#endif

#define ENTRY(name) ".globl " name "\n.type " name ", %function\n" name ":\n"
#define RINGLAB_API(result, name, parameters) \
  __asm__(".text\n.p2align 4\n" ENTRY(#name) ENTRY("p" #name) JUMP("ringlab_" #name));

#include "include/nccl_device.h"

/* RCCL's ncclCommDump has C++ linkage. There too it leaves its map alone, and only logs a trace, which ringlab lacks. */
int comm_dump(void) __asm__(
    "_Z12ncclCommDumpP8ncclCommRSt13unordered_mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES7_St4hashIS7_"
    "ESt8equal_toIS7_ESaISt4pairIKS7_S7_EEE");
int comm_dump(void) { return ncclSuccess; }
