// A line that ends in a comment lists the mutants that start on it, with `|` between them.
#if LEVEL > 2 && !QUIET
constexpr int kSlots = 1 << 3; // replace << with >>
#endif
#if 0
int unused() { return 1 + 2; }
#endif
static_assert(sizeof(int) >= 4, "");

struct Port { int rank, peer; long bytes; };
int post(int from, long bytes, int to);

__device__ bool fits(size_t n) { // replace fits with true | replace fits with false
  return n <= 8; // replace <= with > in fits | replace <= with < in fits
}

template <int N> auto Ring::slot() -> char* { // replace Ring::slot with nullptr
  return slots<N + 1>[!turn]; // delete ! in Ring::slot
}

const Port& first() { return ports[0]; }

ncclResult_t send(Port* port, int a, int b) { // replace send with {}
  if (busy) return ncclInProgress; // drop `return ncclInProgress` in send
  assert(a + b);
  INFO(NCCL_NET, "%d", a + b);
  NCCLCHECK(flush()); // delete `NCCLCHECK(flush())` in send | swallow the error of `flush()` in send | swap `NCCLCHECK(flush())` and `WARN("late")` in send
  WARN("late"); // delete `WARN("late")` in send
  int n = post(1, 2, 3); // swap `1` and `3` of post in send
  int m = link(port->rank, port->bytes, b); // swap `port->rank` and `b` of link in send
  std::cerr << std::min(a, b); // delete `std::cerr << std::min(a, b)` in send
  if (n) return ncclSuccess; else return ncclInternalError;
}

void count() {
  total++; // delete `total++` in count | replace ++ with -- in count
}
