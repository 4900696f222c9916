// Tests on the fixture of <ringlab/gtest.h>. Those of the suites Bad and BadMachine must fail.
#include <ringlab/gtest.h>

#include <csignal>

extern "C" int hipMalloc(void **, size_t), hipFree(void *), hipGetDeviceCount(int *);

namespace {

using Good = ringlab::LabTest;
using Bad = ringlab::LabTest;

void *leak() {
  void *memory = nullptr;
  hipMalloc(&memory, 64);
  return memory;
}

struct WithMember : ringlab::LabTest {
  WithMember() : LabTest(ringlab::Yaml{"extends: mi300x-8\ngpu_count: 3"}) {}
  ~WithMember() override { hipFree(memory); }
  void *memory = leak();
};

struct BadMachine : ringlab::LabTest {
  BadMachine() : LabTest("mi300x-9") {}
};

TEST_F(WithMember, IsInsideTheLab) {
  int count = 0;
  hipGetDeviceCount(&count);
  EXPECT_EQ(count, 3);
  EXPECT_EQ(lab.held(), ringlab::Lines{"device allocation from hipMalloc#1"});
}

TEST_F(Bad, Leak) { leak(); }
TEST_F(Bad, Misuse) { hipFree(this); }
TEST_F(Bad, Unfired) { lab.fault("hipFree=error"); }
TEST_F(Bad, UnknownCall) { lab.calls("hipMaloc"); }
TEST_F(BadMachine, BodyDoesNotRun) { std::abort(); }

TEST_F(Bad, LeakOnAnErrorPath) {
  RINGLAB_SWEEP(lab, round) {
    void *first = leak(), *second = leak();
    if (second) hipFree(first), hipFree(second);
  }
}

TEST_F(Bad, IgnoredError) {
  RINGLAB_SWEEP(lab, round) {
    hipFree(nullptr);
    ASSERT_FALSE(round.fired());
  }
}

TEST_F(Bad, KnownBug_Fixed) { RINGLAB_KNOWN_BUG("LAB-1", 3, 2, 3); }
TEST_F(Bad, KnownBug_Changed) { RINGLAB_KNOWN_BUG("LAB-1", 4, 2, 3); }
TEST_F(Bad, KnownBug_NoTicket) { RINGLAB_KNOWN_BUG(" ", 2, 2, 3); }
TEST_F(Bad, KnownBug_Nothing) { RINGLAB_KNOWN_BUG("LAB-1", 2, 2, 2); }
TEST_F(Bad, PinWithoutTheName) { RINGLAB_KNOWN_BUG("LAB-1", 2, 2, 3); }

TEST_F(Good, KnownBug_TailIsDropped) { RINGLAB_KNOWN_BUG("LAB-12", 10 / 4, 2, 3); }
TEST_F(Good, DISABLED_TailIsKept) { EXPECT_EQ(10 / 4, 3); }

TEST_F(Good, ExpectedFindings) {
  leak();
  EXPECT_EQ(lab.close(), ringlab::Lines{"leak: device allocation from hipMalloc#1 was never released"});
}

TEST_F(Good, SkippedBeforeItsFault) {
  lab.fault("hipFree=error");
  GTEST_SKIP() << "to show that the fault is excused";
}

TEST_F(Good, Death) {
  void *memory = leak();
  EXPECT_EXIT((lab.fault("hipFree=crash"), hipFree(memory)), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(hipFree(memory), 0);
}

// These two have no lab of their own, and so use the machine of a run.
TEST(Plain, Frees) { EXPECT_EQ(hipFree(leak()), 0); }
TEST(Plain, Leaks) { EXPECT_NE(leak(), nullptr); }

}  // namespace
