/* The calls one by one, with all ranks in this process. */
#include "../../../../core/gpu/device/ringlab_device.h"
#include "one_process.h"
#include <dirent.h>

static void version_and_texts_match_the_header(void) {
  CHECK(!ncclGetVersion(&number) && number == NCCL_VERSION_CODE);
  CHECK(!pncclGetVersion(&number) && number == NCCL_VERSION(NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH));
  CHECK(is(ncclGetLastError(NULL), "") && is(ncclGetErrorString(ncclSuccess), "no error"));
  EACH(ncclNumResults) CHECK(!is(ncclGetErrorString(r), ncclGetErrorString(r + 1)));
  CHECK(is(ncclGetErrorString(-1), "unknown result code"));
}

static void bad_init_arguments_are_refused(void) {
  REFUSED(ncclGetVersion(NULL), "ncclGetVersion: version is a null pointer");
  REFUSED(ncclGetUniqueId(NULL), "null");
  REFUSED(ncclCommInitRank(comms, 1, id, 0), "unique id");
  OK(ncclGetUniqueId(&id));
  REFUSED(ncclCommInitRank(NULL, 1, id, 0), "null");
  REFUSED(ncclCommInitRank(comms, 0, id, 0), "not 0");
  REFUSED(ncclCommInitRank(comms, -1, id, 0), "-1");
  REFUSED(ncclCommInitRank(comms, 2, id, -1), "-1");
  REFUSED(ncclCommInitRank(comms, 2, id, 2), "rank 2");
  REFUSED(ncclCommInitRank(comms, INT_MAX, id, 0), "65536");
  REFUSED(ncclCommInitRankScalable(comms, 1, 0, 0, &id, NULL), "0 ids");
  REFUSED(ncclCommInitRankScalable(comms, 1, 0, 2, &id, NULL), "2 ids");
  REFUSED(ncclCommInitRankScalable(comms, 1, 0, 1, NULL, NULL), "null");
  REFUSED(ncclCommInitAll(NULL, 2, NULL), "null");
  REFUSED(ncclCommInitAll(comms, 0, NULL), "not 0");
  REFUSED(ncclCommInitAll(comms, 2, (int[]){0, -3}), "-3");
  OK(ncclCommInitRank(comms, 1, id, 0));
}

static void refuses(ncclComm_t comm) {
  REFUSED(ncclAllReduce(data, data, 1, ncclNumTypes, ncclSum, comm, NULL), "12 is no data type");
  REFUSED(ncclAllGather(data, data, 1, -1, comm, NULL), "-1 is no data type");
  REFUSED(ncclAllReduce(data, data, 1, ncclInt, ncclNumOps, comm, NULL), "5 is no reduction");
  REFUSED(ncclAllReduce(data, data, 1, ncclInt, -1, comm, NULL), "-1 is no reduction");
  REFUSED(ncclBcast(data, 1, ncclInt, -1, comm, NULL), "root is -1");
  REFUSED(ncclRecv(data, 1, ncclInt, -1, comm, NULL), "peer is -1");
  REFUSED(ncclAlltoAllv(data, NULL, NULL, data, NULL, NULL, ncclInt, comm, NULL), "null");
  REFUSED(ncclBcast(data, 1, ncclInt, 1, comm, NULL), "root 1");
  REFUSED(ncclSend(data, 1, ncclInt, 1, comm, NULL), "peer 1");
  REFUSED(ncclAllReduce(NULL, data, 1, ncclInt, ncclSum, comm, NULL), "input is a null");
  REFUSED(ncclAllReduce(data, NULL, 1, ncclInt, ncclSum, comm, NULL), "output is a null");
  REFUSED(ncclAllReduce(data, data + 1, 2, ncclInt, ncclSum, comm, NULL), "overlap");
  REFUSED(ncclAllReduce(data, data, (size_t)-1, ncclInt, ncclSum, comm, NULL), "too large");
  REFUSED(ncclCommSplit(comm, 0, 0, NULL, NULL), "null");
  REFUSED(ncclCommCount(comm, NULL), "null");
  REFUSED(ncclCommGetAsyncError(comm, NULL), "null");
}

