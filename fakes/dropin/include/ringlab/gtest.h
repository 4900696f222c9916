// A GoogleTest fixture that gives each test a lab of its own. It needs C++17, and GoogleTest 1.11 or later.
#ifndef RINGLAB_GTEST_H_
#define RINGLAB_GTEST_H_

#include <gtest/gtest.h>
#include <ringlab/lab.h>

#include <chrono>
#include <cstdio>
#include <optional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

namespace ringlab {

using Lines = std::vector<std::string>;

// The text of a machine file, such as "extends: mi300x-8\ngpu_count: 2".
struct Yaml {
  std::string text;
};

namespace detail {

inline Lines lines(const char *text) {
  Lines lines;
  std::istringstream stream(text ? text : "");
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// Fails the running test. From a fixture's constructor, this also keeps the test's body from running.
inline void fail() { GTEST_FAIL() << "ringlab: " << ringlab_last_error(); }

// Fails the running test once for each finding. A test that was skipped has not reached its faults.
inline void report(const Lines &findings, const char *file, int line) {
  for (const std::string &finding : findings) {
    if (testing::Test::IsSkipped() && finding.rfind("unfired: ", 0) == 0) continue;
    ADD_FAILURE_AT(file, line) << "ringlab: " << finding;
  }
}

}  // namespace detail

// An open lab. <ringlab/lab.h> describes each method. A method that fails also fails the running test, and so does each
// finding that is left when the lab is destroyed.
class Lab {
 public:
  explicit Lab(const std::string &machine = "default", uint64_t seed = defaultSeed()) { open(machine, seed); }
  explicit Lab(const Yaml &machine, uint64_t seed = defaultSeed()) { open(machine, seed); }
  Lab(const Lab &) = delete;
  Lab &operator=(const Lab &) = delete;
  ~Lab() {
    finish();
    if (testing::Test::HasFailure() && seed_ != 0) std::printf("ringlab: the lab's seed was %llu\n", seed_);
  }

  // GoogleTest's own seed under --gtest_shuffle or --gtest_random_seed, and otherwise 0.
  static uint64_t defaultSeed() {
    const bool isChosen = testing::GTEST_FLAG(shuffle) || testing::GTEST_FLAG(random_seed) != 0;
    return isChosen ? static_cast<uint64_t>(testing::UnitTest::GetInstance()->random_seed()) : 0;
  }

  // Moves to a fresh lab on another machine. The findings of the lab before fail the test.
  void open(const std::string &machine, uint64_t seed = defaultSeed()) { start(ringlab_lab_open, machine, seed); }
  void open(const Yaml &machine, uint64_t seed = defaultSeed()) { start(ringlab_lab_open_yaml, machine.text, seed); }

  // Closes the lab and returns its findings, for a test that expects some. They do not fail the test.
  [[nodiscard]] Lines close() {
    return checked(ringlab_lab_close(std::exchange(lab_, nullptr)), -1) > 0 ? detail::lines(ringlab_last_error())
                                                                            : Lines();
  }

  ringlab_lab *get() const { return lab_; }

  void fault(const std::string &fault) { checked(ringlab_lab_fault(lab_, fault.c_str()), -1); }
  void setSensor(int gpu, const std::string &sensor, uint64_t value) {
    checked(ringlab_lab_set_sensor(lab_, gpu, sensor.c_str(), value), -1);
  }
  void failGpu(int gpu) { checked(ringlab_lab_fail_gpu(lab_, gpu), -1); }
  void setEnv(const char *name, const char *value) { checked(ringlab_lab_setenv(lab_, name, value), -1); }
  void advance(std::chrono::nanoseconds span) {
    checked(ringlab_lab_advance(lab_, static_cast<uint64_t>(span.count())), -1);
  }
  void setTimeout(std::chrono::milliseconds timeout) {
    checked(ringlab_lab_set_timeout(lab_, static_cast<uint64_t>(timeout.count())), -1);
  }
  void presentFiles() { checked(ringlab_lab_present_files(lab_), -1); }

  uint64_t calls(const std::string &call) const { return checked(ringlab_lab_calls(lab_, call.c_str()), UINT64_MAX); }
  uint64_t fired() const { return checked(ringlab_lab_fired(lab_), UINT64_MAX); }
  std::chrono::nanoseconds now() const {
    return std::chrono::nanoseconds(static_cast<int64_t>(checked(ringlab_lab_now(lab_), UINT64_MAX)));
  }
  Lines trace() const { return detail::lines(checked(ringlab_lab_trace(lab_), nullptr)); }
  Lines held() const { return detail::lines(checked(ringlab_lab_held(lab_), nullptr)); }
  Lines ranges() const { return detail::lines(checked(ringlab_lab_ranges(lab_), nullptr)); }
  std::string sysroot() const {
    const char *path = checked(ringlab_lab_sysroot(lab_), nullptr);
    return path ? path : "";
  }

  // A table of the given version, as in `lab.net<ncclNet_v10_t>(10)`.
  template <typename Table>
  const Table *net(int abi) const {
    return static_cast<const Table *>(checked(ringlab_lab_net(lab_, abi), nullptr));
  }
  template <typename Table>
  const Table *collNet(int abi) const {
    return static_cast<const Table *>(checked(ringlab_lab_coll_net(lab_, abi), nullptr));
  }

