/* What the programs share whose ranks are all in one process. */
#include "check.h"

static ncclComm_t comms[4];
static ncclUniqueId id;
static int number, data[8];

#define EACH(count) for (int r = 0; r < (count); r++)
#define GROUP(count, call) OK(ncclGroupStart()); EACH(count) OK(call); OK(ncclGroupEnd())

/* Checks that `count` communicators are the ranks of one, in order. */
static inline void work_together(ncclComm_t* ranks, int count) {
  int values[4] = {1, 2, 4, 8};
  EACH(count) CHECK(!ncclCommUserRank(ranks[r], &number) && number == r);
  EACH(count) CHECK(!ncclCommCount(ranks[r], &number) && number == count);
  OK(ncclGroupStart());
  EACH(count) OK(ncclAllReduce(values + r, values + r, 1, ncclInt, ncclSum, ranks[r], NULL));
  ncclResult_t result = ncclGroupEnd();
  EACH(count) CHECK(!settled(result, ranks[r]) && values[r] == (1 << count) - 1);
}

static inline ncclComm_t alone(ncclConfig_t* config, ncclResult_t expected) {
  ncclComm_t comm = (ncclComm_t)&id;
  OK(ncclGetUniqueId(&id));
  CHECK(ncclCommInitRankConfig(&comm, 1, id, 0, config) == expected);
  CHECK(!comm == (expected != ncclSuccess && expected != ncclInProgress));
  return comm;
}
