/* Times one float32 collective, out of place, and checks its result. Built with -DUSE_MPI it calls MPI, and otherwise
 * the NCCL C API, so that both are measured in exactly the same way.
 *
 *   collectives COLLECTIVE SECONDS BYTES...
 *
 * BYTES is a rank's largest buffer. For each size rank 0 prints the size, the median microseconds of a call, and the
 * KiB that its peak memory exceeds its buffers by. A sample is the slowest rank's mean over a batch of back-to-back
 * calls, so that neither the clock nor the skew out of the barrier counts. COLLECTIVE may also be `memcpy`,
 * or `varied-all-reduce`, whose calls take turns among the 16 counts up to that size, as a real program's arguments vary.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

enum collective { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, BROADCAST, REDUCE, ALL_TO_ALL, GATHER, SCATTER, SEND_RECV, MEMCPY, VARIED, KINDS };
static const char *const NAMES[KINDS] = {"all-reduce", "all-gather", "reduce-scatter", "broadcast", "reduce",
                                         "all-to-all", "gather",     "scatter",        "send-recv", "memcpy",
                                         "varied-all-reduce"};
enum { WARM_UP_CALLS = 3, BATCH_MAX = 1000, SAMPLES_MIN = 5, SAMPLES_MAX = 1001, PERIOD = 251, VARIED_COUNTS = 16 };
static const double BATCH_SECONDS = 200e-6;

static int rank, ranks;
static enum collective kind;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s\n", rank, what);
    exit(1);
}

#ifdef USE_MPI
#include <mpi.h>

static void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static void finish(void) { MPI_Finalize(); }

static void maximum(double *value) { MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD); }

static void call(const float *in, float *out, int count) {
    const MPI_Comm all = MPI_COMM_WORLD;
    const MPI_Datatype f = MPI_FLOAT;
    switch (kind) {
    case ALL_REDUCE: case VARIED: MPI_Allreduce(in, out, count, f, MPI_SUM, all); break;
    case ALL_GATHER: MPI_Allgather(in, count, f, out, count, f, all); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(in, out, count, f, MPI_SUM, all); break;
    case BROADCAST: MPI_Bcast(out, count, f, 0, all); break;
    case REDUCE: MPI_Reduce(in, out, count, f, MPI_SUM, 0, all); break;
    case ALL_TO_ALL: MPI_Alltoall(in, count, f, out, count, f, all); break;
    case GATHER: MPI_Gather(in, count, f, out, count, f, 0, all); break;
    case SCATTER: MPI_Scatter(in, count, f, out, count, f, 0, all); break;
    default:
        MPI_Sendrecv(in, count, f, (rank + 1) % ranks, 0, out, count, f, (rank + ranks - 1) % ranks, 0, all, MPI_STATUS_IGNORE);
    }
}
#else
#include <nccl.h>

static ncclComm_t comm;

static void check(ncclResult_t result) {
    if (result != ncclSuccess) require(0, ncclGetLastError(comm));
}

static void start(void) {
    require(getenv("RINGLAB_COMM_ID") != NULL, "start this with `ringlab run -n N`");
    rank = atoi(getenv("RANK"));
    ranks = atoi(getenv("WORLD_SIZE"));
    setenv("NCCL_COMM_ID", getenv("RINGLAB_COMM_ID"), 1);
    ncclUniqueId id;
    check(ncclGetUniqueId(&id));
    check(ncclCommInitRank(&comm, ranks, id, rank));
}

static void finish(void) { check(ncclCommDestroy(comm)); }

static void maximum(double *value) { check(ncclAllReduce(value, value, 1, ncclDouble, ncclMax, comm, NULL)); }

static void call(const float *in, float *out, size_t count) {
    const ncclDataType_t f = ncclFloat;
    switch (kind) {
    case ALL_REDUCE: case VARIED: check(ncclAllReduce(in, out, count, f, ncclSum, comm, NULL)); break;
    case ALL_GATHER: check(ncclAllGather(in, out, count, f, comm, NULL)); break;
    case REDUCE_SCATTER: check(ncclReduceScatter(in, out, count, f, ncclSum, comm, NULL)); break;
    case BROADCAST: check(ncclBcast(out, count, f, 0, comm, NULL)); break;
    case REDUCE: check(ncclReduce(in, out, count, f, ncclSum, 0, comm, NULL)); break;
    case ALL_TO_ALL: check(ncclAlltoAll(in, out, count, f, comm, NULL)); break;
    case GATHER: check(ncclGather(in, out, count, f, 0, comm, NULL)); break;
    case SCATTER: check(ncclScatter(in, out, count, f, 0, comm, NULL)); break;
    default:
        check(ncclGroupStart());
        check(ncclSend(in, count, f, (rank + 1) % ranks, comm, NULL));
        check(ncclRecv(out, count, f, (rank + ranks - 1) % ranks, comm, NULL));
        check(ncclGroupEnd());
    }
}
#endif

static int inputs_per_rank(void) { return kind == REDUCE_SCATTER || kind == ALL_TO_ALL || kind == SCATTER; }
static int outputs_per_rank(void) { return kind == ALL_GATHER || kind == ALL_TO_ALL || kind == GATHER; }

/* Small integers, so that a sum is exact in any order. */
static float input(int of_rank, size_t index) { return (float)(index % PERIOD + of_rank + 1); }