 private:
  template <typename Result, typename Failed>
  static Result checked(Result result, Failed failed) {
    if (result == failed) detail::fail();
    return result;
  }

  void start(ringlab_lab *(*opener)(const char *, uint64_t), const std::string &machine, uint64_t seed) {
    finish();
    seed_ = seed;
    lab_ = checked(opener(machine.c_str(), seed), nullptr);
  }

  // Closes the lab, and reports its findings at the test's own line.
  void finish() {
    const testing::TestInfo *test = testing::UnitTest::GetInstance()->current_test_info();
    if (lab_) detail::report(close(), test ? test->file() : __FILE__, test ? test->line() : __LINE__);
  }

  ringlab_lab *lab_ = nullptr;
  unsigned long long seed_ = 0;
};

// The fixture. Its lab opens before the members of a derived fixture are made, and closes after they are destroyed.
class LabTest : public testing::Test {
 protected:
  explicit LabTest(const std::string &machine = "default", uint64_t seed = Lab::defaultSeed()) : lab(machine, seed) {}
  explicit LabTest(const Yaml &machine, uint64_t seed = Lab::defaultSeed()) : lab(machine, seed) {}

  Lab lab;
};

// The round that RINGLAB_SWEEP is in.
class Sweep {
 public:
  Sweep(Lab &lab, const char *file, int line) : lab_(lab), file_(file), line_(line) {}
  Sweep(const Sweep &) = delete;
  Sweep &operator=(const Sweep &) = delete;
  ~Sweep() {
    trace_.reset();
    const int count = ringlab_lab_sweep_end(lab_.get());
    if (count < 0) detail::fail();
    if (count > 0) detail::report(detail::lines(ringlab_last_error()), file_, line_);
  }

  // The round's fault, such as "hipMalloc#2=error". The first round's is empty.
  const std::string &fault() const { return fault_; }
  // Whether a fault has fired in this round.
  bool fired() const { return lab_.fired() != firedBefore_; }

  bool next() {
    trace_.reset();
    const char *fault = ringlab_lab_sweep_next(lab_.get());
    if (!fault) return false;
    fault_ = fault;
    firedBefore_ = lab_.fired();
    trace_.emplace(file_, line_, fault_.empty() ? "with no fault" : "with " + fault_);
    return true;
  }

 private:
  Lab &lab_;
  const char *file_;
  int line_;
  std::string fault_;
  uint64_t firedBefore_ = 0;
  std::optional<testing::ScopedTrace> trace_;
};

namespace detail {

template <typename Actual, typename Today, typename Right>
testing::AssertionResult pin(const std::string &ticket, const Actual &actual, const Today &today, const Right &right) {
  const testing::TestInfo *test = testing::UnitTest::GetInstance()->current_test_info();
  const std::string name = test ? std::string(test->test_suite_name()) + "." + test->name() : "";
  const std::string wrong = testing::PrintToString(today), wanted = testing::PrintToString(right);
  testing::AssertionResult failure = testing::AssertionFailure();
  if (ticket.find_first_not_of(" \t\n") == std::string::npos) return failure << "a pin needs a ticket";
  if (today == right) return failure << ticket << " pins nothing: today's result and the right one are both " << wanted;
  if (name.find("KnownBug_") == std::string::npos) {
    return failure << name << " pins " << ticket << ", so its name must contain KnownBug_";
  }
  if (actual == right) {
    return failure << ticket << " is fixed: the result is now " << wanted
                   << ". Promote this pin: drop KnownBug_ from the test's name and assert the right result.";
  }
  if (!(actual == today)) {
    return failure << ticket << " has changed: got " << testing::PrintToString(actual) << ", but today's result is "
                   << wrong << " and the right one " << wanted;
  }
  // `ringlab test` reads this line.
  std::string note = ticket + ": gives " + wrong + ", should give " + wanted;
  for (char &character : note) character = character == '\n' ? ' ' : character;
  std::printf("\n[ringlab: known bug] %s\n", note.c_str());
  std::fflush(stdout);
  return testing::AssertionSuccess();
}

}  // namespace detail
}  // namespace ringlab

// Repeats the block that follows: once with no fault, and then with each call that it made failing in turn. A leak or a
// misuse in a round fails the test, and names the round's fault. `round` becomes a ringlab::Sweep.
//
//   RINGLAB_SWEEP(lab, round) {
//     bool failed = useTheGpu() != 0;
//     EXPECT_EQ(failed, round.fired());
//   }
#define RINGLAB_SWEEP(lab, round) for (::ringlab::Sweep round(lab, __FILE__, __LINE__); round.next();)

// Pins a bug that has a ticket and no fix yet, in a test whose name contains KnownBug_. The test passes while `actual`
// is today's wrong result. It fails on any other, and says so when the bug is fixed.
#define RINGLAB_KNOWN_BUG(ticket, actual, today, right)                                                \
  do {                                                                                                 \
    const ::testing::AssertionResult ringlabPin = ::ringlab::detail::pin(ticket, actual, today, right); \
    if (!ringlabPin) ADD_FAILURE() << ringlabPin.message();                                            \
  } while (false)

#endif
