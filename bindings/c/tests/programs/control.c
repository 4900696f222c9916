/* The calls that came after NCCL 2.28, and what a process can do to its communicators. */
#include "one_process.h"
#include <sys/resource.h>
#include <sys/wait.h>

static int in[3][6], out[3][6];

static void fill(void) {
  EACH(3) for (int i = 0; i < 6; i++) in[r][i] = 10 * r + i, out[r][i] = -1;
}

static void each_collective_takes_a_configuration(void) {
  ncclCollConfig_t given = NCCL_COLLCONFIG_INITIALIZER;
  OK(ncclCommInitAll(comms, 3, NULL));
  for (int round = 0; round < 2; round++) {
    ncclCollConfig_t* config = round ? &given : NULL;
    fill();
    GROUP(3, ncclAllReduceConfig(in[r], out[r], 6, ncclInt, ncclSum, comms[r], NULL, config));
    EACH(3) CHECK(out[r][5] == 45);
    GROUP(3, ncclReduceConfig(in[r], out[r], 6, ncclInt, ncclMax, 1, comms[r], NULL, config));
    CHECK(out[1][5] == 25 && out[0][5] == 45);
    GROUP(3, ncclReduceScatterConfig(in[r], out[r], 2, ncclInt, ncclSum, comms[r], NULL, config));
    EACH(3) CHECK(out[r][0] == 30 + 6 * r);
    GROUP(3, ncclBroadcastConfig(in[r], out[r], 6, ncclInt, 2, comms[r], NULL, config));
    EACH(3) CHECK(out[r][1] == 21);
    GROUP(3, ncclAllGatherConfig(in[r], out[r], 2, ncclInt, comms[r], NULL, config));
    EACH(3) CHECK(out[r][3] == 11);
    GROUP(3, ncclAlltoAllConfig(in[r], out[r], 2, ncclInt, comms[r], NULL, config));
    EACH(3) CHECK(out[r][4] == 20 + 2 * r);
    GROUP(3, ncclGatherConfig(in[r], out[r], 2, ncclInt, 1, comms[r], NULL, config));
    CHECK(out[1][4] == 20 && out[2][4] == 24);
    GROUP(3, ncclScatterConfig(in[r], out[r], 2, ncclInt, 1, comms[r], NULL, config));
    EACH(3) CHECK(out[r][1] == 11 + 2 * r);
  }
  given.algSelection = "no-such";
  REFUSED(ncclAllReduceConfig(in[0], out[0], 6, ncclInt, ncclSum, comms[0], NULL, &given), "names no algorithm");
  for (int forced = 0; forced < 2; forced++) {
    given.forceAlgSelection = forced, given.algSelection = forced ? "TREE" : "no-such", fill();
    GROUP(3, ncclAllReduceConfig(in[r], out[r], 6, ncclInt, ncclSum, comms[r], NULL, &given));
    EACH(3) CHECK(out[r][5] == 45);
  }
  given.magic = 0;
  REFUSED(ncclAllReduceConfig(in[0], out[0], 6, ncclInt, ncclSum, comms[0], NULL, &given), "INITIALIZER");
}

static void* receive_in_vain(void* comm) {
  CHECK(ncclRecv(data, 1, ncclInt, 1, comm, NULL) != ncclSuccess);
  return NULL;
}

static void revoking_ends_a_wait_and_leaves_a_parent_for_shrink(void) {
  pthread_t waiter;
  ncclComm_t child;
  OK(ncclCommInitAll(comms, 2, NULL));
  pthread_create(&waiter, NULL, receive_in_vain, comms[0]);
  usleep(20000);
  REFUSED(ncclCommRevoke(comms[0], 1), "flags");
  OK(ncclCommRevoke(comms[0], NCCL_REVOKE_DEFAULT));
  pthread_join(waiter, NULL);
  FAILS(ncclBcast(data, 1, ncclInt, 0, comms[0], NULL), ncclInvalidUsage, "revoked");
  OK(ncclCommShrink(comms[0], (int[]){1}, 1, &child, NULL, NCCL_SHRINK_ABORT));
  OK(ncclCommDestroy(comms[0]));
  work_together(&child, 1);
}

