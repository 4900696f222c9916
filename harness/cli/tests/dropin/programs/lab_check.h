/* What the programs that open labs share: checks, and the vendors' functions that they call. */
#include <ringlab/lab.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int hipMalloc(void **, size_t), hipFree(void *), hipGetDeviceCount(int *), hipSetDevice(int), hipDeviceSynchronize(void);
int hipMemcpy(void *, const void *, size_t, int), hipMemset(void *, int, size_t), hipGraphCreate(void **, unsigned);
int hipHostMalloc(void **, size_t, unsigned), hipHostFree(void *);
int hsa_amd_portable_export_dmabuf(const void *, size_t, int *, uint64_t *), hsa_amd_portable_close_dmabuf(int);

#define CHECK(holds) \
  ((holds) ? (void)0 : (printf("%s:%d: %s\n%s\n", __FILE__, __LINE__, #holds, ringlab_last_error()), exit(1)))
#define SAME(text, expected) same(text, expected, __LINE__)
#define REFUSED(has_failed, cause) CHECK((has_failed) && strstr(ringlab_last_error(), cause))

static ringlab_lab *lab;

static void same(const char *text, const char *expected, int line) {
  if (text && strcmp(text, expected) == 0) return;
  printf("line %d: got\n%s\nand not\n%s\n", line, text ? text : "NULL", expected);
  exit(1);
}

/* Closes the lab, and gives its findings. */
static const char *findings(void) {
  int count = ringlab_lab_close(lab);
  for (const char *rest = ringlab_last_error(); *rest; rest++) count -= *rest == '\n';
  CHECK(count == 0);
  return ringlab_last_error();
}
