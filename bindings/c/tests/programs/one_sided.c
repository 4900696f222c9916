/* Windows, puts and signals on host memory, and the elastic calls. All ranks are in one process. */
#include "one_process.h"
#include <nccl_device.h>

enum { BYTES = 1 << 20, COUNT = BYTES / sizeof(int) / 2 };

static int* memory[4];
static ncclWindow_t windows[4];

/* Rank r's window has COUNT numbers to send, and then room for as many. */
static void open_windows(int ranks, int is_shared) {
  EACH(ranks) {
    if (is_shared) OK(ncclMemAlloc((void**)(memory + r), BYTES));
    else memory[r] = aligned_alloc(4096, BYTES);
    for (int i = 0; i < 2 * COUNT; i++) memory[r][i] = i < COUNT ? r * COUNT + i : -1;
  }
  OK(ncclGroupStart());
  EACH(ranks) OK(ncclCommWindowRegister(comms[r], memory[r], BYTES, windows + r, NCCL_WIN_COLL_SYMMETRIC));
  EACH(ranks) CHECK(!windows[r]);
  ncclResult_t result = ncclGroupEnd();
  EACH(ranks) CHECK(!settled(result, comms[r]) && windows[r]);
}

static ncclResult_t put(int from, int to, size_t count, size_t offset) {
  return ncclPutSignal(memory[from], count, ncclInt, to, windows[from], offset, 0, 0, 0, comms[from], NULL);
}

static ncclResult_t wait_for(int rank, int peer, int count) {
  return ncclWaitSignal(1, &(ncclWaitSignalDesc_t){count, peer, 0, 0}, comms[rank], NULL);
}

static void has_data_of(int rank, int sender) {
  for (int i = 0; i < COUNT; i++) CHECK(memory[rank][COUNT + i] == sender * COUNT + i);
}

static void init_all(int ranks, ncclConfig_t* config) {
  OK(ncclGetUniqueId(&id));
  OK(ncclGroupStart());
  EACH(ranks) OK(ncclCommInitRankConfig(comms + r, ranks, id, r, config));
  ncclResult_t result = ncclGroupEnd();
  EACH(ranks) OK(settled(result, comms[r]));
}

static void a_signal_brings_its_put(void) {
  for (int is_shared = 0; is_shared < 2; is_shared++) {
    init_all(3, NULL);
    memset(windows, 0, sizeof windows);
    open_windows(3, is_shared);
    EACH(3) OK(put(r, (r + 1) % 3, COUNT, BYTES / 2));
    EACH(3) OK(wait_for(r, (r + 2) % 3, 1));
    EACH(3) has_data_of(r, (r + 2) % 3);
    OK(put(1, 1, COUNT, BYTES / 2));
    OK(ncclSignal(1, 0, 0, 0, comms[2], NULL));
    OK(ncclWaitSignal(2, (ncclWaitSignalDesc_t[]){{1, 1, 0, 0}, {1, 2, 0, 0}}, comms[1], NULL));
    has_data_of(1, 1);
    work_together(comms, 3);
    EACH(3) CHECK(!ncclCommWindowDeregister(comms[r], windows[r]) && !ncclCommDestroy(comms[r]));
  }
}

static void a_wait_uses_its_signals_up_and_does_not_block_a_non_blocking_caller(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclResult_t state;
  config.blocking = 0, config.numRmaCtx = 2, config.numRmaSig = 2;
  init_all(2, &config);
  /* There is no window, so each rank's first call waits for the other's. */
  CHECK(ncclSignal(1, 0, 0, 0, comms[0], NULL) == ncclInProgress);
  OK(settled(wait_for(1, 0, 1), comms[1]));
  OK(settled(ncclInProgress, comms[0]));
  CHECK(wait_for(1, 0, 2) == ncclInProgress);
  OK(settled(ncclSignal(1, 0, 0, 0, comms[0], NULL), comms[0]));
  OK(settled(ncclSignal(1, 1, 0, 0, comms[0], NULL), comms[0]));
  OK(settled(ncclSignal(1, 0, 1, 0, comms[0], NULL), comms[0]));
  usleep(50000);
  CHECK(!ncclCommGetAsyncError(comms[1], &state) && state == ncclInProgress);
  OK(settled(ncclSignal(1, 0, 0, 0, comms[0], NULL), comms[0]));
  OK(settled(ncclInProgress, comms[1]));
  OK(settled(ncclWaitSignal(2, (ncclWaitSignalDesc_t[]){{1, 0, 1, 0}, {1, 0, 0, 1}}, comms[1], NULL), comms[1]));
  REFUSED(ncclSignal(1, 2, 0, 0, comms[0], NULL), "numRmaSig is 2");
}

