/* Every collective through the declarations in NVIDIA's nccl.h. The argument is the file that carries the id. */
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(condition)                                                                     \
  do {                                                                                        \
    if (!(condition)) {                                                                       \
      fprintf(stderr, "line %d: %s: %s\n", __LINE__, #condition, ncclGetLastError(NULL));     \
      exit(1);                                                                                \
    }                                                                                         \
  } while (0)
#define OK(call) EXPECT((call) == ncclSuccess)
#define EACH(index, count) for (int index = 0; index < (count); index++)

/* More than a connection holds at once, and odd. */
enum { COUNT = 200003, RANKS = 3 };

static int rank, in[RANKS * COUNT], out[RANKS * COUNT];

static int value(int from, int index) { return (from + 1) * 1000003 + index; }

static int sum(int index) { return value(0, index) + value(1, index) + value(2, index); }

static ncclUniqueId share_id(const char *path) {
  ncclUniqueId id;
  FILE *file = NULL;
  if (rank == 0) {
    OK(ncclGetUniqueId(&id));
    EXPECT((file = fopen("id.part", "wb")) && fwrite(&id, sizeof id, 1, file) == 1 && fclose(file) == 0);
    EXPECT(rename("id.part", path) == 0);
    return id;
  }
  for (int tries = 0; tries < 6000 && !(file = fopen(path, "rb")); tries++) usleep(10000);
  EXPECT(file && fread(&id, sizeof id, 1, file) == 1 && fclose(file) == 0);
  return id;
}

static void reductions(ncclComm_t comm) {
  OK(ncclAllReduce(in, out, COUNT, ncclInt32, ncclSum, comm, NULL));
  EACH(i, COUNT) EXPECT(out[i] == sum(i));
  OK(ncclReduceScatter(in, out, COUNT, ncclInt32, ncclSum, comm, NULL));
  EACH(i, COUNT) EXPECT(out[i] == sum(rank * COUNT + i));
  OK(ncclReduce(in, out, COUNT, ncclInt32, ncclMax, 1, comm, NULL));
  if (rank == 1) EACH(i, COUNT) EXPECT(out[i] == value(RANKS - 1, i));

  double weight = rank + 1, x = 10;
  ncclRedOp_t weighted;
  OK(ncclRedOpCreatePreMulSum(&weighted, &weight, ncclDouble, ncclScalarHostImmediate, comm));
  OK(ncclAllReduce(&x, &x, 1, ncclDouble, weighted, comm, NULL));
  OK(ncclRedOpDestroy(weighted, comm));
  EXPECT(x == 60);
}

static void copies(ncclComm_t comm) {
  OK(ncclBroadcast(in, out, COUNT, ncclInt32, 2, comm, NULL));
  EACH(i, COUNT) EXPECT(out[i] == value(2, i));
  OK(ncclAllGather(in, out, COUNT, ncclInt32, comm, NULL));
  EACH(r, RANKS) EACH(i, COUNT) EXPECT(out[r * COUNT + i] == value(r, i));
  OK(ncclAlltoAll(in, out, COUNT, ncclInt32, comm, NULL));
  EACH(r, RANKS) EACH(i, COUNT) EXPECT(out[r * COUNT + i] == value(r, rank * COUNT + i));
  OK(ncclGather(in, out, COUNT, ncclInt32, 1, comm, NULL));
  if (rank == 1) EACH(r, RANKS) EACH(i, COUNT) EXPECT(out[r * COUNT + i] == value(r, i));
  OK(ncclScatter(in, out, COUNT, ncclInt32, 2, comm, NULL));
  EACH(i, COUNT) EXPECT(out[i] == value(2, rank * COUNT + i));

  int previous = (rank + RANKS - 1) % RANKS;
  OK(ncclGroupStart());
  OK(ncclSend(in, COUNT, ncclInt32, (rank + 1) % RANKS, comm, NULL));
  OK(ncclRecv(out, COUNT, ncclInt32, previous, comm, NULL));
  OK(ncclGroupEnd());
  EACH(i, COUNT) EXPECT(out[i] == value(previous, i));
}

static void split(ncclComm_t comm) {
  ncclComm_t part;
  int number, total;
  OK(ncclCommSplit(comm, rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &part, NULL));
  EXPECT((part == NCCL_COMM_NULL) == (rank == 1));
  if (rank == 1) return;
  OK(ncclCommUserRank(part, &number));
  OK(ncclAllReduce(&rank, &total, 1, ncclInt, ncclSum, part, NULL));
  EXPECT(number == (rank == 0) && total == 2);
  OK(ncclCommDestroy(part));
}

int main(int argc, char **argv) {
  EXPECT(argc == 2 && atoi(getenv("WORLD_SIZE")) == RANKS);
  rank = atoi(getenv("RANK"));
  EACH(i, RANKS * COUNT) in[i] = value(rank, i);

  /* The header is newer than the library, so this structure is longer than the library's own. */
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t comm;
  config.commName = "header";
  OK(ncclCommInitRankConfig(&comm, RANKS, share_id(argv[1]), rank, &config));
  reductions(comm);
  copies(comm);
  split(comm);
  EXPECT(ncclAllReduce(in, out, 1, ncclNumTypes, ncclSum, comm, NULL) == ncclInvalidArgument);
  OK(ncclAllReduce(in, out, 1, ncclInt32, ncclSum, comm, NULL));
  OK(ncclCommFinalize(comm));
  OK(ncclCommDestroy(comm));
  printf("rank %d of %d is right\n", rank, RANKS);
  return 0;
}
