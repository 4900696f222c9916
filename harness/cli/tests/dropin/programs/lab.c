/* Tests of <ringlab/lab.h>. The argument names one. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "lab_check.h"

typedef struct {
  int type, handle_types, location_type, location_id;
  void *metadata;
  unsigned char flags[4];
} properties;

int hipMemCreate(void **, size_t, const properties *, unsigned long long), hipMemRelease(void *);
int hipMemAddressReserve(void **, size_t, size_t, void *, unsigned long long), hipMemAddressFree(void *, size_t);
int hipMemMap(void *, size_t, size_t, void *, unsigned long long), hipMemUnmap(void *, size_t);
int hipMemRetainAllocationHandle(void **, void *), hipMemGetAllocationPropertiesFromHandle(properties *, void *);
int hipMemSetAccess(void *, size_t, const int *, size_t), hipStreamCreate(void **), hipStreamDestroy(void *);
int hipEventCreate(void **), hipEventDestroy(void *);
int hipMemExportToShareableHandle(void *, void *, int, unsigned long long);
int hipMemImportFromShareableHandle(void **, void *, int), hipThreadExchangeStreamCaptureMode(int *);
int hipDeviceGetAttribute(void *, int, int), hipExtMallocWithFlags(void **, size_t, unsigned);
int hipLaunchHostFunc(void *, void (*)(void *), void *), hsa_init(void), hsa_system_get_info(int, void *);
int amdsmi_init(uint64_t), amdsmi_shut_down(void), amdsmi_get_temp_metric(void *, int, int, int64_t *);
int amdsmi_get_processor_handle_from_bdf(uint64_t, void **), amdsmi_get_gpu_bdf_id(void *, uint64_t *);
int roctxRangePushA(const char *), roctxRangePop(void);
void roctxMarkA(const char *);

static void start(const char *machine) { CHECK((lab = ringlab_lab_open(machine, 1))); }

static int gpus(void) {
  int count = 0;
  hipGetDeviceCount(&count);
  return count;
}

static const char *contents(const char *root, const char *path) {
  static char text[4096];
  snprintf(text, sizeof text, "%s%s", root, path);
  FILE *file = fopen(text, "r");
  if (!file) return "no such file";
  text[fread(text, 1, sizeof text - 1, file)] = 0;
  fclose(file);
  return text;
}

static void each_lab_starts_afresh(void) {
  for (int round = 0; round < 1000; round++) {
    void *memory;
    start(round % 2 ? "radeon" : "mi300x-8");
    CHECK(ringlab_lab_calls(lab, "hipMalloc") == 0 && gpus() == (round % 2 ? 2 : 8));
    CHECK(hipMalloc(&memory, 64) == 0 && hipFree(memory) == 0 && ringlab_lab_calls(lab, "hipMalloc") == 1);
    SAME(findings(), "");
  }
  /* The kernel may still list a thread that has just been joined. */
  CHECK(atoi(strstr(contents("", "/proc/self/status"), "Threads:") + strlen("Threads:")) < 10);
}

static void faults_count_from_when_they_are_planned(void) {
  void *memory[3];
  start("mi300x-8");
  CHECK(hipMalloc(&memory[0], 64) == 0 && ringlab_lab_fault(lab, "hipMalloc#2=error") == 0);
  CHECK(hipMalloc(&memory[1], 64) == 0 && ringlab_lab_fired(lab) == 0);
  CHECK(hipMalloc(&memory[2], 64) == 2 && ringlab_lab_fired(lab) == 1);
  CHECK(hipFree(memory[0]) == 0 && ringlab_lab_fault(lab, "hipFree#2+=error:hipErrorInvalidValue") == 0);
  CHECK(hipFree(memory[1]) == 0 && hipFree(NULL) == 1 && hipFree(NULL) == 1);
  SAME(findings(), "");
}

