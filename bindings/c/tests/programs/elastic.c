/* A job that loses a rank, shrinks, and grows back with a new process, again and again.
 * The word is the number of rounds. Two processes last, and must end with what they held after the first rounds. */
#include "check.h"
#include <dirent.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

enum { RANKS = 3, COUNT = 20000, WARM_ROUNDS = 3 };

extern char** environ;
static int rank, numbers[COUNT];

static ncclResult_t sum(ncclComm_t comm, int ranks, int round) {
  for (int i = 0; i < COUNT; i++) numbers[i] = (rank + 1) * (i + round);
  ncclResult_t result = ncclAllReduce(numbers, numbers, COUNT, ncclInt, ncclSum, comm, NULL);
  for (int i = 0; i < COUNT && !result; i++) CHECK(numbers[i] == ranks * (ranks + 1) / 2 * (i + round));
  return result;
}

/* Every rank puts to the next, so that each round makes and ends the one-sided side too. */
static void pass_round(ncclComm_t comm, int round) {
  static int* memory;
  ncclWindow_t window;
  if (!memory) OK(ncclMemAlloc((void**)&memory, 4096));
  memory[0] = round + rank;
  OK(ncclCommWindowRegister(comm, memory, 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
  OK(ncclPutSignal(memory, 1, ncclInt, (rank + 1) % RANKS, window, 4, 0, 0, 0, comm, NULL));
  OK(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){1, (rank + RANKS - 1) % RANKS, 0, 0}, comm, NULL));
  CHECK(memory[1] == round + (rank + RANKS - 1) % RANKS);
}

static int entries(const char* folder) {
  int count = 0;
  DIR* listing = opendir(folder);
  while (readdir(listing)) count++;
  return closedir(listing), count;
}

/* Descriptors, threads and mappings of shared memory. */
static int held(void) {
  char line[512];
  int count = entries("/proc/self/fd") + entries("/proc/self/task");
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) count += !!strstr(line, "memfd:");
  return fclose(maps), count;
}

/* Starts a process that takes the rank `of`, and gives it the id through its standard input. */
static pid_t start(char* program, char* rounds, int of, int round, ncclUniqueId id) {
  char words[2][16];
  int ends[2];
  pid_t child;
  posix_spawn_file_actions_t actions;
  sprintf(words[0], "%d", of), sprintf(words[1], "%d", round);
  CHECK(!pipe(ends) && write(ends[1], &id, sizeof id) == sizeof id && !close(ends[1]));
  CHECK(!posix_spawn_file_actions_init(&actions) && !posix_spawn_file_actions_adddup2(&actions, ends[0], 0));
  CHECK(!posix_spawn(&child, program, &actions, NULL, (char*[]){program, rounds, words[0], words[1], NULL}, environ));
  posix_spawn_file_actions_destroy(&actions);
  return close(ends[0]), child;
}

int main(int argc, char** argv) {
  const int rounds = atoi(argv[1]), first = argc == 4 ? atoi(argv[3]) : 0;
  int status, warm = 0;
  pid_t lasting = 0, joiner = 0;
  ncclComm_t comm, small;
  ncclUniqueId id;
  unsetenv("RANK");
  if (argc == 4) {
    rank = atoi(argv[2]);
    CHECK(read(0, &id, sizeof id) == sizeof id);
  } else {
    OK(ncclGetUniqueId(&id));
    lasting = start(argv[0], argv[1], 1, 0, id), joiner = start(argv[0], argv[1], 2, 0, id);
  }
  OK(first ? ncclCommGrow(NULL, RANKS, &id, rank, &comm, NULL) : ncclCommInitRank(&comm, RANKS, id, rank));
  for (int round = first;; round++) {
    pass_round(comm, round);
    /* The others may be in this call still when rank 2 has ended it and dies. */
    ncclResult_t result = sum(comm, RANKS, round);
    if (round == rounds) OK(result);
    if (round == rounds) break;
    if (rank == 2) raise(SIGKILL);
    FAILS(result ? result : sum(comm, RANKS, round), ncclRemoteError, "rank 2");
    OK(ncclCommShrink(comm, (int[]){2}, 1, &small, NULL, NCCL_SHRINK_ABORT));
    CHECK(!ncclCommAbort(comm) && !sum(small, RANKS - 1, round));
    /* A root's thread ends by itself, a moment after its last rank has joined. */
    if (round == WARM_ROUNDS) usleep(50000), warm = held();
    for (int tries = 0; tries < 500 && round > WARM_ROUNDS && held() > warm; tries++) usleep(2000);
    CHECK(round < WARM_ROUNDS || held() <= warm);
    if (rank == 0) {
      CHECK(waitpid(joiner, &status, 0) == joiner && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
      OK(ncclCommGetUniqueId(small, &id));
      joiner = start(argv[0], argv[1], 2, round + 1, id);
    }
    CHECK(!ncclCommGrow(small, RANKS, rank ? NULL : &id, -1, &comm, NULL) && !ncclCommDestroy(small));
  }
  OK(ncclCommDestroy(comm));
  if (rank) return 0;
  CHECK(waitpid(joiner, &status, 0) == joiner && !status && waitpid(lasting, &status, 0) == lasting && !status);
  printf("%d rounds were right\n", rounds);
}
