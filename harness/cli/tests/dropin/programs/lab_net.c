/* Tests of the fake network's tables, through <ringlab/net.h>, for the version ABI. One thread plays every rank. */
#include <ringlab/net.h>
#include <unistd.h>

#include "lab_check.h"

#define TYPE_(name, version) name##_v##version##_t
#define TYPE(name, version) TYPE_(name, version)
#define FROM_(first, version, ...) RINGLAB_FROM(first, version, __VA_ARGS__)
#define FROM(first, ...) FROM_(first, ABI, __VA_ARGS__)
#define OK(call) CHECK((call) == ncclSuccess)
#if ABI >= 9
typedef size_t length;
#else
typedef int length;
#endif

enum { BYTES = 4096, MEMBERS = 3 };

static const TYPE(ncclNet, ABI) * net;
static const TYPE(ncclCollNet, ABI) * coll;
FROM(11, static void *context;)
static void *sender, *receiver, *send_mr, *recv_mr, *source, *target;
static char sent[BYTES], received[BYTES];
static int warnings;

static void logger(ncclDebugLogLevel level, unsigned long flags, const char *file, int line, const char *format, ...) {
  warnings += level == NCCL_LOG_WARN;
}

static ncclResult_t connect_to(char *handle) {
#if ABI == 10
  return net->connect(0, NULL, handle, &sender, NULL);
#else
  return net->connect(FROM(11, context, ) 0, handle, &sender FROM(7, , NULL));
#endif
}

/* Opens a lab with one connection, whose buffers are of the given kind. */
static void set_up(uint64_t seed, int kind) {
  char handle[NCCL_NET_HANDLE_MAXSIZE];
  void *listener;
  CHECK((lab = ringlab_lab_open("mi300x-8", seed)) && (net = ringlab_lab_net(lab, ABI)));
  OK(net->init(FROM(11, &context, 1, NULL, ) logger FROM(10, , NULL)));
  OK(net->listen(FROM(11, context, ) 0, handle, &listener));
  for (sender = receiver = NULL; !sender || !receiver;) {
    if (!sender) OK(connect_to(handle));
    if (!receiver) OK(net->accept(listener, &receiver FROM(7, , NULL)));
  }
  OK(net->closeListen(listener));
  memset(sent, 'a' + seed % 26, BYTES), memset(received, 0, BYTES);
  source = sent, target = received;
  if (kind == NCCL_PTR_HOST) {
    OK(net->regMr(receiver, target, BYTES, kind, &recv_mr));
  } else {
    int descriptor;
    uint64_t offset;
    CHECK(hipMalloc(&source, BYTES) == 0 && hipMalloc(&target, BYTES) == 0 && hipMemcpy(source, sent, BYTES, 1) == 0);
    CHECK(hsa_amd_portable_export_dmabuf(target, BYTES, &descriptor, &offset) == 0);
    OK(net->regMrDmaBuf(receiver, target, BYTES, kind, offset, descriptor, &recv_mr));
    CHECK(close(descriptor) == 0);
  }
  OK(net->regMr(sender, source, BYTES, kind, &send_mr));
}

static const char *tear_down(void) {
  net->deregMr(sender, send_mr), net->deregMr(receiver, recv_mr), net->closeSend(sender), net->closeRecv(receiver);
  FROM(11, net->finalize(context);)
  if (source != sent) hipFree(source), hipFree(target);
  return findings();
}

static ncclResult_t post_send(int bytes, void **request) {
  return net->isend(sender, source, bytes, 7, send_mr, FROM(10, NULL, ) request);
}

static void *post_receive(void) {
  void *request = NULL;
  while (!request) OK(net->irecv(receiver, 1, &target, &(length){BYTES}, &(int){7}, &recv_mr, FROM(10, NULL, ) &request));
  return request;
}

static ncclResult_t finish(ncclResult_t (*test)(void *, int *, int *), void *request, int *bytes) {
  ncclResult_t result = ncclSuccess;
  for (int done = !request; !done && result == ncclSuccess;) result = test(request, &done, bytes);
  return result;
}

static void *transfer(int bytes) {
  void *receive = post_receive(), *send = NULL;
  int size = -1;
  while (!send) OK(post_send(bytes, &send));
  OK(finish(net->test, send, NULL));
  CHECK(finish(net->test, receive, &size) == ncclSuccess && size == bytes);
  return receive;
}