static void bad_operations_are_refused_at_once_and_do_no_harm(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  for (config.blocking = 0; config.blocking < 2; config.blocking++) {
    ncclComm_t comm = alone(&config, config.blocking ? ncclSuccess : ncclInProgress);
    OK(settled(ncclInProgress, comm));
    refuses(comm);
    OK(ncclGroupStart());
    OK(ncclBroadcast(&config.blocking, data + 7, 1, ncclInt, 0, comm, NULL));
    refuses(comm);
    REFUSED(ncclGroupEnd(), "12 is no data type");
    OK(settled(ncclAllReduce(NULL, NULL, 0, ncclInt, ncclSum, comm, NULL), comm));
    work_together(&comm, 1);
    CHECK(data[7] == 0);
  }
}

static void dead_and_made_up_handles_are_refused(void) {
  ncclComm_t bad[] = {alone(NULL, 0), alone(NULL, 0), (ncclComm_t)data, (ncclComm_t)1, NULL};
  const char* texts[] = {"destroyed", "aborted", "not a communicator", "0x1 is not", "null"};
  OK(ncclCommDestroy(bad[0]));
  OK(ncclCommAbort(bad[1]));
  comms[0] = alone(NULL, 0);
  EACH(5) {
    void* out;
    REFUSED(ncclAllReduce(data, data, 1, ncclInt, ncclSum, bad[r], NULL), texts[r]);
    REFUSED(ncclSend(data, 1, ncclInt, 0, bad[r], NULL), texts[r]);
    REFUSED(ncclCommUserRank(bad[r], &number), texts[r]);
    REFUSED(ncclCommGetAsyncError(bad[r], (ncclResult_t*)&number), texts[r]);
    REFUSED(ncclCommSplit(bad[r], 0, 0, comms + 1, NULL), texts[r]);
    REFUSED(ncclCommShrink(bad[r], data, 1, comms + 1, NULL, 0), texts[r]);
    REFUSED(ncclCommRegister(bad[r], data, 4, &out), texts[r]);
    REFUSED(ncclRedOpDestroy(ncclNumOps, bad[r]), texts[r]);
    CHECK(strstr(ncclGetLastError(bad[r]), texts[r]));
    ncclResult_t ending = bad[r] ? ncclInvalidArgument : ncclSuccess;
    CHECK(ncclCommFinalize(bad[r]) == ending && ncclCommDestroy(bad[r]) == ending && ncclCommAbort(bad[r]) == ending);
  }
  work_together(comms, 1);
}

static void configurations_of_any_release_are_read(void) {
  struct { ncclConfig_t known; char newer[64]; } config = {NCCL_CONFIG_INITIALIZER, "anything"};
  config.known.blocking = 0;
  config.known.size = sizeof config;
  alone(&config.known, ncclInProgress);
  /* That of 2.14 ends after `blocking`, so what follows is not the caller's to give. */
  config.known.size = 24;
  config.known.netName = (char*)1;
  alone(&config.known, ncclInProgress);
  config.known.blocking = 2;
  alone(&config.known, ncclInvalidArgument);
  memset(&config, 0, sizeof config);
  alone(&config.known, ncclInvalidArgument);
  CHECK(strstr(ncclGetLastError(NULL), "NCCL_CONFIG_INITIALIZER"));
  config.known = (ncclConfig_t)NCCL_CONFIG_INITIALIZER;
  config.known.collnetEnable = 2;
  alone(&config.known, ncclInvalidArgument);
  CHECK(strstr(ncclGetLastError(NULL), "collnetEnable is 2"));
  config.known.collnetEnable = 1;
  config.known.netName = "socket";
  alone(&config.known, ncclSuccess);
  config.known.netName = "Pigeon";
  alone(&config.known, ncclInvalidUsage);
  CHECK(strstr(ncclGetLastError(NULL), "Pigeon"));
}

