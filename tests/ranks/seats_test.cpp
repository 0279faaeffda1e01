#include "engine/ranks/seats.h"

#include <gmock/gmock.h>

namespace conclave::ranks {
namespace {

using testing::ElementsAre;

// On a host with eight processors and 900 bytes.
Seat seat(char host, uint64_t cpus, uint64_t weight_bytes = 1, uint64_t gpus = 0) {
  return {{host}, cpus, std::popcount(cpus), 8, gpus, 900, weight_bytes};
}

template <class Value>
std::vector<Value> shares(const std::vector<Seat>& seats, Value EngineOptions::*member,
                          const EngineOptions& options = {.device = "auto"}) {
  std::vector<Value> all;
  for (int rank = 0; rank < std::ssize(seats); ++rank) all.push_back(with_share_of_host(options, seats, rank).*member);
  return all;
}

std::vector<std::string> warnings(const std::vector<Seat>& seats) {
  std::vector<std::string> lines;
  warn_of_binding(seats, [&](const std::string& line) { lines.push_back(line); });
  return lines;
}

TEST(Seats, RanksDivideOnlyTheCoresThatTheyHaveInCommon) {
  const auto threads = [](const std::vector<Seat>& seats) { return shares(seats, &EngineOptions::threads); };
  EXPECT_THAT(threads({seat('a', 0xff), seat('a', 0xff), seat('b', 0xff), seat('a', 0xff)}), ElementsAre(3, 3, 8, 2));
  EXPECT_THAT(threads({seat('a', 0x0f), seat('a', 0xf0), seat('a', 0x0f)}), ElementsAre(2, 4, 2));
  EXPECT_THAT(threads({seat('a', 1), seat('a', 1)}), ElementsAre(1, 1));
}

TEST(Seats, RanksDivideTheirHostsMemoryByTheirWeights) {
  EXPECT_THAT(shares({seat('a', 1, 20), seat('b', 1, 10), seat('a', 2, 10)}, &EngineOptions::memory),
              ElementsAre(600, std::nullopt, 300));
}

TEST(Seats, OneRankTakesTheGpusThatSeveralSee) {
  EXPECT_THAT(shares({seat('a', 1), seat('a', 1), seat('a', 1, 1, 7), seat('b', 1)}, &EngineOptions::device),
              ElementsAre("auto", "cpu", "auto", "auto"));
}

TEST(Seats, WhatTheUserGaveStands) {
  const std::vector seats{seat('a', 0xff), seat('a', 0xff)};
  const EngineOptions given = with_share_of_host({.device = "cuda", .threads = 7, .memory = 800}, seats, 1);
  EXPECT_EQ(std::tie(given.device, given.threads, given.memory), std::tuple("cuda", 7, uint64_t{800}));
}

TEST(Seats, ABindingThatLeavesProcessorsIdleIsToldOnce) {
  EXPECT_THAT(warnings({seat('a', 0x0f), seat('a', 0xf0)}), ElementsAre());
  EXPECT_THAT(warnings({seat('a', 0xff), seat('b', 1), seat('b', 2)}),
              ElementsAre(testing::ContainsRegex("2 of the 8 processors of b.*--bind-to none")));
}

}  // namespace
}  // namespace conclave::ranks
