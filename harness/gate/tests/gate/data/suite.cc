// A GoogleTest binary with every kind of name and ending. The tests named Bad misbehave when they run.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

static std::string env(const char* name) { return getenv(name) ? getenv(name) : ""; }

TEST(Ring, Small) { printf("[  FAILED  ] Ring.Large (0 ms)\nno line end"); }
TEST(Ring, Large) {}
TEST(Ring, DISABLED_Huge) { FAIL(); }
TEST(Tree, Small) {}
TEST(Tree, Large) {}

struct Sized : testing::TestWithParam<int> {};
TEST_P(Sized, Fits) {}
INSTANTIATE_TEST_SUITE_P(Few, Sized, testing::Values(1, 2));

template <class T> struct Typed : testing::Test {};
TYPED_TEST_SUITE(Typed, testing::Types<int>);
TYPED_TEST(Typed, Adds) {}

TEST(Odd, Skips) { GTEST_SKIP() << "needs <2> GPUs"; }
TEST(Odd, Tail_KnownBug_IsDropped) { EXPECT_EQ(env("FIXED"), ""); }
TEST(Odd, Reports) {
  FILE* seen = fopen("seen", "a");
  fprintf(seen, "%s %s %s\n", env("A").c_str(), env("B").c_str(), env("LAST_ARGUMENT").c_str());
  fclose(seen);
}

TEST(Bad, Aborts) { abort(); }
TEST(Bad, Exits) { exit(0); }
TEST(Bad, Fails) { EXPECT_EQ(env("NCCL_DEBUG"), "INFO") << "</failure> & \x1b[1m\xff"; }
TEST(Bad, Hangs) {
  if (system("sleep 60 & echo $! > child.tmp; mv child.tmp child") == 0) sleep(60);
}
TEST(Last, Passes) {}

int main(int argc, char** argv) {
  puts("Starting up.");
  testing::InitGoogleTest(&argc, argv);
  setenv("LAST_ARGUMENT", argc > 1 ? argv[argc - 1] : "", 1);
  auto& listeners = testing::UnitTest::GetInstance()->listeners();
  if (getenv("SILENT")) delete listeners.Release(listeners.default_result_printer());
  bool listing = testing::GTEST_FLAG(list_tests);
  if (getenv("RUNS_NOTHING") && !listing) return 0;
  int status = RUN_ALL_TESTS();
  return getenv("LEAKS") && !listing ? 23 : status;
}
