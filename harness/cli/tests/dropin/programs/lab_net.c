/* Tests of the fake network's tables, through <ringlab/net.h>, for the version ABI. One thread plays every rank. */
#include <ringlab/net.h>
#include <sys/wait.h>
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

static void open_net(uint64_t seed) {
  CHECK((lab = ringlab_lab_open("mi300x-8", seed)) && (net = ringlab_lab_net(lab, ABI)));
  OK(net->init(FROM(11, &context, 1, NULL, ) logger FROM(10, , NULL)));
}

/* Opens a lab with one connection, whose buffers are of the given kind. */
static void set_up(uint64_t seed, int kind) {
  char handle[NCCL_NET_HANDLE_MAXSIZE];
  void *listener;
  open_net(seed);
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
  BREACH((ringlab_lab_set_timeout(lab, 20), finish(net->test, post_receive(), NULL)),
         "waited for a send with the receive's tag to be posted and tested, and nothing moved for 20ms");
}

static void change(void *buffer, int offset) {
  if (source == sent) ((char *)buffer)[offset] = '!';
  else CHECK(hipMemset((char *)buffer + offset, '!', 1) == 0 && hipDeviceSynchronize() == 0);
}

static void *start_send(int bytes) {
  void *send = NULL;
  while (!send) OK(post_send(bytes, &send));
  return send;
}

static void changed(const char *call, int offset) {
  char start[64], end[64];
  snprintf(start, sizeof start, ": the buffer of %s#", call);
  snprintf(end, sizeof end, " changed before the request was done, at byte %d\n", offset);
  const char *found = tear_down();
  CHECK(strstr(found, "misuse: ") == found && strstr(found, start) && strstr(found, end) && !strchr(found, '\n')[1]);
}

static void a_posted_buffer_is_the_plugins(int kind) {
  /* The message covers the first byte and not the second. */
  for (int offset = 99; offset <= 100; offset++) {
    set_up(offset, kind);
    void *receive = post_receive();
    change(target, offset);
    OK(finish(net->test, start_send(100), NULL));
    CHECK(finish(net->test, receive, NULL) == ncclInternalError);
    changed("net.irecv", offset);
  }
  set_up(0, kind);
  post_receive(), change(target, 5);
  changed("net.irecv", 5);

  set_up(0, kind);
  post_receive();
  void *send = start_send(BYTES);
  change(source, 6);
  CHECK(finish(net->test, send, NULL) == ncclInternalError);
  changed("net.isend", 6);

  set_up(0, kind);
  post_receive(), start_send(BYTES), change(source, 7);
  changed("net.isend", 7);

  /* What the plugin itself writes, flushed or not, is no change. Nor is a write after the request is done. */
  set_up(0, kind);
  void *first = post_receive(), *second = post_receive(), *flush = NULL;
  OK(finish(net->test, start_send(200), NULL));
  OK(finish(net->test, first, NULL));
  if (kind == NCCL_PTR_CUDA) OK(net->iflush(receiver, 1, &target, &(int){200}, &recv_mr, &flush));
  OK(finish(net->test, flush, NULL));
  change(source, 0);
  OK(finish(net->test, start_send(100), NULL));
  OK(finish(net->test, second, NULL));
  change(target, 0);
  SAME(tear_down(), "");
}

static void a_freed_buffer_is_a_misuse(void) {
  void *pinned, *mr, *request;
  set_up(0, NCCL_PTR_HOST);
  CHECK(hipHostMalloc(&pinned, BYTES, 0) == 0 && net->regMr(sender, pinned, BYTES, NCCL_PTR_HOST, &mr) == ncclSuccess);
  CHECK(hipHostFree(pinned) == 0 && net->isend(sender, pinned, 1, 7, mr, FROM(10, NULL, ) &request) == ncclInternalError);
  OK(net->deregMr(sender, mr));
  SAME(tear_down(), "misuse: net.isend#1: the buffer was freed while it was registered\n");
}

