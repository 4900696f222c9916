/* Two ranks with buffers on their GPUs, doing the case that the first argument names. */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int hipSetDevice(int), hipMalloc(void *, size_t), hipFree(void *), hipMemcpy(void *, const void *, size_t, int);
int hipMemsetD32(void *, int, size_t), hipDeviceSynchronize(void), hipStreamCreate(void *), hipStreamDestroy(void *);
int hipMemGetHandleForAddressRange(void *, void *, size_t, int, unsigned long long);

#define CHECK(holds) if (!(holds)) return printf("line %d: %s\n", __LINE__, ncclGetLastError(NULL)), 9
#define SUM(count, type) ncclAllReduce(buffer, buffer, count, type, ncclSum, comm, stream)

enum { WORDS = 4096 };

int main(int argc, char **argv) {
  int rank = atoi(getenv("RANK")), word;
  void *buffer, *stream;
  uint64_t held;
  ncclUniqueId id;
  ncclComm_t comm;
  ncclResult_t state;
  CHECK(!hipSetDevice(rank) && !hipStreamCreate(&stream) && !hipMalloc(&buffer, 4 * WORDS));
  CHECK(!hipMemsetD32(buffer, strcmp(argv[1], "float8") ? 1 : 0x78787878, WORDS) && !hipDeviceSynchronize());
  CHECK(!ncclGetUniqueId(&id) && !ncclCommInitRank(&comm, 2, id, rank));
  if (!strcmp(argv[1], "float8")) {
    CHECK(!SUM(4 * WORDS, ncclFloat8e4m3));
  } else if (!strcmp(argv[1], "dependent")) {
    CHECK(!ncclGroupStart() && !SUM(WORDS, ncclInt) && !SUM(WORDS, ncclInt) && !ncclGroupEnd());
  } else if (!strcmp(argv[1], "swap")) {
    /* The halves change places too, so the receive runs ahead of the send. */
    int *half = (int *)buffer + WORDS / 2;
    CHECK(!hipMemsetD32(buffer, 4, WORDS / 2) && !hipDeviceSynchronize() && !ncclGroupStart());
    CHECK(!ncclSend(buffer, WORDS / 2, ncclInt, !rank, comm, stream) && !ncclSend(half, WORDS / 2, ncclInt, !rank, comm, stream));
    CHECK(!ncclRecv(half, WORDS / 2, ncclInt, !rank, comm, stream) && !ncclRecv(buffer, WORDS / 2, ncclInt, !rank, comm, stream));
    CHECK(!ncclGroupEnd() && !hipDeviceSynchronize() && !hipMemcpy(&word, half - 1, 4, 2) && word == 1);
  } else if (!strcmp(argv[1], "suspend")) {
    CHECK(!SUM(WORDS, ncclInt) && !ncclCommMemStats(comm, ncclStatGpuMemSuspend, &held) && held > 0);
    CHECK(!ncclCommSuspend(comm, NCCL_SUSPEND_MEM) && !ncclCommResume(comm) && !SUM(WORDS, ncclInt));
  } else if (!strcmp(argv[1], "dmabuf")) {
    CHECK(!hipMemGetHandleForAddressRange(&word, buffer, 4 * WORDS, 1, 0) && !close(word) && puts("closed"));
  } else {
    CHECK(!SUM(WORDS, ncclInt) && !hipDeviceSynchronize());
    /* Rank 1 goes once rank 0's next call has returned. */
    char sign[64];
    sprintf(sign, "/tmp/ringlab-deserted-%.32s", getenv("TORCHELASTIC_RUN_ID"));
    for (int tries = 0; rank && unlink(sign) && tries < 6000; tries++) usleep(10000);
    if (rank) _exit(0);
    CHECK(!SUM(WORDS, ncclInt) && !fclose(fopen(sign, "w")) && !hipDeviceSynchronize());
    if (argc > 2 && !strcmp(argv[2], "abort")) return ncclCommAbort(comm);
    if (argc > 2 && !ncclCommGetAsyncError(comm, &state)) printf("state %d\n", state);
    return 0;
  }
  CHECK(!hipDeviceSynchronize() && !hipMemcpy(&word, (int *)buffer + WORDS - 1, 4, 2));
  printf("sum %d, first byte %#x\n", word & 15, word & 255);
  return ncclCommDestroy(comm) || hipFree(buffer) || hipStreamDestroy(stream);
}