static void closing_lists_the_findings(void) {
  void *first, *second, *graph;
  start("mi300x-8");
  CHECK(hipMalloc(&first, 64) == 0 && hipMalloc(&second, 64) == 0 && ringlab_lab_fault(lab, "hipMemset#1=error") == 0);
  SAME(ringlab_lab_held(lab), "device allocation from hipMalloc#1\ndevice allocation from hipMalloc#2\n");
  CHECK(hipFree(first) == 0 && hipFree(first) == 1 && hipGraphCreate(&graph, 0) == 801 && hsa_init() == 0);
  SAME(findings(),
       "misuse: hipFree#2: released 0xc0000000000000, which is not the start of a live device allocation\n"
       "not modelled: hipGraphCreate#1: hipGraphCreate\n"
       "leak: device allocation from hipMalloc#2 was never released\n"
       "unfired: hipMemset#1=error never fired\n");
}

static void the_trace_has_calls_and_arguments(void) {
  void *memory, *gpu;
  start("mi300x-8");
  CHECK(hipSetDevice(3) == 0 && hipMalloc(&memory, 4096) == 0 && hipFree(memory) == 0 && amdsmi_init(2) == 0);
  CHECK(amdsmi_get_processor_handle_from_bdf(0x1500, &gpu) == 0);
  CHECK(amdsmi_get_temp_metric(gpu, 1, 0, &(int64_t){0}) == 0 && amdsmi_shut_down() == 0);
  SAME(ringlab_lab_trace(lab),
       "hipSetDevice#1 device=3\nhipMalloc#1 bytes=4096\nhipFree#1 address=0xc0000000000000\namdsmi_init#1 flags=2\n"
       "amdsmi_get_processor_handle_from_bdf#1 bdf=5376\namdsmi_get_temp_metric#1 gpu=0x70001 sensor=1 metric=0\n"
       "amdsmi_shut_down#1\n");
  roctxRangePushA("step"), roctxMarkA("half"), roctxRangePop(), roctxRangePushA("left\nopen");
  SAME(ringlab_lab_ranges(lab), "begin step\nmark half\nend step\nbegin left open\n");
  SAME(findings(), "leak: ROCTx range from roctxRangePushA#2 was never released\n");
}

static void bad_arguments_are_errors(void) {
  REFUSED(!ringlab_lab_open(NULL, 0), "the machine is NULL");
  REFUSED(!ringlab_lab_open("mi300x-9", 0), "mi300x-8");
  REFUSED(!ringlab_lab_open("no/such.yaml", 0), "no/such.yaml");
  REFUSED(!ringlab_lab_open("", 0), "preset");
  REFUSED(!ringlab_lab_open_yaml("extends: radeon\ngpus_count: 1", 0), "line 2");
  REFUSED(!ringlab_lab_open_yaml("\xff", 0), "not UTF-8");
  REFUSED(ringlab_lab_close(NULL) == -1, "the lab is NULL");
  start("radeon");
  REFUSED(!ringlab_lab_open("radeon", 0), "another lab is open");
  REFUSED(ringlab_lab_fault((ringlab_lab *)&lab, "hipFree=error") == -1, "the lab is not open");
  REFUSED(ringlab_lab_fault(lab, NULL) == -1, "the fault is NULL");
  REFUSED(ringlab_lab_fault(lab, "hipMaloc=error") == -1, "hipMalloc");
  REFUSED(ringlab_lab_fault(lab, "hipMalloc@1=error") == -1, "leave the rank out");
  REFUSED(ringlab_lab_calls(lab, "net.send") == UINT64_MAX, "net.isend");
  REFUSED(ringlab_lab_fail_gpu(lab, 2) == -1, "there is no GPU 2 among 2");
  REFUSED(ringlab_lab_set_sensor(lab, -1, "power_w", 1) == -1, "there is no GPU -1");
  REFUSED(ringlab_lab_set_sensor(lab, 0, "temperature", 1) == -1, "temperature_c");
  REFUSED(ringlab_lab_set_sensor(lab, 0, "power_w", UINT64_MAX) == -1, "too large");
  REFUSED(ringlab_lab_setenv(lab, "A=B", "C") == -1, "not a variable's name");
  REFUSED(ringlab_lab_advance(lab, UINT64_MAX) == -1, "100 years");
  REFUSED(ringlab_lab_set_timeout(lab, 0) == -1, "at least 1 ms");
  REFUSED(!ringlab_lab_net(lab, 5) && !ringlab_lab_coll_net(lab, 13), "the versions are 6 to 12");
  SAME(findings(), "");
  ringlab_lab *closed = lab;
  start("radeon");
  REFUSED(ringlab_lab_close(closed) == -1 && !ringlab_lab_trace(closed), "the lab is not open");
  SAME(findings(), "");
}