/* A child with a lab of its own sends three messages, the last far larger than a socket holds, and ends. */
static void a_handle_works_in_another_process(void) {
  enum { LARGE = 3 << 20 };
  static char data[LARGE];
  const int sizes[] = {0, 100, LARGE};
  char handle[NCCL_NET_HANDLE_MAXSIZE];
  void *listener, *request;
  int status, size;
  open_net(1);
  OK(net->listen(FROM(11, context, ) 0, handle, &listener));
  source = target = data, sender = receiver = NULL;
  pid_t child = fork();
  if (child == 0) {
    ringlab_lab_close(lab), open_net(2);
    while (!sender) OK(connect_to(handle));
    OK(net->regMr(sender, data, LARGE, NCCL_PTR_HOST, &send_mr));
    for (int index = 0; index < LARGE; index++) data[index] = index % 251;
    for (int index = 0; index < 3; index++) OK(finish(net->test, start_send(sizes[index]), NULL));
    CHECK(net->deregMr(sender, send_mr) == ncclSuccess && net->closeSend(sender) == ncclSuccess);
    FROM(11, OK(net->finalize(context));)
    SAME(findings(), "");
    _exit(0);
  }
  while (!receiver) OK(net->accept(listener, &receiver FROM(7, , NULL)));
  CHECK(net->closeListen(listener) == ncclSuccess && net->regMr(receiver, data, LARGE, NCCL_PTR_HOST, &recv_mr) == ncclSuccess);
  for (int index = 0; index < 4; index++) {
    for (request = NULL; !request;)
      OK(net->irecv(receiver, 1, &target, &(length){LARGE}, &(int){7}, &recv_mr, FROM(10, NULL, ) &request));
    ncclResult_t result = finish(net->test, request, &size);
    CHECK(index < 3 ? result == ncclSuccess && size == sizes[index] : result == ncclRemoteError);
  }
  for (int index = 0; index < LARGE; index++) CHECK(data[index] == (char)(index % 251));
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  CHECK(net->deregMr(receiver, recv_mr) == ncclSuccess && net->closeRecv(receiver) == ncclSuccess);
  FROM(11, OK(net->finalize(context));)
  SAME(findings(), "");

  /* The listener is gone, and to this process the handle is one of an earlier lab. */
  for (int is_child = 0; is_child < 2; is_child++) {
    ncclResult_t result = ncclSuccess;
    if (is_child && (child = fork())) break;
    open_net(3);
    for (sender = NULL; !sender && result == ncclSuccess;) result = connect_to(handle);
    if (is_child) _exit(result);
    CHECK(result == ncclInternalError && strstr(findings(), "the handle did not come from listen in this lab"));
  }
  CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == ncclRemoteError);
}

#if ABI >= 9
#define FUSE(table, device, ...) table->makeVDevice(device, &(TYPE(ncclNetVDeviceProps, ABI)){__VA_ARGS__})