static void properties(void) {
  TYPE(ncclNetProperties, ABI) found;
  int count;
  set_up(0, NCCL_PTR_HOST);
  CHECK(net->devices(&count) == ncclSuccess && count == 8 && net->getProperties(3, &found) == ncclSuccess);
  CHECK(found.ptrSupport == 7 && found.speed == 400000 && found.maxRecvs == 8 && strstr(found.pciPath, "0000:64:00.0"));
  FROM(9, CHECK(found.vProps.devs[0] == 3 && found.maxP2pBytes == 1 << 30 && !found.forceFlush);)
  FROM(12, CHECK(found.maxMultiRequestSize == 1 && found.planeId == -1);)
  FROM(11, OK(net->setNetAttr(context, &(ncclNetAttr_t){.op = 4}));)
  SAME(tear_down(), "");
  SAME(found.name, "mlx5_3");
  CHECK(net->devices(&count) == ncclInternalError);
}

static void the_seed_decides_a_transfer(void) {
  uint64_t ends[3];
  for (int round = 0; round < 3; round++) {
    set_up(round / 2, NCCL_PTR_HOST);
    void *receive = transfer(100);
    CHECK(receive && memcmp(sent, received, 100) == 0 && received[100] == 0 && ringlab_lab_calls(lab, "net.test") > 2);
    FROM(7, OK(net->irecvConsumed(receiver, 1, receive));)
    CHECK(strstr(ringlab_lab_trace(lab), " size=100 tag=7\n"));
    ends[round] = ringlab_lab_now(lab);
    SAME(tear_down(), "");
  }
  CHECK(ends[0] == ends[1] && ends[1] != ends[2]);
}

static void gpu_memory_needs_its_flush(void) {
  for (uint64_t seed = 0; seed < 8; seed++) {
    void *flush;
    set_up(seed, NCCL_PTR_CUDA);
    transfer(BYTES);
    if (seed > 0) {
      OK(net->iflush(receiver, 1, &target, &(int){BYTES}, &recv_mr, &flush));
      OK(finish(net->test, flush, NULL));
    }
    CHECK(hipMemcpy(received, target, BYTES, 2) == 0 && (memcmp(sent, received, BYTES) == 0) == (seed > 0));
    const char *found = tear_down();
    CHECK(seed > 0 ? !*found : strstr(found, "misuse: hipMemcpy#2: read GPU memory that net.irecv#") == found);
  }
}

static void faults_strike(void) {
  void *request = &request;
  set_up(0, NCCL_PTR_HOST);
  CHECK(ringlab_lab_fault(lab, "net.isend#1=error:ncclRemoteError") == 0);
  warnings = 0;
  CHECK(post_send(1, &request) == ncclRemoteError && !request && warnings == 1);
  CHECK(ringlab_lab_fault(lab, "net.isend=corrupt") == 0 && transfer(BYTES) && memcmp(sent, received, BYTES) != 0);
  SAME(tear_down(), "");
}

#define BREACH(call, finding)                                    \
  do {                                                           \
    set_up(0, NCCL_PTR_HOST);                                    \
    CHECK((call) == ncclInternalError);                          \
    CHECK(strstr(tear_down(), finding));                         \
  } while (0)

static ncclResult_t change_while_sending(void) {
  void *send = NULL;
  post_receive();
  while (!send) OK(post_send(BYTES, &send));
  sent[9]++;
  return finish(net->test, send, NULL);
}

static void breaches_are_misuses(void) {
  char handle[NCCL_NET_HANDLE_MAXSIZE] = "";
  void *out;
  int done;
  BREACH((net->deregMr(sender, send_mr), post_send(1, &out)), "misuse: net.isend#1: the buffer is not registered");
  BREACH(post_send(BYTES + 1, &out), "misuse: net.isend#1: the buffer is not registered");
  BREACH(post_send(-1, &out), "which is negative or above 1 TiB");
  BREACH(post_send(1, NULL), "misuse: net.isend#1: request is null");
  BREACH(net->test(transfer(1), &done, NULL), "the request is null, was reported done");
  BREACH(net->closeSend(receiver), "misuse: net.closeSend#1: the comm is a receive comm");
  BREACH(net->deregMr(&done, NULL), "misuse: net.deregMr#1: the comm is closed, of another kind, or not from this lab");
  BREACH(net->regMr(sender, sent, 1, 3, &out), "neither NCCL_PTR_HOST nor NCCL_PTR_CUDA");
  BREACH(net->regMrDmaBuf(sender, sent, 1, NCCL_PTR_CUDA, 0, 1, &out), "descriptor 1 is no open DMA-BUF");
  BREACH(net->iflush(receiver, 9, NULL, NULL, NULL, &out), "9 buffers are not 1 to maxRecvs");
  BREACH(net->iflush(receiver, 1, &target, NULL, &recv_mr, &out), "sizes is null");
  BREACH(connect_to(handle), "the handle did not come from listen in this lab");
  BREACH(change_while_sending(), "changed before the request was done");
  BREACH((ringlab_lab_set_timeout(lab, 20), finish(net->test, post_receive(), NULL)),
         "waited for a send with the receive's tag to be posted and tested, and nothing moved for 20ms");
}