static void a_suspended_communicator_takes_no_call_until_it_resumes(void) {
  uint64_t figure;
  OK(ncclCommInitAll(comms, 2, NULL));
  FAILS(ncclCommResume(comms[0]), ncclInvalidUsage, "");
  REFUSED(ncclCommSuspend(comms[0], 2), "flags");
  GROUP(2, ncclCommSuspend(comms[r], NCCL_SUSPEND_MEM));
  CHECK(!ncclCommMemStats(comms[1], ncclStatGpuMemSuspended, &figure) && figure == 1);
  FAILS(ncclBcast(data, 1, ncclInt, 0, comms[0], NULL), ncclInvalidUsage, "suspended");
  GROUP(2, ncclCommResume(comms[r]));
  CHECK(!ncclCommMemStats(comms[1], ncclStatGpuMemSuspended, &figure) && figure == 0);
  REFUSED(ncclCommMemStats(comms[1], 4, &figure), "no memory statistic");
  work_together(comms, 2);
}

static void parameters_are_read_by_name_and_by_type(void) {
  ncclParamHandle_t size, algorithm;
  const char *text, **keys;
  int64_t wide;
  int8_t narrow;
  setenv("NCCL_BUFFSIZE", "0x2000", 1), setenv("NCCL_ALGO", "Tree", 1), setenv("RINGLAB_SECRET", "sesame", 1);
  CHECK(!ncclParamBind(&size, "NCCL_BUFFSIZE") && !ncclParamGetI64(size, &wide) && wide == 8192);
  CHECK(ncclParamGetI8(size, &narrow) == ncclInvalidArgument);
  CHECK(!ncclParamBind(&algorithm, "NCCL_ALGO") && !ncclParamGetStr(algorithm, &text) && is(text, "Tree"));
  CHECK(!ncclParamGetParameter("NCCL_BUFFSIZE", &text, &number) && is(text, "8192"));
  CHECK(ncclParamBind(&size, "NCCL_NO_SUCH") == ncclInvalidArgument);
  CHECK(!ncclParamGetAllParameterKeys(&keys, &number) && number > 50);
  EACH(number) CHECK(!is(keys[r], "RINGLAB_SECRET") && !ncclParamBind(&size, keys[r]));
}

static void encryption_is_refused(void) {
  ncclComm_t comm = alone(NULL, ncclSuccess);
  ncclEncryptionConfig_t encryption = NCCL_ENCRYPTION_CONFIG_INITIALIZER;
  OK(ncclSetEncryption(&encryption));
  encryption.mode = NCCL_ENCRYPTION_MODE_PSK, encryption.psk = "key";
  FAILS(ncclSetEncryption(&encryption), ncclInvalidUsage, "not supported");
  work_together(&comm, 1);
}

/* In place twice, then read by a send: each call sees what the one before it wrote. */
static void calls_in_a_group_may_depend_on_each_other(void) {
  OK(ncclCommInitAll(comms, 3, NULL));
  fill();
  OK(ncclGroupStart());
  EACH(3) {
    OK(ncclAllReduce(in[r], in[r], 6, ncclInt, ncclSum, comms[r], NULL));
    OK(ncclAllReduce(in[r], in[r], 6, ncclInt, ncclSum, comms[r], NULL));
    OK(ncclSend(in[r], 6, ncclInt, (r + 1) % 3, comms[r], NULL));
    OK(ncclRecv(out[r], 6, ncclInt, (r + 2) % 3, comms[r], NULL));
  }
  OK(ncclGroupEnd());
  EACH(3) CHECK(in[r][5] == 135 && out[r][5] == 135);
}

