/* A library with a vendor's name. Each function jumps through a slot, which leads to the fake in libringlab-fakes.so or
 * else to a refusal. The build defines FUNCTIONS(X) as X(position, name) for each name of a list, in ascending
 * order. */
#if defined(__x86_64__)
#define JUMP(slot) "jmp *" slot "(%rip)"
#elif defined(__aarch64__)
#define JUMP(slot) "adrp x16, " slot "\nldr x16, [x16, :lo12:" slot "]\nbr x16"
#else
#error "this processor's jump instruction is not known here"
#endif

void ringlab_fakes_bind(const char *const *names, int (**slots)(void), unsigned long count);
int ringlab_fakes_refuse(const char *name);

#define NAME(position, name) #name,
static const char *const names[] = {FUNCTIONS(NAME) 0};

#define REFUSAL(position, name) \
  static int refuse_##position(void) { return ringlab_fakes_refuse(names[position]); }
FUNCTIONS(REFUSAL)

#define SLOT(position, name) refuse_##position,
__attribute__((visibility("hidden"))) int (*slots[])(void) = {FUNCTIONS(SLOT) 0};

#define ENTRY(position, name)                                                                                  \
  __asm__(".text\n.p2align 3\n.globl " #name "\n.type " #name ", %function\n" #name ":\n" JUMP("slots+8*" #position) \
          "\n.size " #name ", .-" #name);
FUNCTIONS(ENTRY)

__attribute__((constructor)) static void bind(void) {
  ringlab_fakes_bind(names, slots, sizeof names / sizeof *names - 1);
}