static void the_environment_overrides_blocking(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 1;
  setenv("NCCL_COMM_BLOCKING", "0", 1);
  alone(&config, ncclInProgress);
}

static void one_thread_inits_splits_and_ends_in_groups(void) {
  ncclComm_t children[4];
  OK(ncclGetUniqueId(&id));
  GROUP(4, ncclCommInitRank(comms + r, 4, id, r));
  work_together(comms, 4);
  GROUP(4, ncclCommSplit(comms[r], r ? 7 : NCCL_SPLIT_NOCOLOR, -r, children + 3 - r, NULL));
  CHECK(!children[3]);
  work_together(children, 3);
  GROUP(4, ncclCommFinalize(comms[r]));
  REFUSED(ncclCommFinalize(comms[0]), "already");
  FAILS(ncclBcast(data, 1, ncclInt, 0, comms[0], NULL), ncclInvalidUsage, "finalized");
  GROUP(4, ncclCommDestroy(comms[r]));
  REFUSED(ncclCommCount(comms[3], &number), "destroyed");
  work_together(children, 3);
}

static void a_refused_call_ends_its_group_s_inits_but_not_their_parents(void) {
  OK(ncclGetUniqueId(&id));
  OK(ncclGroupStart());
  OK(ncclCommInitRank(comms, 2, id, 0));
  REFUSED(ncclCommInitRank(comms + 1, 2, id, 2), "rank 2");
  REFUSED(ncclGroupEnd(), "rank 2");
  OK(ncclCommDestroy(comms[0]));
  comms[0] = alone(NULL, ncclSuccess);
  OK(ncclGroupStart());
  OK(ncclCommSplit(comms[0], 0, 0, comms + 1, NULL));
  REFUSED(ncclBcast(data, 1, -1, 0, comms[0], NULL), "data type");
  REFUSED(ncclGroupEnd(), "data type");
  work_together(comms, 1);
}

static void only_the_outermost_group_end_runs_anything(void) {
  int sent[] = {11, 22};
  FAILS(ncclGroupEnd(), ncclInvalidUsage, "no group");
  OK(ncclCommInitAll(comms, 2, (int[]){5, 3}));
  OK(ncclCommInitAll(comms + 2, 2, NULL));
  CHECK(!ncclCommCuDevice(comms[1], &number) && number == 3);
  CHECK(!ncclCommCuDevice(comms[3], &number) && number == 1);
  OK(ncclGroupStart());
  GROUP(2, ncclRecv(data + r, 1, ncclInt, 0, comms[2 * r + 1], NULL));
  GROUP(2, ncclSend(sent + 1 - r, 1, ncclInt, 1, comms[2 - 2 * r], NULL));
  OK(ncclCommDestroy(comms[0]));
  CHECK(data[0] == 0 && data[1] == 0);
  OK(ncclGroupEnd());
  CHECK(data[0] == 11 && data[1] == 22);
}

static void non_blocking_calls_return_before_their_peers_come(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclResult_t state;
  config.blocking = 0;
  OK(ncclGetUniqueId(&id));
  CHECK(ncclCommInitRankConfig(comms, 2, id, 0, &config) == ncclInProgress);
  CHECK(!ncclCommGetAsyncError(comms[0], &state) && state == ncclInProgress);
  CHECK(ncclCommInitRankConfig(comms + 1, 2, id, 1, &config) == ncclInProgress);
  EACH(2) OK(settled(ncclInProgress, comms[r]));
  EACH(2) CHECK(ncclCommSplit(comms[r], 0, 0, comms + 2 + r, NULL) == ncclInProgress);
  EACH(4) OK(settled(ncclInProgress, comms[r]));
  work_together(comms + 2, 2);
  number = 9;
  CHECK(ncclRecv(data, 1, ncclInt, 1, comms[2], NULL) == ncclInProgress);
  CHECK(ncclCommFinalize(comms[2]) == ncclInProgress);
  CHECK(ncclSend(&number, 1, ncclInt, 0, comms[3], NULL) == ncclInProgress);
  CHECK(!settled(ncclInProgress, comms[2]) && data[0] == 9);
}