static void a_machine_is_text_or_a_file_as_it_is_now(void) {
  CHECK((lab = ringlab_lab_open_yaml("extends: mi210-8\ngpu_count: 3", 0)) && gpus() == 3);
  SAME(findings(), "");
  for (int count = 1; count <= 2; count++) {
    FILE *file = fopen("machine.yaml", "w");
    CHECK(file && fprintf(file, "extends: mi210-8\ngpu_count: %d\n", count) > 0 && fclose(file) == 0);
    start("machine.yaml");
    CHECK(gpus() == count);
    SAME(findings(), "");
  }
}

static void variables_last_for_one_lab(void) {
  setenv("KEPT", "before", 1);
  start("mi300x-8");
  CHECK(ringlab_lab_setenv(lab, "HIP_VISIBLE_DEVICES", "1,5") == 0 && gpus() == 2);
  CHECK(ringlab_lab_setenv(lab, "KEPT", "during") == 0 && ringlab_lab_setenv(lab, "KEPT", NULL) == 0 && !getenv("KEPT"));
  SAME(findings(), "");
  SAME(getenv("KEPT"), "before");
  start("mi300x-8");
  CHECK(!getenv("HIP_VISIBLE_DEVICES") && gpus() == 8);
  SAME(findings(), "");
}

static void the_clock_moves_only_when_told(void) {
  uint64_t timestamp = 1;
  start("mi300x-8");
  CHECK(gpus() == 8 && hsa_system_get_info(2, &timestamp) == 0 && timestamp == 0);
  CHECK(ringlab_lab_advance(lab, 7000) == 0 && hsa_system_get_info(2, &timestamp) == 0 && timestamp == 7000);
  CHECK(ringlab_lab_now(lab) == 7000);
  SAME(findings(), "");
}

static void sensors_and_gpus_fail_in_mid_test(void) {
  const char *file = "/sys/class/hwmon/hwmon0/temp1_input";
  void *gpu, *other;
  int64_t degrees;
  start("radeon");
  CHECK(amdsmi_init(2) == 0 && amdsmi_get_processor_handle_from_bdf(0x900, &gpu) == 0);
  CHECK(amdsmi_get_processor_handle_from_bdf(0x1300, &other) == 0);
  SAME(contents(ringlab_lab_sysroot(lab), file), "40000\n");
  CHECK(ringlab_lab_set_sensor(lab, 0, "temperature_c", 104) == 0 && ringlab_lab_set_sensor(lab, 0, "power_w", 9) == 0);
  CHECK(amdsmi_get_temp_metric(gpu, 0, 0, &degrees) == 0 && degrees == 104);
  SAME(contents(ringlab_lab_sysroot(lab), file), "104000\n");
  CHECK(hipDeviceSynchronize() == 0 && ringlab_lab_fail_gpu(lab, 0) == 0 && hipDeviceSynchronize() == 700);
  CHECK(ringlab_lab_set_sensor(lab, 0, "temperature_c", 50) == 0 && amdsmi_get_temp_metric(gpu, 0, 0, &degrees) == 30);
  CHECK(amdsmi_get_gpu_bdf_id(gpu, &(uint64_t){0}) == 0 && hipSetDevice(1) == 0 && hipDeviceSynchronize() == 0);
  CHECK(amdsmi_get_temp_metric(other, 0, 0, &degrees) == 0 && degrees == 40 && amdsmi_shut_down() == 0);
  SAME(findings(), "");
}