static void a_group_holds_one_sided_calls_beside_collectives(void) {
  int values[2] = {1, 2};
  init_all(2, NULL);
  open_windows(2, 0);
  OK(ncclGroupStart());
  OK(wait_for(0, 1, 1));
  EACH(2) OK(ncclAllReduce(values + r, values + r, 1, ncclInt, ncclSum, comms[r], NULL));
  OK(put(1, 0, COUNT, BYTES / 2));
  CHECK(memory[0][COUNT] == -1);
  OK(ncclGroupEnd());
  has_data_of(0, 1);
  CHECK(values[0] == 3 && values[1] == 3);

  OK(ncclGroupStart());
  OK(put(0, 1, COUNT, BYTES / 2));
  REFUSED(put(0, 1, COUNT, BYTES / 2 + 1), "pass the end");
  REFUSED(ncclGroupEnd(), "pass the end");
  CHECK(memory[1][COUNT] == -1);
}

static void bad_one_sided_calls_are_refused_and_do_no_harm(void) {
  ncclWindow_t small[2], none;
  int* other = aligned_alloc(4096, 8192);
  init_all(2, NULL);
  open_windows(2, 1);
  GROUP(2, ncclCommWindowRegister(comms[r], other + 1024 * r, 64 + 64 * r, small + r, NCCL_WIN_DEFAULT));
  REFUSED(put(0, 1, COUNT, BYTES / 2 + 4), "pass the end of rank 1's window");
  REFUSED(put(0, 1, 1, (size_t)-2), "pass the end");
  REFUSED(put(0, 1, 2 * COUNT + 1, 0), "source of 1048580 bytes");
  REFUSED(put(0, 1, (size_t)-1, 0), "too many");
  REFUSED(put(0, 2, 1, 0), "the peer is 2");
  REFUSED(ncclPutSignal(memory[1], 17, ncclInt, 0, small[1], 0, 0, 0, 0, comms[1], NULL), "which has 64");
  OK(ncclPutSignal(memory[0], 32, ncclInt, 1, small[0], 0, 0, 0, 0, comms[0], NULL));
  REFUSED(ncclPutSignal(other, 1, ncclInt, 1, windows[0], 0, 0, 0, 0, comms[0], NULL), "NCCL_WIN_COLL_SYMMETRIC");
  REFUSED(ncclPutSignal(NULL, 1, ncclInt, 1, windows[0], 0, 0, 0, 0, comms[0], NULL), "source is a null");
  REFUSED(ncclPutSignal(memory[0], 1, ncclInt, 1, NULL, 0, 0, 0, 0, comms[0], NULL), "window is a null");
  REFUSED(ncclPutSignal(memory[0], 1, ncclInt, 1, windows[1], 0, 0, 0, 0, comms[0], NULL), "not registered");
  REFUSED(ncclSignal(1, 1, 0, 0, comms[0], NULL), "the signal is 1");
  REFUSED(ncclSignal(1, 0, 1, 0, comms[0], NULL), "the context is 1");
  REFUSED(ncclSignal(1, 0, 0, 1, comms[0], NULL), "flags");
  REFUSED(ncclWaitSignal(0, NULL, comms[0], NULL), "no descriptor");
  REFUSED(ncclWaitSignal(1, NULL, comms[0], NULL), "null");
  REFUSED(wait_for(0, 1, 0), "opCnt is 0");
  REFUSED(ncclCommWindowRegister(comms[0], NULL, 8, &none, 0), "null");
  REFUSED(ncclCommWindowRegister(comms[0], other, 0, &none, 0), "0 bytes");
  REFUSED(ncclCommWindowRegister(comms[0], memory[0], BYTES + 1, &none, 0), "end of its allocation");
  OK(wait_for(1, 0, 1));
  CHECK(other[1024 + 31] == 31);
  work_together(comms, 2);
}

