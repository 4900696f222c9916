/* A net plugin over Unix sockets, for tests. It is correct unless $SPECIMEN names a defect.
 *
 * $SPECIMEN is a list of words with commas between. Each is a defect or a legal choice, and is found in an `is` below. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "abi.h"

static char words[512];
static int is(const char *word) {
  if (!words[2]) return 0;
  size_t length = strlen(word);
  for (const char *at = words; (at = strstr(at, word)); at++)
    if (at[-1] == ',' && at[length] == ',') return 1;
  return 0;
}
static void hang(void) { for (;;) pause(); }

__attribute__((constructor)) static void load(void) {
  snprintf(words, sizeof words, ",%s,", getenv("SPECIMEN") ? getenv("SPECIMEN") : "");
  if (is("crash-on-load")) abort();
}

enum { GROUP = 4, SLOTS = 32 * GROUP };
enum { FREE, PENDING, MOVED, REPORTED };
typedef struct { socklen_t length; struct sockaddr_un *local; char name[16]; int calls; } handle;
typedef struct comm comm;
typedef struct { comm *comm; int state, count, filled, tags[GROUP], sizes[GROUP]; char *data[GROUP]; long order; } request;
typedef struct { int fd; comm *accepted; struct sockaddr_un address; } listener;
struct comm {
  int fd, sends, calls, credits, is_broken;
  pthread_t owner;
  long posted, moved;
  struct { int size, tag; } header;
  size_t offset;
  request slots[SLOTS];
};

static logger say;
static int inits, finalized, released;
static void *registered_twice;
static int width(void) { return is("groups") ? GROUP : 1; }

net_table JOIN(ncclNetPlugin_v, ABI);
#define TABLE JOIN(ncclNetPlugin_v, ABI)

static int consumed(void *own, int count, void *pointer) {
  request *r = pointer;
  if (r->state != REPORTED || is("consumed-fails")) return INTERNAL_ERROR;
  r->state = FREE;
  return SUCCESS;
}

static int init(FROM11(void **context, uint64_t id, config *settings,) logger log FROM10(, void *profiler)) {
  say = log;
  if (is("hang-in-init")) hang();
  if (is("no-device")) return say(2, 16, __FILE__, __LINE__, "found %d of %s", 0, "them"), SYSTEM_ERROR;
  say(3, 1, __FILE__, __LINE__, "specimen v%d init %d", ABI, ++inits);
  FROM11(*context = malloc(1); finalized = 0;)
  FROM7(if (is("consumes")) TABLE.irecv_consumed = consumed;)
  if (is("no-flush")) TABLE.iflush = NULL;
  return SUCCESS;
}

static int finalize(void *context) { return free(context), finalized = 1, SUCCESS; }
static int devices(int *count) { return *count = is("zero-devices") ? 0 : 2, SUCCESS; }

static int get_properties(int device, properties *p) {
  const char *unset = p->pci_path;
  *p = (properties){.name = "specimen0", .guid = device, .memory = 1, .speed = 25000, .port = 1, .latency = 1.5f};
  p->max_comms = 1024, p->max_recvs = is("no-recvs") ? 0 : width();
  if (is("no-speed")) p->speed = 0;
  if (is("unset-path")) p->pci_path = unset;
  if (is("offers-dma-buf")) p->memory = 7;
  if (is("long-properties")) memset(p + 1, 0, 8);
  FROM7(p->offload = is("odd-offload") ? 9 : 0;)
  FROM8(p->is_global = is("global");)
  FROM9(p->members = (members){1, {device}}; p->max_coll_bytes = is("coll-no-limit") ? 0 : 1 << 29;
        p->max_p2p_bytes = is("no-limit") ? 0 : is("small-limit") ? 1 << 17 : 1 << 30;)
  FROM11(p->max_multi_request = 1;)
  return SUCCESS;
}

static int net_listen(FROM11(void *context,) int device, void *out, void **result) {
  static handle first;
  if (is("null-listener")) return *result = NULL, SUCCESS;
  if ((device > 0 && is("one-device-works")) || (finalized && is("one-context"))) return SYSTEM_ERROR;
  listener *l = calloc(1, sizeof *l);
  struct sockaddr_un *address = &l->address;
  handle h = {.length = sizeof *address, .local = address};
  address->sun_family = AF_UNIX;
  l->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  /* Binding with no name has the kernel choose an abstract one. */
  if (bind(l->fd, (void *)address, sizeof(sa_family_t)) || listen(l->fd, 8)) return SYSTEM_ERROR;
  getsockname(l->fd, (void *)address, &h.length);
  memcpy(h.name, address->sun_path, sizeof h.name);
  if (!first.length) first = h;
  memset(out, 0, is("long-handle") ? 160 : 128);
  memcpy(out, is("one-address") ? &first : &h, sizeof h);
  return *result = l, SUCCESS;
}

