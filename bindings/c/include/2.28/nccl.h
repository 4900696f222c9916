/* The API of NCCL 2.28. */
#define RINGLAB_NCCL_2_28
#include "../../include/nccl.h"