static void devices_are_fused(void) {
  TYPE(ncclNetProperties, ABI) found, first;
  char handle[NCCL_NET_HANDLE_MAXSIZE];
  void *listener;
  int device, count;
  set_up(0, NCCL_PTR_HOST);
  CHECK(FUSE(net, &device, 2, {3, 1}) == ncclSuccess && device == 8);
  CHECK(FUSE(net, &device, 1, {3}) == ncclSuccess && device == 9 && net->devices(&count) == ncclSuccess && count == 10);
  CHECK(net->getProperties(8, &found) == ncclSuccess && net->getProperties(3, &first) == ncclSuccess);
  SAME(found.name, "mlx5_3+mlx5_1"), SAME(found.pciPath, first.pciPath);
  CHECK(found.speed == 800000 && found.vProps.ndevs == 2 && found.vProps.devs[0] == 3 && found.vProps.devs[1] == 1);
  CHECK(net->listen(FROM(11, context, ) 8, handle, &listener) == ncclSuccess && net->closeListen(listener) == ncclSuccess);
  CHECK(ringlab_lab_fault(lab, "net.makeVDevice#1=error") == 0 && FUSE(net, &device, 2, {4, 5}) == ncclSystemError);
  FROM(12, CHECK(FUSE(net, &device, 8, {0, 1, 2, 3, 4, 5, 6, 7}) == ncclSuccess && device == 10);)

  FROM(11, void *coll_context;)
  CHECK((coll = ringlab_lab_coll_net(lab, ABI)) && coll->init(FROM(11, &coll_context, 1, ) NULL) == ncclSuccess);
  CHECK(FUSE(coll, &device, 2, {0, 2}) == ncclSuccess && device == 8 && coll->getProperties(8, &found) == ncclSuccess);
  SAME(found.name, "mlx5_0+mlx5_2");
  FROM(11, OK(coll->finalize(coll_context));)
  SAME(tear_down(), "");

  BREACH(FUSE(net, &device, 0), "misuse: net.makeVDevice#1: ndevs is 0, and not from 1 to");
  BREACH(FUSE(net, &device, ABI < 12 ? 5 : 9), "and not from 1 to");
  BREACH(FUSE(net, &device, 2, {1, 1}), "device 1 is named twice");
  BREACH(FUSE(net, &device, 2, {1, -1}), "a device is -1");
  BREACH((FUSE(net, &device, 2, {0, 1}), FUSE(net, &device, 2, {2, 8})), "8 is no physical device");
  BREACH(net->makeVDevice(&device, NULL), "props is null");
  BREACH(net->getProperties(8, &found), "there is no device 8");
}
#endif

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

/* A group of one. The first change is to its input, the second to its output, and the third round works in place. */
static void a_collective_owns_its_buffers(void) {
  for (int round = 0; round < 3; round++) {
    char handle[NCCL_NET_HANDLE_MAXSIZE];
    void *listener, *comm, *mr, *request = NULL;
    int data[2] = {1, 2};
    CHECK((lab = ringlab_lab_open("mi300x-8", round)) && (coll = ringlab_lab_coll_net(lab, ABI)));
    OK(coll->init(FROM(11, &context, 1, ) NULL));
    OK(coll->listen(FROM(11, context, ) 0, handle, &listener));
    CHECK(coll->connect((void *[]){handle}, 1, 0, listener, &comm) == ncclSuccess && coll->closeListen(listener) == ncclSuccess);
    OK(coll->regMr(comm, data, sizeof data, NCCL_PTR_HOST, &mr));
    while (!request) OK(coll->iallreduce(comm, data, data + (round < 2), 1, ncclInt32, ncclSum, mr, mr, &request));
    if (round < 2) data[round]++;
    CHECK(finish(coll->test, request, NULL) == (round < 2 ? ncclInternalError : ncclSuccess));
    coll->deregMr(comm, mr), coll->closeColl(comm);
    FROM(11, OK(coll->finalize(context));)
    const char *found = findings();
    CHECK(round < 2 ? strstr(found, ": the buffer of coll_net.iallreduce#") != NULL : !*found);
  }
}

static void the_machine_decides_the_optional_slots(void) {
  CHECK((lab = ringlab_lab_open_yaml("network: {net: {dma_buf: false, hints: false, virtual_devices: false}, "
                                     "coll_net: {windows: false}}", 0)));
  CHECK((net = ringlab_lab_net(lab, ABI)) && (coll = ringlab_lab_coll_net(lab, ABI)) && !net->regMrDmaBuf);
  FROM(8, CHECK(!coll->iallgather && !coll->ireducescatter);)
  FROM(9, CHECK(!net->makeVDevice && !coll->makeVDevice);)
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
  a_posted_buffer_is_the_plugins(NCCL_PTR_HOST);
  a_posted_buffer_is_the_plugins(NCCL_PTR_CUDA);
  a_freed_buffer_is_a_misuse();
  a_handle_works_in_another_process();
  FROM(9, devices_are_fused();)
  collectives();
  a_collective_owns_its_buffers();
  the_machine_decides_the_optional_slots();
}