static void* receive_in_vain(void* comm) {
  ncclResult_t result = ncclRecv(data, 1, ncclInt, 1, comm, NULL);
  CHECK((result == ncclInvalidUsage || result == ncclInvalidArgument) && strstr(ncclGetLastError(NULL), "aborted"));
  return NULL;
}

static void another_thread_s_abort_ends_a_wait(void) {
  pthread_t thread;
  OK(ncclCommInitAll(comms, 2, NULL));
  pthread_create(&thread, NULL, receive_in_vain, comms[0]);
  usleep(50000);
  OK(ncclCommAbort(comms[0]));
  pthread_join(thread, NULL);
  CHECK(strstr(ncclGetLastError(NULL), "aborted"));
}

static void* shrink(void* place) {
  ncclComm_t* comm = place;
  OK(ncclCommShrink(*comm, (int[]){2, 0}, 2, comm, NULL, NCCL_SHRINK_DEFAULT));
  return NULL;
}

static void shrinking_needs_no_call_from_those_who_leave(void) {
  pthread_t thread;
  ncclComm_t child;
  OK(ncclCommInitAll(comms, 4, NULL));
  REFUSED(ncclCommShrink(comms[0], (int[]){0}, 1, &child, NULL, 0), "itself");
  REFUSED(ncclCommShrink(comms[0], (int[]){4}, 1, &child, NULL, 0), "4");
  REFUSED(ncclCommShrink(comms[0], NULL, 1, &child, NULL, 0), "null");
  REFUSED(ncclCommShrink(comms[0], (int[]){1}, 1, &child, NULL, 2), "flags");
  OK(ncclCommDestroy(comms[0]));
  pthread_create(&thread, NULL, shrink, comms + 1);
  shrink(comms + 3);
  pthread_join(thread, NULL);
  work_together((ncclComm_t[]){comms[1], comms[3]}, 2);
}

static void pre_multiplied_sums_use_each_rank_s_scalar(void) {
  float scalars[] = {2, 3}, values[] = {10, 100};
  ncclRedOp_t ops[2];
  OK(ncclCommInitAll(comms, 2, NULL));
  OK(ncclRedOpCreatePreMulSum(ops, scalars, ncclFloat, ncclScalarHostImmediate, comms[0]));
  OK(ncclRedOpCreatePreMulSum(ops + 1, scalars + 1, ncclFloat, ncclScalarDevice, comms[1]));
  scalars[0] = scalars[1] = 5;
  GROUP(2, ncclAllReduce(values + r, values + r, 1, ncclFloat, ops[r], comms[r], NULL));
  CHECK(values[0] == 520 && values[1] == 520);
  REFUSED(ncclAllReduce(data, data, 1, ncclInt, ops[0], comms[0], NULL), "created for");
  REFUSED(ncclRedOpDestroy(ops[0], comms[1]), "no reduction");
  REFUSED(ncclRedOpDestroy(ncclSum, comms[0]), "no reduction");
  OK(ncclRedOpDestroy(ops[0], comms[0]));
  REFUSED(ncclAllReduce(values, values, 1, ncclFloat, ops[0], comms[0], NULL), "no reduction");
  REFUSED(ncclRedOpCreatePreMulSum(ops, scalars, ncclFloat, 2, comms[0]), "residence");
  REFUSED(ncclRedOpCreatePreMulSum(ops, NULL, ncclFloat, ncclScalarDevice, comms[0]), "null");
}

