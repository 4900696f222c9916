/* What the test programs share. Each runs the case that its first argument names. */
#define _GNU_SOURCE
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                              \
  do {                                                                                                \
    if (!(condition)) {                                                                               \
      printf("%s:%d: not %s; last error: %s\n", __FILE__, __LINE__, #condition, ncclGetLastError(0)); \
      exit(99);                                                                                       \
    }                                                                                                 \
  } while (0)
#define OK(call) CHECK((call) == ncclSuccess)
#define FAILS(call, result, text) CHECK((call) == (result) && strstr(ncclGetLastError(NULL), text))
#define REFUSED(call, text) FAILS(call, ncclInvalidArgument, text)
#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0

static inline int is(const char* text, const char* word) { return !strcmp(text, word); }

/* What a call comes to, on a communicator that may be non-blocking. */
static inline ncclResult_t settled(ncclResult_t result, ncclComm_t comm) {
  while (result == ncclInProgress) {
    usleep(200);
    OK(ncclCommGetAsyncError(comm, &result));
  }
  return result;
}
