/* Ranks as processes, with something wrong. A rank prints what its call came to, as `result CODE: MESSAGE`. */
#include "check.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>

/* What the ranks share apart from the library: a file in the working folder. */
static struct { _Atomic int present, ready, done, victim; ncclUniqueId id; }* board;
static int rank, ranks;
static char** words;
static ncclComm_t comm;

static void meet(_Atomic int* counter, int count) {
  for (++*counter; *counter < count;) usleep(1000);
}

static ncclResult_t init(void) {
  ncclResult_t result = ncclCommInitRank(&comm, ranks, board->id, rank);
  return settled(result, comm);
}

static ncclResult_t sum_ones(size_t count) {
  float* data = malloc(count * sizeof(float));
  for (size_t i = 0; i < count; i++) data[i] = 1;
  ncclResult_t result = settled(ncclAllReduce(data, data, count, ncclFloat, ncclSum, comm, NULL), comm);
  if (result != ncclSuccess) return result;
  for (size_t i = 0; i < count; i++) CHECK(data[i] == ranks);
  free(data);
  return result;
}

static void report(ncclResult_t result) {
  printf("result %d: %s\n", result, result ? ncclGetLastError(comm) : "right");
  fflush(stdout);
}

static void plain(void) {
  ncclResult_t result = init();
  if (!result) result = sum_ones(2);
  report(result ? result : sum_ones(300000));
  OK(ncclCommDestroy(comm));
}

static void vanish(const char* how) {
  if (is(how, "abort")) abort();
  if (is(how, "kill")) raise(SIGKILL);
  if (is(how, "exit")) exit(0);
  if (is(how, "freeze")) raise(SIGSTOP);
  if (is(how, "exec")) execlp("sleep", "sleep", "100", NULL);
  if (is(how, "leave-a-fork") && fork()) _exit(0);
  if (is(how, "destroy")) OK(ncclCommDestroy(comm));
  if (is(how, "comm-abort")) OK(ncclCommAbort(comm));
  if (is(how, "unplug")) CHECK(!system("ip link set dev right down"));
  for (;;) pause();
}

static void vanish_now(int signal) { (void)signal, vanish(words[0]); }

/* Words: how, when, and which rank. The survivors abort before the lost rank is finally ended. */
static void lose(void) {
  int is_victim = rank == atoi(words[2]);
  const struct itimerval soon = {.it_value.tv_usec = 30000};
  if (is_victim) board->victim = getpid();
  signal(SIGALRM, vanish_now);
  if (is_victim && is(words[1], "before-init")) vanish(words[0]);
  ncclResult_t result = init();
  if (!is(words[1], "before-init")) {
    OK(result);
    OK(sum_ones(2));
    meet(&board->ready, ranks);
    if (is_victim && is(words[1], "between-calls")) vanish(words[0]);
    if (is_victim) setitimer(ITIMER_REAL, &soon, NULL);
    while (!(result = sum_ones(300000))) {}
    CHECK(sum_ones(2) == result);
  }
  report(result);
  OK(ncclCommAbort(comm));
  meet(&board->done, ranks - 1);
  if (!is(words[0], "abort") && !is(words[0], "kill") && !is(words[0], "exit") && !is(words[0], "leave-a-fork"))
    kill(board->victim, SIGKILL);
}

/* Words: how a rank goes, and which. The others go on without it: once their call has failed, or while it waits. */
static void shrink(void) {
  int lost = atoi(words[1]);
  float one = 1;
  OK(init());
  OK(sum_ones(2));
  if (rank == lost) board->victim = getpid();
  meet(&board->ready, ranks);
  if (rank == lost) vanish(words[0]);
  ncclResult_t result = ncclAllReduce(&one, &one, 1, ncclFloat, ncclSum, comm, NULL);
  CHECK(result == ncclRemoteError || result == ncclInProgress);
  ncclComm_t parent = comm;
  result = ncclCommShrink(parent, &lost, 1, &comm, NULL, NCCL_SHRINK_ABORT);
  OK(settled(result, comm));
  OK(ncclCommAbort(parent));
  ranks--;
  report(sum_ones(300000));
  meet(&board->done, ranks);
  if (is(words[0], "freeze")) kill(board->victim, SIGKILL);
}

/* Rank 1 is at fault, and exits well after the others. */
static void late_culprit(void) {
  OK(init());
  if (rank == 1) OK(ncclCommAbort(comm));
  else CHECK(sum_ones(2) == ncclRemoteError);
  meet(&board->done, ranks);
  if (rank == 1) usleep(300000);
  exit(rank == 1 ? 3 : 1);
}

