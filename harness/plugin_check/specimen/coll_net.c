/* The CollNet side of the test plugin, which net.c includes. A group's members are threads of one process. */

enum { MEMBERS = 8, STEPS = 16, INT32 = 2, FLOAT32 = 7, SUM = 0, MAX = 2 };
enum { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER };
typedef struct { int kind, type, op; size_t share, offset, bytes; } operation;
typedef struct { int arrived, left; char *send[MEMBERS], *recv[MEMBERS]; } step;
typedef struct { int joined; step steps[STEPS]; } group;
typedef struct member member;
typedef struct { member *member; step *step; } ticket;
/* A member is its own listener, and the first one also holds the group. `users` counts what still needs it. */
struct member {
  group own, *group;
  int rank, ranks, calls, pending, is_broken, users;
  long started;
  ticket tickets[STEPS];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static coll_table *coll(void);

static void release(member *m) {
  if (__atomic_sub_fetch(&m->users, 1, __ATOMIC_SEQ_CST) == 0) free(m);
}

static int coll_init(FROM11(void **context, uint64_t id,) logger log) {
  if (is("coll-no-flush")) coll()->iflush = NULL;
  FROM11(*context = malloc(1);)
  return is("coll-off") ? SYSTEM_ERROR : SUCCESS;
}

static int coll_devices(int *count) { return *count = !is("coll-no-device"), SUCCESS; }

static int coll_listen(FROM11(void *context,) int device, void *out, void **result) {
  memset(out, 0, is("coll-long-handle") ? 129 : 128);
  *result = calloc(1, sizeof(member));
  return memcpy(out, result, sizeof *result), SUCCESS;
}

static int coll_connect(void **handles, int ranks, int rank, void *own, void **result) {
  member *m = own, *first;
  if (is("coll-no-switch")) return SYSTEM_ERROR;
  memcpy(&first, handles[0], sizeof first);
  m->group = &first->own, m->rank = rank, m->ranks = ranks;
  __atomic_add_fetch(&m->users, 2, __ATOMIC_SEQ_CST);
  __atomic_add_fetch(&first->users, 1, __ATOMIC_SEQ_CST);
  __atomic_add_fetch(&m->group->joined, 1, __ATOMIC_SEQ_CST);
  for (; __atomic_load_n(&m->group->joined, __ATOMIC_SEQ_CST) < ranks; usleep(200))
    if (is("coll-connect-polls")) return *result = NULL, SUCCESS;
  return *result = m, SUCCESS;
}

static int reduce_support(int type, int op, int *answer) {
  if (type > 9 && is("coll-old-types")) return INTERNAL_ERROR;
  return *answer = (type == INT32 || type == FLOAT32) && (op == SUM || op == MAX), SUCCESS;
}

static int coll_reg_mr(void *own, void *data, reg_size size, int kind, void **mr) { return *mr = data, SUCCESS; }

/* Reduces bytes `from` to `to` of every member's input. */
static void reduce(member *m, step *s, operation o, size_t from, size_t to, char *out) {
  for (size_t at = from; at < to; at += 4, out += 4) {
    double total = 0;
    for (int rank = 0; rank < m->ranks; rank++) {
      double value = o.type == INT32 ? *(int32_t *)(s->send[rank] + at) : *(float *)(s->send[rank] + at);
      total = !rank ? value : o.op == SUM || is("coll-always-sums") ? total + value : value > total ? value : total;
    }
    if (o.type == INT32) *(int32_t *)out = total;
    else *(float *)out = total;
  }
}

static size_t edge(operation o, int rank) {
  size_t at = rank * o.share < o.offset ? 0 : rank * o.share - o.offset;
  return at < o.bytes ? at : o.bytes;
}

static void compute(member *m, step *s, operation o) {
  for (int rank = 0; rank < m->ranks; rank++) {
    size_t from = edge(o, rank), to = edge(o, rank + 1);
    if (o.kind == ALL_REDUCE) reduce(m, s, o, 0, o.bytes, s->recv[rank]);
    if (o.kind == REDUCE_SCATTER && is("coll-scatters-first")) to -= from, from = 0;
    if (o.kind == REDUCE_SCATTER) reduce(m, s, o, from, to, s->recv[rank]);
    if (o.kind == ALL_GATHER && is("coll-reads-outside")) (void)*(volatile char *)s->send[rank];
    for (int other = 0; o.kind == ALL_GATHER && from < to && other < m->ranks - is("coll-skips-last"); other++)
      memcpy(s->recv[other] + from, s->send[rank], to - from);
  }
}

/* The last member to arrive computes the step for all. */
static int start(member *m, void *send, void *recv, operation o, void **result) {
  *result = NULL;
  if (m->is_broken || (m->pending == 2 && is("coll-shallow"))) return INTERNAL_ERROR;
  if (is("refuses") && m->calls++ % 3 < 2) return SUCCESS;
  pthread_mutex_lock(&lock);
  step *s = &m->group->steps[m->started % STEPS];
  if (s->arrived < m->ranks) {
    s->send[m->rank] = send, s->recv[m->rank] = recv;
    if (++s->arrived == m->ranks) compute(m, s, o);
    ticket *t = &m->tickets[m->started++ % STEPS];
    *t = (ticket){m, s}, *result = t, m->pending++;
  }
  return pthread_mutex_unlock(&lock), SUCCESS;
}

static int iallreduce(void *m, void *send, void *recv, io_size count, int type, int op, void *a, void *b, void **result) {
  return start(m, send, recv, (operation){ALL_REDUCE, type, op, 0, 0, (size_t)count * 4}, result);
}

static int iallgather(void *m, void *send, int count, part *recv, size_t share, size_t offset, size_t bytes, void *mr,
                      void **result) {
  if (count != 1 || (size_t)recv->size != bytes) return INTERNAL_ERROR;
  return start(m, send, recv->address, (operation){ALL_GATHER, 0, 0, share, offset, bytes}, result);
}

static int ireducescatter(void *m, int count, part *send, void *recv, size_t share, size_t offset, size_t bytes,
                          int type, int op, void *mr, void **result) {
  if (count != 1 || (size_t)send->size != bytes) return INTERNAL_ERROR;
  return start(m, send->address, recv, (operation){REDUCE_SCATTER, type, op, share, offset, bytes}, result);
}

static ticket flushed;
static int coll_iflush(void *m, void *data, int size, void *mr, void **result) { return *result = &flushed, SUCCESS; }

static int coll_test(void *pointer, int *done, int *size) {
  ticket *t = pointer;
  // NCCL leaves the size out only for a flush.
  if (size || t != &flushed || is("coll-needs-size")) *(volatile int *)size = 0;
  if (t == &flushed) return *done = 1, SUCCESS;
  pthread_mutex_lock(&lock);
  *done = t->step->arrived == t->member->ranks;
  t->member->pending -= *done;
  if (*done && ++t->step->left == t->member->ranks) *t->step = (step){0};
  return pthread_mutex_unlock(&lock), SUCCESS;
}

static int close_coll(void *own) {
  member *m = own;
  release((member *)m->group), release(m);
  return is("coll-close-fails") ? SYSTEM_ERROR : SUCCESS;
}

/* One that never connected stays, as others may yet come to it. */
static int coll_close_listen(void *own) {
  member *m = own;
  m->is_broken = is("coll-listener-owns-comm");
  if (m->group) release(m);
  return SUCCESS;
}

coll_table JOIN(ncclCollNetPlugin_v, ABI) = {
    "specimen-coll", coll_init, coll_devices, get_properties, coll_listen, coll_connect, reduce_support, coll_reg_mr,
    NULL, dereg_mr, iallreduce, FROM8(iallgather, ireducescatter,) coll_iflush, coll_test, close_coll,
    coll_close_listen, FROM11(.finalize = finalize)};
static coll_table *coll(void) { return &JOIN(ncclCollNetPlugin_v, ABI); }