static void rccl_s_additions_give_right_results(void) {
  int inputs[2][3] = {{1, 2, 3}, {4, 5, 6}}, outputs[2][4] = {{0}};
  size_t counts[2][2] = {{1, 2}, {2, 1}}, offsets[2][2] = {{0, 1}, {0, 2}}, places[2][2] = {{3, 0}, {1, 0}};
  OK(ncclCommInitAll(comms, 2, NULL));
  GROUP(2, (r ? ncclAllToAllv : ncclAlltoAllv)(inputs[r], counts[r], offsets[r], outputs[r], counts[r], places[r],
                                               ncclInt, comms[r], NULL));
  CHECK(!memcmp(outputs, (int[]){4, 5, 0, 1, 6, 2, 3, 0}, sizeof outputs));
  GROUP(2, ncclAllToAll(inputs[r], outputs[r], 1, ncclInt, comms[r], NULL));
  CHECK(!memcmp(outputs, (int[]){1, 4, 0, 1, 2, 5, 3, 0}, sizeof outputs));
  ncclComm_t comm = alone(NULL, ncclSuccess);
  OK(ncclAllReduceWithBias(inputs[0], data, 2, ncclInt, ncclSum, comm, NULL, inputs[1]));
  CHECK(data[0] == 5 && data[1] == 7);
  OK(ncclAllReduceWithBias(inputs[1], data, 2, ncclInt, ncclProd, comm, NULL, data));
  CHECK(data[0] == 20 && data[1] == 35);
  REFUSED(ncclAllReduceWithBias(data, data, 2, ncclInt, ncclSum, comm, NULL, NULL), "bias is a null");
}

static void memory_and_registrations_are_tracked(void) {
  void *memory, *handle;
  ncclWindow_t window, other;
  OK(ncclCommInitAll(comms, 2, NULL));
  CHECK(!ncclMemAlloc(&memory, 0) && !memory && !ncclMemFree(NULL));
  FAILS(ncclMemAlloc(&memory, (size_t)1 << 62), ncclSystemError, "allocating");
  CHECK(!ncclMemAlloc(&memory, 5000) && (size_t)memory % NCCL_WIN_REQUIRED_ALIGNMENT == 0);
  memset(memory, 1, 5000);
  OK(ncclCommRegister(comms[0], memory, 5000, &handle));
  GROUP(2, ncclCommWindowRegister(comms[r], memory, 5000, r ? &other : &window, NCCL_WIN_COLL_SYMMETRIC));
  OK(ncclCommWindowDeregister(comms[1], other));
  REFUSED(ncclCommDeregister(comms[1], handle), "not registered");
  REFUSED(ncclCommDeregister(comms[0], window), "not registered");
  CHECK(!ncclCommDeregister(comms[0], handle) && !ncclCommWindowDeregister(comms[0], window));
  REFUSED(ncclCommWindowDeregister(comms[0], window), "not registered");
  REFUSED(ncclCommRegister(comms[0], NULL, 1, &handle), "null");
  REFUSED(ncclCommWindowRegister(comms[0], memory, 5000, &window, 16), "flags");
  OK(ncclMemFree(memory));
  REFUSED(ncclMemFree(memory), "free already");
}

static void what_cannot_be_honoured_says_so(void) {
  ncclComm_t comm = alone(NULL, ncclSuccess);
  ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
  ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER, of_nccl = {0};
  ncclDevComm on_device = {0};
  FAILS(ncclDevCommCreate(comm, &of_nccl, &on_device), ncclInvalidUsage, "ringlab_device.h");
  FAILS(ncclDevCommCreate(comm, &needs, &on_device), ncclInvalidUsage, "needs a GPU");
  REFUSED(ncclDevCommCreate(comm, NULL, &on_device), "null");
  REFUSED(ncclDevCommDestroy(comm, &on_device), "no device communicator");
  FAILS(ncclBcast(data, 1, ncclInt, 0, comm, data), ncclInvalidUsage, "stream");
  number = 1;
  OK(ncclGroupStart());
  OK(ncclBroadcast(&number, data, 1, ncclInt, 0, comm, NULL));
  FAILS(ncclGroupSimulateEnd(&info), ncclInvalidUsage, "not supported");
  FAILS(ncclGroupEnd(), ncclInvalidUsage, "no group");
  CHECK(data[0] == 0);
}

static void use_and_destroy(void) {
  work_together(comms, 2);
  GROUP(2, ncclCommDestroy(comms[r]));
}

