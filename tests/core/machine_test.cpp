#include "engine/core/machine.h"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <map>

#include "tests/support/files.h"

namespace conclave {
namespace {

class Machine : public ::testing::Test {
 protected:
  Machine() {
    sched_getaffinity(0, sizeof(allowed), &allowed);
    root.write("proc/meminfo", "MemTotal:  9000 kB\nMemFree:  1000 kB\nMemAvailable:   4000 kB\nBuffers: 5 kB\n");
  }

  int cores() const { return usable_cores(root.path()); }
  uint64_t memory() const { return available_memory(root.path()); }

  cpu_set_t allowed{};
  testing::TempDir root;
};

TEST_F(Machine, HasEverythingWithoutLimits) {
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/cpu.max", "max 100000\n");
  root.write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(cores(), CPU_COUNT(&allowed));
  EXPECT_EQ(memory(), 4000 * 1024);
}

TEST_F(Machine, CountsHardwareThreadsOfACoreOnce) {
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu), "0-1023\n");
  }
  EXPECT_EQ(cores(), 1);
}

TEST_F(Machine, HasOneNodeWithoutNuma) {
  const std::vector<NumaNode> nodes = usable_nodes(root.path());
  ASSERT_EQ(nodes.size(), 1);
  EXPECT_EQ(std::ssize(nodes[0].cpus), CPU_COUNT(&allowed));
}

TEST_F(Machine, GroupsTheAllowedProcessorsByNode) {
  std::map<int, std::vector<int>> wanted, found;
  for (int cpu = 0; cpu < 64; ++cpu) {
    const int node = 12 - cpu % 4 * 3;
    root.write(fmt::format("sys/devices/system/cpu/cpu{}/node{}/cpulist", cpu, node), "");
    if (CPU_ISSET(cpu, &allowed)) wanted[node].push_back(cpu);
  }
  for (const NumaNode& node : usable_nodes(root.path())) {
    EXPECT_EQ(node.cores, std::ssize(node.cpus));
    if (node.id > 0) found[node.id] = node.cpus;  // Node zero has the processors past those 64.
  }
  EXPECT_EQ(found, wanted);
}

TEST_F(Machine, RoundsAQuotaDownButNotToZero) {
  root.write("proc/self/cgroup", "0::/\n");
  for (const auto& [quota, wanted] : {std::pair(50000, 1), {190000, 1}, {250000, 2}}) {
    root.write("sys/fs/cgroup/cpu.max", fmt::format("{} 100000\n", quota));
    EXPECT_EQ(cores(), std::min(wanted, CPU_COUNT(&allowed))) << quota;
  }
}

TEST_F(Machine, TakesTheTightestLimitAmongItsGroupAndItsParents) {
  root.write("proc/self/cgroup", "0::/pods/one:a\n");
  root.write("sys/fs/cgroup/pods/cpu.max", "100000 100000\n");
  root.write("sys/fs/cgroup/pods/memory.max", "3000\n");
  root.write("sys/fs/cgroup/pods/one:a/memory.max", "2000\n");
  root.write("sys/fs/cgroup/pods/other/memory.max", "1000\n");
  EXPECT_EQ(cores(), 1);
  EXPECT_EQ(memory(), 2000);
}

// Docker mounts the container's own group as the root, though /proc names it by the host's path.
TEST_F(Machine, ReadsVersionOneGroups) {
  root.write("proc/self/cgroup", "5:memory:/docker/id\n4:cpu,cpuacct:/docker/id\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(cores(), CPU_COUNT(&allowed));
  EXPECT_EQ(memory(), 4000 * 1024);

  root.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  EXPECT_EQ(cores(), 1);
  EXPECT_EQ(memory(), 5000);
}

}  // namespace
}  // namespace conclave
