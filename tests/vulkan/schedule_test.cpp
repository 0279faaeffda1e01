// The validation layer cannot follow accesses by address, so the barriers between shaders are checked here.

#include "engine/kernels/vulkan/schedule.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

namespace conclave::vulkan {
namespace {

using ::testing::ElementsAre;

// The stage of each launch.
std::vector<size_t> stages_of(const std::vector<std::vector<Access>>& launches) {
  Schedule schedule;
  for (int64_t i = 0; i < std::ssize(launches); ++i) schedule.add({.grid = {i}}, launches[i]);
  const std::vector<Stage> stages = schedule.take();
  std::vector<size_t> found(launches.size());
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (const Launch& launch : stages[stage]) found[launch.grid.x] = stage;
  }
  return found;
}

Access reads(uint64_t place) { return {place, place + 1, false}; }
Access writes(uint64_t place, int team = Access::kAlone) { return {place, place + 1, true, team}; }

TEST(Schedule, ProductsOfOneInputShareAStageEvenIfTheirRoundingComesBetween) {
  EXPECT_THAT(stages_of({{reads(0), writes(1)},
                         {reads(1), writes(2)},
                         {reads(0), writes(3)},
                         {reads(3), writes(4)},
                         {reads(2), reads(4), writes(5)}}),
              ElementsAre(0, 1, 0, 1, 2));
}

TEST(Schedule, OnlyTeamMatesWriteTogether) {
  EXPECT_THAT(stages_of({{writes(0, 1)}, {writes(0, 1)}, {writes(0, 2)}, {reads(0)}, {writes(0)}, {writes(0)}}),
              ElementsAre(0, 0, 1, 2, 3, 4));
}

TEST(Schedule, AnyTwoLaunchesThatTouchWhatOneWritesKeepTheirOrder) {
  EXPECT_TRUE(rc::check([] {
    const auto below = [](int end) { return *rc::gen::resize(100, rc::gen::inRange(0, end)); };
    std::vector<std::vector<Access>> launches(below(80));
    for (std::vector<Access>& accesses : launches) {
      accesses.resize(below(4));
      for (Access& access : accesses) {
        const uint64_t first = below(40);
        access = {first, first + 1 + below(4), below(2) == 0};
      }
    }
    const std::vector<size_t> stages = stages_of(launches);
    // For each byte, the stages after its last write and after its last access.
    std::vector<size_t> written(44), touched(44);
    for (size_t i = 0; i < launches.size(); ++i) {
      for (const Access& a : launches[i]) {
        for (uint64_t at = a.first; at < a.end; ++at) RC_ASSERT(stages[i] >= (a.writes ? touched : written)[at]);
      }
      for (const Access& a : launches[i]) {
        for (uint64_t at = a.first; at < a.end; ++at) {
          touched[at] = std::max(touched[at], stages[i] + 1);
          if (a.writes) written[at] = stages[i] + 1;
        }
      }
    }
  }));
}

}  // namespace
}  // namespace conclave::vulkan
