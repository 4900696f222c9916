#include "inventory.h"

#include <ringlab/gtest.h>

namespace relay {
namespace {

class InventoryTest : public ringlab::LabTest {
 protected:
  InventoryTest() : LabTest("radeon") { lab.presentFiles(); }
};

TEST_F(InventoryTest, ListsEveryGpu) {
  const auto gpus = readGpus().value();
  ASSERT_EQ(gpus.size(), 2u);
  EXPECT_EQ(gpus[1].busId, "0000:13:00.0");
}

TEST_F(InventoryTest, GivesTheBusTheDeviceAndTheFunction) {
  lab.open(ringlab::Yaml{"gpus: [{bdf: 'c3:1b.0'}, {bdf: 'c3:1b.5'}]"});
  lab.presentFiles();
  EXPECT_EQ(readGpus().value().at(1).busId, "0000:c3:1b.5");
}

TEST_F(InventoryTest, FollowsAGpuThatOverheatsAndThenFails) {
  lab.setSensor(0, "temperature_c", 104);
  EXPECT_EQ(readGpus().value().at(0).degrees, 104);
  lab.failGpu(0);
  EXPECT_EQ(readGpus().value().at(0).degrees, std::nullopt);
  EXPECT_EQ(readGpus().value().at(1).degrees, 40);
}

TEST_F(InventoryTest, LeavesAmdSmiAloneUnderWsl2) {
  lab.open("wsl2");
  lab.presentFiles();
  EXPECT_TRUE(readGpus().value().empty());
  EXPECT_EQ(lab.trace(), ringlab::Lines());
}

TEST_F(InventoryTest, ReportsEveryFailureAndLeaksNothing) {
  RINGLAB_SWEEP(lab, round) {
    const bool failed = !readGpus();
    EXPECT_EQ(failed, round.fired());
  }
}

TEST_F(InventoryTest, KnownBug_TheDomainIsLost) {
  lab.open(ringlab::Yaml{"gpus: [{bdf: '0011:00:00.0'}]"});
  lab.presentFiles();
  RINGLAB_KNOWN_BUG("RELAY-1", readGpus().value().at(0).busId, std::string("0000:00:00.0"), std::string("0011:00:00.0"));
}

}  // namespace
}  // namespace relay