static void files_are_presented_until_the_lab_closes(void) {
  struct utsname host, seen;
  uname(&host);
  start("wsl2");
  char *root = strdup(ringlab_lab_sysroot(lab));
  CHECK(uname(&seen) == 0 && strcmp(seen.release, host.release) == 0);
  CHECK(ringlab_lab_present_files(lab) == 0 && access("/dev/dxg", F_OK) == 0 && uname(&seen) == 0);
  SAME(seen.release, "6.6.87.2-microsoft-standard-WSL2");
  SAME(contents("", "/proc/cmdline"), "initrd=\\initrd.img panic=-1\n");
  SAME(findings(), "");
  CHECK(access(root, F_OK) != 0 && uname(&seen) == 0 && strcmp(seen.release, host.release) == 0);
  free(root);
}

static void *allocate(void *memory) { return (void *)(size_t)hipMalloc(memory, 64); }

static void all_threads_use_the_lab(void) {
  pthread_t thread;
  void *memory, *status;
  start("mi300x-8");
  CHECK(pthread_create(&thread, NULL, allocate, &memory) == 0 && pthread_join(thread, &status) == 0 && !status);
  CHECK(hipFree(memory) == 0 && ringlab_lab_fault(lab, "hipMalloc#1=hang") == 0);
  CHECK(ringlab_lab_set_timeout(lab, 600000) == 0 && pthread_create(&thread, NULL, allocate, &memory) == 0);
  while (ringlab_lab_fired(lab) == 0) usleep(100);
  CHECK(gpus() == 8);
  SAME(findings(), "");
  CHECK(pthread_join(thread, &status) == 0 && status == (void *)2);
}

static void a_hang_ends_with_a_finding(void) {
  start("mi300x-8");
  CHECK(ringlab_lab_set_timeout(lab, 5) == 0 && ringlab_lab_fault(lab, "hipDeviceSynchronize=hang") == 0);
  CHECK(hipDeviceSynchronize() != 0);
  SAME(findings(), "hang: hipDeviceSynchronize#1: a fault held the call for 5ms, and the lab was not closed\n");
}

static void set(void *flag) { *(int *)flag = 1; }

static void a_forked_child_has_its_own_copy(void) {
  void *memory;
  int status, flag = 0;
  start("radeon");
  const char *root = ringlab_lab_sysroot(lab);
  CHECK(hipMalloc(&memory, 64) == 0);
  if (fork() == 0) {
    CHECK(hipLaunchHostFunc(NULL, set, &flag) == 0 && hipDeviceSynchronize() == 0 && flag && hipFree(memory) == 0);
    _exit(ringlab_lab_close(lab));
  }
  CHECK(wait(&status) > 0 && status == 0 && access(root, F_OK) == 0);
  if (fork() == 0) _exit(ringlab_lab_fault(lab, "hipFree=crash") + hipFree(memory));
  CHECK(wait(&status) > 0 && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && hipFree(memory) == 0);
  SAME(findings(), "");
}

static void use_two_buffers(int leaks) {
  void *first, *second;
  if (hipMalloc(&first, 64) != 0) return;
  if (hipMalloc(&second, 64) == 0) hipFree(second);
  else if (leaks) return;
  hipFree(first);
}