static void a_scalar_is_read_after_the_call_that_writes_it(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclRedOp_t op;
  int scalar = 1, three = 3, value = 5;
  config.blocking = 0;
  ncclComm_t comm = alone(&config, ncclInProgress);
  OK(settled(ncclInProgress, comm));
  OK(ncclRedOpCreatePreMulSum(&op, &scalar, ncclInt, ncclScalarDevice, comm));
  ncclBroadcast(&three, &scalar, 1, ncclInt, 0, comm, NULL);
  CHECK(!settled(ncclAllReduce(&value, &value, 1, ncclInt, op, comm, NULL), comm) && value == 15);
  OK(ncclGroupStart());
  OK(ncclBroadcast(&three, &scalar, 1, ncclInt, 0, comm, NULL));
  FAILS(ncclAllReduce(&value, &value, 1, ncclInt, op, comm, NULL), ncclInvalidUsage, "end the group between them");
}

static void a_forked_child_cannot_disturb_its_parent_s_communicators(void) {
  OK(ncclCommInitAll(comms, 2, NULL));
  work_together(comms, 2);
  if (!fork()) {
    alarm(20);
    FAILS(ncclSend(data, 1, ncclInt, 1, comms[0], NULL), ncclInvalidUsage, "fork");
    ncclCommDestroy(comms[0]), ncclCommAbort(comms[1]);
    exit(0);
  }
  CHECK(wait(&number) > 0 && number == 0);
  work_together(comms, 2);
}

static void running_out_of_memory_is_a_system_error(void) {
  size_t bytes = 256 << 20, pages;
  char* buffer = calloc(bytes, 1);
  ncclComm_t comm = alone(NULL, ncclSuccess);
  CHECK(fscanf(fopen("/proc/self/statm", "r"), "%zu", &pages) == 1);
  CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){pages * getpagesize() + (16 << 20), RLIM_INFINITY}));
  FAILS(ncclAllReduceWithBias(buffer, buffer, bytes, ncclInt8, ncclSum, comm, NULL, buffer), ncclSystemError, "");
}

static int rank_of(void* place) { return (int)((ncclComm_t*)place - comms); }

#define WAIT(call) OK(settled(call, *comm))
#define GROUPED(calls) OK(ncclGroupStart()); calls; WAIT(ncclGroupEnd())
#define MEMBER(call) do { ncclResult_t got = (call); CHECK(!got || got == ncclInProgress); } while (0)

static ncclConfig_t torch_config = NCCL_CONFIG_INITIALIZER;