static void exit_handlers_can_still_call(void) {
  OK(ncclCommInitAll(comms, 2, NULL));
  work_together(comms, 2);
  atexit(use_and_destroy);
}

static int entries(const char* path) {
  int count = 0;
  DIR* folder = opendir(path);
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static int mappings(const char* text) {
  char line[1024];
  int count = 0;
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) count += !!strstr(line, text);
  fclose(maps);
  return count;
}

static size_t pages(void) {
  size_t count;
  FILE* statm = fopen("/proc/self/statm", "r");
  CHECK(fscanf(statm, "%zu", &count) == 1);
  fclose(statm);
  return count;
}

static void communicators_leave_nothing_behind(void) {
  int descriptors = entries("/proc/self/fd"), threads = entries("/proc/self/task");
  size_t warm = 0;
  for (int cycle = 0; cycle < 24; cycle++) {
    ncclUniqueId ids[2];
    EACH(2) OK(ncclGetUniqueId(ids + r));
    GROUP(2, ncclCommInitRankScalable(comms + r, 2, r, 2, ids, NULL));
    GROUP(2, ncclCommSplit(comms[r], 0, r, comms + 2 + r, NULL));
    work_together(comms + 2, 2);
    if (cycle % 3 == 2) {
      OK(ncclGroupStart());
      EACH(2) OK(ncclAllReduce(data + 4 * r, data + 4 * r, 1 + r, ncclInt, ncclSum, comms[r], NULL));
      CHECK(ncclGroupEnd() == ncclInvalidUsage);
    }
    EACH(4) OK((cycle % 2 ? ncclCommAbort : ncclCommDestroy)(comms[r]));
    /* The thread that served an id ends by itself, a moment after init. */
    for (int tries = 0; tries < 5000 && entries("/proc/self/task") != threads; tries++) usleep(1000);
    CHECK(entries("/proc/self/task") == threads && entries("/proc/self/fd") == descriptors && !mappings("memfd"));
    if (cycle == 3) warm = pages();
  }
  /* The C library keeps a few stacks. One connection's buffer for each cycle would be 10 MiB. */
  CHECK(pages() < warm + (8 << 20) / getpagesize());
}

static __thread int allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t);
void* malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }
void* realloc(void* old, size_t bytes) { return allocations++, __libc_realloc(old, bytes); }

static void a_warm_call_allocates_nothing(void) {
  ncclComm_t comm = alone(NULL, ncclSuccess);
  CHECK(allocations > 0);
  for (int round = 0; round < 100; round++) {
    if (round == 1) allocations = 0;
    OK(ncclAllReduce(data, data + 2, 2, ncclFloat, ncclSum, comm, NULL));
    GROUP(3, ncclAllReduce(data, data + 2, 2, ncclFloat, ncclSum, comm, NULL));
  }
  CHECK(allocations == 0);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  CASE(version_and_texts_match_the_header);
  CASE(bad_init_arguments_are_refused);
  CASE(bad_operations_are_refused_at_once_and_do_no_harm);
  CASE(dead_and_made_up_handles_are_refused);
  CASE(configurations_of_any_release_are_read);
  CASE(the_environment_overrides_blocking);
  CASE(one_thread_inits_splits_and_ends_in_groups);
  CASE(a_refused_call_ends_its_group_s_inits_but_not_their_parents);
  CASE(only_the_outermost_group_end_runs_anything);
  CASE(non_blocking_calls_return_before_their_peers_come);
  CASE(another_thread_s_abort_ends_a_wait);
  CASE(shrinking_needs_no_call_from_those_who_leave);
  CASE(pre_multiplied_sums_use_each_rank_s_scalar);
  CASE(rccl_s_additions_give_right_results);
  CASE(memory_and_registrations_are_tracked);
  CASE(what_cannot_be_honoured_says_so);
  CASE(exit_handlers_can_still_call);
  CASE(communicators_leave_nothing_behind);
  CASE(a_warm_call_allocates_nothing);
  return 98;
}