/* Word: what rank 0 does differently, or the count of the others. */
static void disagree(void) {
  const char* odd = rank ? "" : words[0];
  if (is(odd, "setting")) setenv("NCCL_BUFFSIZE", "65536", 1);
  ncclResult_t result = is(odd, "size") ? ncclCommInitRank(&comm, ranks + 1, board->id, rank)
                      : is(odd, "rank") ? ncclCommInitRank(&comm, ranks, board->id, 1) : init();
  size_t count = rank && atoi(words[0]) ? atoi(words[0]) : 409600;
  float* data = calloc(count * ranks, sizeof(float));
  ncclComm_t child;
  if (result) {}
  else if (is(odd, "collective")) result = ncclAllGather(data, data, count, ncclFloat, comm, NULL);
  else if (is(odd, "split")) result = ncclCommSplit(comm, 0, 0, &child, NULL);
  else if (is(words[0], "root")) result = ncclBcast(data, count, ncclFloat, rank ? 1 : 0, comm, NULL);
  else result = ncclAllReduce(data, data, count, is(odd, "type") ? ncclInt : ncclFloat,
                              is(odd, "reduction") ? ncclMax : ncclSum, comm, NULL);
  report(result);
  meet(&board->done, ranks);
}

/* Calls each socket on which this process listens, in every way that a stranger might. */
static void pester_own_listeners(void) {
  static char noise[4096] = "GET / HTTP/1.1\r\n\r\n";
  int listeners = 0;
  for (int own = 3; own < 1024; own++) {
    struct sockaddr_storage address;
    int listening = 0;
    socklen_t size = sizeof listening, length = sizeof address;
    if (getsockopt(own, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) || !listening) continue;
    if (getsockname(own, (struct sockaddr*)&address, &length)) continue;
    listeners++;
    for (int way = 0; way < 13; way++) {
      int stranger = socket(address.ss_family, SOCK_STREAM, 0);
      if (connect(stranger, (struct sockaddr*)&address, length)) continue;
      if (way < 9) send(stranger, "ringlab\1", way, MSG_NOSIGNAL);
      if (way == 9) send(stranger, noise, sizeof noise, MSG_NOSIGNAL);
      if (way == 10) setsockopt(stranger, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
      if (way == 11) send(stranger, "ring", 4, MSG_NOSIGNAL);
      if (way < 11) close(stranger);
    }
  }
  CHECK(listeners >= 2);
}

static void strangers(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  if (rank == 0) {
    CHECK(ncclCommInitRankConfig(&comm, ranks, board->id, 0, &config) == ncclInProgress);
    usleep(300000);
    pester_own_listeners();
  }
  meet(&board->ready, ranks);
  OK(rank ? init() : settled(ncclInProgress, comm));
  pester_own_listeners();
  report(sum_ones(300000));
  meet(&board->done, ranks);
}

static void no_room_for_shared_memory(void) {
  signal(SIGXFSZ, SIG_IGN);
  CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096}));
  plain();
}

enum { WINDOW = 1 << 20 };

/* Gigabytes of addresses over one window of memory, but for the windows that hold the given offsets. */
static char* vast(size_t bytes, const size_t* offsets, int count) {
  int window = memfd_create("window", 0), all = PROT_READ | PROT_WRITE;
  char* start = mmap(NULL, bytes + WINDOW, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(start != MAP_FAILED && !ftruncate(window, WINDOW));
  for (size_t at = 0; at < bytes; at += WINDOW)
    CHECK(mmap(start + at, WINDOW, all, MAP_SHARED | MAP_FIXED | MAP_POPULATE, window, 0) != MAP_FAILED);
  for (int i = 0; i < count; i++)
    mmap(start + offsets[i] / WINDOW * WINDOW, WINDOW, all, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0);
  return start;
}

static void large(void) {
  const size_t edge = (size_t)1 << 31, count = edge + 8, within[] = {0, edge - 1, edge, count - 1};
  size_t offsets[8];
  for (int i = 0; i < 8; i++) offsets[i] = i / 4 * count + within[i % 4];
  char *input = vast(2 * count, offsets, 8), *output = vast(2 * count, offsets, 8);
  for (int i = 0; i < 8; i++) input[offsets[i]] = 1 + 8 * rank + i;
  OK(init());
  OK(ncclAlltoAll(input, output, count, ncclInt8, comm, NULL));
  for (int i = 0; i < 8; i++) CHECK(output[offsets[i]] == 1 + 8 * (i / 4) + 4 * rank + i % 4);
  CHECK(output[2 * count] == 0 && output[edge - 2] == 0);
  report(ncclCommDestroy(comm));
}

int main(int argc, char** argv) {
  CHECK(argc >= 2 && !setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
  rank = atoi(getenv("RANK")), ranks = atoi(getenv("WORLD_SIZE")), words = argv + 2;
  int file = open("board", O_RDWR | O_CREAT, 0600);
  CHECK(!ftruncate(file, sizeof *board));
  board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  ncclResult_t made = rank ? ncclSuccess : ncclGetUniqueId(&board->id);
  if (made) return report(made), 0;
  meet(&board->present, ranks);
  CASE(plain);
  CASE(lose);
  CASE(shrink);
  CASE(late_culprit);
  CASE(disagree);
  CASE(strangers);
  CASE(no_room_for_shared_memory);
  CASE(large);
  return 98;
}
