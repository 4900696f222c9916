/* Times one-sided calls between two ranks, checks the data, and prints the median microseconds on rank 0.
 *
 * Built with -DUSE_SHMEM, it times OpenSHMEM's put and quiet of 1 MiB. Otherwise it times a message and its answer through
 * the NCCL C API, for each size given: as puts with signals, and then as sends and receives.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BYTES_MAX = 1 << 20, SAMPLES = 101, BATCH = 20 };

static int rank;
static size_t bytes = BYTES_MAX;
static char *source, *inbox;

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s\n", rank, what);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec * 1e-3;
}

static int compare(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

static double sample(void (*call)(void)) {
    const double start = now();
    for (int i = 0; i < BATCH; i++) call();
    return (now() - start) / BATCH;
}

static double median(double *samples) { return qsort(samples, SAMPLES, sizeof *samples, compare), samples[SAMPLES / 2]; }

static void check_inbox(void) {
    for (size_t i = 0; i < bytes; i++) require(inbox[i] == 2 - rank, "the data is wrong");
    memset(inbox, 0, bytes);
}

#ifdef USE_SHMEM
#include <shmem.h>

static void put(void) { shmem_putmem(inbox, source, bytes, 1), shmem_quiet(); }

int main(void) {
    double samples[SAMPLES];
    shmem_init();
    rank = shmem_my_pe(), source = shmem_malloc(bytes), inbox = shmem_malloc(bytes);
    memset(source, rank + 1, bytes);
    shmem_barrier_all();
    for (int i = 0; i < SAMPLES && rank == 0; i++) samples[i] = sample(put);
    shmem_barrier_all();
    if (rank) check_inbox();
    else printf("%f\n", median(samples));
    shmem_finalize();
}
#else
#include <nccl.h>

static ncclComm_t comm;
static ncclWindow_t window;

static void check(ncclResult_t result) { require(result == ncclSuccess, result ? ncclGetLastError(comm) : ""); }

static void put_and_answer(void) {
    for (int sender = 0; sender < 2; sender++)
        if (rank == sender) check(ncclPutSignal(source, bytes, ncclChar, 1 - rank, window, BYTES_MAX, 0, 0, 0, comm, NULL));
        else check(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){1, sender, 0, 0}, comm, NULL));
}

static void send_and_answer(void) {
    for (int sender = 0; sender < 2; sender++)
        if (rank == sender) check(ncclSend(source, bytes, ncclChar, 1 - rank, comm, NULL));
        else check(ncclRecv(inbox, bytes, ncclChar, sender, comm, NULL));
}

/* Neither rank may write to the other while that checks its inbox. */
static void check_and_wait(void) {
    int word = 0;
    check_inbox();
    check(ncclAllReduce(&word, &word, 1, ncclInt, ncclSum, comm, NULL));
}

int main(int argc, char **argv) {
    ncclUniqueId id;
    require(getenv("RINGLAB_COMM_ID") != NULL, "start this with `ringlab run -n 2`");
    rank = atoi(getenv("RANK"));
    setenv("NCCL_COMM_ID", getenv("RINGLAB_COMM_ID"), 1);
    check(ncclGetUniqueId(&id));
    check(ncclCommInitRank(&comm, 2, id, rank));
    check(ncclMemAlloc((void **)&source, 2 * BYTES_MAX));
    inbox = source + BYTES_MAX, memset(source, rank + 1, BYTES_MAX);
    check(ncclCommWindowRegister(comm, source, 2 * BYTES_MAX, &window, NCCL_WIN_COLL_SYMMETRIC));
    for (int word = 1; word < argc; word++) {
        double puts[SAMPLES], sends[SAMPLES];
        bytes = strtoul(argv[word], NULL, 10);
        require(bytes <= BYTES_MAX, "a size is at most 1 MiB");
        for (int i = 0; i < SAMPLES; i++) {
            puts[i] = sample(put_and_answer), check_and_wait();
            sends[i] = sample(send_and_answer), check_and_wait();
        }
        if (rank == 0) printf("%f %f\n", median(puts), median(sends));
    }
    check(ncclCommWindowDeregister(comm, window));
    check(ncclMemFree(source));
    check(ncclCommDestroy(comm));
}
#endif
