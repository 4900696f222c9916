/* Offers a lab's tables as a net plugin, for `ringlab plugin-check`. */
#include <ringlab/lab.h>
#include <ringlab/net.h>

#define VERSIONS(X) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
#define DEFINE(v) ncclNet_v##v##_t ncclNetPlugin_v##v; ncclCollNet_v##v##_t ncclCollNetPlugin_v##v;
#define FILL(v)                                                          \
  ncclNetPlugin_v##v = *(const ncclNet_v##v##_t *)ringlab_lab_net(lab, v); \
  ncclCollNetPlugin_v##v = *(const ncclCollNet_v##v##_t *)ringlab_lab_coll_net(lab, v);

VERSIONS(DEFINE)

__attribute__((constructor)) static void open_lab(void) {
  ringlab_lab *lab = ringlab_lab_open("default", 1);
  VERSIONS(FILL)
}