static float expected(size_t count, size_t index) {
    size_t own = (inputs_per_rank() ? rank * count : 0) + index % count;
    switch (kind) {
    case ALL_REDUCE: case VARIED: case REDUCE: case REDUCE_SCATTER: return ranks * input(0, own) + ranks * (ranks - 1) / 2;
    case BROADCAST: case SCATTER: return input(0, own);
    case SEND_RECV: return input((rank + ranks - 1) % ranks, own);
    case MEMCPY: return input(rank, own);
    default: return input(index / count, own);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

/* Seconds for one call on the slowest rank. Every rank gets the same answer. */
static double sample(const float *in, float *out, size_t count, int calls) {
    static void *(*volatile const copy)(void *, const void *, size_t) = memcpy;
    double seconds = 0;
    maximum(&seconds);
    double begin = now();
    for (int left = calls - 1; left >= 0; left--) {
        size_t fewer = kind == VARIED && count > VARIED_COUNTS ? left % VARIED_COUNTS : 0;
        kind == MEMCPY ? (void)copy(out, in, count * sizeof *in) : call(in, out, count - fewer);
    }
    seconds = (now() - begin) / calls;
    maximum(&seconds);
    return seconds;
}

static int clamp(double value, int low, int high) { return value < low ? low : value > high ? high : (int)value; }

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* MPI has no broadcast out of place, so on both sides the root's output is also its input. */
static void reset(float *out, size_t count) {
    for (size_t i = 0; i < count; i++) out[i] = kind == BROADCAST && rank == 0 ? input(0, i) : -1;
}

static void measure(size_t bytes, double seconds) {
    size_t count = bytes / sizeof(float) / (inputs_per_rank() || outputs_per_rank() ? ranks : 1);
    if (count == 0) count = 1;
    size_t in_count = count * (inputs_per_rank() ? ranks : 1), out_count = count * (outputs_per_rank() ? ranks : 1);
    float *in = malloc(in_count * sizeof *in), *out = malloc(out_count * sizeof *out);
    require(in && out, "out of memory");
    for (size_t i = 0; i < in_count; i++) in[i] = input(rank, i);
    reset(out, out_count);

    sample(in, out, count, 1);
    double estimate = sample(in, out, count, WARM_UP_CALLS), samples[SAMPLES_MAX];
    int batch = clamp(BATCH_SECONDS / estimate, 1, BATCH_MAX);
    int n = clamp(seconds / (batch * estimate), SAMPLES_MIN, SAMPLES_MAX);
    reset(out, out_count);
    for (int i = 0; i < n; i++) samples[i] = sample(in, out, count, batch);
    qsort(samples, n, sizeof *samples, ascending);
    if (rank == 0 || (kind != REDUCE && kind != GATHER))
        for (size_t i = 0; i < out_count; i++) require(out[i] == expected(count, i), "wrong result");

    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    long beyond_kib = usage.ru_maxrss - (long)((in_count + out_count) * sizeof *in / 1024);
    if (rank == 0) printf("%zu %.4f %ld\n", bytes, samples[n / 2] * 1e6, beyond_kib);
    free(in);
    free(out);
}

/* Gives each rank a core of its own where there are enough, as mpirun would. */
static void pin(void) {
    cpu_set_t allowed, own;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) < ranks) return;
    CPU_ZERO(&own);
    for (int cpu = 0, seen = 0; seen <= rank; cpu++)
        if (CPU_ISSET(cpu, &allowed) && seen++ == rank) CPU_SET(cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
}

int main(int argc, char **argv) {
    require(argc > 3, "usage: collectives COLLECTIVE SECONDS BYTES...");
    while (kind < KINDS && strcmp(NAMES[kind], argv[1]) != 0) kind++;
    require(kind < KINDS, "no such collective");
    start();
    pin();
    for (int i = 3; i < argc; i++) measure(strtoull(argv[i], NULL, 10), atof(argv[2]));
    finish();
    return 0;
}