static void pointers_lead_into_the_peers_windows(void) {
  ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  int* pointer;
  init_all(2, NULL);
  open_windows(2, 1);
  CHECK(!ncclWinGetUserPtr(comms[1], windows[1], (void**)&pointer) && pointer == memory[1]);
  CHECK(!ncclGetPeerDevicePointer(windows[0], 8, 1, (void**)&pointer) && *pointer == COUNT + 2);
  CHECK(!ncclGetLsaDevicePointer(windows[1], 4, 0, (void**)&pointer) && *pointer == 1);
  CHECK(!ncclGetLsaMultimemDevicePointer(windows[0], 0, (void**)&pointer) && !pointer);
  REFUSED(ncclGetPeerDevicePointer(windows[0], BYTES, 1, (void**)&pointer), "pass the end");
  REFUSED(ncclGetPeerDevicePointer(windows[0], 0, 2, (void**)&pointer), "rank 2 does not exist");
  REFUSED(ncclGetLsaDevicePointer(windows[0], 0, 2, (void**)&pointer), "LSA team");
  CHECK(!ncclCommQueryProperties(comms[1], &properties) && properties.hostRmaSupport && properties.nLsaTeams == 1);
  CHECK(ncclTeamLsa(comms[1]).nRanks == 2 && ncclTeamLsa(comms[1]).rank == 1 && ncclTeamRail(comms[1]).nRanks == 1);
  memset(windows, 0, sizeof windows);
  open_windows(2, 0);
  CHECK(!ncclGetPeerDevicePointer(windows[0], 0, 1, (void**)&pointer) && !pointer);
}

static void* revoke_soon(void* comm) {
  usleep(50000);
  OK(ncclCommRevoke(comm, 0));
  return NULL;
}

static void a_wait_ends_with_a_revoke_or_with_its_sender(void) {
  pthread_t thread;
  init_all(2, NULL);
  open_windows(2, 1);
  pthread_create(&thread, NULL, revoke_soon, comms[0]);
  FAILS(wait_for(0, 1, 1), ncclInvalidUsage, "aborted");
  pthread_join(thread, NULL);
  FAILS(put(0, 1, 1, 0), ncclInvalidUsage, "revoked");

  init_all(3, NULL);
  memset(windows, 0, sizeof windows);
  open_windows(3, 0);
  OK(put(2, 0, COUNT, BYTES / 2));
  OK(ncclCommAbort(comms[2]));
  /* An abort between calls fails only those who still wait, and what was sent before it counts. */
  usleep(50000);
  CHECK(!wait_for(0, 2, 1) && !put(0, 1, 1, 0) && !wait_for(1, 0, 1));
  has_data_of(0, 2);
  FAILS(wait_for(0, 2, 1), ncclRemoteError, "rank 2 aborted");
}

static void a_communicator_grows(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  for (int round = 0; round < 3; round++) {
    ncclComm_t grown[4], none;
    config.blocking = round != 1;
    init_all(2, &config);
    if (round == 2) EACH(2) OK(ncclCommRevoke(comms[r], 0));
    OK(ncclCommGetUniqueId(comms[1], &id));
    REFUSED(ncclCommGrow(comms[1], 2, &id, -1, &none, NULL), "not to 2");
    REFUSED(ncclCommGrow(comms[1], 4, &id, 1, &none, NULL), "-1");
    REFUSED(ncclCommGrow(NULL, 4, NULL, 2, &none, NULL), "needs the id");
    REFUSED(ncclCommGrow(NULL, 4, &id, 4, &none, NULL), "rank 4");
    /* The rank that has made the id need not give it. */
    OK(ncclGroupStart());
    EACH(2) OK(ncclCommGrow(comms[r], 4, r == 1 && round ? &id : NULL, -1, grown + r, NULL));
    EACH(2) OK(ncclCommGrow(NULL, 4, &id, 2 + r, grown + 2 + r, &config));
    ncclResult_t result = ncclGroupEnd();
    EACH(4) OK(settled(result, grown[r]));
    work_together(grown, 4);
    if (round < 2) work_together(comms, 2);
    EACH(4) CHECK(!ncclCommDestroy(grown[r]) && (r > 1 || !ncclCommDestroy(comms[r])));
  }
}

