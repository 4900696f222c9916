/* Programs with one bug each: `findings NAME`. With a second argument, the bug is mended.
 * A comment `NAME:` marks each line that the finding must give. If HIP is linked in, the buffers lie on a GPU. */
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HIP __attribute__((weak)) int
HIP hipSetDevice(int), hipMalloc(void **, size_t), hipFree(void *), hipMemcpy(void *, const void *, size_t, int);
HIP hipMemsetAsync(void *, int, size_t, void *), hipMemcpyAsync(void *, const void *, size_t, int, void *);
HIP hipStreamCreateWithFlags(void **, unsigned), hipStreamSynchronize(void *), hipDeviceSynchronize(void);
HIP hipEventCreate(void **), hipEventRecord(void *, void *), hipStreamWaitEvent(void *, void *, unsigned);
HIP hipEventSynchronize(void *), hipStreamQuery(void *);

#define OK(call) check(call)
enum { COUNT = 1024, BYTES = COUNT * 4 };

static int rank, ranks, peer, mended, on_gpu;
static void *stream, *other_stream, *in, *out;
static ncclComm_t world;

static void check(ncclResult_t result) {
    if (result == ncclSuccess || result == ncclInProgress) return;
    printf("error %d: %s\n", result, ncclGetLastError(NULL));
    exit(3);
}

static void *buffer(void) {
    void *made = calloc(ranks, BYTES);
    if (on_gpu && hipMalloc(&made, ranks * BYTES)) abort();
    return made;
}

static ncclComm_t split(int color, const char *name) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t made;
    config.commName = name;
    OK(ncclCommSplit(world, color, rank, &made, &config));
    return made;
}

static void settle(ncclComm_t comm) {
    ncclResult_t state;
    do OK(ncclCommGetAsyncError(comm, &state));
    while (state == ncclInProgress && !usleep(200));
    OK(state);
}

static ncclComm_t split_without_blocking(void) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclComm_t made = NULL;
    config.blocking = 0;
    OK(ncclCommSplit(world, 0, rank, &made, &config));
    settle(made);
    return made;
}

static void *sum(void *comm) {
    OK(ncclAllReduce(in, out, COUNT, ncclInt32, ncclSum, comm, stream)); /* opposite: order: read: stuck: lonely: */
    return NULL;
}

static void opposite(void) {
    ncclComm_t comms[] = {split(0, "tp"), split(0, "dp")};
    for (int i = 0; i < 2; i++) sum(comms[mended ? i : i ^ rank]);
}

static void ring(void) {
    if (mended) OK(ncclGroupStart());
    OK(ncclRecv(out, COUNT, ncclInt32, (rank + 1) % ranks, world, stream)); /* ring: */
    OK(ncclSend(in, COUNT, ncclInt32, (rank + ranks - 1) % ranks, world, stream));
    if (mended) OK(ncclGroupEnd());
}

/* Each communicator has two of the three ranks, so none holds the whole cycle. */
static void triangle(void) {
    ncclComm_t pairs[3];
    for (int i = 0; i < 3; i++) pairs[i] = split(rank == i ? NCCL_SPLIT_NOCOLOR : 0, (const char *[]){"bc", "ca", "ab"}[i]);
    for (int i = 0; i < 3; i++) {
        ncclComm_t comm = pairs[mended ? i : (rank + i) % 3];
        if (comm) OK(ncclBroadcast(in, out, COUNT, ncclInt32, 0, comm, stream)); /* triangle: */
    }
}

static void one_thread(void) {
    ncclComm_t comms[2];
    OK(ncclCommInitAll(comms, 2, NULL));
    if (mended) OK(ncclGroupStart());
    for (int i = 0; i < 2; i++) OK(ncclAllReduce(in, buffer(), COUNT, ncclInt32, ncclSum, comms[i], NULL)); /* one_thread: */
    if (mended) OK(ncclGroupEnd());
}

static void *sum_late(void *comm) {
    sleep(4);
    return sum(comm);
}

/* It has no bug, but looks like a deadlock until the thread wakes. */
static void late(void) {
    ncclComm_t first = split(0, "first"), second = split(0, "second");
    pthread_t thread;
    if (rank == 0) pthread_create(&thread, NULL, sum_late, first);
    else sum(first);
    OK(ncclAllReduce(in, buffer(), COUNT, ncclInt32, ncclSum, second, stream));
    if (rank == 0) pthread_join(thread, NULL);
}

static void order(void) {
    ncclComm_t comms[] = {split_without_blocking(), split_without_blocking()};
    for (int i = 0; i < 2; i++) out = buffer(), sum(comms[mended ? i : i ^ rank]);
    settle(comms[0]), settle(comms[1]);
}

static void counts(void) {
    OK(ncclAllReduce(in, out, mended ? COUNT : COUNT - (rank == 1), ncclInt32, ncclSum, world, stream)); /* counts: */
}

static void handled(void) {
    if (ncclAllReduce(in, out, COUNT - rank, ncclInt32, ncclSum, world, stream) == ncclSuccess) abort(); /* handled: */
    OK(ncclCommAbort(world));
    exit(0);
}

static void unclosed(void) {
    OK(ncclGroupStart()); /* unclosed: */
    sum(world);
    if (!mended) exit(0);
    OK(ncclGroupEnd());
}

static void unready(void) {
    ncclComm_t comm = split_without_blocking();
    usleep(200000 * rank);
    sum(comm);
    if (mended) settle(comm);
    OK(ncclBroadcast(in, buffer(), COUNT, ncclInt32, 0, comm, stream)); /* unready: */
    settle(comm);
}

static void in_place(void) {
    OK(ncclAlltoAll(in, mended ? out : in, COUNT, ncclInt32, world, stream)); /* in_place: */
}