static void a_sweep_fails_each_use_and_names_what_leaks(void) {
  char rounds[200] = "";
  void *outer;
  start("mi300x-8");
  CHECK(hipMalloc(&outer, 64) == 0);
  for (const char *fault; (fault = ringlab_lab_sweep_next(lab)); use_two_buffers(0)) strcat(strcat(rounds, fault), ",");
  SAME(rounds, ",hipFree#1=error,hipFree#2=error,hipMalloc#1=error,hipMalloc#2=error,");
  CHECK(ringlab_lab_sweep_end(lab) == 0 && ringlab_lab_fired(lab) == 4);
  while (ringlab_lab_sweep_next(lab)) use_two_buffers(1);
  CHECK(ringlab_lab_sweep_end(lab) == 1);
  SAME(ringlab_last_error(), "leak: device allocation from hipMalloc#18 was never released (with hipMalloc#2=error)\n");
  CHECK(hipFree(outer) == 0);
  SAME(findings(), "");
}

static void a_sweep_that_reaches_nothing_is_a_finding(void) {
  start("mi300x-8");
  while (ringlab_lab_sweep_next(lab)) continue;
  REFUSED(ringlab_lab_sweep_end(lab) == 1, "made no call that can fail");
  for (int round = 0; ringlab_lab_sweep_next(lab); round++)
    if (round == 0) gpus();
  CHECK(gpus() == 8);
  SAME(findings(), "unfired: hipGetDeviceCount#1=error never fired, as only the sweep's first round made the call\n");
}

static void exports_are_real_descriptors(void) {
  void *memory;
  int closed, copied, copy, given_back;
  uint64_t offset;
  start("mi300x-8");
  CHECK(hipMalloc(&memory, 4096) == 0 && hsa_amd_portable_export_dmabuf(memory, 4096, &closed, &offset) == 0);
  CHECK(hsa_amd_portable_export_dmabuf(memory, 4096, &copied, &offset) == 0 && (copy = dup(copied)) >= 0);
  CHECK(hsa_amd_portable_export_dmabuf(memory, 4096, &given_back, &offset) == 0);
  CHECK(close(closed) == 0 && close(copied) == 0 && hsa_amd_portable_close_dmabuf(given_back) == 0);
  CHECK(fcntl(given_back, F_GETFD) == -1 && hsa_amd_portable_close_dmabuf(1) != 0 && hipFree(memory) == 0);
  SAME(findings(),
       "misuse: hsa_amd_portable_close_dmabuf#2: closed a DMA-BUF that is not open\n"
       "leak: DMA-BUF descriptor from hsa_amd_portable_export_dmabuf#2 was never released\n");
}

static void physical_memory_is_counted_as_rccl_expects(void) {
  const size_t bytes = 2 << 20;
  properties asked = {.type = 1, .handle_types = 1, .location_type = 1, .location_id = 3}, got;
  void *handle, *again, *imported, *address;
  int descriptor;
  start("mi300x-8");
  CHECK(hipMemCreate(&handle, bytes, &asked, 0) == 0 && hipMemAddressReserve(&address, bytes, 0, NULL, 0) == 0);
  CHECK(hipMemRetainAllocationHandle(&again, address) == 1 && hipMemMap(address, bytes, 0, handle, 0) == 0);
  CHECK(hipMemRelease(handle) == 0 && hipMemRetainAllocationHandle(&again, (char *)address + 8) == 0 && again == handle);
  CHECK(hipMemGetAllocationPropertiesFromHandle(&got, again) == 0 && got.location_id == 3 && got.handle_types == 1);
  CHECK(hipMemExportToShareableHandle(&descriptor, again, 1, 0) == 0 && hipMemRelease(again) == 0);
  CHECK(hipMemRelease(again) == 1 && hipMemUnmap(address, bytes) == 0 && hipMemAddressFree(address, bytes) == 0);
  CHECK(hipMemImportFromShareableHandle(&imported, &descriptor, 1) == 0 && close(descriptor) == 0);
  SAME(ringlab_lab_held(lab), "physical allocation from hipMemCreate#1\n"
                              "reference to a physical allocation from hipMemImportFromShareableHandle#1\n");
  CHECK(hipMemRelease(imported) == 0 && hipMemGetAllocationPropertiesFromHandle(&got, imported) == 1);
  SAME(findings(), "misuse: hipMemRelease#3: released a physical allocation that is not held\n");
}