/* The life of one rank of PyTorch's nccl2 backend, which never finalizes. */
static void* live_as_pytorch(void* place) {
  ncclComm_t *comm = place, child = NULL, shrunk = NULL;
  int me = rank_of(place), own, *mine = in[me], *result = out[me];
  float barrier = 0, half = 0.5f, values[3] = {2, 4, 6};
  ncclCollConfig_t per_call = NCCL_COLLCONFIG_INITIALIZER;
  ncclRedOp_t scaled;
  ncclWindow_t window;
  void *segment, *handle;
  uint64_t figure;
  ncclResult_t started = ncclCommInitRankConfig(comm, 3, id, me, &torch_config);
  CHECK(*comm && !settled(started, *comm));
  CHECK(!ncclCommUserRank(*comm, &own) && own == me && !ncclCommCount(*comm, &own) && own == 3);
  CHECK(!ncclMemAlloc(&segment, 8192) && !ncclCommRegister(*comm, segment, 8192, &handle));
  WAIT(ncclCommWindowRegister(*comm, segment, 8192, &window, NCCL_WIN_COLL_SYMMETRIC));

  WAIT(ncclAllReduce(&barrier, &barrier, 1, ncclFloat32, ncclSum, *comm, NULL));
  WAIT(ncclReduce(mine, me == 1 ? result : NULL, 6, ncclInt, ncclSum, 1, *comm, NULL));
  CHECK(result[0] == (me == 1 ? 30 : -1));
  GROUPED(EACH(3) MEMBER(ncclBroadcast(r == me ? mine : result + 2 * r, result + 2 * r, r, ncclInt, r, *comm, NULL)));
  CHECK(result[2] == 10 && result[5] == 21);
  GROUPED(EACH(3) {
    MEMBER(ncclSend(mine + r, r != 2, ncclInt, r, *comm, NULL));
    MEMBER(ncclRecv(result + r, me != 2, ncclInt, r, *comm, NULL));
  });
  CHECK(me == 2 || result[2] == 20 + me);
  OK(ncclRedOpCreatePreMulSum(&scaled, &half, ncclFloat32, ncclScalarHostImmediate, *comm));
  GROUPED(EACH(3) MEMBER(ncclReduce(values + r, r == me ? &barrier : NULL, 1, ncclFloat32, scaled, r, *comm, NULL));
          OK(ncclRedOpDestroy(scaled, *comm)));
  CHECK(barrier == 3 * (me + 1));
  per_call.maxCTAs = 4;
  WAIT(ncclAllReduceConfig(mine, mine, 6, ncclInt, ncclSum, *comm, NULL, &per_call));
  CHECK(mine[0] == 30);

  WAIT(ncclCommSplit(*comm, me ? 1 : NCCL_SPLIT_NOCOLOR, me, &child, &torch_config));
  CHECK(!child == !me);
  if (child) CHECK(!settled(ncclInProgress, child) && !ncclCommUserRank(child, &own) && own == me - 1);
  CHECK(!ncclCommSuspend(*comm, NCCL_SUSPEND_MEM));
  EACH(4) OK(ncclCommMemStats(*comm, r, &figure));
  CHECK(!ncclCommResume(*comm) && (!child || !ncclCommDestroy(child)));

  CHECK(!ncclCommWindowDeregister(*comm, window) && !ncclCommDeregister(*comm, handle) && !ncclMemFree(segment));
  WAIT(ncclCommRevoke(*comm, 0));
  if (me < 2) WAIT(ncclCommShrink(*comm, (int[]){2}, 1, &shrunk, &torch_config, NCCL_SHRINK_ABORT));
  OK(ncclCommAbort(*comm));
  if (me == 2) return NULL;
  comm = &shrunk;
  WAIT(ncclInProgress);
  WAIT(ncclAllReduce(mine, mine, 1, ncclInt, ncclSum, *comm, NULL));
  CHECK(mine[0] == 60 && !ncclCommDestroy(*comm));
  return NULL;
}

static void the_calls_of_pytorch_s_nccl2_backend_work(void) {
  pthread_t threads[3];
  torch_config.commName = "default_pg:0";
  for (torch_config.blocking = 0; torch_config.blocking < 2; torch_config.blocking++) {
    fill();
    OK(ncclGetUniqueId(&id));
    EACH(3) pthread_create(threads + r, NULL, live_as_pytorch, comms + r);
    EACH(3) pthread_join(threads[r], NULL);
  }
}

static void one_all_reduce(void) {
  OK(ncclCommInitAll(comms, 2, NULL));
  work_together(comms, 2);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  CASE(each_collective_takes_a_configuration);
  CASE(revoking_ends_a_wait_and_leaves_a_parent_for_shrink);
  CASE(a_suspended_communicator_takes_no_call_until_it_resumes);
  CASE(parameters_are_read_by_name_and_by_type);
  CASE(encryption_is_refused);
  CASE(calls_in_a_group_may_depend_on_each_other);
  CASE(a_scalar_is_read_after_the_call_that_writes_it);
  CASE(a_forked_child_cannot_disturb_its_parent_s_communicators);
  CASE(running_out_of_memory_is_a_system_error);
  CASE(the_calls_of_pytorch_s_nccl2_backend_work);
  CASE(one_all_reduce);
  return 98;
}