static comm *open_comm(int fd, int sends) {
  comm *c = calloc(1, sizeof *c);
  return c->fd = fd, c->sends = sends, c->owner = pthread_self(), c;
}

static int net_connect(FROM11(void *context,) int device, ONLY10(config *settings,) void *in, void **result
                       FROM7(, device_handle **offload)) {
  handle *h = in;
  struct sockaddr_un address = {AF_UNIX};
  *result = NULL;
  FROM7(if (is("writes-offload") && *offload) (*offload)->type = 0;)
  if (is("slow-connect") && h->calls++ < 9) return SUCCESS;
  memcpy(address.sun_path, is("pointer-in-handle") ? h->local->sun_path : h->name, sizeof h->name);
  int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (connect(fd, (void *)&address, h->length)) {
    if (is("dangling-comm")) *result = (void *)8;
    return close(fd), SYSTEM_ERROR;
  }
  if (is("connect-blocks")) poll(&(struct pollfd){fd, POLLIN}, 1, -1);
  return *result = open_comm(fd, 1), SUCCESS;
}

static int net_accept(void *pointer, void **result FROM7(, device_handle **offload)) {
  listener *l = pointer;
  if (is("accept-blocks")) poll(&(struct pollfd){l->fd, POLLIN}, 1, -1);
  if (is("accept-waits")) poll(&(struct pollfd){l->fd, POLLIN}, 1, 60);
  int fd = accept4(l->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  *result = l->accepted = fd < 0 ? NULL : open_comm(fd, 0);
  return fd < 0 && errno != EAGAIN ? SYSTEM_ERROR : SUCCESS;
}

static int reg_mr(void *pointer, void *data, reg_size size, int kind, void **mr) {
  if (kind != 1 || (is("pages-only") && (uintptr_t)data % 4096)) return INTERNAL_ERROR;
  if (is("one-thread") && !pthread_equal(((comm *)pointer)->owner, pthread_self())) abort();
  static void *whole;
  if (is("uncounted-mr") && data == whole) registered_twice = data;
  if (is("uncounted-mr") && !whole) whole = data;
  return *mr = is("null-mr") ? NULL : data, SUCCESS;
}

static int dereg_mr(void *own, void *mr) {
  if (mr && mr == registered_twice) released = 1;
  return SUCCESS;
}

/* Moves what it can of one range, from `c->offset - base` on. It gives 0, an error, or -1 for "later". */
static int move(comm *c, char *data, size_t base, size_t size) {
  char waste[512];
  while (c->offset < base + size) {
    size_t at = c->offset - base, left = size - at;
    ssize_t count = c->sends ? send(c->fd, data + at, left, MSG_NOSIGNAL)
                             : recv(c->fd, data ? data + at : waste, data || left < 512 ? left : 512, 0);
    if (count < 0 && errno == EAGAIN) return -1;
    if (count <= 0) return is("blames-the-core") ? INTERNAL_ERROR : REMOTE_ERROR;
    c->offset += count;
  }
  return SUCCESS;
}

static int move_message(comm *c, request *r) {
  int status, at = 0;
  if (c->sends) c->header.size = r->sizes[0], c->header.tag = r->tags[0];
  if (c->sends && !r->sizes[0] && is("drops-empty")) return r->filled++, SUCCESS;
  if ((status = move(c, (char *)&c->header, 0, sizeof c->header))) return status;
  if (r->count > 1 && is("ignores-tags")) at = r->filled;
  else while (at + 1 < r->count && r->tags[at] != c->header.tag) at++;
  int size = c->header.size, kept = size;
  if (size < r->sizes[at] && is("exact-sizes")) return INVALID_USAGE;
  if (size > r->sizes[at] && !is("overflows")) {
    if (!is("truncates")) return INVALID_USAGE;
    kept = r->sizes[at];
  }
  if ((status = move(c, r->data[at], sizeof c->header, kept))) return status;
  if ((status = move(c, NULL, sizeof c->header + kept, size - kept))) return status;
  if (!c->sends && kept && (is("corrupts") || (kept > 1 << 20 && is("corrupts-large")))) r->data[at][kept / 2] ^= 1;
  if (!is("reports-capacity")) r->sizes[at] = kept;
  return c->offset = 0, r->filled++, SUCCESS;
}

static request *next_to_move(comm *c) {
  long order = c->moved;
  if (!c->sends && is("reorders") && c->posted == 8 && (order == 2 || order == 3)) order ^= 1;
  for (request *r = c->slots; r < c->slots + SLOTS; r++)
    if (r->state == PENDING && r->order == order) return r;
  return NULL;
}

static int progress(comm *c) {
  for (request *r; (r = next_to_move(c)); r->state = MOVED, c->moved++)
    for (int status; r->filled < r->count;)
      if ((status = move_message(c, r))) return status < 0 ? SUCCESS : status;
  return SUCCESS;
}

/* Gives a free slot, or null with `*status` saying how to refuse. */
static request *post(comm *c, void **result, int *status) {
  int limit = (is("shallow") ? 8 : 32) * (c->sends ? width() : 1);
  *status = SUCCESS;
  if (*result == (void *)1 && is("keeps-marker")) return NULL;
  if (!is("keeps-request")) *result = NULL;
  if (is("refuses") && c->calls++ % 3 < 2) return NULL;
  if (is("wears-out") && c->posted >= 500) return *status = INTERNAL_ERROR, NULL;
  for (request *r = c->slots; r < c->slots + limit; r++)
    if (r->state == FREE) return *r = (request){c, PENDING, 1, .order = c->posted++}, *result = r, r;
  if (is("overrun-crashes")) abort();
  if (is("strict") || is("shallow")) *status = INTERNAL_ERROR;
  return NULL;
}

static int isend(void *pointer, void *data, io_size size, int tag, void *mr, FROM10(void *profiler,) void **result) {
  comm *c = pointer;
  char credit;
  int status;
  if (released) return INTERNAL_ERROR;
  if (is("waits-for-receive") || is("needs-receive")) {
    if (!c->credits && recv(c->fd, &credit, 1, 0) == 1) c->credits = credit;
    if (!c->credits && is("needs-receive") && ++c->calls > 100) return INTERNAL_ERROR;
    if (!c->credits) return *result = NULL, SUCCESS;
  }
  request *r = post(c, result, &status);
  if (!r) return status;
  c->credits -= c->credits > 0;
  r->data[0] = data, r->sizes[0] = size, r->tags[0] = tag;
  while (is("send-blocks") && r->state == PENDING) progress(c), usleep(100);
  return is("eager") ? progress(c) : SUCCESS;
}

static int irecv(void *pointer, int count, void **data, io_size *sizes, int *tags, void **mrs,
                 FROM10(void **profilers,) void **result) {
  comm *c = pointer;
  int status;
  request *r = post(c, result, &status);
  if (!r) return status;
  r->count = count;
  for (int at = 0; at < count; at++) r->data[at] = data[at], r->sizes[at] = sizes[at], r->tags[at] = tags[at];
  if (is("waits-for-receive") || is("needs-receive")) send(c->fd, &(char){count}, 1, MSG_NOSIGNAL);
  return SUCCESS;
}

static int iflush(void *own, int count, void **data, int *sizes, void **mrs, void **result) { return INTERNAL_ERROR; }

static comm *unfinished;
static int test(void *pointer, int *done, int *sizes) {
  request *r = pointer;
  comm *c = r->comm;
  *done = 0;
  if (c->is_broken) return SYSTEM_ERROR;
  if (is("newest-moves") && r->order != c->posted - 1) return SUCCESS;
  if (is("done-early") && c->sends) return unfinished = c, *done = 1, SUCCESS;
  if (unfinished) progress(unfinished);
  int status = progress(c);
  while (is("test-blocks") && !status && r->state == PENDING) status = progress(c), usleep(100);
  if (r->state == PENDING) return status;
  if (sizes || is("needs-sizes")) memcpy(sizes, r->sizes, r->count * sizeof *sizes);
  r->state = ABI >= 7 && !c->sends && is("consumes") ? REPORTED : FREE;
  return *done = 1, SUCCESS;
}

static int close_comm(void *pointer) {
  comm *c = pointer;
  if (c->moved < c->posted && is("close-drains")) hang();
  if (!is("leaks")) close(c->fd);
  if (c == unfinished) unfinished = NULL;
  return free(c), is("close-fails") ? SYSTEM_ERROR : SUCCESS;
}

static int close_listen(void *pointer) {
  listener *l = pointer;
  if (l->accepted && is("listener-owns-comm")) l->accepted->is_broken = 1;
  return close(l->fd), free(l), SUCCESS;
}

net_table TABLE = {
    "specimen", init, devices, get_properties, net_listen, net_connect, net_accept, reg_mr, NULL, dereg_mr,
    isend, irecv, iflush, test, close_comm, close_comm, close_listen, FROM11(.finalize = finalize)};

#include "coll_net.c"
