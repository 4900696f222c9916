/* Prints how many bytes amd_smi writes of the structures that differ between its releases. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int amdsmi_init(uint64_t), amdsmi_shut_down(void), amdsmi_get_lib_version(void *);
int amdsmi_get_socket_handles(uint32_t *, void **), amdsmi_get_processor_handles(void *, uint32_t *, void **);
int amdsmi_get_gpu_metrics_info(void *, void *), amdsmi_get_gpu_enumeration_info(void *, void *);
int amdsmi_get_link_topology_nearest(void *, int, void *);

static _Alignas(8) unsigned char room[8192];

static void *fresh(void) { return memset(room, 0xa5, sizeof room); }

static int written(int status) {
  int bytes = sizeof room;
  while (bytes > 0 && room[bytes - 1] == 0xa5) bytes--;
  return status ? -status : bytes;
}

int main(void) {
  void *socket, *gpu;
  uint32_t one = 1;
  if (amdsmi_init(2) || amdsmi_get_socket_handles(&one, &socket) || amdsmi_get_processor_handles(socket, &one, &gpu)) return 1;
  if (amdsmi_get_lib_version(room)) return 1;
  int release = room[0];
  int nearest = written(amdsmi_get_link_topology_nearest(gpu, 2, fresh()));
  int enumeration = written(amdsmi_get_gpu_enumeration_info(gpu, fresh()));
  int metrics = written(amdsmi_get_gpu_metrics_info(gpu, fresh()));
  int power = 120;
  while (room[power] == 0xff) power++;
  printf("release %d: metrics %d, nearest %d, enumeration %d, power %d at %d\n", release, metrics, nearest, enumeration,
         room[power], power);
  return amdsmi_shut_down();
}