/* Whether the CPU faults on a load or a store. */
static int faults(volatile char *byte, int stores) {
  int status;
  pid_t child = fork();
  if (child == 0) setrlimit(RLIMIT_CORE, &(struct rlimit){0}), _exit(stores ? (*byte = 1, 0) : *byte * 0);
  return waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV;
}

static void the_cpu_uses_host_memory_once_it_has_access(void) {
  enum { BYTES = 2 << 20, GPU = 1, HOST = 2, READ = 1, READ_WRITE = 3 };
  void *on_host, *on_gpu;
  char *first, copied = 0;
  start("mi300x-8");
  CHECK(hipMemCreate(&on_host, BYTES, &(properties){.type = 1, .location_type = HOST}, 0) == 0);
  CHECK(hipMemCreate(&on_gpu, BYTES, &(properties){.type = 1, .location_type = GPU}, 0) == 0);
  CHECK(hipMemAddressReserve((void **)&first, 3 * BYTES, BYTES, NULL, 0) == 0 && (size_t)first % BYTES == 0);
  char *second = first + BYTES, *device = second + BYTES;
  CHECK(faults(first, 0) && hipMemMap(first, BYTES, 0, on_host, 0) == 0 && hipMemMap(second, BYTES, 0, on_host, 0) == 0);
  CHECK(hipMemMap(device, BYTES, 0, on_gpu, 0) == 0 && hipMemSetAccess(first, 3 * BYTES, (int[]){GPU, 0, READ_WRITE}, 1) == 0);
  CHECK(faults(first, 0) && hipMemSetAccess(first, BYTES, (int[]){HOST, 0, READ_WRITE}, 1) == 0);
  CHECK(hipMemSetAccess(second, BYTES, (int[]){HOST, 0, READ}, 1) == 0);
  first[BYTES - 1] = 42;
  CHECK(second[BYTES - 1] == 42 && !faults(second, 0) && faults(second, 1) && faults(device, 0));
  CHECK(hipMemcpy(device, first + BYTES - 1, 1, 4) == 0 && hipMemcpy(&copied, device, 1, 4) == 0 && copied == 42);
  CHECK(hipMemset(second, 7, BYTES) == 0 && hipDeviceSynchronize() == 0 && first[BYTES - 1] == 7);
  CHECK(hipMemUnmap(first, 3 * BYTES) == 0 && faults(first, 0) && hipMemAddressFree(first, 3 * BYTES) == 0);
  CHECK(hipMemRelease(on_host) == 0 && hipMemRelease(on_gpu) == 0);
  SAME(findings(), "");
}

static int make_device(void **made) { return hipMalloc(made, 64); }
static int make_pinned(void **made) { return hipHostMalloc(made, 64, 0); }
static int make_mapped(void **made) { return hipExtMallocWithFlags(made, 64, 3); }
static int make_range(void **made) { return hipMemAddressReserve(made, 2 << 20, 0, NULL, 0); }
static int free_range(void *range) { return hipMemAddressFree(range, 2 << 20); }
static int make_physical(void **made) { return hipMemCreate(made, 2 << 20, &(properties){.type = 1, .location_type = 1}, 0); }

/* Releasing what an earlier lab gave out, whether that lab got it back or not, does not hide a leak. */
static void nothing_from_an_earlier_lab_is_valid(void) {
  static const struct {
    int (*make)(void **), (*release)(void *);
  } kinds[] = {{make_device, hipFree},       {make_pinned, hipHostFree},         {make_mapped, hipFree},
               {make_range, free_range},     {make_physical, hipMemRelease},     {hipStreamCreate, hipStreamDestroy},
               {hipEventCreate, hipEventDestroy}};
  for (size_t round = 0; round < 2 * sizeof kinds / sizeof *kinds; round++) {
    const typeof(*kinds) kind = kinds[round / 2];
    void *stale, *fresh;
    start("mi300x-8");
    CHECK(kind.make(&stale) == 0 && (round % 2 || kind.release(stale) == 0) && ringlab_lab_close(lab) == round % 2);
    start("mi300x-8");
    CHECK(kind.make(&fresh) == 0 && fresh != stale && kind.release(stale) != 0);
    const char *found = findings();
    CHECK(strstr(found, "misuse: ") == found && strstr(found, "\nleak: "));
  }
}