static void registered(void) {
    void *memory, *handle;
    OK(ncclMemAlloc(&memory, BYTES));
    OK(ncclCommRegister(world, memory, BYTES, &handle));
    if (mended) OK(ncclCommDeregister(world, handle));
    OK(ncclMemFree(memory)); /* registered: */
}

static void pageable(void) {
    if (!mended) out = calloc(1, BYTES);
    OK(ncclAllReduce(out, out, COUNT, ncclInt32, ncclSum, world, stream)); /* pageable: */
}

static void same_gpu(void) {
    OK(ncclAllGather(in, out, COUNT, ncclInt32, world, stream)); /* same_gpu: */
}

static void read_early(void) {
    sum(world);
    if (mended) while (hipStreamQuery(stream)) usleep(100);
    hipMemcpy(malloc(BYTES), out, BYTES, 2); /* read: */
}

static void fill(void) {
    void *event;
    OK(ncclReduce(in, out, COUNT, ncclInt32, ncclSum, 0, world, stream)); /* fill: */
    hipEventCreate(&event), hipEventRecord(event, stream);
    if (mended) hipStreamWaitEvent(other_stream, event, 0);
    hipMemsetAsync(in, 0, BYTES, other_stream); /* fill: */
}

static void upload(void) {
    void *event;
    hipMemcpyAsync(in, out, BYTES, 3, other_stream); /* upload: */
    hipEventCreate(&event), hipEventRecord(event, other_stream);
    if (mended) hipEventSynchronize(event);
    OK(ncclAllReduce(in, in, COUNT, ncclInt32, ncclSum, world, stream)); /* upload: */
}

static void lost_send(void) {
    for (int i = 0; i < 2; i++) {
        if (rank == 0) OK(ncclSend(in, 1, ncclInt32, 1, world, stream)); /* lost_send: */
        if (rank == 1 && (mended || i == 0)) OK(ncclRecv(out, 1, ncclInt32, 0, world, stream));
    }
    sum(world);
}

static void lone_root(void) {
    sum(world);
    if (rank == 0 || mended) OK(ncclBroadcast(in, out, COUNT, ncclInt32, 0, world, stream)); /* lone_root: */
}

static void lonely(void) {
    ncclComm_t comm = split_without_blocking();
    if (rank == 0 || mended) sum(comm);
    if (mended) settle(comm);
    usleep(500000 * rank);
    exit(0);
}

static void other_stream_of(void) {
    void *elsewhere;
    hipSetDevice(mended ? rank : 5), hipStreamCreateWithFlags(&elsewhere, 1), hipSetDevice(rank);
    OK(ncclAllReduce(in, out, COUNT, ncclInt32, ncclSum, world, elsewhere)); /* other_stream_of: */
    hipStreamSynchronize(elsewhere);
}

static void buried(void) {
    void *other = buffer();
    sum(world);
    for (int i = 0; i < 1100; i++) hipMemsetAsync(other, 0, 4, other_stream);
    hipMemsetAsync(out, 0, 4, mended ? stream : other_stream); /* buried: */
}

static void own_block(void) {
    OK(ncclAllGather((char *)out + rank * BYTES, out, COUNT, ncclInt32, world, stream)); /* own_block: */
    hipMemcpyAsync(in, (char *)out + (mended ? rank : peer) * BYTES, BYTES, 3, other_stream); /* own_block: */
}

static void stuck(void) {
    sum(world);
    if (rank == 1) pause();
    sum(world);
}

/* Uses two groups and sends, and gives up quietly after an error. */
static void steps(void) {
    ncclComm_t half = split(rank / 2, "tp");
    for (int i = 0; i < 3; i++) {
        sum(half);
        ncclResult_t result = ncclAllGather(in, out, COUNT, ncclInt32, world, stream);
        if (result != ncclSuccess && !mended) pause();
        OK(result);
    }
    OK(ncclGroupStart());
    OK(ncclSend(in, COUNT, ncclInt32, peer, world, stream));
    OK(ncclRecv(out, COUNT, ncclInt32, peer, world, stream));
    OK(ncclGroupEnd());
}

int main(int count, char **arguments) {
#define CASE(name) {#name, name}
    const struct { const char *name; void (*run)(void); } cases[] = {
        CASE(opposite), CASE(ring), CASE(triangle), CASE(one_thread), CASE(late), CASE(order), CASE(counts), CASE(handled),
        CASE(unclosed), CASE(unready), CASE(in_place), CASE(registered), CASE(pageable), CASE(same_gpu),
        {"read", read_early}, CASE(fill), CASE(upload), CASE(lost_send), CASE(lonely), CASE(other_stream_of), CASE(buried),
        CASE(own_block), CASE(lone_root), CASE(stuck), CASE(steps),
    };
    ncclUniqueId id;
    rank = atoi(getenv("RANK")), ranks = atoi(getenv("WORLD_SIZE")), peer = rank ^ 1;
    mended = count > 2, on_gpu = hipMalloc != NULL;
    if (on_gpu) {
        hipSetDevice(mended || strcmp(arguments[1], "same_gpu") ? rank : 0);
        hipStreamCreateWithFlags(&stream, 1), hipStreamCreateWithFlags(&other_stream, 1);
    }
    in = buffer(), out = buffer();
    OK(ncclGetUniqueId(&id));
    OK(ncclCommInitRank(&world, ranks, id, rank));
    size_t index = 0;
    while (strcmp(cases[index].name, arguments[1])) index++;
    cases[index].run();
    if (on_gpu) hipDeviceSynchronize();
    settle(world);
    OK(ncclCommDestroy(world));
    return 0;
}
