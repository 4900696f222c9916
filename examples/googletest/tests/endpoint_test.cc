#include "endpoint.h"

#include <ringlab/gtest.h>

#include "rocm.h"

namespace relay {
namespace {

// Both ends of a connection. One thread drives them in turn.
struct Pair {
  Pair(const ncclNet_t &net, void *context) : sender(net, context), receiver(net, context) {}

  ncclResult_t open() {
    Handle handle;
    TRY(receiver.listen(handle));
    sender.connect(handle);
    return ncclSuccess;
  }

  // The loop needs no limit, because the lab fails a wait that cannot end.
  ncclResult_t copy(void *to, void *from, int bytes, int type = NCCL_PTR_HOST) {
    sender.post(from, bytes, type);
    receiver.post(to, bytes, type);
    while (!sender.isIdle() || !receiver.isIdle()) {
      TRY(sender.progress());
      TRY(receiver.progress());
    }
    return ncclSuccess;
  }

  Endpoint sender, receiver;
};

class EndpointTest : public ringlab::LabTest {
 protected:
  void SetUp() override { ASSERT_EQ(net.init(&context, 0, nullptr, nullptr, nullptr), ncclSuccess); }
  void TearDown() override { EXPECT_EQ(net.finalize(context), ncclSuccess); }

  const ncclNet_t &net = *lab.net<ncclNet_t>(12);
  void *context = nullptr;
  char sent[6] = "hello", received[6] = "";
};

TEST_F(EndpointTest, RegistersABufferOnce) {
  Pair pair(net, context);
  ASSERT_EQ(pair.open(), ncclSuccess);
  for (int round = 0; round < 3; round++) ASSERT_EQ(pair.copy(received, sent, sizeof sent), ncclSuccess);
  EXPECT_STREQ(received, "hello");
  EXPECT_EQ(lab.calls("net.regMr"), 2u);
}

TEST_F(EndpointTest, RegistersAReleasedBufferAgain) {
  Pair pair(net, context);
  ASSERT_EQ(pair.open(), ncclSuccess);
  ASSERT_EQ(pair.copy(received, sent, sizeof sent), ncclSuccess);
  ASSERT_EQ(pair.sender.release(sent), ncclSuccess);
  EXPECT_EQ(pair.copy(received, sent, sizeof sent), ncclSuccess);
  EXPECT_EQ(lab.calls("net.regMr"), 3u);
}

TEST_F(EndpointTest, DeliversToGpuMemory) {
  void *from = nullptr, *to = nullptr;
  ASSERT_EQ(hipMalloc(&from, sizeof sent), hipSuccess);
  ASSERT_EQ(hipMalloc(&to, sizeof sent), hipSuccess);
  ASSERT_EQ(hipMemcpy(from, sent, sizeof sent, hipMemcpyDefault), hipSuccess);
  {
    Pair pair(net, context);
    ASSERT_EQ(pair.open(), ncclSuccess);
    ASSERT_EQ(pair.copy(to, from, sizeof sent, NCCL_PTR_CUDA), ncclSuccess);
  }
  ASSERT_EQ(hipMemcpy(received, to, sizeof sent, hipMemcpyDefault), hipSuccess);
  EXPECT_TRUE(std::equal(sent, std::end(sent), received));
  EXPECT_EQ(hipFree(from), hipSuccess);
  EXPECT_EQ(hipFree(to), hipSuccess);
}

TEST_F(EndpointTest, ReportsALostPeer) {
  Pair pair(net, context);
  ASSERT_EQ(pair.open(), ncclSuccess);
  lab.fault("net.test#1=error:ncclRemoteError");
  EXPECT_EQ(pair.copy(received, sent, sizeof sent), ncclRemoteError);
}

TEST_F(EndpointTest, ReportsEveryFailureAndLeaksNothing) {
  RINGLAB_SWEEP(lab, round) {
    Pair pair(net, context);
    ncclResult_t result = pair.open();
    if (result == ncclSuccess) result = pair.copy(received, sent, sizeof sent);
    keepFirst(result, pair.sender.close());
    keepFirst(result, pair.receiver.close());
    EXPECT_EQ(result != ncclSuccess, round.fired());
  }
}

}  // namespace
}  // namespace relay
