/* One rank of a job in which another is lost at some moment.
 * Words: how (kill, stop, abort, comm-abort), when (init, collective, teardown), which rank, the delay in microseconds
 * from the start of that phase, and a seed for the work. A survivor checks every result, and prints how it ended. */
#include "check.h"
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>

enum { ROUNDS = 12, COUNT_MAX = 1 << 16 };

static struct { _Atomic int present, done, victim, struck; ncclUniqueId id; }* board;
static int rank, ranks, is_victim, delay_us;
static const char *how, *when, *volatile phase;
static volatile sig_atomic_t must_abort;
static ncclComm_t comm;

static void say(const char* text) { CHECK(write(1, text, strlen(text)) > 0); }

static void announce(void) {
  char line[32] = "struck in ";
  say(strcat(strcat(line, phase), "\n"));
  board->struck = 1;
}

static void strike(int signal) {
  (void)signal;
  if (is(how, "comm-abort")) return (void)(must_abort = 1);
  announce();
  raise(is(how, "kill") ? SIGKILL : is(how, "stop") ? SIGSTOP : SIGABRT);
}

static void enter(const char* name) {
  phase = name;
  if (is_victim && is(when, name)) setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = delay_us}, NULL);
}

/* A rank that is to abort its communicator polls, so that it can do so at any moment. */
static ncclResult_t finish(ncclResult_t result) {
  while (result == ncclInProgress && !must_abort) {
    usleep(20);
    OK(ncclCommGetAsyncError(comm, &result));
  }
  return must_abort ? ncclInProgress : result;
}

static int value(int of_rank, size_t index, int round) { return of_rank * 1000003 + (int)index * 7 + round; }

static ncclResult_t collective(int round, unsigned* seed) {
  static int input[8 * COUNT_MAX], output[8 * COUNT_MAX];
  const int kind = rand_r(seed) % 5, root = rand_r(seed) % ranks, previous = (rank + ranks - 1) % ranks;
  const size_t count = COUNT_MAX >> rand_r(seed) % 17, all = count * ranks;
  for (size_t i = 0; i < all; i++) input[i] = value(rank, i, round), output[i] = -1;
  OK(ncclGroupStart());
  if (kind == 0) ncclAllReduce(input, output, count, ncclInt, ncclSum, comm, NULL);
  if (kind == 1) ncclBroadcast(input, output, count, ncclInt, root, comm, NULL);
  if (kind == 2) ncclSend(input, count, ncclInt, (rank + 1) % ranks, comm, NULL);
  if (kind == 2) ncclRecv(output, count, ncclInt, previous, comm, NULL);
  if (kind == 3) ncclAllGather(input, output, count, ncclInt, comm, NULL);
  if (kind == 4) ncclAlltoAll(input, output, count, ncclInt, comm, NULL);
  ncclResult_t result = finish(ncclGroupEnd());
  for (size_t i = 0; !result && i < (kind < 3 ? count : all); i++) {
    const int sum = value(0, i, round) * ranks + value(ranks * (ranks - 1) / 2, 0, 0);
    const int right[] = {sum, value(root, i, round), value(previous, i, round), value(i / count, i % count, round),
                         value(i / count, rank * count + i % count, round)};
    CHECK(output[i] == right[kind]);
  }
  return result;
}

static int entries(const char* path) {
  int count = 0;
  DIR* folder = opendir(path);
  while (readdir(folder)) count++;
  return closedir(folder), count;
}

/* The thread that serves the unique id outlives init by a moment, and waits for the lost rank up to the timeout. */
static void check_that_all_is_released(int descriptors) {
  const time_t deadline = time(NULL) + 30;
  while (entries("/proc/self/task") > 3 || entries("/proc/self/fd") > descriptors) {
    CHECK(time(NULL) < deadline);
    usleep(2000);
  }
}

int main(int argc, char** argv) {
  CHECK(argc == 6 && !setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
  rank = atoi(getenv("RANK")), ranks = atoi(getenv("WORLD_SIZE"));
  how = argv[1], when = argv[2], is_victim = rank == atoi(argv[3]), delay_us = atoi(argv[4]);
  unsigned seed = atoi(argv[5]);
  int file = open("board", O_RDWR | O_CREAT, 0600);
  CHECK(!ftruncate(file, sizeof *board));
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const int descriptors = entries("/proc/self/fd");
  if (is_victim) board->victim = getpid();
  if (!rank) OK(ncclGetUniqueId(&board->id));
  for (++board->present; board->present < ranks;) usleep(200);
  signal(SIGALRM, strike);

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = is_victim && is(how, "comm-abort") ? 0 : (seed >> rank) % 4 > 0;
  enter("init");
  ncclResult_t result = finish(ncclCommInitRankConfig(&comm, ranks, board->id, rank, &config));
  if (!result) enter("collective");
  for (int round = 0; !result && round < ROUNDS; round++) result = collective(round, &seed);
  if (!result) enter("teardown");
  if (!result) result = finish(ncclCommFinalize(comm));

  char line[1024];
  snprintf(line, sizeof line, "result %d: %.900s\n", result, result ? ncclGetLastError(comm) : "right");
  if (is_victim && is(how, "comm-abort")) announce();
  if (comm) OK(result || (is_victim && is(how, "comm-abort")) ? ncclCommAbort(comm) : ncclCommDestroy(comm));
  if (is_victim) {
    /* Nothing but the victim's own trouble may end its work early. */
    if (result && !must_abort) say(line);
    phase = "idle";
    for (int waits = 0; !board->struck && waits < 10000; waits++) usleep(1000);
    while (board->done < ranks - 1) usleep(1000);
    return 0;
  }
  say(line);
  check_that_all_is_released(descriptors);
  /* The board and nothing else, beside . and .. */
  CHECK(entries(".") == 3);
  if (++board->done == ranks - 1 && is(how, "stop")) {
    for (int waits = 0; !board->struck && waits < 10000; waits++) usleep(1000);
    kill(board->victim, SIGKILL);
  }
  return 0;
}
