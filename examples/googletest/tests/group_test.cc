#include "group.h"

#include <ringlab/gtest.h>

#include <algorithm>

namespace relay {
namespace {

using Vectors = std::vector<std::vector<float>>;

class GroupTest : public ringlab::LabTest {
 protected:
  // Sums the vectors, with one member for each.
  ncclResult_t sum(Vectors &vectors) {
    const ncclCollNet_t &collNet = *lab.collNet<ncclCollNet_t>(12);
    void *context = nullptr;
    TRY(collNet.init(&context, 0, nullptr));
    std::deque<Member> members;
    while (members.size() < vectors.size()) members.emplace_back(collNet, context);
    ncclResult_t result = run(members, vectors);
    for (Member &member : members) keepFirst(result, member.close());
    keepFirst(result, collNet.finalize(context));
    return result;
  }

 private:
  static ncclResult_t run(std::deque<Member> &members, Vectors &vectors) {
    const int count = static_cast<int>(members.size());
    std::vector<Handle> handles(count);
    for (int rank = 0; rank < count; rank++) TRY(members[rank].listen(handles[rank]));
    for (int rank = 0; rank < count; rank++) TRY(members[rank].join(handles, rank));
    for (int rank = 0; rank < count; rank++) TRY(members[rank].startSum(vectors[rank]));
    while (!std::all_of(members.begin(), members.end(), [](const Member &member) { return member.isIdle(); })) {
      for (Member &member : members) TRY(member.progress());
    }
    return ncclSuccess;
  }
};

TEST_F(GroupTest, EveryMemberGetsTheSum) {
  Vectors vectors = {{1, 2}, {10, 20}, {100, 200}};
  ASSERT_EQ(sum(vectors), ncclSuccess);
  EXPECT_EQ(vectors, Vectors(3, {111, 222}));
}

TEST_F(GroupTest, RefusesANetworkThatCannotSumFloats) {
  lab.open(ringlab::Yaml{"extends: mi300x-8\nnetwork: {coll_net: {element_bytes_min: 8}}"});
  Vectors vectors = {{1}, {2}};
  EXPECT_EQ(sum(vectors), ncclInvalidUsage);
  EXPECT_EQ(lab.calls("coll_net.iallreduce"), 0u);
}

TEST_F(GroupTest, ReportsEveryFailureAndLeaksNothing) {
  RINGLAB_SWEEP(lab, round) {
    Vectors vectors = {{1}, {2}};
    const bool failed = sum(vectors) != ncclSuccess;
    EXPECT_EQ(failed, round.fired());
  }
}

}  // namespace
}  // namespace relay
