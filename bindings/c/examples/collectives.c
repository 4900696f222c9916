/* Runs every collective on host buffers and checks the results. It compiles against NVIDIA's nccl.h too.
 *
 *   cc collectives.c -I"$(ringlab libs --include)" -L"$(ringlab libs)" -lnccl -o collectives
 *   ringlab run -n 4 --shared-id -- ./collectives
 */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 50021 };
static int rank, ranks, *input, *output;

static void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  fprintf(stderr, "%s: %s\n", ncclGetErrorString(result), ncclGetLastError(NULL));
  exit(1);
}

static int value(int of_rank, int index) { return 1000 * of_rank + index; }
static int sum(int index) { return 500 * ranks * (ranks - 1) + ranks * index; }

/* Compares the first `count` elements of the output with an expression in i, and spoils them for the next call. */
#define EXPECT(count, expression)                                                                \
  for (int i = 0; i < (count); output[i++] = -1)                                                 \
    if (output[i] != (expression)) {                                                             \
      fprintf(stderr, "line %d: element %d is %d, not %d\n", __LINE__, i, output[i], expression); \
      exit(1);                                                                                   \
    }

int main(void) {
  if (!getenv("RANK") || !getenv("WORLD_SIZE") || !getenv("NCCL_COMM_ID")) {
    fputs("set RANK, WORLD_SIZE and NCCL_COMM_ID, or use ringlab run -n N --shared-id\n", stderr);
    return 2;
  }
  rank = atoi(getenv("RANK"));
  ranks = atoi(getenv("WORLD_SIZE"));
  int root = ranks - 1, next = (rank + 1) % ranks, previous = (rank + root) % ranks, all = COUNT * ranks;
  input = (int*)malloc(all * sizeof(int));
  output = (int*)malloc(all * sizeof(int));
  if (!input || !output) return 1;
  for (int i = 0; i < all; i++) input[i] = value(rank, i);

  ncclUniqueId id;
  ncclComm_t comm, half;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  check(ncclGetUniqueId(&id));
  check(ncclCommInitRankConfig(&comm, ranks, id, rank, &config));

  check(ncclAllReduce(input, output, COUNT, ncclInt32, ncclSum, comm, NULL));
  EXPECT(COUNT, sum(i));
  check(ncclReduce(input, output, COUNT, ncclInt32, ncclMin, root, comm, NULL));
  EXPECT(rank == root ? COUNT : 0, value(0, i));
  check(ncclReduceScatter(input, output, COUNT, ncclInt32, ncclSum, comm, NULL));
  EXPECT(COUNT, sum(rank * COUNT + i));
  check(ncclBroadcast(input, output, COUNT, ncclInt32, root, comm, NULL));
  EXPECT(COUNT, value(root, i));
  check(ncclAllGather(input, output, COUNT, ncclInt32, comm, NULL));
  EXPECT(all, value(i / COUNT, i % COUNT));
  check(ncclAlltoAll(input, output, COUNT, ncclInt32, comm, NULL));
  EXPECT(all, value(i / COUNT, rank * COUNT + i % COUNT));
  check(ncclGather(input, output, COUNT, ncclInt32, root, comm, NULL));
  EXPECT(rank == root ? all : 0, value(i / COUNT, i % COUNT));
  check(ncclScatter(input, output, COUNT, ncclInt32, root, comm, NULL));
  EXPECT(COUNT, value(root, rank * COUNT + i));

  check(ncclGroupStart());
  check(ncclSend(input, COUNT, ncclInt32, next, comm, NULL));
  check(ncclRecv(output, COUNT, ncclInt32, previous, comm, NULL));
  check(ncclGroupEnd());
  EXPECT(COUNT, value(previous, i));

  check(ncclCommSplit(comm, rank % 2, rank, &half, NULL));
  check(ncclBroadcast(input, output, COUNT, ncclInt32, 0, half, NULL));
  EXPECT(COUNT, value(rank % 2, i));

  check(ncclCommDestroy(half));
  check(ncclCommFinalize(comm));
  check(ncclCommDestroy(comm));
  free(input);
  free(output);
  puts("ok");
  return 0;
}