static void ranks_must_agree_on_a_grow(void) {
  ncclComm_t grown[2];
  init_all(2, NULL);
  OK(ncclGroupStart());
  EACH(2) OK(ncclCommGrow(comms[r], 3, NULL, -1, grown + r, NULL));
  REFUSED(ncclGroupEnd(), "no rank has given the id");
  OK(ncclCommGetUniqueId(comms[0], &id));
  OK(ncclGroupStart());
  EACH(2) OK(ncclCommGrow(comms[r], 3 + r, NULL, -1, grown + r, NULL));
  FAILS(ncclGroupEnd(), ncclInvalidUsage, "rank 0 and rank 1 disagree about the new size");
}

static void one_thread_shrinks_in_a_group_or_without_blocking(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t part[2], half[2];
  init_all(3, NULL);
  GROUP(2, ncclCommShrink(comms[r], (int[]){2}, 1, part + r, NULL, NCCL_SHRINK_DEFAULT));
  work_together(part, 2);
  EACH(2) OK(ncclCommRevoke(part[r], 0));
  GROUP(2, ncclCommSplit(part[r], r ? NCCL_SPLIT_NOCOLOR : 0, 0, half + r, NULL));
  CHECK(!half[1]);
  work_together(half, 1);
  config.blocking = 0;
  init_all(3, &config);
  EACH(2) CHECK(ncclCommShrink(comms[r + 1], (int[]){0}, 1, part + r, NULL, NCCL_SHRINK_ABORT) == ncclInProgress);
  EACH(2) OK(settled(ncclInProgress, part[r]));
  work_together(part, 2);
}

static void a_bias_is_added_in_a_group_or_without_blocking(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  int inputs[2] = {1, 2}, outputs[2] = {10, 20};
  init_all(2, NULL);
  GROUP(2, ncclAllReduceWithBias(inputs + r, outputs + r, 1, ncclInt, ncclSum, comms[r], NULL, outputs + r));
  CHECK(outputs[0] == 13 && outputs[1] == 23);
  OK(ncclGroupStart());
  OK(ncclAllReduceWithBias(inputs, outputs, 1, ncclInt, ncclSum, comms[0], NULL, inputs));
  OK(ncclSend(outputs, 1, ncclInt, 1, comms[0], NULL));
  FAILS(ncclGroupEnd(), ncclInvalidUsage, "another call of the group uses the output");
  config.blocking = 0;
  init_all(2, &config);
  CHECK(ncclAllReduceWithBias(inputs, outputs, 1, ncclInt, ncclSum, comms[0], NULL, outputs) == ncclInProgress);
  OK(settled(ncclAllReduceWithBias(inputs + 1, outputs + 1, 1, ncclInt, ncclSum, comms[1], NULL, inputs), comms[1]));
  CHECK(!settled(ncclInProgress, comms[0]) && outputs[0] == 16 && outputs[1] == 4);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  CASE(a_signal_brings_its_put);
  CASE(a_wait_uses_its_signals_up_and_does_not_block_a_non_blocking_caller);
  CASE(a_group_holds_one_sided_calls_beside_collectives);
  CASE(bad_one_sided_calls_are_refused_and_do_no_harm);
  CASE(pointers_lead_into_the_peers_windows);
  CASE(a_wait_ends_with_a_revoke_or_with_its_sender);
  CASE(a_communicator_grows);
  CASE(ranks_must_agree_on_a_grow);
  CASE(one_thread_shrinks_in_a_group_or_without_blocking);
  CASE(a_bias_is_added_in_a_group_or_without_blocking);
  return 98;
}