static struct {
  void *comm, *mr, *request;
  int data[2][MEMBERS * 2];
} members[MEMBERS];

#define EACH(member) for (typeof(*members) *member = members; member < members + MEMBERS; member++)

static void finish_all(void) {
  for (int left = MEMBERS, done; left > 0;) EACH(member) {
    if (member->request) OK(coll->test(member->request, &done, NULL));
    if (member->request && done) member->request = NULL, left--;
  }
}

static void collectives(void) {
  char handles[MEMBERS][NCCL_NET_HANDLE_MAXSIZE];
  void *listeners[MEMBERS], *all[MEMBERS];
  int supported;
  CHECK((lab = ringlab_lab_open("mi300x-8", ABI)) && (coll = ringlab_lab_coll_net(lab, ABI)));
  OK(coll->init(FROM(11, &context, 1, ) NULL));
  CHECK(coll->reduceSupport(ncclInt32, ncclSum, &supported) == ncclSuccess && supported);
  for (int rank = 0; rank < MEMBERS; rank++)
    OK(coll->listen(FROM(11, context, ) 0, all[rank] = handles[rank], &listeners[rank]));
  EACH(member) {
    int rank = member - members;
    OK(coll->connect(all, MEMBERS, rank, listeners[rank], &member->comm));
    OK(coll->closeListen(listeners[rank]));
    OK(coll->regMr(member->comm, member->data, sizeof member->data, NCCL_PTR_HOST, &member->mr));
    for (int index = 0; index < MEMBERS * 2; index++) member->data[0][index] = 10 * rank + index;
    while (!member->request)
      OK(coll->iallreduce(member->comm, member->data[0], member->data[1], MEMBERS * 2, ncclInt32, ncclSum, member->mr,
                          member->mr, &member->request));
  }
  finish_all();
  EACH(member) CHECK(member->data[1][0] == 30 && member->data[1][5] == 45);
#if ABI >= 8
  const size_t share = 2 * sizeof(int);
  EACH(member) while (!member->request) {
    TYPE(ncclNetSGE, ABI) part = {member->mr, member->data[1], MEMBERS * share};
    OK(coll->iallgather(member->comm, member->data[0], 1, &part, share, 0, part.size, member->mr, &member->request));
  }
  finish_all();
  EACH(member) CHECK(memcmp(member->data[1], (int[]){0, 1, 10, 11, 20, 21}, MEMBERS * share) == 0);
  EACH(member) while (!member->request) {
    TYPE(ncclNetSGE, ABI) part = {member->mr, member->data[0], MEMBERS * share};
    OK(coll->ireducescatter(member->comm, 1, &part, member->data[1], share, 0, part.size, ncclInt32, ncclMax, member->mr,
                            &member->request));
  }
  finish_all();
  EACH(member) CHECK(member->data[1][1] == 21 + 2 * (member - members));
#endif
  void *mr = members->mr, *lone = NULL;
  while (!lone) OK(coll->iallreduce(members->comm, members->data, members->data, 1, ncclInt32, ncclSum, mr, mr, &lone));
  CHECK(ringlab_lab_set_timeout(lab, 20) == 0 && finish(coll->test, lone, NULL) == ncclInternalError);
  EACH(member) coll->deregMr(member->comm, member->mr), coll->closeColl(member->comm);
  FROM(11, OK(coll->finalize(context));)
  const char *found = findings();
  CHECK(strstr(found, "hang: coll_net.test#") == found && strstr(found, "every member") && !strchr(found, '\n')[1]);
}

static void the_machine_decides_the_optional_slots(void) {
  CHECK((lab = ringlab_lab_open_yaml("network: {net: {dma_buf: false, hints: false}, coll_net: {windows: false}}", 0)));
  CHECK((net = ringlab_lab_net(lab, ABI)) && (coll = ringlab_lab_coll_net(lab, ABI)) && !net->regMrDmaBuf);
  FROM(8, CHECK(!coll->iallgather && !coll->ireducescatter);)
  FROM(11, CHECK(!net->setNetAttr);)
  CHECK(net->devices(&(int){0}) == ncclInternalError);
  SAME(findings(), "misuse: net.devices#1: the plugin is not initialised in this lab\n");
}

int main(void) {
  properties();
  the_seed_decides_a_transfer();
  gpu_memory_needs_its_flush();
  faults_strike();
  breaches_are_misuses();
  collectives();
  the_machine_decides_the_optional_slots();
}