static void large_allocations_do_not_use_up_the_addresses(void) {
  for (int round = 0; round < 600; round++) {
    void *memory;
    start("mi300x-8");
    CHECK(hipMalloc(&memory, (size_t)128 << 30) == 0 && hipFree(memory) == 0);
    SAME(findings(), "");
  }
}

static void *exchange_mode(void *mode) { return (void *)(size_t)hipThreadExchangeStreamCaptureMode(mode); }

static void rccl_finds_its_modes_and_attributes(void) {
  int mode = 2, theirs = 1, numa;
  unsigned *flush;
  char *shared;
  pthread_t thread;
  start("mi300x-8");
  CHECK(!exchange_mode(&mode) && mode == 0 && exchange_mode(&(int){3}) && exchange_mode(NULL));
  CHECK(pthread_create(&thread, NULL, exchange_mode, &theirs) == 0 && pthread_join(thread, NULL) == 0 && theirs == 0);
  CHECK(!exchange_mode(&mode) && mode == 2 && hipDeviceGetAttribute(&numa, 92, 7) == 0 && numa == 1);
  CHECK(hipDeviceGetAttribute(&flush, 10005, 0) == 0 && (*flush = 1));
  SAME(findings(), "");
  start("mi300a-4");
  CHECK(hipExtMallocWithFlags((void **)&shared, 64, 3) == 0 && hipMemset(shared, 7, 64) == 0 && shared[63] == 7);
  CHECK(hipFree(shared) == 0);
  SAME(findings(), "");
}

/* The last two print what the test looks at. */
static void no_lab(void) {
  for (int round = 0; round < 2; round++) printf("%d %d %d\n", gpus(), amdsmi_init(2), roctxRangePop());
}

static void default_machine(void) {
  start("default");
  printf("%d in the lab", gpus());
  SAME(findings(), "");
  if (getenv("RINGLAB_MACHINE_FOLDER")) printf(", %d after it", gpus());
}

#define TEST(name) {#name, name}
static const struct {
  const char *name;
  void (*run)(void);
} tests[] = {
    TEST(each_lab_starts_afresh),
    TEST(faults_count_from_when_they_are_planned),
    TEST(closing_lists_the_findings),
    TEST(the_trace_has_calls_and_arguments),
    TEST(bad_arguments_are_errors),
    TEST(a_machine_is_text_or_a_file_as_it_is_now),
    TEST(variables_last_for_one_lab),
    TEST(the_clock_moves_only_when_told),
    TEST(sensors_and_gpus_fail_in_mid_test),
    TEST(files_are_presented_until_the_lab_closes),
    TEST(all_threads_use_the_lab),
    TEST(a_hang_ends_with_a_finding),
    TEST(a_forked_child_has_its_own_copy),
    TEST(a_sweep_fails_each_use_and_names_what_leaks),
    TEST(a_sweep_that_reaches_nothing_is_a_finding),
    TEST(exports_are_real_descriptors),
    TEST(physical_memory_is_counted_as_rccl_expects),
    TEST(the_cpu_uses_host_memory_once_it_has_access),
    TEST(nothing_from_an_earlier_lab_is_valid),
    TEST(large_allocations_do_not_use_up_the_addresses),
    TEST(rccl_finds_its_modes_and_attributes),
    TEST(no_lab),
    TEST(default_machine),
};

int main(int count, char **arguments) {
  for (size_t index = 0; count == 2 && index < sizeof tests / sizeof *tests; index++)
    if (strcmp(arguments[1], tests[index].name) == 0) return tests[index].run(), 0;
  return 2;
}
